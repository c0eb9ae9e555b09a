"""Reading, writing, reacquiring and merging files."""

from typing import NotRequired

from ccsfs.protocol.fields import Content, OnePath


class Read(OnePath, total=False):
    raise_if_changed: bool
    reacquire: bool


class ReadReply(Content):
    path: str
    exists: bool
    version: int
    digest: str
    author: str | None
    time: float | None
    seen_version: NotRequired[int | None]
    diff: NotRequired[str | None]
