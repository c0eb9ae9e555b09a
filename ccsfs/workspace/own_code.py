"""ccsfs may be installed inside the folder that it mounts, where the daemon would wait for itself to serve its code."""

import linecache
import os
import sys
from collections.abc import Sequence

from ccsfs.base.linux.mounts import within


def keep_out_of_mount(roots: Sequence[str], backing_fd: int) -> None:
    """In the keeper: later imports and children get the files underneath, and tracebacks quote none from the mount."""
    search_paths = [sys.path, *(vars(module).get("__path__") for module in list(sys.modules.values()) if module)]
    is_inside = False
    for paths in search_paths:
        for index, path in enumerate(paths if isinstance(paths, list) else ()):
            if paths and (found := underneath(_real(path), roots, backing_fd)).startswith(_own_descriptors()):
                paths[index], is_inside = found, True
    sys.executable = underneath(_real(sys.executable), roots, backing_fd)
    if is_inside:
        sys.path_importer_cache.clear()
        linecache.clearcache()
        linecache.updatecache = lambda *_, **__: []


def underneath(path: str, roots: Sequence[str], backing_fd: int) -> str:
    """A way to `path` that avoids the mount, for this process and its descendants."""
    root = next((root for root in roots if within(path, root)), None)
    return path if root is None else f"{_own_descriptors()}{backing_fd}{path[len(root) :]}"


def _own_descriptors() -> str:
    return f"/proc/{os.getpid()}/fd/"


def _real(path: str) -> str:
    """After a restart the path may avoid the mount already, and to resolve it would lead back in."""
    return path if path.startswith(_own_descriptors()) else os.path.realpath(path)
