"""Hands an agent's model its refusals and notices. The settings from `ccsfs setup` run this at each tool call.

It reads the agent's hook input on stdin, and always ends with 0. It says so if the guard is off, and mounts a
remembered folder again. Elsewhere outside a mount it prints nothing.
"""

import contextlib
import json
import os
import sys

from ccsfs.agents.hooks import BEFORE, DIALECTS, PROMPT, TURN, Dialect
from ccsfs.base import TYPE_CHECKING, unguarded
from ccsfs.base.errors import UserError
from ccsfs.base.text import printable, say
from ccsfs.cli.support import watchdog
from ccsfs.cli.support.output import write_exactly
from ccsfs.client import connection
from ccsfs.protocol.encoding import Report

if TYPE_CHECKING:
    import argparse

    from ccsfs.protocol.hooks import HookAndInbox

_PATIENCE_SECONDS = 8.0  # The agent itself gives up after 10.
_LONGEST_TEXT = 4 << 20
_LONGEST_PROMPT = 2000  # The daemon keeps less.


def configure(parser: "argparse.ArgumentParser") -> None:
    names = ", ".join(DIALECTS)
    parser.add_argument("agent", metavar="AGENT", nargs="?", default="claude-code", help=f"whose hook this is: {names}")


def run(arguments: "argparse.Namespace") -> int:
    serve(arguments.agent)
    return 0


def serve(agent: str) -> None:
    """Leaves nothing in a buffer."""
    if (dialect := DIALECTS.get(agent)) is None:
        say(f"there is no hook for '{agent}'; name one of {', '.join(DIALECTS)}.")
        return
    try:
        given = json.loads(sys.stdin.buffer.read()) if dialect.events and not os.isatty(0) else {}
        if answer := _answer(dialect, given):
            write_exactly(answer)
    except Exception as problem:  # Whatever is wrong, the agent must go on. The mount guards its files all the same.
        say(f"the hook did nothing ({type(problem).__name__}: {problem})")


def _answer(dialect: Dialect, given: Report) -> str | None:
    phase = dialect.phase(given)
    call, folder = dialect.call(given), dialect.folder(given)
    if phase is None or (phase == BEFORE and not ("files" in call or "command" in call)):
        return None
    if phase in (PROMPT, TURN):
        call["prompt"] = dialect.prompt(given).strip().partition("\n")[0][:_LONGEST_PROMPT]
    paths = [folder]
    with contextlib.suppress(TypeError):
        paths += [os.path.join(folder, os.path.expanduser(file["path"])) for file in call.get("files", [])]
    told: list[str | None] = []

    def answer(text: str = "", refused: bool = False) -> str | None:
        text = "\n".join(filter(None, [*(f"ccsfs: {printable(one)}" for one in told if one), text]))
        return dialect.answer(given, text, refused) if text and phase != TURN else None

    def give_up(sentence: str) -> None:
        told.append(sentence)
        write_exactly(answer() or "")
        os._exit(0)

    watchdog.on_stopped = give_up
    watchdog.start(paths)
    try:
        try:
            daemon, files = _locate(call, folder, phase)
        except connection.NotMounted as problem:
            if problem.entry is None:
                return None
            from ccsfs.agents import remounting

            folder = os.path.join(unguarded.current_folder(), folder)
            os.chdir("/")  # Or the mount would name this process as left underneath.
            told.append(remounting.remount(problem.entry))
            daemon, files = _locate(call, folder, phase)
        told.append(unguarded.warning())
        report: HookAndInbox = daemon.ask("POST", "/hook", call | {"event": phase, "files": files}, _PATIENCE_SECONDS)
    except connection.NotMounted:
        return answer()
    except connection.Broken as problem:
        told.append(str(problem))
        return answer()
    finally:
        watchdog.stop()
    if report["text"] and not dialect.wants_notices:
        from ccsfs.protocol.text import inbox

        report.update({"notices": [], "more": 0, "branches": [], "more_messages": 0})
        report["text"] = inbox.render(report)
    return answer(report["text"], report["refused"])


def _locate(call: Report, folder: str, phase: str) -> tuple[connection.Client, list[Report]]:
    """The workspace of the call's first file that has one, or else of the folder, and the files in it."""
    daemon, files = None, []
    for file in call.get("files", []):
        try:
            found, path = connection.locate(os.path.join(folder, os.path.expanduser(file["path"])))
        except (UserError, TypeError, ValueError) as problem:
            if daemon is None and isinstance(problem, connection.NotMounted) and problem.entry:
                raise
            continue
        if (daemon := daemon or found).is_same_workspace(found):
            is_usable = phase == BEFORE and isinstance(text := file.get("text"), str) and len(text) <= _LONGEST_TEXT
            files.append(file | {"path": path, "text": file["text"] if is_usable else None})
    return daemon or connection.locate(folder)[0], files
