"""A claim as plain data."""

import time

from ccsfs.engine import explain_claims
from ccsfs.protocol.claims import ClaimRow
from ccsfs.protocol.encoding import as_text
from coordinator.rules.claim import Claim, State


def as_data(claim: Claim) -> ClaimRow:
    is_over = claim.ended_at is not None
    return {
        "epoch": claim.raised_to or claim.epoch or None,
        "kind": claim.kind.value,
        "globs": [as_text(glob.text) or "." for glob in claim.globs],
        "agent": claim.holder.label,
        "reason": claim.reason,
        "since": claim.since,
        "ttl": claim.ttl,
        "expires": claim.expires if claim.ttl and claim.state is State.HELD else None,
        "state": claim.state.value,
        "ended_at": claim.ended_at,
        "ended_by": claim.ended_by,
        "message": explain_claims.fate(claim, time.time()) if is_over else None,
    }
