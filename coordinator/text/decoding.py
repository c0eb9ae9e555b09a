"""What counts as text, and how it is decoded. Nothing is guessed: it is UTF-8 unless a byte order mark says otherwise.

- `is_binary` looks only at the start, as git does, and takes UTF-16 and UTF-32 with a mark for text.
- `has_lines` is stricter: the content can be split at the byte LF, so it can be merged or shown as a patch.
- `in_utf8` makes that true of UTF-16 and UTF-32.
"""

import codecs
from collections.abc import Callable
from typing import Final

_SNIFFED_BYTES: Final = 8000
_ENCODINGS: Final = {
    codecs.BOM_UTF8: "UTF-8",
    codecs.BOM_UTF32_LE: "UTF-32-LE",  # It starts like UTF-16 LE, so it comes first.
    codecs.BOM_UTF32_BE: "UTF-32-BE",
    codecs.BOM_UTF16_LE: "UTF-16-LE",
    codecs.BOM_UTF16_BE: "UTF-16-BE",
    b"": "UTF-8",
}
_WIDE_MARKS: Final = tuple(mark for mark, encoding in _ENCODINGS.items() if encoding != "UTF-8")


class NotText(ValueError):
    def __init__(self, encoding: str, line: int) -> None:
        super().__init__(f"line {line} is not {encoding}")
        self.encoding, self.line = encoding, line


def is_binary(data: bytes) -> bool:
    return data.find(0, 0, _SNIFFED_BYTES) >= 0 and not is_wide(data)


def is_wide(data: bytes) -> bool:
    return data.startswith(_WIDE_MARKS)


def has_lines(data: bytes) -> bool:
    return b"\0" not in data and not is_wide(data)


def split_mark(data: bytes) -> tuple[bytes, bytes]:
    """The byte order mark, which may be empty, and the rest."""
    mark = next(filter(data.startswith, _ENCODINGS))
    return mark, data[len(mark) :]


def decode(data: bytes, *, only_utf8: bool = False) -> str:
    """Without its mark. Raises `NotText`. `only_utf8` is for a format that allows nothing else, and no NUL."""
    if only_utf8 and not has_lines(data):
        raise NotText("UTF-8", data.count(b"\n", 0, max(0, data.find(0))) + 1)
    mark, body = split_mark(data)
    try:
        return body.decode(encoding := _ENCODINGS[mark])
    except UnicodeDecodeError as problem:
        raise NotText(encoding, body[: problem.start].decode(encoding).count("\n") + 1) from None


def is_utf8(data: bytes) -> bool:
    try:
        decode(data, only_utf8=True)
    except NotText:
        return False
    return True


def in_utf8(data: bytes) -> bytes:
    """UTF-16 and UTF-32 text as UTF-8, to be shown. All else stays as it is."""
    try:
        return decode(data).encode() if is_wide(data) else data
    except NotText:
        return data


def all_in_utf8(*versions: bytes) -> tuple[list[bytes], Callable[[bytes], bytes]]:
    """To be edited, so with the way back. They stay as they are unless all are text in one wide encoding, or empty."""
    marks = {split_mark(data)[0] for data in versions if data}
    if len(marks) == 1 and is_wide(mark := marks.pop()) and all(map(has_lines, texts := list(map(in_utf8, versions)))):
        return texts, lambda text: mark + text.decode().encode(_ENCODINGS[mark])
    return list(versions), lambda text: text
