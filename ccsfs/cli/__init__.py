"""The `ccsfs` command.

Each command is a module here with `configure(parser)` and `run(arguments) -> int`; its docstring is its help, and
`support/catalog.py` has its summary and examples. Only the chosen one is imported, because agents start these commands
on every step.
"""

import gc
import io
import os
import sys
from collections.abc import Sequence

from ccsfs.base.errors import EXIT_FAILED, EXIT_INTERRUPTED, UserError
from ccsfs.base.text import describe_error, say

_EXIT_CLOSED_PIPE = 141  # What a shell reports for a process that SIGPIPE has ended.

_TELL_OF_THEIR_FOLDER = "unmount", "doctor", "hook"  # Each in a way of its own, if at all.
_NEED_NO_MOUNT = "run", "setup", "simulate"  # The others fail in a folder that is not mounted, and say why.
_UNWATCHED = "mount", "run", "mcp", "simulate", "hook"  # They last long, or need no daemon; a hook watches by itself.


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        gc.disable()  # Importing makes no garbage to look for.
        if len(sys.argv) == 3 and sys.argv[1] == "hook" and not sys.argv[2].startswith("-"):
            _be_hook(sys.argv[2])
    if isinstance(sys.stdout, io.TextIOWrapper):
        if sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")
        elif sys.stdout.encoding == "ascii":  # The C locale, where Python was kept from taking it for UTF-8.
            sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except UserError as problem:
        say(str(problem))
        return problem.exit_code
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _EXIT_CLOSED_PIPE
    except OSError as problem:
        _discard_output()
        say(f"{describe_error(problem)}; if the cause is not plain, run `ccsfs doctor`.")
        return EXIT_FAILED


def _be_hook(agent: str) -> None:
    """An agent waits for this at each tool call, so it goes without a parser and Python's tidying up at exit."""
    try:
        from ccsfs.cli import hook

        hook.serve(agent)
    except KeyboardInterrupt:
        os._exit(EXIT_INTERRUPTED)
    os._exit(0)


def _dispatch(words: list[str]) -> int:
    from ccsfs.cli.support import watchdog
    from ccsfs.cli.support.catalog import COMMANDS
    from ccsfs.cli.support.parser import command_parser

    if words[:1] == ["--no-pager"]:
        os.environ["CCSFS_PAGER"], words = "", words[1:]
    if len(words) > 1 and words[0] == "help" and words[1] in COMMANDS:
        words = [words[1], "--help"]
    if not words or words[0] not in COMMANDS:
        from ccsfs.cli.support import overview

        return overview.answer(words)
    module, parser = command_parser(words[0])
    if words[0] == "log" and words[1:] and words[1].startswith("-") and words[1][1:].isdecimal():
        words[1] = f"--limit={words[1][1:]}"  # As in `git log -3`.
    arguments = parser.parse_args(words[1:])
    if not gc.isenabled():
        gc.freeze()  # Spares the search through all modules at exit, which is a tenth of a short command.
        gc.enable()
    if words[0] not in _TELL_OF_THEIR_FOLDER:
        _warn_if_unguarded(words[0])
    if words[0] not in _UNWATCHED:
        watchdog.start(words[1:])
    try:
        exit_code: int = module.run(arguments)
    finally:
        watchdog.stop()
    return exit_code


def _warn_if_unguarded(command: str) -> None:
    from ccsfs.base import unguarded

    if warning := unguarded.warning():
        say(warning)
    elif command in _NEED_NO_MOUNT and (entry := unguarded.unmounted_folder(unguarded.current_folder())):
        say(entry.complaint())


def _discard_output() -> None:
    """Python flushes stdout again as it exits, and would report the same failure with a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
