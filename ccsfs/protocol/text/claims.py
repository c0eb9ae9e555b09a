"""Claims as text."""

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.text import age, listed, printable

if TYPE_CHECKING:
    from ccsfs.protocol.claims import ClaimReply, ClaimRow

_NAMED = 3


def subject(claim: "ClaimRow") -> str:
    return listed(claim["globs"], _NAMED)


def granted(report: "ClaimReply") -> str:
    claim = report["claim"]
    lease = f"until it is released, or after {age(claim['ttl'] or 0)} without activity"
    return f"Claimed {subject(claim)} for {printable(claim['agent'])}, {lease}."


def released(claim: "ClaimRow") -> str:
    if claim["state"] == "broken":
        return f"Broke {printable(claim['agent'])}'s {claim['kind']} on {subject(claim)}."
    if claim["state"] == "handed over":
        return f"Handed {subject(claim)} to {printable(claim['ended_by'] or '')}."
    return f"Released {subject(claim)}."


def row(claim: "ClaimRow", now: float) -> list[str]:
    """Of a table in `status`."""
    lease = f", lapses in {age(claim['expires'] - now)}" if claim["expires"] else ""
    state = claim["message"] or f"for {age(now - claim['since'])}{lease}"
    mode = "gate" if claim["kind"] == "gate" else "EXCLUSIVE" if claim["state"] == "held" else "claim"
    epoch = f"epoch {claim['epoch']}" if claim["epoch"] else ""
    return [subject(claim), claim["agent"], mode, epoch, state, claim["reason"] or ""]
