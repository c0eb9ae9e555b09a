"""Several paths or globs, as the daemon of their one workspace knows them."""

import os

from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.client import connection


def locate_all(given: list[str]) -> tuple[connection.Client, list[str]]:
    """A symlink stands for itself and for what it leads to, since a write goes there."""
    found = [connection.locate(one) for one in given] or [connection.locate(None)]
    for one in filter(os.path.islink, given):
        folder, name = os.path.split(one)
        try:
            daemon, above = connection.locate(folder or ".")
        except UserError:  # The link lies outside.
            continue
        found.append((daemon, os.path.join(above, name)))
    daemon = found[0][0]
    if not all(daemon.is_same_workspace(other) for other, _ in found):
        raise UserError("the paths lie in several workspaces; name those of one at a time.", EXIT_MISUSE)
    return daemon, list(dict.fromkeys(path or "." for _, path in found)) if given else []
