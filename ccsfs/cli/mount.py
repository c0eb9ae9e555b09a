"""Guards a folder against stale writes."""

import argparse
import fcntl
import os
import socket
import subprocess

from ccsfs import state
from ccsfs.linux import mounts
from ccsfs.mounting import log


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("mountpoint", metavar="MOUNTPOINT", nargs="?")
    parser.add_argument("--foreground", action="store_true")
    parser.add_argument("--allow-other", action="store_true")


def run(arguments: argparse.Namespace) -> int:
    from ccsfs.daemon import serve

    folder = mounts.real_path(arguments.folder)
    mountpoint = mounts.real_path(arguments.mountpoint or folder)
    state_folder = state.state_folder(folder)
    os.makedirs(state_folder, 0o700, exist_ok=True)
    fcntl.flock(os.open(os.path.join(state_folder, state.LOCK), os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    if mounts.find(mountpoint):
        subprocess.run(["fusermount3", "-uz", mountpoint], check=True)
    log.start(state_folder, foreground=True)
    serve(folder, mountpoint, allow_other=arguments.allow_other, ready=_notify)
    return 0


def _notify() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)
