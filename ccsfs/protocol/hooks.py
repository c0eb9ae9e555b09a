"""What hooks and tool servers tell the daemon."""

from typing import Literal, NotRequired, Required, TypedDict

from ccsfs.protocol.fields import Path
from ccsfs.protocol.inbox import InboxReply


class ToolFile(TypedDict):
    path: str  # One that names no file of the workspace is ignored.
    deed: Literal["read", "skim", "edit", "write", "remove"]
    text: NotRequired[str | None]


class Hook(TypedDict, total=False):
    event: Required[Literal["before", "after", "failed", "prompt", "turn"]]  # `turn` is `prompt` without the inbox.
    conversation: str | None
    subagent: str | None
    parent: str | None  # A sub-agent's main conversation.
    call: str
    files: list[ToolFile]
    command: str
    may_refuse: bool  # False if the agent cannot go on after a denial. Then only the mount judges the call.
    understood: bool  # False if the hook cannot tell what the agent's tools read or write.
    prompt: str  # It begins a turn.


class HookReply(TypedDict):
    refused: bool
    text: str


class HookAndInbox(InboxReply):
    """The reply whenever there may be something to tell."""

    refused: bool


class Lend(TypedDict):
    paths: list[Path]
