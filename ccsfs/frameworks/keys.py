"""Keys as the names of files."""

import re
from urllib.parse import unquote

GOES_ON = "%"
"""Ends the name of a folder that holds the start of a long key. No key's own name ends so."""

_NAME_BYTES = 255
_PIECE_CHARACTERS = 60  # Each takes 4 bytes at most.


def file_name(key: str, suffix: str = "") -> str:
    """One name for each key, which is no hidden file. Only a key that is too long for a name becomes a path."""
    if len((name := _escaped(key) + suffix).encode(errors="surrogatepass")) <= _NAME_BYTES:
        return name
    pieces = (key[at : at + _PIECE_CHARACTERS] for at in range(0, len(key), _PIECE_CHARACTERS))
    return f"{GOES_ON}/".join(map(_escaped, pieces)) + suffix


def key_of(name: str, suffix: str = "") -> str | None:
    """None for a name that no key has."""
    key = unquote(name.removesuffix(suffix).replace(f"{GOES_ON}/", ""))
    return key if file_name(key, suffix) == name else None


def _escaped(key: str) -> str:
    return re.sub(r"^\.|[%/\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", key)
