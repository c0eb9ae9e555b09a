"""What every entrance puts before the verdict, and what it gets back."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Final, NamedTuple

from msgspec import Struct

from coordinator.rules.agents import Agent
from coordinator.rules.bases import Bases
from coordinator.rules.claim import Claim, Kind, State
from coordinator.rules.git_warnings import GitStep, GitWarning
from coordinator.rules.model import Act, Extent, File, Reason, Version
from coordinator.text.merging import Conflict


class Basis(Enum):
    """How a writer knows what it replaces."""

    VIEW = auto()
    STRICT_VIEW = auto()  # Its view holds also for a derived or a deleted file, which a mount refuses once at most.
    OWN_READ = auto()  # The process that made the bytes has read the present version, and left no view.
    OTHERS_GLANCE = auto()  # Another process of its transaction has.
    OTHERS_LOOK = auto()  # The same, and that process has shown it whole or made the bytes from it.
    MADE_FROM_IT = auto()  # A filter has made the bytes from the present version, as in `sort f > t; mv t f`.
    GIT = auto()  # A git command in its transaction has made the change.
    OPEN = auto()  # Its handle was let in when the file held `expected`.
    OPEN_UNLINKED = auto()  # The same, and the name has gone to another file since.
    STATED = auto()  # It names the version, by `expected` or by `expected_number`.
    NOT_NEEDED = auto()  # It replaces only what it names, as an undo does, or an edit that quotes the old text.


class Bar(NamedTuple):
    """A claim or a gate that keeps a writer from a path."""

    path: bytes
    claim: Claim

    @property
    def reason(self) -> Reason:
        if self.claim.state is not State.HELD:
            return Reason.FENCED
        return Reason.GATED if self.claim.kind is Kind.GATE else Reason.CLAIMED


class Proposal(Struct):
    """One agent's change to one path. What its entrance does not know yet is left out, and is not judged yet."""

    agent: Agent
    path: bytes  # A folder's ends with a slash.
    act: Act
    file: File | None = None  # Just after a look at the disk.
    basis: Basis = Basis.VIEW
    expected: bytes | None = None  # A digest.
    data: bytes | None = None
    extent: Extent = Extent.WHOLE  # How much of the save `data` is.
    mode: int | None = None  # None keeps the file's.
    bases: Bases | None = None  # From an earlier verdict on the same save.
    may_merge: bool = False
    may_wait: bool = True
    is_transaction: bool = False  # `--observe` lets none through.
    links: Sequence[bytes] = ()  # For a change in place: all names of the inode.
    fence: Bar | None = None  # A claim that the writer has lost since it opened the file.
    holder: Agent | None = None  # Whose EXCLUSIVE grant has outlasted the wait.
    expected_number: int | None = None  # 0: the file must not exist.
    git_step: GitStep | None = None  # With it, only that is judged: the change to the path has a proposal of its own.


class Merge(NamedTuple):
    """The merged bytes, or a clause that says why there are none."""

    data: bytes | None
    obstacle: str = ""
    conflicts: tuple[Conflict, ...] = ()
    is_invalid: bool = False  # By its schema.


class Outcome(Enum):
    ALLOW = auto()
    MERGE = auto()
    REFUSE = auto()


class Verdict(NamedTuple):
    outcome: Outcome
    reason: Reason | None = None  # With ALLOW: what `--observe` or `on_stale` has overruled.
    bases: Bases | None = None  # With ALLOW: the bytes still have to be compared with these.
    merge: Merge | None = None  # Once all the bytes are known.
    path: bytes | None = None  # Where the objection may be to another name than the proposal's.
    detail: str = ""  # What a scope or a schema has against it, as a clause.
    bar: Bar | None = None
    missed: Sequence[Version] = ()  # One by each author whose change the writer lacks.
    warning: GitWarning | None = None


ALLOWED: Final = Verdict(Outcome.ALLOW)
