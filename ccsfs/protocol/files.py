"""Reading, writing, reacquiring and merging files."""

from typing import Annotated, Final, TypedDict

from ccsfs.protocol.fields import AtMost, Content, Digest, OnePath, PathAsGiven, Whole, Why

MOST_MEMBERS: Final = 10_000
_MEMBERS = AtMost(MOST_MEMBERS, "use a transaction for that many files")


class Read(OnePath, total=False):
    raise_if_changed: bool
    reacquire: bool


class Reacquired(TypedDict, total=False):
    seen_version: int | None
    diff: str | None


class ReadReply(Content, Reacquired):
    path: str
    exists: bool
    version: int
    digest: str
    author: str | None
    time: float | None


class Named(TypedDict):
    path: PathAsGiven


class Expected(Named, total=False):
    expected_version: Whole | None
    expected_digest: Digest | None


class Save(Named, Content, total=False):
    delete: bool


class WriteItem(Expected, Save, total=False):
    strict: bool


class Submit(TypedDict, total=False):
    why: Why | None
    no_draft: bool


class Write(WriteItem, Submit):
    pass


class WriteReply(TypedDict):
    path: str
    version: int
    digest: str
    commit: int | None
    merged: bool


class Publish(Submit, total=False):
    writes: Annotated[list[WriteItem], _MEMBERS]
    reads: Annotated[list[Expected], _MEMBERS]


class PublishReply(TypedDict):
    commit: int | None
    versions: dict[str, int]


class Change(TypedDict):
    """Between two versions. `kind` tells what `text` is, or why there is none."""

    kind: str
    from_version: int | None
    to_version: int | None
    base_kept: bool | None
    text: str | None


Classified = TypedDict("Classified", {"class": str})


class ReacquireReply(Change, Classified):
    path: str
    changed_by: str | None
    changed_at: float | None
    other_path: str | None
    now: float
    digest: str | None


class Confirm(OnePath):
    digest: str


class ConfirmReply(TypedDict):
    path: str
    version: int


class Passage(TypedDict):
    line: int
    text: str


class MergeReply(TypedDict):
    path: str
    now: float
    merged: bool
    version: int
    refused_at: float
    whole: bool
    refused_again: bool
    obstacle: str | None
    conflicts: list[dict[str, Passage]]
    change: Change | None
