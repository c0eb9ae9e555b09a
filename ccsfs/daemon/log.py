"""Where the daemon's log goes."""

import contextlib
import logging
import logging.handlers
import os

from ccsfs.base import state_paths
from ccsfs.base.text import printable

_SIZE_MAX_BYTES = 2 << 20


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Messages quote file names, which must neither forge a line nor steer a terminal.
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n")


class Log(logging.handlers.RotatingFileHandler):
    """The log in the state folder, with one older file. In the foreground it is copied to stderr."""

    def __init__(self, state_folder: str, *, foreground: bool) -> None:
        super().__init__(
            os.path.join(state_folder, state_paths.LOG), "a", _SIZE_MAX_BYTES, backupCount=1, encoding="utf-8"
        )
        self._has_stderr, self._foreground = False, foreground
        self._adopt_file()
        self.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        self._copy = logging.StreamHandler()
        self._copy.setFormatter(self.formatter if foreground else _Formatter("ccsfs: %(message)s"))
        if not foreground:
            # The launcher shows warnings, but no tracebacks.
            self._copy.addFilter(lambda record: record.levelno >= logging.WARNING and not record.exc_info)
        logging.basicConfig(level=logging.INFO, handlers=[self, self._copy], force=True)
        logging.captureWarnings(True)

    def take_stderr(self) -> None:
        """In the background, lets go of the caller's stderr: what libfuse and Python print goes to the log."""
        if not self._foreground:
            logging.getLogger().removeHandler(self._copy)
            self._has_stderr = True
            self._adopt_file()

    def reopen(self) -> None:
        """The daemon may have begun a new file."""
        with contextlib.suppress(OSError):
            if earlier := self.setStream(self._open()):
                earlier.close()
            self._adopt_file()

    def doRollover(self) -> None:
        super().doRollover()
        self._adopt_file()

    def _adopt_file(self) -> None:
        if self.stream:
            os.fchmod(self.stream.fileno(), 0o600)  # The daemon's umask is 0.
            if self._has_stderr:
                os.dup2(self.stream.fileno(), 2)
