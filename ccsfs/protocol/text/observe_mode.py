"""What `mount --observe` has seen, as lines of `ccsfs status`."""

from collections.abc import Iterator

from ccsfs.base import TYPE_CHECKING
from ccsfs.protocol.text.layout import ago, by, counted

if TYPE_CHECKING:
    from ccsfs.protocol.status import Observed

_MOST_LOSSES = 5


def lines(observed: "Observed | None", now: float) -> Iterator[str]:
    """No table, since a command must never be shortened."""
    if not observed or not (observed["observing"] or observed["would_refuse"]):
        return
    state = "Observing, so nothing is refused" if observed["observing"] else "While observing"
    refused, lost = counted(observed["would_refuse"], "change"), counted(observed["lost_updates"], "lost update")
    yield f"{state}: {refused} would have been refused; {lost}."
    if observed["same_bytes"]:
        same = counted(observed["same_bytes"], "stale save")
        yield f"  {same} wrote the very bytes that were there. In a counter, each is a lost update too."
    losses = [event for event in observed["events"] if event["lost"]][:_MOST_LOSSES]
    for event in losses:
        action = "removed" if event["act"] == "remove" else "overwritten"
        work = f"{event['path']} v{event['version']}{by(event['author'])}"
        yield f"  {work}, {action} by {event['agent']} {ago(event['time'], now)} ({event['reason']})"
        yield f"    {event['restore'] or 'Its content is not kept.'}"
    if (left := observed["lost_updates"] - len(losses)) > 0:
        yield f"  ... and {left:,} more; `ccsfs status PATH` narrows this, and --json has each with its command."
