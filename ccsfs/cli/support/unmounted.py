"""The history of a folder that is not mounted. This is the one place where those commands run the daemon's code."""

import json
import marshal
import os
import shlex
import signal
import traceback
from pathlib import PurePath
from typing import Any, NoReturn

from ccsfs.base import moved_folders, remembered, state_paths
from ccsfs.base.errors import EXIT_FAILED, UserError
from ccsfs.base.linux import mounts
from ccsfs.base.text import describe_error, say
from ccsfs.client import connection
from ccsfs.client.http import Wait
from ccsfs.protocol.encoding import as_text

_told: set[str] = set()


class Unmounted(connection.Client):
    """A fork answers each request and ends, so that a pager on the output keeps nobody from mounting."""

    def __init__(self, folder: str) -> None:
        self.agent, self.root = None, folder

    def is_same_workspace(self, other: connection.Client) -> bool:
        return isinstance(other, Unmounted) and other.root == self.root

    async def call(
        self, method: str, target: str, arguments: connection.Arguments | None, patience: float | None, wait: Wait
    ) -> Any:
        from ccsfs.daemon import unmounted  # Before the fork, so that a second request need not import it again.

        def answer() -> tuple[int | None, bytes | str]:
            try:
                return unmounted.answer(str(self.root), method, target, dict(arguments or {}))
            except UserError as problem:
                return None, str(problem)
            except OSError as problem:
                return None, f"{describe_error(problem)}; if the cause is not plain, run `ccsfs doctor`."

        def be_child() -> NoReturn:
            try:
                # A change is carried through, as a daemon would.
                signal.signal(signal.SIGINT, signal.SIG_DFL if method == "GET" else signal.SIG_IGN)
                with open(writer, "wb") as pipe:
                    marshal.dump(answer(), pipe)
            except BrokenPipeError:
                pass
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)

        reader, writer = os.pipe()
        if (pid := os.fork()) == 0:
            os.close(reader)
            be_child()
        os.close(writer)
        with open(reader, "rb") as pipe:
            data = pipe.read()
        if os.waitpid(pid, 0)[1] or not data:
            raise connection.NoAnswer(f"the history of {self.root} gave no answer; mount it, and try again.")
        status, body = marshal.loads(data)
        if status is None:
            raise UserError(body, EXIT_FAILED)
        return connection.checked(status, json.loads(body))


def locate(path: str | None) -> tuple[Unmounted, str] | None:
    """As `connection.locate_link`, among the folders that have a history."""
    given = path or "."
    above, name = os.path.split(given)
    links = [os.path.join(mounts.real_path(above or "."), name)] if os.path.islink(given) else []
    for real in (*links, mounts.real_path(given)):
        if entry := remembered.holding(real):
            real = entry.plain_path(real)
        if folder := next(filter(_has_history, map(str, (PurePath(real), *PurePath(real).parents))), None):
            if not os.path.isdir(folder):
                raise UserError(f"{folder} is gone; run `mkdir -p {shlex.quote(folder)}` to reach its history.")
            if folder not in _told and (entry := remembered.holding(folder)):
                _told.add(folder)
                say(entry.complaint())
            return Unmounted(folder), as_text(os.fsencode(real[len(folder) :].strip("/"))) if path else ""
    return None


def _has_history(folder: str) -> bool:
    if os.path.islink(folder):  # One that was left where a folder has moved from.
        return False
    moved_folders.follow(folder)
    return os.path.exists(os.path.join(state_paths.state_folder(folder), state_paths.DATABASE))
