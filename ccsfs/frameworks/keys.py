"""Keys as the names of files."""

import re
from urllib.parse import unquote


def file_name(key: str) -> str:
    """One name for each key, which is no path and no hidden file."""
    return re.sub(r"^\.|[%/\x00-\x1f]", lambda found: f"%{ord(found[0]):02X}", key)


def key_of(name: str) -> str | None:
    """None for a name that no key has."""
    key = unquote(name)
    return key if file_name(key) == name else None
