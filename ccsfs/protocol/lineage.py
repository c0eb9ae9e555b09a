"""`ccsfs lineage`."""

from typing import Annotated, Required, TypedDict

from ccsfs.protocol.fields import Content, PathOrMessage, Positive, between


class LineageRequest(TypedDict, total=False):
    path: Required[PathOrMessage]
    version: Positive | None
    forward: bool
    depth: Annotated[int, between(1, 100)] | None
    limit: Annotated[int, between(1, 10_000)] | None


class SpecRow(TypedDict):
    digest: str
    name: str
    kept: bool


class LineageNode(TypedDict):
    id: str
    path: str
    version: int
    message: dict[str, str] | None
    digest: str | None
    cause: str | None
    commit: int | None
    time: float | None
    agent: str | None
    command: str | None
    reason: str | None
    spec: SpecRow | None
    inputs: list[str]
    scope: str | None
    complete: bool
    gaps: list[str]
    changed: bool
    present_version: int | None
    more: bool


class LineageGraph(TypedDict):
    now: float
    roots: list[str]
    versions: list[LineageNode]
    complete: bool
    more: bool


class LineageReply(LineageGraph):
    path: str
    direction: str


class SpecRequest(TypedDict):
    digest: str


class SpecReply(Content):
    digest: str
