"""Follows the symlinks in a request's path as the kernel would, as long as they stay inside the workspace."""

import os
import stat
from collections.abc import Callable
from http import HTTPStatus
from typing import Final

from msgspec import Struct

from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.features.requests import Problem
from ccsfs.protocol.encoding import as_text
from ccsfs.workspace.backing import Backing
from coordinator.text.globs import within

_MOST_LINKS: Final = 40  # As in Linux.


class Symlinks(Struct, eq=False):
    _backing: Backing
    _mountpoint: str

    def resolve(self, path: bytes, follow_last: bool = True) -> bytes:
        """The path without symlinks, of a regular file or of nothing. Without `follow_last`, of a symlink too."""
        status = self._backing.probe(path)  # That follows none.
        if status and stat.S_ISREG(status.st_mode):
            return path
        found = self.follow(path, follow_last)
        status = self._backing.probe(found)
        if status and not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            raise Problem(f"{as_text(path) or '.'} is not a regular file; name one.")
        return found

    def follow(self, path: bytes, follow_last: bool) -> bytes:
        """The path without symlinks, whatever is there."""
        return self.walk(path, follow_last, self._mode_of, self._backing.read_link)

    def walk(
        self, path: bytes, follow_last: bool, mode_of: Callable[[bytes], int], target_of: Callable[[bytes], bytes]
    ) -> bytes:
        """In any tree of the workspace. The mode of what is missing is 0."""
        done: list[bytes] = []
        ahead, links = path.split(b"/")[::-1], 0
        while ahead:
            name = ahead.pop()
            if name in (b"", b"."):
                continue
            if (name == b".." or name == CONTROL_FOLDER.encode()) and not done:
                raise _outside(path)
            if name == b"..":
                done.pop()
                continue
            here = b"/".join([*done, name])
            mode = mode_of(here)
            if not mode and b".." not in ahead:
                return b"/".join([here, *(part for part in reversed(ahead) if part not in (b"", b"."))])
            if stat.S_ISLNK(mode) and (ahead or follow_last):
                if (links := links + 1) > _MOST_LINKS:
                    raise Problem(f"{as_text(path)} leads through too many symlinks; remove their loop.")
                target = target_of(here)
                if target.startswith(b"/"):
                    done, target = [], self._from_root(path, target)
                ahead += target.split(b"/")[::-1]
            elif ahead and not stat.S_ISDIR(mode):
                raise Problem(f"{as_text(here)} is not a folder, so there is no {as_text(path)}; check the path.")
            else:
                done.append(name)
        return b"/".join(done)

    def _mode_of(self, path: bytes) -> int:
        status = self._backing.probe(path)
        return status.st_mode if status else 0

    def _from_root(self, path: bytes, target: bytes) -> bytes:
        for root in map(os.fsencode, (self._mountpoint, self._backing.folder)):
            if within(target, root):
                return target[len(root) :]
        raise _outside(path)


def _outside(path: bytes) -> Problem:
    message = f"{as_text(path)} leads through a symlink out of the workspace's files; name a file inside it."
    return Problem(message, HTTPStatus.FORBIDDEN, reason="outside")
