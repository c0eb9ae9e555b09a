"""`ccsfs status`."""

from typing import NotRequired, TypedDict

from ccsfs.protocol.claims import ClaimRow
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.fields import Path, Whole
from ccsfs.protocol.files import Classified
from ccsfs.protocol.why import RefusalRow, ReplacementRow
from ccsfs.protocol.work import OwnersWork


class StatusRequest(TypedDict, total=False):
    path: Path
    limit: Whole


class VersionRow(TypedDict):
    path: str
    version: int | None
    agent: str | None
    cause: str | None
    time: float | None
    exists: bool
    other_path: str | None


class FileRow(VersionRow, Classified):
    state: str
    class_reason: str
    size: int | None
    binary: bool
    authors: list[str]


class AgentRow(TypedDict):
    agent: str
    named: bool
    is_caller: bool
    pids: list[int]
    command: str | None
    wrote_at: float | None
    invalid: int
    shared: int
    exclusive: int


class Outdated(TypedDict, total=False):
    """Only in a grant whose mode is INVALID."""

    present_version: int
    exists: bool
    changed_by: str | None
    changed_at: float


class GrantRow(Outdated):
    path: str
    agent: str
    mode: str
    version: int
    since: float
    age_seconds: float
    open: bool


class InvalidFile(TypedDict):
    path: str
    schema: str | None
    foreign: bool
    problem: str


class ObservedEvent(TypedDict):
    time: float
    path: str
    agent: str
    act: str
    reason: str
    version: int
    author: str | None
    lost: bool
    restore: str | None


class Observed(TypedDict):
    observing: bool
    would_refuse: int
    lost_updates: int
    same_bytes: int
    lost_by_path: dict[str, int]
    lost_by_agent: dict[str, int]
    events: list[ObservedEvent]


class DaemonRow(TypedDict):
    pid: int
    keeper: int
    restarts: int


class StatusReply(TypedDict):
    shared: NotRequired[Report]
    mountpoint: str
    folder: str
    daemon: DaemonRow
    path: str
    now: float
    settings_problem: str | None
    schema_problems: list[str]
    file: FileRow | None
    observed: Observed | None
    totals: dict[str, int]
    work: list[OwnersWork] | None
    readers: dict[str, int]
    agents: list[AgentRow]
    invalid_files: list[InvalidFile]
    claims: list[ClaimRow]
    waiting: list[ClaimRow]
    reclaims: list[ClaimRow]
    grants: list[GrantRow]
    writes: list[VersionRow]
    refusals: list[RefusalRow]
    foreign_edits: list[VersionRow]
    replacements: list[ReplacementRow]
