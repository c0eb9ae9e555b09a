"""This process's command line, which every user of the machine can read."""

import contextlib
import os
import re
from pathlib import Path

_PASSWORD = re.compile(rb"://[^:/@]*:(.*)@|password=([^&]*)", re.DOTALL)
_ARGUMENTS_START = 45  # Among the fields of /proc/PID/stat that follow the program's name.


def hide_password(url: str) -> None:
    """Overwrites it with stars, where the system lets a process write to its own memory."""
    secret = os.fsencode(url)
    hidden = bytearray(secret)
    for match in _PASSWORD.finditer(secret):
        start, end = match.span(match.lastindex or 0)
        hidden[start:end] = b"*" * (end - start)
    if hidden != secret:
        own = Path("/proc/self")
        with contextlib.suppress(OSError), (own / "mem").open("r+b", buffering=0) as memory:
            memory.seek(int((own / "stat").read_bytes().rpartition(b")")[2].split()[_ARGUMENTS_START]))
            memory.write((own / "cmdline").read_bytes().replace(secret, hidden))


def without_password(url: str) -> str:
    """For a URL that is stored. libpq then takes the password from ~/.pgpass."""
    address, _, query = re.sub(r"^(\w+://[^:/@]*):[^/]*@", r"\1@", url).partition("?")
    kept = "&".join(pair for pair in query.split("&") if not pair.partition("=")[0].endswith("password"))
    return f"{address}?{kept}" if kept else address
