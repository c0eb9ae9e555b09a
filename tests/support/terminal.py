"""Runs a command of ccsfs as a person does, on a terminal."""

import contextlib
import os
import subprocess
import termios

from harness import CCSFS, clean_environment


def on_terminal(workspace, *words, typed="", rows=24, **variables):
    """Gives the exit code, and all that reached the screen."""
    inherited = clean_environment(workspace.root)
    environment = {name: value for name, value in inherited.items() if not name.endswith(("PAGER", "NO_COLOR"))}
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (rows, 100))
    os.write(ours, typed.encode())
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment |= {"TERM": "xterm", **variables}
    with subprocess.Popen([CCSFS, *words], cwd=workspace.mountpoint, env=environment, **streams) as process:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):
            while data := os.read(ours, 65536):
                screen += data
        os.close(ours)
    return process.returncode, screen.decode().replace("\r\n", "\n")
