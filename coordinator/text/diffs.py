"""Unified diffs of any bytes, with bounded work."""

from coordinator.text.lines import Gap, count_lines, gaps_between, lines_on

CONTEXT_LINES = 3
NO_NEWLINE = b"\n\\ No newline at end of file\n"


def unified(old: bytes, new: bytes, old_title: bytes, new_title: bytes) -> bytes:
    """Empty if the two are equal."""
    return b"" if old == new else b"--- %s\n+++ %s\n%s" % (old_title, new_title, hunks(old, new))


def hunks(old: bytes, new: bytes) -> bytes:
    """A unified diff without its titles."""
    if old == new:
        return b""
    pieces: list[bytes] = []
    old_line = new_line = old_at = 0
    for gaps in _grouped(old, gaps_between(old, new)):
        start, end = _lines_back(old, gaps[0].old_start), lines_on(old, gaps[-1].old_end, CONTEXT_LINES)
        skipped = old.count(b"\n", old_at, start)
        body, old_at = [], start
        for gap in gaps:
            body.append(_marked(b" ", old[old_at : gap.old_start]))
            body += _marked(b"-", old[gap.old_start : gap.old_end]), _marked(b"+", new[gap.new_start : gap.new_end])
            old_at = gap.old_end
        body.append(_marked(b" ", old[old_at:end]))
        old_count = count_lines(old, start, end)
        new_count = count_lines(new, gaps[0].new_start - (gaps[0].old_start - start), gaps[-1].new_end + end - old_at)
        old_line, new_line, old_at = old_line + skipped, new_line + skipped, end
        pieces += b"@@ -%s +%s @@\n" % (_span(old_line, old_count), _span(new_line, new_count)), *body
        old_line, new_line = old_line + old_count, new_line + new_count
    return b"".join(pieces)


def title(path: bytes, note: str) -> bytes:
    """A file's name for a diff's head."""
    return quoted(path) + b"\t" + note.encode()


def quoted(path: bytes) -> bytes:
    """In C quotes, where it needs them."""
    odd = {byte for byte in path if byte < 0x20 or byte in b'"\\\x7f'}
    if odd:
        path = b'"%s"' % b"".join(b"\\%03o" % byte if byte in odd else bytes([byte]) for byte in path)
    return path


def _grouped(old: bytes, gaps: list[Gap]) -> list[list[Gap]]:
    groups = [gaps[:1]]
    for gap in gaps[1:]:
        if old.count(b"\n", groups[-1][-1].old_end, gap.old_start) > 2 * CONTEXT_LINES:
            groups.append([])
        groups[-1].append(gap)
    return groups


def _lines_back(text: bytes, offset: int) -> int:
    for _ in range(CONTEXT_LINES):
        offset = text.rfind(b"\n", 0, max(0, offset - 1)) + 1
    return offset


def _marked(mark: bytes, lines: bytes) -> bytes:
    if not lines:
        return b""
    ending = b"\n" if lines.endswith(b"\n") else NO_NEWLINE
    return mark + lines.removesuffix(b"\n").replace(b"\n", b"\n" + mark) + ending


def _span(lines_before: int, count: int) -> bytes:
    return b"%d" % (lines_before + 1) if count == 1 else b"%d,%d" % (lines_before + bool(count), count)
