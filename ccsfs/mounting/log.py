"""Where the daemon's log goes."""

import logging
import logging.handlers
import os

from ccsfs import state
from ccsfs.text import printable

_SIZE_MAX_BYTES = 2 << 20


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Messages quote file names, which must neither forge a line nor steer a terminal.
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record), keep="\n")


class _LogFile(logging.handlers.RotatingFileHandler):
    """Keeps one older file. With `takes_stderr`, it also gets what libfuse and Python print by themselves."""

    def __init__(self, path: str, takes_stderr: bool) -> None:
        super().__init__(path, maxBytes=_SIZE_MAX_BYTES, backupCount=1, encoding="utf-8")
        self._takes_stderr = takes_stderr
        self._adopt()

    def doRollover(self) -> None:
        super().doRollover()
        self._adopt()

    def _adopt(self) -> None:
        if self.stream:
            os.fchmod(self.stream.fileno(), 0o600)  # The daemon's umask is 0.
            if self._takes_stderr:
                os.dup2(self.stream.fileno(), 2)


def start(state_folder: str, *, foreground: bool) -> None:
    handlers: list[logging.Handler] = [_LogFile(os.path.join(state_folder, state.LOG), takes_stderr=not foreground)]
    if foreground:
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=handlers, force=True)
    logging.captureWarnings(True)
