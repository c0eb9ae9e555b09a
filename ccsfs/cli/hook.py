"""Hands an agent's model its refusals and notices. The settings from `ccsfs setup` run this at each tool call.

It reads the agent's hook input on stdin. Outside a mount, and on any failure, it prints nothing and ends with 0.
"""

import contextlib
import json
import os
import sys
from typing import TYPE_CHECKING

from ccsfs.agents.hooks import BEFORE, DIALECTS, PROMPT, TURN, Dialect
from ccsfs.base.errors import UserError
from ccsfs.base.text import say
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
        call["prompt"] = str(given.get("prompt") or "").strip().partition("\n")[0][:_LONGEST_PROMPT]
    daemon, files = None, []
    for file in call.get("files", []):
        with contextlib.suppress(UserError, TypeError, ValueError):
            found, path = connection.locate(os.path.join(folder, os.path.expanduser(file["path"])))
            if (daemon := daemon or found).is_same_workspace(found):
                is_usable = phase == BEFORE and isinstance(text := file.get("text"), str) and len(text) <= _LONGEST_TEXT
                files.append(file | {"path": path, "text": file["text"] if is_usable else None})
    try:
        daemon = daemon or connection.locate(folder)[0]
    except UserError:
        return None
    report: HookAndInbox = daemon.ask("POST", "/hook", call | {"event": phase, "files": files}, _PATIENCE_SECONDS)
    if report["text"] and not dialect.wants_notices:
        from ccsfs.protocol.text import inbox

        report.update({"notices": [], "more": 0, "branches": [], "more_messages": 0})
        report["text"] = inbox.render(report)
    return dialect.answer(given, report["text"], report["refused"]) if report["text"] else None
