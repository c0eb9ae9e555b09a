"""Failures that a person can act on, and the exit codes that go with them."""

import os

EXIT_FAILED = 1
EXIT_MISUSE = 2
EXIT_STALE = 75
EXIT_INTERRUPTED = 130  # What a shell reports for a process that SIGINT has ended.


class UserError(Exception):
    """Shown as one sentence with its remedy, and no traceback."""

    def __init__(self, message: str, exit_code: int = EXIT_FAILED) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class NoSuchPath(UserError):
    pass


def refuse_missing_path(path: str | None) -> None:
    """A path that only says which workspace is meant must exist, or any mistyped word would mean the current one."""
    try:
        os.lstat(path or ".")
    except (FileNotFoundError, NotADirectoryError):
        if path:
            raise NoSuchPath(f"{path} does not exist; check the path.") from None
    except OSError:
        pass  # The command itself tells what is wrong with the mount.


def refuse_empty_path(*paths: str | None) -> None:
    """An unset shell variable must not stand for the current folder."""
    if "" in paths:
        raise UserError("a path is empty; write . for the current folder.", EXIT_MISUSE)
