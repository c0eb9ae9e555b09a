"""Runs a command in a private view of the whole workspace at one moment. If it exits 0, all its changes land together,
provided that nothing it read, listed, found missing or wrote has changed. Otherwise nothing lands: exit 75."""

import argparse
import json
import random
import sys
import time

from ccsfs.base import times
from ccsfs.base.errors import EXIT_FAILED, EXIT_STALE, UserError
from ccsfs.base.text import say
from ccsfs.cli.support import programs
from ccsfs.cli.support.parser import whole
from ccsfs.cli.support.stdin_replay import repeatable_stdin
from ccsfs.cli.support.view_runner import ViewRunner
from ccsfs.client import connection
from ccsfs.client.connection import Client, Declined, NoAnswer
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text import transactions

_AFTER_RESTART = "The next mount keeps what it wrote, which `ccsfs why` shows."
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 2.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--read-only] [--retry N] [--ttl LENGTH] [--no-namespace] [--json] -- CMD [ARGUMENT ...]"
    parser.add_argument("--read-only", action="store_true", help="a snapshot: nothing lands, and nothing conflicts")
    parser.add_argument(
        "--retry", metavar="N", type=whole, default=0, help="after a conflict, run it up to N more times"
    )
    lease = "end the transaction if it is stopped for this long (default: %(default)s)"
    parser.add_argument("--ttl", metavar="LENGTH", type=times.length, default="10m", help=lease)
    parser.add_argument("--json", action="store_true", help="end stderr with the outcome as one line of JSON")
    programs.add_command(parser, runs_in_view=True)


def run(arguments: argparse.Namespace) -> int:
    command = programs.command_in(arguments.command, "ccsfs txn -- make")
    daemon, folder = connection.locate(".")
    runner = ViewRunner(daemon, folder, binds=not arguments.no_namespace)
    stdin, pause = repeatable_stdin(arguments.retry > 0), _FIRST_PAUSE_SECONDS
    for runs in range(1, arguments.retry + 2):
        will_retry = runs <= arguments.retry
        begun = daemon.post("/session/begin", read_only=arguments.read_only, ttl=arguments.ttl, runs_command=True)
        with stdin() as input_fd:
            code = runner.run(command, begun, input_fd)
        code, outcome = _finish(daemon, begun["session"], code, will_retry and not runner.was_stopped)
        if not (will_retry and outcome.get("retry")) or runner.was_stopped:
            break
        say(f"{outcome['error'].removesuffix(' Run it again.')} Running it again ({runs} of {arguments.retry}).")
        time.sleep(random.uniform(0, pause))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    if arguments.json:
        print(json.dumps({"exit_code": code, "runs": runs, "commit": None} | outcome), file=sys.stderr)
    else:
        kept = list(transactions.kept_work(outcome))
        failure = f"nothing landed, because the command ended with {code}." if code and kept else None
        for sentence in outcome.get("error") or failure, *kept:
            if sentence:
                say(sentence)
    return code


def _finish(daemon: Client, session: str, code: int, will_retry: bool) -> tuple[int, Report]:
    try:
        if code == 0:
            return 0, daemon.ask("POST", "/session/commit", {"session": session, "will_retry": will_retry}, None)
        outcome = daemon.ask("POST", "/session/abort", {"session": session, "keep_drafts": True}, None)
    except Declined as declined:
        return declined.exit_code, declined.facts
    except NoAnswer:
        message = "the daemon gave no answer, and either all has landed or nothing; see `ccsfs log`."
        return code or EXIT_FAILED, {"error": message, "reason": "no answer"}
    except UserError as problem:
        return code or problem.exit_code, {"error": f"nothing landed: {problem} {_AFTER_RESTART}"}
    if outcome["lost"]:  # That may be all that the command failed of.
        return EXIT_STALE, outcome | {"error": f"{outcome['lost'][0]} Nothing landed. Run it again.", "retry": True}
    return code, outcome
