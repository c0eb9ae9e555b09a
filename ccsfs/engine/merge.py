"""The merge of a draft with the present version: by itself under `on_stale = "merge"`, or on request."""

from collections.abc import Sequence

from coordinator.rules.model import KEPT_BYTES, Extent
from coordinator.rules.proposal import Merge
from coordinator.state import drafts
from coordinator.text import merging, syntax


def attempt(path: bytes, draft: bytes, extent: Extent, bases: Sequence[bytes], present: bytes) -> Merge:
    """Pure, and slow on big files."""
    base = drafts.nearest(draft, bases)
    if extent is not Extent.WHOLE and not (extent is Extent.START and drafts.reaches_end(draft, base)):
        return Merge(None, "it may be only a part of the save")
    if draft == present:
        # Two workers that both add one to a counter agree.
        return Merge(None, "the other writer made the very same edit")
    data, conflicts = merging.merge(base, draft, present)
    if conflicts:
        return Merge(None, f"the edits touch at line {conflicts[0].theirs.line}", conflicts)
    if data is None:
        return Merge(None, "the two are not text in one encoding")
    if len(data) > KEPT_BYTES:
        return Merge(None, "the result would be too big to keep")
    breakage = syntax.breakage(path, present, data)
    return Merge(None, breakage) if breakage else Merge(data)
