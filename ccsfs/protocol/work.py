"""Each agent's uncommitted work: `commit`, `try`, `blame` and `diff --agent`."""

from typing import NotRequired, TypedDict

from ccsfs.protocol.fields import Content, OnePath, Path


class Whose(TypedDict, total=False):
    path: Path  # Any in the repository.
    agents: list[str]  # Without any, the caller.
    paths: list[Path]  # The files and folders to keep to.


class SharedFile(Content):
    """With neither `text` nor `base64`, it holds what the live file does."""

    path: str
    live_path: str
    mode: str | None  # As git writes it. None deletes the file.


class TangleRow(TypedDict):
    path: str
    agents: list[str]
    lines: list[int]  # From 1. Empty where the whole file is meant.


class ShareReply(TypedDict):
    head: str | None
    agents: list[str]
    others: list[str]
    files: list[SharedFile]
    entangled: list[TangleRow]
    secrets: list[str]  # Those that are left out.


class BeginView(Whose, total=False):
    shares_git: bool  # Its command may change the live git folder.


class Fix(OnePath):
    old: Content | None
    new: Content | None
    executable: bool


class Fixes(TypedDict):
    fixes: list[Fix]


_ChangedFile = TypedDict("_ChangedFile", {"path": str, "action": str, "from": str | None, "added": int, "removed": int})


class OwnedFile(_ChangedFile):
    shared_with: list[str]
    entangled_with: list[str]


class OwnersWork(TypedDict):
    agent: str
    is_caller: bool
    running: bool | None  # None for the person.
    files: list[OwnedFile]


class Overview(TypedDict, total=False):
    path: Path
    diffs: bool


class FileChange(_ChangedFile):
    hunks: NotRequired[str]
    missing: NotRequired[str]  # Why it has none.


class OwnedChange(OwnedFile, FileChange):
    pass


class TurnsChanges(TypedDict):
    turn: int | None  # None for what was done before the owner's first turn.
    files: list[FileChange]


class OwnersChanges(TypedDict):
    agent: str
    running: bool | None
    files: list[OwnedChange]
    turns: list[TurnsChanges]  # Empty if none of the work was done in a turn.


class OverviewReply(TypedDict):
    head: str | None
    owners: list[OwnersChanges]


class BlamedLine(TypedDict):
    line: int
    agent: str | None
    on_top_of: list[str]
    text: str


class BlameReply(TypedDict):
    path: str
    repository_path: str
    head: str | None
    lines: list[BlamedLine]
