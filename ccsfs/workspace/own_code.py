"""ccsfs may be installed inside the folder that it mounts, where the daemon would wait for itself to serve its code."""

import linecache
import os
import sys

from ccsfs.workspace.backing import descriptor_path


def keep_out_of_mount(mountpoint: str) -> None:
    """Before mounting: later imports go to the folder underneath, and tracebacks quote no source from there."""
    inside = mountpoint.rstrip("/") + "/"
    search_paths = [sys.path, *(vars(module).get("__path__") for module in list(sys.modules.values()) if module)]
    underneath = None
    for paths in search_paths:
        for index, path in enumerate(paths if isinstance(paths, list) else ()):
            real = os.path.realpath(path) + "/"
            if paths and real.startswith(inside):
                underneath = underneath or descriptor_path(os.open(mountpoint, os.O_RDONLY | os.O_DIRECTORY))
                paths[index] = f"{underneath}/{real.removeprefix(inside)}"
    if underneath:
        sys.path_importer_cache.clear()
        linecache.clearcache()
        linecache.updatecache = lambda *_, **__: []


def for_child(mountpoint: str, paths: list[str]) -> list[str]:
    """Before mounting: the ways by which a child of the daemon will reach these paths without the mount."""
    inside, own = mountpoint.rstrip("/") + "/", f"/proc/{os.getpid()}/"
    found, underneath = [], None
    for path in paths:
        real = os.path.realpath(path)
        if (real + "/").startswith(inside):
            underneath = underneath or os.open(mountpoint, os.O_RDONLY | os.O_DIRECTORY)
            real = f"{own}fd/{underneath}/{real[len(inside) :]}"
        found.append(real)
    return found
