"""Claims and gates."""

from typing import Literal, NotRequired, TypedDict

from ccsfs.protocol.fields import Path, Patience, Seconds, Whole


class Terms(TypedDict, total=False):
    reason: str | None
    ttl: Seconds | None
    holder: Literal["self", "parent", "both", "host"] | None


class ClaimRequest(Terms):
    globs: list[Path]
    wait: NotRequired[Patience | None]


class Gate(Terms):
    paths: list[Path]


class EndGate(TypedDict):
    epoch: Whole


Release = TypedDict("Release", {"globs": list[Path], "to": str | None, "break": bool}, total=False)


class ClaimRow(TypedDict):
    epoch: int | None
    kind: str
    globs: list[str]
    agent: str
    reason: str | None
    since: float
    ttl: float | None
    expires: float | None
    state: str
    ended_at: float | None
    ended_by: str | None
    message: str | None


class ClaimReply(TypedDict):
    claim: ClaimRow


class ReleaseReply(TypedDict):
    released: list[ClaimRow]
    lost: list[ClaimRow]


class EndGateReply(TypedDict):
    gate: ClaimRow


class GateReply(EndGateReply):
    unchecked: list[str]


class StaleFile(TypedDict):
    """In the refusal of a gate."""

    path: str
    seen_version: int | None
    version: int
    exists: bool
    changed_by: str | None
    changed_at: float
