"""Reports as text. Pure and light to import: the commands and the files under `.ccsfs/` both use this.

A report is plain JSON data. In its strings, U+DC80 to U+DCFF stand for the bytes that are not UTF-8.
"""

import binascii
from collections.abc import Mapping

from ccsfs.base import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Any

    from ccsfs.protocol.fields import Content

    Report = dict[str, Any]
else:
    Report = dict


def readable(text: str) -> str:
    """A file's content from `as_text`, for showing."""
    from coordinator.text import decoding  # A hook has no use for it.

    return as_text(decoding.split_mark(decoding.in_utf8(as_bytes(text)))[1])


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def pack_content(data: bytes) -> "Content":
    """A file's bytes as a field of a report or a request: `text` if they are UTF-8 without NUL, else `base64`."""
    if b"\0" not in data:
        try:
            return {"text": data.decode()}
        except UnicodeDecodeError:
            pass
    return {"base64": binascii.b2a_base64(data, newline=False).decode()}


def unpack_content(report: "Mapping[str, Any]") -> bytes:
    if "text" in report:
        return str.encode(report["text"])
    return binascii.a2b_base64(report["base64"], strict_mode=True)
