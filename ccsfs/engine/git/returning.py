"""What a file holds once the work that git had put aside is back in it."""

from functools import partial

from ccsfs.base import pacing
from ccsfs.engine import merge
from ccsfs.workspace.content import content_of
from coordinator.rules.git_commands import Aside
from coordinator.rules.model import ABSENT, Cause, Content, Extent, File, Version
from coordinator.rules.ownership import Facts


async def with_own(facts: Facts, path: bytes, present: Content, aside: Aside, left: Version) -> Content:
    """`left` is what git put in its place. If the merge fails, the runner still has its copy."""
    if present.digest == left.digest:
        return aside.version.content()
    taken, base = facts.content(aside.version.digest), facts.content(left.digest)
    return await _merged(path, taken, base, present.data, present.mode) or present


async def with_work(facts: Facts, file: File, present: Content, aside: Aside) -> Content:
    """Where the two cannot be merged, the work wins over git and its hooks, whose side can be made again.

    A save that nothing could hold back, from another host or behind the mount, wins over the work.
    """
    version, text, work, last = aside.version, present.data, aside.work, file.version
    if work is None:
        return present
    is_newer = last.is_from_elsewhere or last.cause is Cause.FOREIGN
    taken = facts.content(version.digest) if version.digest != ABSENT else None
    if taken is not None and text is not None and aside.base is not None and work.differences is not None:
        if not work.undone_by(taken, text):
            return present
        if merged := await _merged(file.path, taken, aside.base, text, version.mode):
            return merged
    return present if is_newer else version.content()


async def _merged(
    path: bytes, taken: bytes | None, base: bytes | None, text: bytes | None, mode: int
) -> Content | None:
    if taken is None or base is None or text is None:
        return None
    merged = await pacing.in_thread(partial(merge.attempt, path, taken, Extent.WHOLE, [base], text))
    return None if merged.data is None else content_of(merged.data, mode)
