"""The `ccsfs` command.

Each command is a module here with `configure(parser)` and `run(arguments) -> int`; its docstring is its help. Only the
chosen one is imported, because agents start these commands on every step.
"""

import io
import os
import sys
from collections.abc import Sequence

from ccsfs.base.errors import EXIT_FAILED, EXIT_INTERRUPTED, EXIT_MISUSE, UserError
from ccsfs.base.text import describe_error, say

COMMANDS = {
    "mount": "guard a folder against stale writes",
    "unmount": "end a mount and leave plain files",
    "mounts": "list the folders that are mounted or remembered, with their state",
    "restart": "replace a mount's daemon, as after an upgrade, without a failed call",
    "status": "show each agent's uncommitted work, who is stale, and what was refused",
    "why": "explain your last refusal, with the diff and the next step",
    "report": "write the run as one HTML page: a timeline, contended files, lineage and figures",
    "inbox": "print and clear your messages, and notices of files that changed since you read them",
    "send": "send a typed message to another agent's inbox",
    "reacquire": "print what changed in files since you read them, and let you write again",
    "commit": "make a git commit of your own work alone, also where others changed the same file",
    "try": "run a command on HEAD plus one agent's work, and change nothing live",
    "log": "list the versions of a file or a folder, with who made each",
    "show": "print one version of a file",
    "diff": "print the patch between two versions, or one agent's uncommitted work",
    "blame": "print a file with the owner of each uncommitted line",
    "lineage": "show what a version was made from, or what was built on it",
    "restore": "bring back a file or a folder, also after rm -rf or git reset --hard",
    "undo": "take out one agent's changes and keep everyone else's",
    "replay": "write out the workspace as it was at any step, or verify that no update was lost",
    "purge": "remove a path's content from the history for good",
    "merge": "merge your refused save of a file with the present version",
    "claim": "hold paths for yourself alone, across many saves",
    "release": "end a claim, hand it to another agent, or break it",
    "gate": "run a command only if the files you read are current, and keep them so",
    "txn": "run a command in a private view, and land its changes together or not at all",
    "cut": "list the files of one moment, with their versions",
    "checkpoint": "keep, list, restore or drop a named state of the workspace",
    "run": "run a command under an agent's name, or with force",
    "setup": "add hooks, the MCP server and instructions to an agent's settings",
    "hook": "hand an agent's model its refusals and notices; `setup` installs this",
    "mcp": "serve guarded file tools to an MCP client",
    "simulate": "run the coordinator through seeded faults, or count the tokens of each strategy",
    "doctor": "say what this machine lacks, and how to fix it",
}

_EXIT_CLOSED_PIPE = 141  # What a shell reports for a process that SIGPIPE has ended.

_TELL_OF_THEIR_FOLDER = "unmount", "doctor", "hook"  # Each in a way of its own, if at all.
_NEED_NO_MOUNT = "run", "setup", "simulate"
_ONE_THREAD = "mount", "run", "txn", "try", "commit", "gate", "mcp", "simulate"  # They fork or enter namespaces.


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None and len(sys.argv) == 3 and sys.argv[1] == "hook" and not sys.argv[2].startswith("-"):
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
    if not words or words[0] not in COMMANDS:
        return _without_command(words)
    import importlib

    from ccsfs.cli.support import watchdog
    from ccsfs.cli.support.parser import Parser

    module = importlib.import_module(f"{__name__}.{words[0]}")
    parser = Parser(prog=f"ccsfs {words[0]}", description=module.__doc__, allow_abbrev=False)
    module.configure(parser)
    arguments = parser.parse_args(words[1:])
    if words[0] not in _TELL_OF_THEIR_FOLDER:
        _warn_if_unguarded(words[0])
    if words[0] not in (*_ONE_THREAD, "hook"):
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
    elif command in _NEED_NO_MOUNT and (
        entry := unguarded.unmounted_folder(unguarded.current_folder())
    ):  # The others fail with this.
        say(entry.complaint())


def _without_command(words: list[str]) -> int:
    match words:
        case []:
            print(_overview(), file=sys.stderr)
            return EXIT_MISUSE
        case ["help", command] if command in COMMANDS:
            return _dispatch([command, "--help"])
        case ["help" | "-h" | "--help", *_]:
            print(_overview())
            return 0
        case ["--version"]:
            from importlib.metadata import version

            print("ccsfs", version("ccsfs"))
            return 0
    from difflib import get_close_matches

    guesses = get_close_matches(words[0], COMMANDS, n=1)
    remedy = f"did you mean `ccsfs {guesses[0]}`?" if guesses else "see `ccsfs --help`."
    raise UserError(f"there is no command '{words[0]}'; {remedy}", EXIT_MISUSE)


def _overview() -> str:
    width = max(map(len, COMMANDS))
    table = "\n".join(f"  {name:{width}}  {summary}" for name, summary in COMMANDS.items())
    return (
        "usage: ccsfs COMMAND [ARGUMENT ...]\n\n"
        "A filesystem that refuses stale writes.\n\n"
        f"commands:\n{table}\n\n"
        "`ccsfs COMMAND --help` tells more; `ccsfs --version` prints the version."
    )


def _discard_output() -> None:
    """Python flushes stdout again as it exits, and would report the same failure with a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
