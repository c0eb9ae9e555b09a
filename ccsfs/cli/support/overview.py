"""What `ccsfs` does without a command: its help, its version, or a suggestion."""

import sys

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.cli.support.catalog import COMMANDS, DESCRIPTION, GROUPS, MEANT
from ccsfs.cli.support.output import print_text

USAGE = "ccsfs [--no-pager] COMMAND [ARGUMENT ...]"


def answer(words: list[str]) -> int:
    match words:
        case []:
            print(_overview(), end="", file=sys.stderr)
            return EXIT_MISUSE
        case ["help"] | ["help", "help" | "-h" | "--help"] | ["-h" | "--help", *_]:
            print_text(_overview(), pages=True)
            return 0
        case ["-V" | "-v" | "--version" | "version"]:
            print("ccsfs", version())
            return 0
    from difflib import get_close_matches

    word = words[words[0] == "help"]
    if word.startswith("-"):
        raise UserError(f"the command comes first, then options such as '{word}'; see `ccsfs --help`.", EXIT_MISUSE)
    guesses = " or ".join(f"`ccsfs {one}`" for one in MEANT.get(word) or get_close_matches(word, COMMANDS, n=1))
    remedy = f"did you mean {guesses}?" if guesses else "see `ccsfs --help`."
    raise UserError(f"there is no command '{word}'; {remedy}", EXIT_MISUSE)


def version() -> str:
    from importlib import metadata

    return metadata.version("ccsfs")


def _overview() -> str:
    """The first group comes with an example for each command."""
    width, lines = max(map(len, COMMANDS)), [f"usage: {USAGE}", "", DESCRIPTION]
    for number, (title, group) in enumerate(GROUPS.items()):
        lines += "", f"{title}:"
        for name, (summary, example, *_) in group.items():
            lines.append(f"  {name:{width}}  {summary}")
            lines += [f"  {'':{width}}    $ {example}"] * (number == 0)
    return "\n".join([*lines, "", "`ccsfs help COMMAND` has its options and examples; `ccsfs -V` is the version.", ""])
