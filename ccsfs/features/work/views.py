"""Turns a transaction's overlay into HEAD plus some owners' work."""

import os
import stat
from collections.abc import Sequence

from ccsfs.base.pacing import Pacer
from ccsfs.features.transactions.overlay import Item, Overlay
from ccsfs.features.work.shares import Share
from coordinator.rules.model import ABSENT


async def show_only(overlay: Overlay, shares: Sequence[Share], strays: Sequence[bytes]) -> None:
    """A file that is as it is wanted stays, with its times, so that what was built from it holds."""
    pacer, moved = Pacer(), []
    for share in shares:
        work = share.work
        if (share.path, share.content.digest, share.content.mode) != (work.path, work.live.digest, work.live.mode):
            moved.append((share, _take_out(overlay, work.path)))
            await pacer.yield_if_due()
    for path in strays:
        _take_out(overlay, path)
        await pacer.yield_if_due()
    for share, item in moved:
        if share.content.digest != ABSENT:
            _put(overlay, share, item)
            await pacer.yield_if_due()


def _take_out(overlay: Overlay, path: bytes) -> Item | None:
    """With the folders that this leaves empty."""
    item = overlay.find(path)
    if item is None or item.is_folder:
        return None
    for gone in list(item.ancestors()):
        if gone.parent is None or (gone.is_folder and overlay.names(gone)):
            break
        overlay.remove(gone.parent, gone.name)
    return item


def _put(overlay: Overlay, share: Share, live: Item | None) -> None:
    (*above, name), content, folder = share.path.split(b"/"), share.content, overlay.root
    owner = live.owner if live else (os.geteuid(), os.getegid())
    for part in above:
        inner = overlay.child(folder, part)
        if inner and not inner.is_folder:
            overlay.remove(folder, part)
        folder = inner if inner and inner.is_folder else overlay.make(folder, part, folder.mode, owner)
    if overlay.child(folder, name):  # An ignored file or folder has taken its place.
        folder.children[name] = None
    mode = content.mode | 0o777 if stat.S_ISLNK(content.mode) else content.mode
    item = Item(mode, owner, live.original if live and content.data is None else None)
    if content.data is not None:
        overlay.write(item, 0, content.data)
    overlay.attach(folder, name, item)
