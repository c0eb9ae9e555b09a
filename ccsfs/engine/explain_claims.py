"""Claims and gates in words."""

from typing import Final

from ccsfs.base.text import age, printable
from coordinator.rules.claim import Claim, Kind, State
from coordinator.rules.model import Reason

REMEDIES: Final = {
    Reason.CLAIMED: "Work on other files, or queue for it with `ccsfs claim --wait {path}`, then read it again.",
    Reason.GATED: "Wait for that command to end, then redo your edit.",
    Reason.FENCED: "Claim it again or read it again, then redo your edit.",
}


def subject(claim: Claim) -> str:
    more = f" (with {len(claim.globs) - 1} more)" if len(claim.globs) > 1 else ""
    return (printable(claim.globs[0].text) or ".") + more


def obstacle(claim: Claim, lost: Claim | None, now: float) -> str:
    """The rest of a sentence about a path that `claim` covers. `lost` is the writer's own earlier claim on it."""
    if claim.state not in (State.HELD, State.WAITING):
        return f"is no longer yours: your claim {fate(claim, now)}"
    verb = "awaited" if claim.state is State.WAITING else "gated" if claim.kind is Kind.GATE else "claimed"
    reason = f"{printable(claim.reason)}; " if claim.reason else ""
    held = f"is {verb} by {printable(claim.holder.label)} ({reason}for {age(now - claim.since)} now)"
    return f"{held}, and your own claim {fate(lost, now)}" if lost else held


def about(name: str, clause: str) -> str:
    """An `obstacle`, which is stored as its writer got it, for another reader."""
    lost = clause.replace("is no longer yours: your claim", f"is no longer {name}'s: the claim")
    return lost.replace("), and your own claim", f"), and {name}'s own claim")


def fate(claim: Claim, now: float) -> str:
    ago = f"{age(now - (claim.ended_at or now))} ago"
    if claim.state is State.LAPSED:
        return f"lapsed {ago}, after {age(claim.ttl or 0)} without activity"
    if claim.state is State.BROKEN:
        return f"was broken by {printable(claim.ended_by or '')} {ago}"
    return f"ended with its holder {ago}" if claim.state is State.HOLDER_ENDED else f"was {claim.state.value} {ago}"
