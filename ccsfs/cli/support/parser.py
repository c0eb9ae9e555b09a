"""The parser of a command's arguments."""

import argparse
import os

from ccsfs.base.errors import EXIT_MISUSE, UserError

TYPE_CHECKING = False  # Spares a command the import of `typing`.
if TYPE_CHECKING:
    from typing import NoReturn


class Parser(argparse.ArgumentParser):
    def _get_formatter(self) -> argparse.HelpFormatter:
        """Each `add_argument` makes one, and to find the terminal's width it would import `shutil`, which is slow."""
        columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
        return argparse.HelpFormatter(self.prog, width=(columns or 80) - 2)

    def error(self, message: str) -> "NoReturn":
        raise UserError(f"{message}; see `{self.prog} --help`.", EXIT_MISUSE)
