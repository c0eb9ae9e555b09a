"""Finds processes that used the folder before the mount came up, since their writes bypass it."""

import os
import shlex
from collections.abc import Collection, Sequence

from ccsfs.base import text
from ccsfs.base.errors import UserError
from ccsfs.base.linux import holders, mounts
from ccsfs.base.linux.holders import DevicePath, Hold, Use
from ccsfs.base.linux.mounts import Mount
from ccsfs.base.text import say

_NAMED_MAX = 8


def listed(phrases: Sequence[object]) -> str:
    return text.listed(map(str, phrases), _NAMED_MAX)


def refuse_writers(folder: str, ignore: Collection[int]) -> None:
    """Locks above and below a mount do not see each other, which would destroy a live SQLite database."""
    if writers := holders.find(_trees(folder), holders.CHANGING, ignore=ignore):
        them = "them" if len(writers) > 1 else "it"
        raise UserError(f"{listed(writers)}, which is not safe underneath a mount; stop {them}, then mount again.")


def warn(folder: str, mountpoint: str, earlier: list[Mount], ignore: Collection[int]) -> None:
    """Names the processes underneath a new mount. `earlier` is the table of mounts from before it."""
    move = 'cd "$PWD"' if mountpoint == folder else f"cd {shlex.quote(mountpoint)}"
    underneath = holders.find(_trees(folder), (*holders.CHANGING, Use.CURRENT_FOLDER), ignore=ignore)
    if writers := [hold for hold in underneath if hold.use is not Use.CURRENT_FOLDER]:
        say(f"{listed(writers)} underneath the mount, since just before it came up; restart them at once.")
    if inside := [hold for hold in underneath if hold.use is Use.CURRENT_FOLDER]:
        _tell_to_move(inside, f"{folder} underneath the mount, where writes are not guarded", move)
    warn_of_dead([mount for mount in earlier if mount.is_ccsfs and mount.folder == folder], ignore)


def warn_of_dead(cleared: list[Mount], ignore: Collection[int] = ()) -> None:
    """Names whoever is still in dead mounts that have been cleared."""
    if cleared and (users := holders.find((), cleared={mount.id for mount in cleared}, ignore=ignore)):
        _tell_to_move(users, "the dead mount, where every call fails", 'cd "$PWD"')


def _tell_to_move(holds: list[Hold], where: str, move: str) -> None:
    holds = sorted(holds, key=lambda hold: hold.pid != os.getppid())
    names = [hold.holder + (" (which ran this command)" if hold.pid == os.getppid() else "") for hold in holds]
    verb = "are" if len(holds) > 1 else "is"
    say(f"{listed(names)} {verb} still in {where}; run `{move}` in each shell, and restart other programs.")


def _trees(folder: str) -> list[DevicePath]:
    """The folder's plain files, with the other filesystems that are mounted among them."""
    plain = [mount for mount in mounts.read_table() if not mount.is_ccsfs]
    tops = {folder} | {mount.mountpoint for mount in plain if mounts.within(mount.mountpoint, folder)}
    return [tree for top in tops if (tree := holders.device_path(top, plain))]
