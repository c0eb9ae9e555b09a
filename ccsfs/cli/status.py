"""Shows each agent's uncommitted work and grants, who is stale on what, last writers, refusals and foreign edits."""

import argparse
import json
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.errors import EXIT_FAILED, UserError
from ccsfs.base.text import say
from ccsfs.cli.support import watchdog
from ccsfs.cli.support.output import print_text, terminal_size
from ccsfs.client import connection
from ccsfs.protocol import advice
from ccsfs.protocol.text import status

if TYPE_CHECKING:
    from ccsfs.protocol.status import StatusReply

_PERIOD_SECONDS = 0.5
_REST_FACTOR = 5  # A watch takes no more than about a sixth of the daemon's time.
_AGEING = frozenset({"now", "since", "age_seconds", "message"})

# The alternate screen, with no cursor and no wrapping of long lines; and back.
_TAKE_SCREEN = "\x1b[?1049h\x1b[?25l\x1b[?7l"
_GIVE_SCREEN_BACK = "\x1b[?7h\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[2K", "\x1b[J"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", nargs="?", help="a folder to keep to, or a file to tell all about")
    parser.add_argument("--watch", action="store_true", help="keep showing it as it changes, until Ctrl-C")
    parser.add_argument("--json", action="store_true", help="print everything as JSON; with --watch, a line each time")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.watch:
        watchdog.on_stopped = _give_up
    daemon, path = connection.locate(arguments.path)

    def fetch() -> "StatusReply":
        report: StatusReply = daemon.report("status", path=path, limit="" if arguments.json else str(status.MOST_ROWS))
        return report

    report = fetch()  # A watch connects before it takes the screen: that may wait where no cleaning up can follow.
    if not arguments.watch:
        width, height = terminal_size()
        text = _as_json(report) if arguments.json else status.render(report, width, None if report["file"] else height)
        print_text(text if arguments.json else advice.from_folder(text, advice.standing_in()))
    if report["file"] and report["file"]["state"] == "missing" and not any(report["totals"].values()):
        raise UserError(f"{path} does not exist, and nothing concerns it; check the path.")
    if not arguments.watch:
        return 0
    os.chdir("/")  # A watch must not keep the mount busy.
    if arguments.json:
        _print_changes(fetch, _as_json)
    elif os.isatty(1) and os.environ.get("TERM") != "dumb":
        _redraw(fetch)
    else:
        _print_changes(fetch, lambda report: f"{time.strftime('%H:%M:%S')} {status.render(report)}\n")
    return 0


def _give_up(sentence: str) -> None:
    say(sentence)
    os._exit(EXIT_FAILED)


def _as_json(report: "StatusReply") -> str:
    return json.dumps(report) + "\n"


def _reports(fetch: Callable[[], "StatusReply"]) -> Iterator["StatusReply"]:
    """One after another, until nobody reads the output any more."""
    hang_up = select.poll()
    hang_up.register(1, 0)
    while True:
        started = time.monotonic()
        report = fetch()
        rest_seconds = max(_PERIOD_SECONDS, _REST_FACTOR * (time.monotonic() - started))
        yield report
        if hang_up.poll(rest_seconds * 1000):
            raise BrokenPipeError


def _print_changes(fetch: Callable[[], "StatusReply"], render: Callable[["StatusReply"], str]) -> None:
    last = None
    for report in _reports(fetch):
        if (present := _ageless(report)) != last:
            print(render(report), end="", flush=True)
        last = present


def _ageless(value: object) -> object:
    if isinstance(value, dict):
        return {key: _ageless(inner) for key, inner in value.items() if key not in _AGEING}
    return [_ageless(inner) for inner in value] if isinstance(value, list) else value


def _redraw(fetch: Callable[[], "StatusReply"]) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        print(_TAKE_SCREEN, end="")
        for report in _reports(fetch):
            width, height = terminal_size()
            lines = status.render(report, width, height).splitlines()[:height]
            print(_HOME, *(f"{_CLEAR_LINE}{line}\n" for line in lines), _CLEAR_BELOW, sep="", end="", flush=True)
    finally:
        print(_GIVE_SCREEN_BACK, end="", flush=True)
