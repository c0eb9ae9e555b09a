"""Files that are too big for the store wait for their commit on the backing disk, in a folder that the mount hides.

So such a file lands with one rename, which a crash cannot tear, and the one that it replaces can be put back.
"""

import contextlib
import os
import stat
from collections.abc import Iterable
from typing import Final

from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.workspace.backing import Backing
from coordinator.rules.model import KEPT_BYTES, Content

_FOLDER: Final = CONTROL_FOLDER.encode()
_PREFIX: Final = b"parked-"
_LINK: Final = b"link"  # In the place of a digest.


def is_large(content: Content) -> bool:
    return content.size > KEPT_BYTES and stat.S_ISREG(content.mode)


def place_of(digest: bytes) -> bytes:
    return b"%s/%s%s" % (_FOLDER, _PREFIX, digest.hex().encode())


def is_spilled(backing: Backing, content: Content) -> bool:
    return stat.S_ISREG(content.mode) and content.data is None and backing.probe(place_of(content.digest)) is not None


def make_place(backing: Backing, digest: bytes) -> bytes:
    if backing.probe(_FOLDER) is None:
        backing.make_folder(_FOLDER, 0o700)
    return place_of(digest)


def another_link(backing: Backing, digest: bytes) -> bytes:
    """A second name for a spill file, to be renamed at once."""
    clear(backing, [_LINK])  # A dead daemon may have left one.
    backing.using(place_of(digest), lambda fd: backing.link(fd, place_of(_LINK)))
    return place_of(_LINK)


def clear(backing: Backing, digests: Iterable[bytes] | None = None) -> None:
    """Without digests, all that a dead daemon has left."""
    with contextlib.suppress(OSError):
        if digests is None:
            names = map(os.fsencode, backing.using(_FOLDER, os.listdir, os.O_RDONLY | os.O_DIRECTORY))
            paths = [_FOLDER + b"/" + name for name in names if name.startswith(_PREFIX)]
        else:
            paths = [path for path in map(place_of, digests) if backing.probe(path)]
        for path in paths:
            backing.unlink(path)
        if backing.probe(_FOLDER):
            backing.remove_folder(_FOLDER)
