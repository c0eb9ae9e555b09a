"""Adds hooks, the MCP server and a paragraph of instructions to the project's settings for its agents."""

import argparse
import json
import os
import shlex
from pathlib import Path

from ccsfs.agents.setup import git
from ccsfs.agents.setup.project import Change, Project
from ccsfs.agents.setup.recipes import RECIPES
from ccsfs.base.errors import EXIT_FAILED, EXIT_MISUSE, UserError
from ccsfs.base.linux import mounts
from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.base.text import printable, without_cr
from ccsfs.cli.support import asking
from ccsfs.protocol.encoding import Report, as_text
from coordinator.text import diffs
from coordinator.text.masking import mask

PLANS = {name: recipe.plan for name, recipe in RECIPES.items()} | {"git": git.plan}


def configure(parser: argparse.ArgumentParser) -> None:
    names = f"{', '.join(PLANS)} (default: the agents that the project or this machine has)"
    parser.add_argument("agent", metavar="AGENT", nargs="?", type=_full_name, help=names)
    parser.add_argument("folder", metavar="DIR", nargs="?", help="the project (default: the one that you are in)")
    parser.add_argument("--remove", action="store_true", help="take out what setup has added")
    parser.add_argument("--dry-run", action="store_true", help="show the changes, and make none")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask, even on a terminal")
    parser.add_argument("--json", action="store_true", help="print the changes as JSON")


def run(arguments: argparse.Namespace) -> int:
    agent, folder = arguments.agent, arguments.folder
    if agent is not None and agent not in PLANS:
        if folder is not None or not os.path.isdir(agent):
            raise UserError(
                f"'{agent}' is no agent that ccsfs can set up; name one of {', '.join(PLANS)}.", EXIT_MISUSE
            )
        agent, folder = None, agent
    if folder and _full_name(folder) in PLANS and not os.path.isdir(folder):
        raise UserError("setup takes one agent at a time; without a name, it takes all that you have.", EXIT_MISUSE)
    project = Project(_root(folder), arguments.remove)
    agents = [agent] if agent else [name for name, recipe in RECIPES.items() if recipe.is_in_use(project.root)]
    if not (agents or arguments.remove):
        raise UserError(
            f"found no agent in {project.root} or on this machine; name one of {', '.join(RECIPES)}.", EXIT_FAILED
        )
    next_steps = [PLANS[name](project) for name in agents]
    files = [_described(change, project.root) for change in project.changes]
    applies = bool(files) and not arguments.dry_run
    if not arguments.json:
        print(printable("".join(without_cr(file["diff"]) for file in files), keep="\n\t"), end="")
        asks = applies and not arguments.yes and asking.is_possible()
        if asks and not asking.confirms(printable(f"Make these changes in {project.root}?"), by_default=True):
            raise UserError("nothing was changed.", EXIT_FAILED)
    if applies:
        project.apply()
    notes = list(dict.fromkeys(project.notes))
    if applies and not arguments.remove:
        if not mounts.find(str(project.root)):
            notes.append(f"Nothing is guarded until you run `ccsfs mount {shlex.quote(str(project.root))}`.")
        notes += next_steps
    if arguments.json:
        print(
            json.dumps(
                {"folder": str(project.root), "agents": agents, "applied": applies, "files": files, "notes": notes}
            )
        )
        return 0
    verb = "Changed" if applies else "Would change"
    outcome = f"{verb} {', '.join(file['path'] for file in files)}" if files else "There is nothing to change"
    for line in f"{outcome} in {project.root}.", *notes:
        print(printable(line))
    return 0


def _full_name(agent: str) -> str:
    """An agent may be named as its program is. A folder's name stays as it is."""
    name = {"claude": "claude-code", "gemini-cli": "gemini", "cursor-agent": "cursor"}.get(agent, agent)
    return name if name in PLANS else agent


def _root(given: str | None) -> Path:
    """The nearest folder up from here that is a repository or a workspace, short of the home folder."""
    if given is not None:
        if not os.path.isdir(given):
            raise UserError(f"'{given}' is not a folder; name the project's.", EXIT_MISUSE)
        return Path(given)
    here = Path.cwd()
    for folder in here, *here.parents:
        if folder == Path(os.path.expanduser("~")):
            break
        is_repository = os.path.isfile(folder / ".git") or os.path.exists(folder / ".git/HEAD")
        if is_repository or os.path.exists(folder / CONTROL_FOLDER):
            return folder
    return here


def _described(change: Change, root: Path) -> Report:
    name = os.fsencode(os.path.relpath(change.path, root))
    old_title = b"/dev/null" if change.old is None else diffs.quoted(b"a/" + name)
    new_title = b"/dev/null" if change.new is None else diffs.quoted(b"b/" + name)
    diff = diffs.unified(change.old or b"", change.new or b"", old_title, new_title)
    event = "created" if change.old is None else "deleted" if change.new is None else "changed"
    return {"path": as_text(name), "event": event, "diff": "\n".join(map(mask, as_text(diff).split("\n")))}
