"""Guards a folder against stale writes, and returns when the mount is ready. It also replaces a dead mount."""

import argparse
import os

from ccsfs.base import moved_folders, remembered
from ccsfs.base.errors import EXIT_FAILED, EXIT_MISUSE, UserError, refuse_empty_path
from ccsfs.base.linux import argv, mounts
from ccsfs.base.mount_options import MountOptions, Shared
from ccsfs.base.options import NAME_LENGTH_MAX
from ccsfs.base.text import printable, say
from ccsfs.daemon import mount, mount_list


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", nargs="?", help="the folder that holds the files")
    parser.add_argument(
        "mountpoint", metavar="MOUNTPOINT", nargs="?", help="an empty folder to show them in (default: DIR itself)"
    )
    parser.add_argument("--foreground", action="store_true", help="stay, and log to stderr; Ctrl-C unmounts")
    parser.add_argument("--observe", action="store_true", help="refuse nothing; `ccsfs status` counts the lost updates")
    parser.add_argument("--allow-other", action="store_true", help="let other users in, as file permissions allow")
    parser.add_argument("--remembered", action="store_true", help="mount all that `ccsfs mounts` lists, as they were")
    hosts = parser.add_argument_group("one workspace on several hosts")
    hosts.add_argument("--store", metavar="URL", help="postgresql://USER@HOST/DATABASE (default: $CCSFS_STORE)")
    hosts.add_argument("--workspace", metavar="NAME", help="which one in that database (default: default)")
    hosts.add_argument("--join", action="store_true", help="join although DIR differs; what is replaced is set aside")
    hosts.add_argument("--leave", action="store_true", help="stop being a host; the files and their history stay")


def _shared(arguments: argparse.Namespace) -> Shared | None:
    url = arguments.store
    if url is None and not arguments.leave:
        url = os.environ.get("CCSFS_STORE") or None
    if url is None:
        if arguments.workspace is not None or arguments.join:
            raise UserError("--workspace and --join need a database; give it with --store.", EXIT_MISUSE)
        return None
    argv.hide_password(url)
    if not url.startswith(("postgresql://", "postgres://")):
        raise UserError("the store is no PostgreSQL URL; write postgresql://USER@HOST/DATABASE.", EXIT_MISUSE)
    name = "default" if arguments.workspace is None else arguments.workspace
    if not name.strip() or len(name) > NAME_LENGTH_MAX or printable(name) != name:
        raise UserError(
            f"a workspace's name is 1 to {NAME_LENGTH_MAX} printable characters; choose another.", EXIT_MISUSE
        )
    return Shared(url, name, arguments.join, mounts.real_path("."))


def _mount_remembered() -> int:
    exit_code, dead = 0, {row.folder for row in mount_list.rows() if row.state == mount_list.DEAD}
    for entry in remembered.entries():
        if entry.foreground or (entry.is_mounted() and entry.folder not in dead):
            continue
        try:
            # A dead mount hides its folder.
            if entry.folder not in dead and (obstacle := moved_folders.obstacle_to_mounting(entry)):
                raise UserError(obstacle)
            warnings = remembered.mount_again(entry)
        except UserError as problem:
            say(f"{entry.folder} is not mounted: {problem}")
            exit_code = EXIT_FAILED
            continue
        print(printable(f"Mounted {entry.folder}."), flush=True)
        if warnings:
            say(warnings)
    return exit_code


def run(arguments: argparse.Namespace) -> int:
    if arguments.remembered:
        if any(value not in (None, False) for name, value in vars(arguments).items() if name != "remembered"):
            raise UserError("--remembered takes each folder's own options; give it alone.", EXIT_MISUSE)
        return _mount_remembered()
    if arguments.folder is None:
        raise UserError("the following arguments are required: DIR; see `ccsfs mount --help`.", EXIT_MISUSE)
    refuse_empty_path(arguments.folder, arguments.mountpoint)
    folder = mounts.real_path(arguments.folder)
    request = MountOptions(
        folder,
        mounts.real_path(arguments.mountpoint or folder),
        arguments.allow_other,
        arguments.observe,
        _shared(arguments),
        arguments.leave,
    )
    return mount.in_foreground(request) if arguments.foreground else mount.detached(request)
