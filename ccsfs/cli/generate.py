"""Prints the completions for bash, zsh or fish, or the man page. `scripts/install` puts all four in place."""

import argparse

from ccsfs.agents.hooks import DIALECTS
from ccsfs.cli.setup import PLANS
from ccsfs.cli.support import catalog, overview
from ccsfs.cli.support.parser import Parser, command_parser

_TAKES_PATH = "PATH", "DIR", "FILE", "GLOB", "MOUNTPOINT", "CMD"


def configure(parser: argparse.ArgumentParser) -> None:
    choices = "bash", "zsh", "fish", "man"
    parser.add_argument("what", metavar="|".join(choices), choices=choices, help="a shell, or man for the man page")


def run(arguments: argparse.Namespace) -> int:
    print(_man_page() if arguments.what == "man" else _completions(arguments.what))
    return 0


def _whole_parser() -> Parser:
    """A command that runs builds only its own part."""
    parser = Parser(prog="ccsfs", usage=overview.USAGE, description=catalog.DESCRIPTION)
    parser.add_argument("-V", "--version", action="version", help="print the version")
    parser.add_argument("--no-pager", action="store_true", help="print long output without the pager")
    subparsers = parser.add_subparsers(title="commands", prog="ccsfs")
    for name, (summary, *_) in catalog.COMMANDS.items():
        _, inner = command_parser(name, subparsers.add_parser(name, help=summary))
        inner.usage = " ".join(inner.format_usage().split()[1:])  # The man page breaks its own lines.
    return parser


def _completions(shell: str) -> str:
    import shtab

    def complete_paths(parser: argparse.ArgumentParser) -> None:
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for inner in action.choices.values():
                    inner.description = None  # A shell has room only for the summary.
                    complete_paths(inner)
            elif action.metavar == "AGENT":
                action.choices = list(PLANS if parser.prog == "ccsfs setup" else DIALECTS)
            elif str(action.metavar).startswith(_TAKES_PATH):
                vars(action)["complete"] = shtab.DIRECTORY if action.metavar in ("DIR", "MOUNTPOINT") else shtab.FILE

    parser = _whole_parser()
    complete_paths(parser)
    return shtab.complete(parser, shell)


def _literal(lines: tuple[str, ...]) -> str:
    return "\n".join(lines).replace("-", r"\-").replace("~", r"\(ti")


def _man_page() -> str:
    from argparse_manpage.manpage import Manpage

    page = Manpage(_whole_parser(), format="single-commands-section")
    page.source, page.manual = f"ccsfs {overview.version()}", "User Commands"
    page.description = "a filesystem that refuses stale writes"
    examples = (f".TP\n.B {name}\n.nf\n{_literal(texts[1:])}\n.fi" for name, texts in catalog.COMMANDS.items())
    page.add_section("examples", "=", "\n".join(examples))
    sections = {"times": catalog.TIMES, "environment": catalog.VARIABLES, "exit status": catalog.EXIT_CODES}
    for heading, rows in sections.items():
        page.add_section(heading, "=", "\n".join(f".TP\n.B {term}\n{page.format_text(rows[term])}" for term in rows))
    return str(page)
