"""Diffs and messages' bodies for the report, within a budget."""

import functools
import json
import sqlite3
from typing import Final

from ccsfs.html_report.cached import CachedContents
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.model import ABSENT
from coordinator.state.contents import digest_of
from coordinator.text import decoding, diffs

MOST_TEXTS: Final = 10_000
TEXT_BYTES: Final = 32 << 10
ALL_TEXT_BYTES: Final = 16 << 20
CONTENT_BYTES: Final = 1 << 20
ALL_CONTENT_BYTES: Final = 512 << 20
_CHECKED_CONTENTS: Final = 256


class Excerpts:
    """Each answer has `text` and `cut`, or `missing` with the cause. Ask for those that matter most first."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._stored = CachedContents(db, CONTENT_BYTES)
        self._texts_left, self._text_bytes_left, self._content_bytes_left = (
            MOST_TEXTS,
            ALL_TEXT_BYTES,
            ALL_CONTENT_BYTES,
        )
        self._content = functools.lru_cache(_CHECKED_CONTENTS)(self._read)

    def diff(self, old: bytes | None, new: bytes, size: int = 0) -> Report:
        """Between two digests. `size` is the larger one's, where that is known."""
        if old == new:
            return self._text(b"")
        if size > CONTENT_BYTES:
            return {"missing": "too big"}
        sides = "not kept" if old is None else self._contents(old, new)
        if isinstance(sides, str):
            return {"missing": sides}
        return self._text(diffs.hunks(*sides))

    def hunks(self, hunks: bytes) -> Report:
        return self._text(hunks) if self._take_one() else {"missing": "over budget"}

    def body(self, digest: bytes, in_envelope: bool) -> Report:
        found = self._contents(digest)
        if isinstance(found, str):
            return {"missing": found}
        if not in_envelope:
            return self._text(found[0])
        try:
            content = json.loads(found[0])["content"]
            indent = 2 if len(found[0]) < TEXT_BYTES else None
            return self._text(json.dumps(content, indent=indent, ensure_ascii=False).encode(errors="backslashreplace"))
        except RecursionError:
            return {"missing": "too big"}

    def _take_one(self) -> bool:
        self._texts_left -= 1
        return self._texts_left >= 0 and self._text_bytes_left > TEXT_BYTES and self._content_bytes_left > 0

    def _contents(self, *digests: bytes) -> list[bytes] | str:
        if not self._take_one():
            return "over budget"
        found = list(map(self._content, digests))
        contents = [one for one in found if isinstance(one, bytes)]
        self._content_bytes_left -= sum(map(len, contents))
        return next((one for one in found if isinstance(one, str)), contents)

    def _read(self, digest: bytes) -> bytes | str:
        if digest == ABSENT:
            return b""
        data = self._stored.read(digest)
        if data is None or digest_of(data) != digest:
            return "not kept"
        if len(data) > CONTENT_BYTES:
            self._content_bytes_left -= len(data)
            return "too big"
        return text if decoding.has_lines(text := decoding.in_utf8(data)) else "binary"

    def _text(self, data: bytes) -> Report:
        if is_cut := len(data) > TEXT_BYTES:
            data = data[: data.rfind(b"\n", TEXT_BYTES // 2, TEXT_BYTES) + 1 or TEXT_BYTES]
        self._text_bytes_left -= len(data)
        return {"text": as_text(data), "cut": is_cut}
