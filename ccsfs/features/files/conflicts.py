"""A refusal as the answer to a request: the sentence, and the versions, author and remedy for programs."""

import time
from http import HTTPStatus

from ccsfs.engine import explain
from ccsfs.engine.refusals import Refused
from ccsfs.features.claims.rows import as_data
from ccsfs.features.requests import Problem
from ccsfs.protocol.encoding import as_text
from coordinator.rules.model import Reason, Refusal

_LASTING = Reason.GONE, Reason.IRREPLACEABLE, Reason.TOO_BIG


def of_refused(refused: Refused) -> Problem:
    refusal, reason = refused.refusal, refused.reason
    status = HTTPStatus.GONE if reason in _LASTING else HTTPStatus.CONFLICT
    problem = of_refusal(refusal) if refusal else Problem(refused.sentence(), status)
    problem.facts |= {"reason": reason and reason.value, "path": as_text(refused.path)}
    if refused.bar:
        problem.facts |= {"holder": refused.bar.claim.holder.label, "claim": as_data(refused.bar.claim)}
    return problem


def of_refusal(refusal: Refusal) -> Problem:
    remedy = explain.next_step(refusal)
    if refusal.reason is Reason.OLD_BUFFER:
        remedy = "Reacquire it, then redo your edit on the new text."
    return _problem(refusal, f"{explain.what_happened(refusal, time.time())} {remedy}", remedy)


def of_expectation(refusal: Refusal, expected: str) -> Problem:
    """`expected` completes "PATH is not …"."""
    remedy, by = explain.next_step(refusal), f", by {refusal.other}" if refusal.other else ""
    state = "is" if refusal.version.digest else "is absent"
    return _problem(
        refusal,
        f"{as_text(refusal.path)} is not {expected}: it {state} at v{refusal.version.number}{by}. {remedy}",
        remedy,
    )


def of_read(refusal: Refusal) -> Problem:
    remedy = "Reacquire it, and check what you built on the old content."
    return _problem(refusal, f"{explain.what_happened(refusal, time.time())} {remedy}", remedy)


def _problem(refusal: Refusal, message: str, remedy: str) -> Problem:
    return Problem(
        message,
        HTTPStatus.CONFLICT,
        reason=refusal.reason.value,
        path=as_text(refusal.path),
        seen_version=refusal.seen_number,
        version=refusal.version.number,
        author=refusal.other or None,
        remedy=remedy,
        draft=refusal.draft is not None,
    )
