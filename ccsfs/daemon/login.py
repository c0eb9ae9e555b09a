"""Has the user's systemd mount the remembered folders at login."""

import os
import subprocess
import sys

from ccsfs.base import state_paths

UNIT = "ccsfs.service"

_PATIENCE_SECONDS = 5
_TEXT = """\
# `ccsfs mount` writes this file. To do without it: systemctl --user disable ccsfs.service

[Unit]
Description=ccsfs: the remembered mounts

[Service]
Type=exec
# The dash keeps one folder's failure from ending the other mounts, which stay behind in this unit.
ExecStart=-{python} -P -m ccsfs mount --remembered
RemainAfterExit=yes
WorkingDirectory=/
# No sandboxing options: they would hide the mounts in a namespace of their own, or disarm the setuid fusermount3.

[Install]
WantedBy=default.target
"""


def obstacle() -> str | None:
    """Why the unit cannot be of use here."""
    if not os.path.exists(os.path.join(os.environ.get("XDG_RUNTIME_DIR") or os.devnull, "systemd", "private")):
        return "systemd does not run for you"
    if os.path.normpath(state_paths.state_home()) != os.path.normpath(state_paths.usual_state_home()):
        return "XDG_STATE_HOME is not the usual folder"
    return None


def install() -> str | None:
    """Enables the unit only the first time, so that it stays off if the user turns it off. Returns what went wrong."""
    if obstacle():
        return None
    path, text = unit_path(), _TEXT.format(python=_quoted(sys.executable))
    is_new = not os.path.exists(path)
    if not is_new:
        with open(path, "rb") as file:
            if file.read() == os.fsencode(text):
                return None
    os.makedirs(state_paths.state_home(), 0o700, exist_ok=True)
    state_paths.write_whole(path, text)
    return _systemctl("enable", path) if is_new else None


def is_enabled() -> bool:
    return obstacle() is None and _systemctl("is-enabled", UNIT) is None


def unit_path() -> str:
    return os.path.join(state_paths.state_home(), UNIT)


def _quoted(program: str) -> str:
    """As a unit's command line takes it, where % starts a specifier. A program's path is not searched for variables."""
    escaped = "".join(f"\\x{ord(one):02x}" if one < " " or one in "\\\"'" else one for one in program)
    return '"{}"'.format(escaped.replace("%", "%%"))


def _systemctl(*words: str) -> str | None:
    """Its complaint, if it fails."""
    try:
        done = subprocess.run(
            ["systemctl", "--user", *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as problem:
        return str(problem)
    return (os.fsdecode(done.stderr).strip() or f"systemctl ended with {done.returncode}") if done.returncode else None
