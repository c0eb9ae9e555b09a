"""The history: `log`, `show`, `diff`, `restore`, `undo`, `purge`, `replay` and `watch`."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from ccsfs.protocol.fields import (
    Content,
    Digest,
    Field,
    OnePath,
    Path,
    PathOrMessage,
    Positive,
    Seconds,
    Time,
    Until,
    Whole,
)


def _turn(given: int | str) -> int:
    if given != "last" and not 0 < int(given) < 2**63:
        raise ValueError(given)
    return LAST_TURN if given == "last" else int(given)


LAST_TURN = 0
TurnNumber = Annotated[
    int, Field("is neither `last` nor a number from 1 up; `ccsfs log` lists them.", _turn, int | str)
]


class ChangeFilter(TypedDict, total=False):
    agent: str
    commit: Positive | None
    since: Time | None
    turn: TurnNumber | None


class Scope(TypedDict, total=False):
    path: PathOrMessage


class Log(ChangeFilter, Scope, total=False):
    until: Until | None
    limit: Whole
    version: Positive | None  # The newest to list. A folder's is a step.
    patch: bool


class LogEntry(TypedDict):
    path: str
    version: int | None
    commit: int | None
    turn: int | None
    action: str
    cause: str
    agent: str | None
    command: str | None
    reason: str | None
    forced: bool
    time: float
    type: Literal["file", "folder", "symlink", "message"]
    size: int | None
    mode: str | None
    digest: str | None
    kept: bool | None
    too_big: bool
    in_trash: bool
    path_then: str
    other_path: str | None
    message: NotRequired[dict[str, str]]
    patch: NotRequired[str]
    no_patch: NotRequired[str]  # Why it is left out.


class TurnRow(TypedDict):
    turn: int
    agent: str
    time: float
    prompt: str


class LogReply(TypedDict):
    path: str
    now: float
    versions: list[LogEntry]
    turns: list[TurnRow]  # Those of the versions, or the one that was asked for.
    more: bool


class Show(Scope, total=False):
    version: Positive | None
    at: Time | None


class ShowReply(TypedDict):
    path: str
    version: int
    type: str
    mode: str
    size: int
    base64: str


class Diff(TypedDict, total=False):
    """Without `version`, the last change. Without `to_version`, up to the present."""

    path: Path
    version: Positive | None
    to_path: Path
    to_version: Positive | None


class Changes(ChangeFilter, total=False):
    mine: bool
    path: Path


class PathRemark(TypedDict):
    path: str
    text: str


class DiffReply(TypedDict):
    patches: list[str]
    entangled: list[PathRemark]
    lost: list[PathRemark]
    withheld: list[PathRemark]


class StoreReply(TypedDict):
    database: str
    workspace: str
    is_folder: bool
    as_of: float
    secrets: list[tuple[str, bool]]  # The pattern and the value of each entry of ccsfs.toml that sets `secret`.
    secret_copies: list[str]  # The other paths that a secret's content has had.


class Restore(OnePath, total=False):
    version: Positive | None
    at: Time | None
    dry_run: bool


_Except = TypedDict("_Except", {"except": list[Path]}, total=False)


class UndoChanges(ChangeFilter, _Except, total=False):
    paths: list[Path]
    dry_run: bool


PlannedChange = TypedDict("PlannedChange", {"path": str, "action": str, "from": str | None})


class PlanReply(TypedDict):
    dry_run: bool
    commit: int | None
    changes: list[PlannedChange]
    conflicts: list[PathRemark]
    left: list[PathRemark]
    lost: list[PathRemark]


class Deletion(TypedDict):
    agent: str
    command: str | None
    time: float


class RestoreReply(PlanReply):
    path: str
    version: int | None
    wipe: Deletion | None


class UndoReply(PlanReply):
    agent: str | None
    undone_commit: int | None
    committed: int  # The files whose changes stay, since a git commit holds them.
    turn: TurnRow | None


class PurgePath(TypedDict):
    path: str  # Not normalized yet: "." means everything, and "" is refused.


class PurgeReply(TypedDict):
    path: str
    dry_run: bool
    versions: int
    drafts: int
    contents: int
    other_names: list[str]
    shared_with: list[str]
    exists: bool
    is_folder: bool
    in_database: NotRequired[bool]


class Replay(TypedDict):
    step: Whole


class ReplayFile(TypedDict):
    path: NotRequired[str]
    type: NotRequired[str]
    mode: NotRequired[int]
    size: NotRequired[int]
    digest: Digest
    source: Path


class ReplayFolder(TypedDict):
    path: str
    mode: int | None


class ReplayReply(TypedDict):
    step: int
    mode: int
    folders: list[ReplayFolder]
    files: list[ReplayFile]
    messages: list[dict[str, Any]]
    taken: list[dict[str, str]]
    unknown: list[PathRemark]


class ReplayContent(TypedDict):
    files: list[ReplayFile]
    offset: NotRequired[Whole | None]


class ReplayContentReply(TypedDict):
    contents: list[Content | None]


class CheckedEntry(TypedDict):
    step: int
    path: str
    version: int
    agent: str | None
    time: float


class BrokenInvariant(CheckedEntry):
    invariant: str
    previous: CheckedEntry
    cut_short: bool


class CheckReply(TypedDict):
    invariants: list[str]
    steps: int
    versions: int
    confirmed: int
    overrides: int
    violation: BrokenInvariant | None


class Watch(TypedDict, total=False):
    after: Whole | None
    path: Path
    wait: Seconds


class WatchGap(TypedDict):
    cursor: int
    event: Literal["gap", "moved folder", "written", "deleted"]
    path: str


class WatchChange(WatchGap):
    version: int | None
    agent: str | None
    commit: int
    time: float
    why: str | None
    other_path: str | None


class WatchReply(TypedDict):
    changes: list[WatchChange | WatchGap]
    cursor: int
    more: bool
