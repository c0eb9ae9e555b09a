"""What a tool call gives back. The names in a refusal are those that clients of `stale-write-guard-fs` know."""

from typing import NamedTuple

from ccsfs.client.api import errors
from ccsfs.protocol.encoding import Report


class Result(NamedTuple):
    text: str  # For the model.
    facts: Report  # For a program.
    failed: bool = False

    def for_model(self) -> str:
        """Where nothing else marks a failure."""
        return f"Error: {self.text}" if self.failed else self.text


class ToolError(Exception):
    def __init__(self, detail: str, reason: str, recover: str, retryable: bool = False, **facts: object) -> None:
        super().__init__(detail)
        head = {"reason": reason, "recover": recover, "retryable": retryable, "detail": detail}
        self.result = Result(detail, head | facts, failed=True)


_REACQUIRE = "Call swg_reacquire on it, even if you have read it with another tool, then redo your edit on that text."

# The first kind that fits gives `reason`, `recover` and `retryable`.
_KINDS: tuple[tuple[type[errors.Error], str, str, bool], ...] = (
    (errors.Stale, "stale_view", "reacquire", True),
    (errors.Conflict, "other_holder", "wait_and_retry", True),
    (errors.Rejected, "rejected", "none", False),
    (errors.NotFound, "file_not_found", "check_path", False),
    (errors.BadRequest, "invalid_argument", "fix_arguments", False),
    (errors.Unconfirmed, "commit_unconfirmed", "read_then_retry", False),
    (errors.Unavailable, "coordinator_unavailable", "retry_later", False),
    (errors.Error, "io_error", "none", False),
)


def of_error(problem: errors.Error) -> ToolError:
    detail = str(problem)
    if problem.reason == "outside":
        return bad_path(detail)
    reason, recover, retryable = next(kind[1:] for kind in _KINDS if isinstance(problem, kind[0]))
    if problem.reason == "fenced":
        reason, recover = "claim_lost", "reacquire"
    if not isinstance(problem, errors.Conflict):
        return ToolError(detail, reason, recover, retryable)
    if isinstance(problem, errors.Stale):
        detail = f"{detail.removesuffix(problem.remedy).rstrip()} {_REACQUIRE}"
    facts = {"path": problem.path, "current_version": problem.version, "author": problem.author}
    return ToolError(detail, reason, recover, retryable, **facts)


def bad_path(detail: str) -> ToolError:
    return ToolError(detail, "invalid_path", "fix_path")
