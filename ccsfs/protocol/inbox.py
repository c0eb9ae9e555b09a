"""Notices and messages."""

from typing import Annotated, Final, NotRequired, TypedDict

from ccsfs.base.text import printable
from ccsfs.protocol.fields import Content, Field, Seconds, Whole, Why
from ccsfs.protocol.why import Explanation

_NAME_BYTES: Final = 200


def _name(name: str) -> str:
    if not name.strip() or printable(name) != name or len(name.encode(errors="replace")) > _NAME_BYTES:
        raise ValueError(name)
    return name


Name = Annotated[str, Field(f"is empty, too long or not printable; give up to {_NAME_BYTES} bytes of text.", _name)]


class InboxRequest(TypedDict, total=False):
    wait: Seconds
    refusals: bool
    limit: Whole | None
    session: str


class Send(Content):
    to: Name
    type: Name
    content: NotRequired[object]
    conversation: NotRequired[Name]
    why: NotRequired[Why | None]
    session: NotRequired[str]


class MessageRow(TypedDict):
    id: str
    type: str
    sender: str
    receiver: str
    conversation: str
    time: float
    spec: str | None
    content: object
    purged: NotRequired[bool]


class SendReply(TypedDict):
    message: MessageRow
    commit: int | None


class NoticeRow(TypedDict):
    path: str
    version: int
    agent: str | None
    agents: list[str]
    time: float
    seen_version: int | None
    event: str
    other_path: str | None
    strategy: str
    diff: str | None


class BranchRow(TypedDict):
    git_folder: str
    old: str
    new: str
    agent: str
    time: float


class InboxReply(TypedDict):
    agent: str
    now: float
    notices: list[NoticeRow]
    more: int
    branches: list[BranchRow]
    refusals: list[Explanation]
    refusals_left_out: int
    messages: list[MessageRow]
    more_messages: int
    settings_problem: NotRequired[str]  # In the ccsfs.toml that the caller has saved.
    text: str
