"""What a mount leaves for later ones: which folder its state belongs to, and its options until `ccsfs unmount`."""

import os
from collections.abc import Callable

from ccsfs.base import moved_folders, remembered, state_paths
from ccsfs.base.linux import argv, mounts
from ccsfs.base.mount_options import MountOptions
from ccsfs.base.text import describe_error, say
from ccsfs.daemon import login


def prepare(request: MountOptions, foreground: bool) -> Callable[[], None]:
    """Call this before the state is locked, and the result once the mount is up. That touches only the state's home."""
    folder, shared = request.folder, request.shared
    if earlier := moved_folders.follow(folder):
        say(f"{folder} was {earlier} before, and keeps its history.")
    identity = moved_folders.identity_of(folder)
    if identity is None and (known := remembered.holding(folder)) and known.folder == folder:
        identity = known.identity  # A dead mount hides the folder.
    entry = remembered.Remembered(
        folder=folder,
        mountpoint=request.mountpoint,
        allow_other=request.allow_other,
        observe=request.observe,
        foreground=foreground,
        store=argv.without_password(shared.url) if shared else None,
        workspace=shared.workspace if shared else None,
        identity=identity,
        namespace=os.readlink(mounts.OWN_NAMESPACE),
    )
    is_hidden = state_paths.is_hidden(request.mountpoint)  # The MCP server mounts that again whenever it starts.

    if not (foreground or is_hidden):
        _come_back_at_login()

    def remember() -> None:
        try:
            moved_folders.record(folder, identity)
            if not is_hidden:
                remembered.add(entry)
        except OSError as problem:
            say(f"{folder} is not remembered ({describe_error(problem)}), so mount it yourself after a reboot.")

    return remember


def _come_back_at_login() -> None:
    try:
        complaint = login.install()
    except OSError as problem:
        complaint = describe_error(problem)
    if complaint:
        say(f"mounts will not come back at login ({complaint}); `ccsfs doctor` tells how to mend that.")
