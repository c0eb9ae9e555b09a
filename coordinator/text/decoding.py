"""What counts as text, and how it is decoded.

- `is_binary` looks only at the start, as git does, and takes UTF-16 and UTF-32 with a byte order mark for text.
- `has_lines` is stricter: the content can be split at the byte LF, so it can be merged or shown as a patch.
- `decode` is the strictest: UTF-8 without NUL.
"""

import codecs
from typing import Final

_SNIFFED_BYTES: Final = 8000
# UTF-32 LE starts like UTF-16 LE, so it comes first.
_WIDE_MARKS: Final = codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE


class NotUtf8(ValueError):
    def __init__(self, data: bytes, offset: int) -> None:
        self.line = data.count(b"\n", 0, offset) + 1
        super().__init__(f"line {self.line} is not UTF-8")


def is_binary(data: bytes) -> bool:
    return data.find(0, 0, _SNIFFED_BYTES) >= 0 and not data.startswith(_WIDE_MARKS)


def has_lines(data: bytes) -> bool:
    return b"\0" not in data and not data.startswith(_WIDE_MARKS)


def split_mark(data: bytes) -> tuple[bytes, bytes]:
    """The byte order mark, which may be empty, and the rest."""
    mark = next(filter(data.startswith, (codecs.BOM_UTF8, *_WIDE_MARKS)), b"")
    return mark, data[len(mark) :]


def decode(data: bytes) -> str:
    """Without its byte order mark. Raises `NotUtf8`, also for a NUL, which UTF-16 without a mark has."""
    if (offset := data.find(0)) >= 0:
        raise NotUtf8(data, offset)
    try:
        text = data.decode()
    except UnicodeDecodeError as problem:
        raise NotUtf8(data, problem.start) from None
    return text.removeprefix("\ufeff")


def is_utf8(data: bytes) -> bool:
    try:
        decode(data)
    except NotUtf8:
        return False
    return True
