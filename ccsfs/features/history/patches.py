"""One file's part of a patch, in the form that `git apply` takes."""

import base64
import stat
import zlib
from typing import Final, NamedTuple

from ccsfs.features.history.cherry_pick import Read, data_of
from ccsfs.features.work.shares import git_mode
from ccsfs.workspace.git.blobs import blob_id
from coordinator.rules.model import ABSENT, NOTHING, Content
from coordinator.text import decoding, diffs

_LINE_BYTES: Final = 52
_LENGTH_LETTERS: Final = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class Side(NamedTuple):
    path: bytes
    content: Content

    @property
    def exists(self) -> bool:
        return self.content.digest != ABSENT

    @property
    def git_mode(self) -> bytes:
        return b"%o" % git_mode(self.content.mode)


def patch(old: Side, new: Side, read: Read) -> bytes:
    """Empty if git would see no difference. Raises `NotKept`."""
    if not old.exists and not new.exists:
        return b""
    if old.exists and new.exists and stat.S_IFMT(old.content.mode ^ new.content.mode):
        return patch(old, old._replace(content=NOTHING), read) + patch(new._replace(content=NOTHING), new, read)
    old = old if old.exists else old._replace(path=new.path)
    new = new if new.exists else new._replace(path=old.path)
    lines = _facts(old, new)
    body = b""
    if old.content.digest != new.content.digest:
        before, after = data_of(old.content, read), data_of(new.content, read)
        mode = b" " + old.git_mode if old.exists and new.exists and old.git_mode == new.git_mode else b""
        lines.append(b"index %s..%s%s\n" % (_blob_id(old, before), _blob_id(new, after), mode))
        if not (decoding.has_lines(before) and decoding.has_lines(after)):
            body = b"GIT binary patch\n" + _literal(after) + _literal(before) + _as_comment(before, after)
        else:
            body = diffs.unified(before, after, _title(b"a/", old), _title(b"b/", new))
    head = b"diff --git %s %s\n" % (diffs.quoted(b"a/" + old.path), diffs.quoted(b"b/" + new.path))
    return b"".join([head, *lines, body]) if lines else b""


def _as_comment(before: bytes, after: bytes) -> bytes:
    """git takes UTF-16 only as a binary patch, and passes over these lines, which are for the reader."""
    texts = decoding.in_utf8(before), decoding.in_utf8(after)
    hunks = diffs.hunks(*texts) if all(map(decoding.has_lines, texts)) else b""
    return b"".join(b"# %s\n" % line for line in hunks.split(b"\n")[:-1])


def _facts(old: Side, new: Side) -> list[bytes]:
    if not old.exists:
        return [b"new file mode %s\n" % new.git_mode]
    if not new.exists:
        return [b"deleted file mode %s\n" % old.git_mode]
    lines = []
    if old.git_mode != new.git_mode:
        lines.append(b"old mode %s\nnew mode %s\n" % (old.git_mode, new.git_mode))
    if old.path != new.path:
        lines.append(b"rename from %s\nrename to %s\n" % (diffs.quoted(old.path), diffs.quoted(new.path)))
    return lines


def _title(prefix: bytes, side: Side) -> bytes:
    """A tab tells where a name with spaces ends."""
    return diffs.quoted(prefix + side.path) + b"\t" * (b" " in side.path) if side.exists else b"/dev/null"


def _blob_id(side: Side, data: bytes) -> bytes:
    return blob_id("sha1", data) if side.exists else b"0" * 40


def _literal(data: bytes) -> bytes:
    packed = zlib.compress(data)
    pieces = (packed[start : start + _LINE_BYTES] for start in range(0, len(packed), _LINE_BYTES))
    lines = (b"%c%s\n" % (_LENGTH_LETTERS[len(piece)], base64.b85encode(piece, pad=True)) for piece in pieces)
    return b"literal %d\n%s\n" % (len(data), b"".join(lines))
