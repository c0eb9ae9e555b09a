"""The parser of a command's arguments."""

import argparse
import importlib
import os
from types import ModuleType

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.cli.support.catalog import COMMANDS

if TYPE_CHECKING:
    from typing import NoReturn


class Parser(argparse.ArgumentParser):
    examples = ""

    def _get_formatter(self) -> argparse.HelpFormatter:
        """Each `add_argument` makes one, and to find the terminal's width it would import `shutil`, which is slow."""
        columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
        return argparse.HelpFormatter(self.prog, width=(columns or 80) - 2)

    def print_help(self, file: object = None) -> None:
        from ccsfs.cli.support.output import print_text

        print_text(self.format_help() + (self.examples and f"\n{self.examples}\n"), pages=True)

    def error(self, message: str) -> "NoReturn":
        raise UserError(f"{message}; see `{self.prog} --help`.", EXIT_MISUSE)


def whole(word: str, least: int = 0) -> int:
    """The type of an option that takes a number."""
    digits = word.replace(",", "").replace("_", "")
    if not (digits.isdecimal() and len(digits) < 20 and int(digits) >= least):
        raise argparse.ArgumentTypeError(f"give a whole number from {least} up, of at most 19 digits")
    return int(digits)


def positive(word: str) -> int:
    return whole(word, 1)


def command_parser(name: str, parser: Parser | None = None) -> tuple[ModuleType, Parser]:
    """The command's module, and a new parser or the given one with its arguments."""
    module, parser = importlib.import_module(f"ccsfs.cli.{name}"), parser or Parser(f"ccsfs {name}", allow_abbrev=False)
    parser.description, parser.examples = module.__doc__, "\n  ".join(["examples:", *COMMANDS[name][1:]])
    module.configure(parser)
    return module, parser
