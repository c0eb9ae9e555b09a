"""The protocol's vocabulary: files, their versions, and what agents have seen of them."""

import math
import re
from enum import StrEnum
from typing import TYPE_CHECKING, Final, NamedTuple

from msgspec import Struct, field

from coordinator import tuning
from coordinator.rules.addresses import Address

if TYPE_CHECKING:
    from coordinator.rules.agents import Agent

ABSENT: Final = b""
"""The digest of a file that does not exist."""

FOLDER: Final = b"folder"
"""The digest of a folder, whose path in the journal ends with a slash."""

KEPT_BYTES: Final = 16 << 20
"""Larger content is known by its inode, size and times, and is not kept."""

DISCARDED_SECONDS: Final = 24 * 3600.0
"""How long a removed derived file is kept."""

REPOSITORY_FOLDERS: Final = b".git", b".jj", b".hg", b".svn"
DATABASE_LOGS: Final = b"-wal", b"-journal", b".wal"
"""What is removed in such a folder, or with such an ending, belongs to guarded files and is kept for as long."""

TICKS_PER_SECOND: Final = 100
LONG_AGO: Final = 0.0
NEVER: Final = math.inf

_PID_WRAP_DISTANCE = 10_000


class FileClass(StrEnum):
    GUARDED = "guarded"
    DERIVED = "derived"
    UNTOUCHED = "untouched"


class OnStale(StrEnum):
    """What becomes of a stale save."""

    REFUSE = "refuse"
    MERGE = "merge"
    ALLOW = "allow"


class Moment(NamedTuple):
    """Orders writes and the starts of processes. A start is only known to the tick, so pids break ties."""

    tick: int
    pid: int

    def precedes(self, start: "Moment") -> bool:
        """Was a process with that start born after this moment, at which `pid` was the newest?"""
        if self.tick != start.tick:
            return self.tick < start.tick
        return not 0 <= self.pid - start.pid < _PID_WRAP_DISTANCE


DAWN: Final = Moment(-1, 0)


class Now(NamedTuple):
    time: float
    moment: Moment

    def back_to(self, time: float) -> "Now":
        """An earlier time, on the early side of its tick."""
        return Now(time, Moment(self.moment.tick - 1 - int((self.time - time) * TICKS_PER_SECOND), 0))


class Cause(StrEnum):
    """How a version came to be."""

    FOUND = "found"  # It was there when ccsfs first looked, or arrived while it was not guarded.
    FOREIGN = "foreign"
    WRITE = "write"
    APPEND = "append"
    MOVE = "move"
    REMOVE = "remove"
    MODE = "mode"
    PUT_BACK = "put back"  # After a refusal that came too late to prevent the first step of a save.
    BEGUN = "begun"  # Empty, in the place of a file just removed, until the save that made it amends this.
    MOVE_FOLDER = "move folder"
    DISCARD = "discard"  # An unguarded file was removed, or a large one replaced by a rename.
    RESTORE = "restore"
    UNDO = "undo"
    MERGE = "merge"
    API = "api"
    TRANSACTION = "transaction"


PUBLISHED: Final = frozenset({Cause.RESTORE, Cause.UNDO, Cause.MERGE, Cause.API, Cause.TRANSACTION})
"""The causes of commits that the daemon makes on request. One that its death cuts short is completed."""


class Content(NamedTuple):
    """What a file holds. `data` is None where the bytes are not in memory; with `base`, it is what follows that."""

    digest: bytes
    size: int
    mode: int
    data: bytes | None = None
    base: bytes | None = None
    binary: bool = False
    product: bool = False


NOTHING: Final = Content(ABSENT, 0, 0)


class Growth(Struct, eq=False):
    """A run of versions that only appended, and the last of them by each agent. It is not stored."""

    base_digest: bytes | None  # None where the run began with nothing.
    base_number: int
    last_by: dict["Agent | None", int]

    def note(self, agent: "Agent", number: int) -> None:
        if len(self.last_by) >= tuning.MOST_APPENDERS:
            in_order = sorted(self.last_by.items(), key=lambda entry: entry[1])
            self.last_by = {by and by.heir(): last for by, last in in_order}
        self.last_by[agent] = number


class Version(Struct, eq=False):
    number: int
    digest: bytes
    size: int
    mode: int
    time: float
    cause: Cause = Cause.FOUND
    moment: Moment = DAWN
    label: str = ""  # Who made it, for people.
    authors: tuple["Agent", ...] = ()  # Whose work it holds.
    part: int = 0  # How often the handle that wrote it has amended it.
    other_path: bytes | None = None  # Where a move came from or went to.
    binary: bool = False
    product: bool = False
    journaled: bool = False
    kept: bool = False
    growth: Growth | None = None
    subagent: str = ""  # The label of the conversation that made it, where hooks have told. The journal has this one.
    inputs: bytes | None = None  # `trails.Inputs`, if it was made since the mount began.
    is_output: bool = False  # A command wrote it whole from other files.
    is_from_elsewhere: bool = False  # Another host made it.
    sources: tuple[bytes, ...] = ()  # The digests of the few files that its command had read. They are not stored.

    @property
    def changed_by(self) -> str:
        """Who last changed the content, for people."""
        if self.cause in (Cause.MODE, Cause.PUT_BACK):
            return self.authors[-1].label if self.authors else ""
        return self.subagent or self.label

    def content(self, data: bytes | None = None) -> Content:
        return Content(self.digest, self.size, self.mode, data, None, self.binary, self.product)


UNKNOWN: Final = Version(0, ABSENT, 0, 0, LONG_AGO, journaled=True, kept=True)
"""The version of every path at which ccsfs has never seen a file."""


class Known(Struct, eq=False):
    """The version of one file that one agent knows. A search moves its view, and leaves this where it was."""

    digest: bytes
    number: int
    at: float
    told: bytes | None = None  # The last other content that it has had a notice of.
    uses: int = 0
    expired: bool = False  # It has been told so.


class View(Struct, eq=False):
    """The version of one file that one agent last read or wrote."""

    digest: bytes
    number: int
    at: float
    looked: float  # When the agent first read this version. NEVER if no read so far counts as a real look.
    in_person: bool = True
    buffer: bool = False  # A program has held this file in person, and may still have it in memory.
    base: tuple[bytes, int] | None = None  # For a write: the digest and number on which its run of writes began.
    older: tuple[bytes, ...] = ()  # What it saw before, back to its last real look.
    shown: bool = True  # False if all it comes of is removals, and writes by git and by scans.
    reacquired: bool = False
    saved: bool = False
    known: Known | None = None
    reacquired_at: float = LONG_AGO  # When its holder last reacquired the file, whatever it has read since.
    look: bytes | None = None  # The last content that was shown to its holder, or that it wrote knowing all of it.
    own_look: bytes | None = None  # The same since then, by the holder's own read. Its parent does not inherit that.
    sure_look: bytes | None = None  # The last `look` that is known to have shown all lines, and not only presumed to.
    # The rest is not stored.
    look_due: float = NEVER  # When a known agent's own read becomes a look, unless it has saved by then.
    feeds: frozenset[str] = frozenset()  # The commands that its reader's output went to.
    by_git: bool = False  # Git took part in its run of writes, and may have brought back another's work.
    is_read: bool = False  # In person, since the last write.
    is_read_twice: bool = False  # In quick succession, as by two calls at once.
    second_buffer: bytes | None = None  # What the other of those two still holds, after the first has saved.

    def note_sure_look(self) -> None:
        self.look = self.sure_look = self.digest

    def digests(self) -> tuple[bytes, ...]:
        """The contents that must stay in the store for as long as the view lasts."""
        return self.digest, *self.older, *([self.known.digest] if self.known else [])


class EndedRun(NamedTuple):
    """A version that the process of a known agent may have had in its context when it ended."""

    product: str
    digest: bytes
    at: float


class File(Struct, eq=False):
    """The history of one path, which follows a renamed folder."""

    path: bytes
    version: Version = field(default_factory=lambda: UNKNOWN)
    kind: FileClass = FileClass.GUARDED
    views: dict["Agent", View] = field(default_factory=dict)
    removed: Version | None = None  # The last content, while the file is absent.
    stamp: int | None = None  # The disk's stamp when it last held `version`.
    trusted: bool = False  # The stamp was old enough then for any later change to move it.
    views_stored: bool = False
    ended_runs: tuple[EndedRun, ...] = ()  # Each product's latest since the mount.
    was_refused: bool = False  # To anybody, since the mount.
    overruled_for: "Agent | None" = None  # Whose last change the rules would have refused, but for `OnStale.ALLOW`.

    @property
    def message(self) -> Address | None:
        return Address.of(self.path)


class Spec(Struct, eq=False):
    """What governs an agent's work, by content. The agents under one spec share this."""

    digest: bytes
    name: str
    data: bytes | None = None  # Until the store has it.

    def __str__(self) -> str:
        return f"{self.digest.hex()} {self.name}"

    @classmethod
    def parse(cls, text: str | None) -> "Spec | None":
        found = re.fullmatch(r"([0-9a-f]{32}) (.*)", text or "")
        return cls(bytes.fromhex(found[1]), found[2]) if found else None


class Act(StrEnum):
    """What a writer sets out to do."""

    OVERWRITE = "overwrite"
    APPEND = "append"
    CREATE = "create"  # Only if nothing is there.
    REMOVE = "remove"
    MOVE = "move"  # To a free name.


class Reason(StrEnum):
    BUSY = "busy"
    STALE = "stale"
    PARALLEL = "parallel"
    DELETED = "deleted"
    UNREAD_WORK = "unread work"
    UNREAD_CHANGE = "unread change"  # The writer has had only a glance at it, and would undo it.
    OLD_BUFFER = "old buffer"
    KILLED = "killed"
    TRANSACTION = "transaction"  # The one that wrote it did not commit.
    INVALID = "invalid"  # By its schema.
    OUT_OF_SCOPE = "out of scope"
    MERGED = "merged"  # The save did not land as it was, but merged.
    CLAIMED = "claimed"
    GATED = "gated"
    FENCED = "fenced"  # The writer has lost its claim.
    CUT_OFF = "cut off"  # Its host cannot reach the database, or could not for too long.
    COLLIDED = "collided"  # It was made here while another host's commit was on its way.
    TOO_BIG = "too big"  # To be shared with other hosts.
    PUT_ASIDE = "put aside"  # Another's git command has taken the file's work out of the tree for now.
    OTHERS_WORK = "others' work"  # A git commit would hold it.
    OTHERS_STASH = "others' stash"
    OTHERS_REMOVAL = "others' removal"  # Git would bring the file back.
    SWITCHED = "switched"  # Another has switched the branch that a git commit would go to.
    # What else keeps a commit of several files from the disk. These are never stored.
    CHANGED = "changed"  # Since the commit was planned.
    DATABASE = "database"
    IRREPLACEABLE = "irreplaceable"
    GONE = "gone"
    IN_THE_WAY = "in the way"


BY_HOSTS: Final = frozenset({Reason.CUT_OFF, Reason.COLLIDED, Reason.TOO_BIG})
"""These say nothing about what the writer has seen."""


HELD: Final = frozenset({Reason.BUSY, Reason.CLAIMED, Reason.GATED, Reason.FENCED, Reason.PUT_ASIDE})
"""The reasons that say nothing about the writer's view."""


WARNINGS: Final = frozenset({Reason.OTHERS_WORK, Reason.OTHERS_STASH, Reason.OTHERS_REMOVAL, Reason.SWITCHED})
"""These stop a git command once, and say nothing about what its caller has seen."""


BY_SETTINGS: Final = frozenset({Reason.INVALID, Reason.OUT_OF_SCOPE})
"""These say nothing about what the writer has seen."""


class Extent(StrEnum):
    """How much of its save a draft is."""

    WHOLE = "whole"
    START = "start"  # From the first byte on. More may have been to come.
    FRAGMENT = "fragment"


class Refusal(Struct, eq=False):
    time: float
    path: bytes
    agent: "Agent"
    act: Act
    reason: Reason
    version: Version  # What the file held.
    seen_number: int | None = None
    seen_digest: bytes | None = None
    other: str = ""  # The label of whoever changed the file, or holds it.
    draft: bytes | None = None  # The digest of the bytes that had arrived.
    expects_copy: bool = False
    id: int | None = None
    extent: Extent = Extent.FRAGMENT
    bases: tuple[bytes, ...] = ()  # The digests of what the draft may have been made from, oldest first.
    obstacle: str = ""  # Why the draft was not merged, where that was tried.
    merged: int | None = None  # The version that the draft was merged into.
    detail: str = ""  # What the settings or a claim have against it, as a clause.
    source: bytes | None = None  # The file's name before the transaction moved it.
    mode: int | None = None  # The draft's, where its save brought one.
    base_mode: int | None = None  # That of the file that the draft was made from, where the history need not tell.
    is_part_way: bool = False  # Its git command could not be taken back. It is not stored.
    first_missed: Version | None = None  # The earliest whose change the writer lacked. It is not stored.

    @property
    def message(self) -> Address | None:
        return Address.of(self.path)


class Replacement(NamedTuple):
    """Someone's current work, replaced unseen by force or by git."""

    time: float
    path: bytes
    version: Version
    by: str
