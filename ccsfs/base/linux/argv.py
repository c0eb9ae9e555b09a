"""This process's command line, which every user of the machine can read."""

import contextlib
import os
import re
from pathlib import Path

from ccsfs.base.linux import proc

_PASSWORD = re.compile(rb"://[^:/@]*:(.*)@|password=([^&]*)", re.DOTALL)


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
            memory.seek(int(proc.parse_stat((own / "stat").read_bytes()).layout.split()[0]))
            memory.write((own / "cmdline").read_bytes().replace(secret, hidden))


def without_password(url: str) -> str:
    """For a URL that is stored. libpq then takes the password from ~/.pgpass."""
    address, _, query = re.sub(r"^(\w+://[^:/@]*):[^/]*@", r"\1@", url).partition("?")
    kept = "&".join(pair for pair in query.split("&") if not pair.partition("=")[0].endswith("password"))
    return f"{address}?{kept}" if kept else address
