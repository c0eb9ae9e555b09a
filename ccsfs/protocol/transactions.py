"""Transactions, snapshots and checkpoints. On the wire, a transaction's id is called `session`."""

import re
from typing import Annotated, Any, NotRequired, TypedDict

from ccsfs.base.text import printable
from ccsfs.protocol.encoding import as_bytes
from ccsfs.protocol.fields import Content, Field, Invalid, OnePath, Path, Seconds, Why
from ccsfs.protocol.history import PlanReply

_NAME_BYTES = 200


def _mode(text: str) -> str:
    if not re.fullmatch("|0?[0-7]{3}", text):
        raise ValueError(text)
    return text


def _name(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or printable(name) != name or len(as_bytes(name)) > _NAME_BYTES:
        raise Invalid(f"that cannot name a checkpoint; give up to {_NAME_BYTES} bytes of plain text without a slash.")
    return name


class Begin(TypedDict, total=False):
    read_only: bool
    paths: list[Path] | None
    ttl: Seconds
    runs_command: bool


class OneTransaction(TypedDict):
    session: str


class TransactionReply(OneTransaction):
    agent: str
    read_only: bool
    ttl: float
    time: float
    root: str


class BeginReply(TransactionReply):
    versions: dict[str, int | None]


class TransactionsReply(TypedDict):
    sessions: list[TransactionReply]
    own: str | None


class ReadFile(OneTransaction, OnePath, total=False):
    follow: bool


class ReadFileReply(Content):
    path: str
    exists: bool
    version: int | None
    type: str | None
    mode: str | None
    size: int | None


class ListCut(OneTransaction, total=False):
    path: Path


class ListFolder(ListCut, total=False):
    follow: bool


class FolderEntry(TypedDict):
    name: str
    type: str


class ListFolderReply(OnePath):
    entries: list[FolderEntry]


class ListedFile(OnePath):
    version: int | None
    size: int


class FilesReply(TypedDict):
    files: list[ListedFile]


class ListCutReply(OneTransaction, FilesReply):
    time: float


class FileWrite(OnePath, Content, total=False):
    delete: bool
    mode: Annotated[str, Field('is not a mode; give one such as "0644".', _mode)]


class WriteFile(OneTransaction, FileWrite, total=False):
    follow: bool


class CommitTransaction(OneTransaction, total=False):
    writes: list[FileWrite]
    why: Why
    will_retry: bool


class KeptWork(TypedDict, total=False):
    """Where the work is that did not land."""

    drafts: list[str]
    set_aside: dict[str, Any]
    dropped: list[dict[str, str]]


class CommitReply(KeptWork):
    commit: int | None
    versions: dict[str, int]


class Conflict(OnePath):
    use: str
    seen_version: int | None
    version: int | None
    agent: str | None
    reason: NotRequired[str]


class Abort(OneTransaction, total=False):
    keep_drafts: bool


class AbortReply(OneTransaction, KeptWork):
    lost: list[str | None]


class OneCheckpoint(TypedDict):
    name: Annotated[str, Field("is not a string; give it as one.", _name)]


class CheckpointReply(OneCheckpoint):
    time: float
    agent: str
    files: int
    size: int
    root: str


class KeepReply(CheckpointReply):
    not_kept: list[str]


class CheckpointsReply(TypedDict):
    checkpoints: list[CheckpointReply]


class RestoreCheckpoint(OneCheckpoint, total=False):
    path: Path
    dry_run: bool


class RestoreCheckpointReply(OneCheckpoint, OnePath, PlanReply):
    pass
