"""`ccsfs why`, and the refusals that `status` and the inbox tell of."""

from typing import TypedDict

from ccsfs.protocol.fields import PathOrMessage
from ccsfs.protocol.files import Change


class WhyRequest(TypedDict, total=False):
    path: PathOrMessage


class RefusalRow(TypedDict):
    id: int | None
    time: float
    path: str
    agent: str
    command: str | None
    address: dict[str, str] | None
    act: str
    reason: str
    seen_version: int | None
    version: int
    changed_by: str | None
    changed_at: float
    has_draft: bool
    can_merge: bool
    obstacle: str | None
    merged_version: int | None
    message: str
    next_step: str


class DraftRow(TypedDict):
    size: int
    binary: bool
    text: str | None


class Explanation(RefusalRow):
    own: bool
    resolved: bool
    resolution: str | None
    present_version: int
    draft: DraftRow | None
    change: Change | None


class ReplacementRow(TypedDict):
    time: float
    path: str
    version: int
    authors: list[str]
    replaced_by: str


class WhyReply(TypedDict):
    agent: str
    path: str
    now: float
    refusal: Explanation | None
    draft: DraftRow | None  # The caller's last, which an earlier refusal may have left.
    replacements: list[ReplacementRow]
