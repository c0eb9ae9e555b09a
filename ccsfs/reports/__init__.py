"""Reports as text. Pure and light to import: the commands and the files under `.ccsfs/` both use this.

A report is plain JSON data. In its strings, U+DC80 to U+DCFF stand for the bytes that are not UTF-8.
"""

from typing import Any

Report = dict[str, Any]


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
