"""What the calls raise. Each message is a sentence with its remedy."""

from collections.abc import Callable
from typing import Any

from ccsfs.protocol.encoding import Report


class Error(Exception):
    """`facts` is the daemon's whole answer, if there was one."""

    def __init__(self, message: str, facts: Report | None = None) -> None:
        super().__init__(message)
        self.facts: Report = facts or {}

    @property
    def reason(self) -> str | None:
        return self.facts.get("reason")

    @property
    def path(self) -> str | None:
        return self.facts.get("path")


class BadRequest(Error, ValueError):
    """The call cannot be carried out as it stands."""


class NotFound(Error, FileNotFoundError):
    """There is no such file."""


class Forbidden(Error, PermissionError):
    """A path leads out of the workspace or of a declared read set, or a file's mode forbids this."""


class Rejected(Error):
    """To try again cannot help: a schema or the agent's scope forbids this, or something must be moved aside."""


class NotText(Error, UnicodeDecodeError):  # type: ignore[misc]  # Its `reason` is that of an `Error`.
    """`File.text` was asked of a file that is binary, or in another encoding."""

    def __init__(self, message: str, facts: Report | None = None) -> None:
        Exception.__init__(self, message)
        self.facts = facts or {}

    __str__ = Exception.__str__


class Expired(Error):
    """The snapshot or transaction has ended, or content that is needed is no longer kept."""


class Unavailable(Error):
    """The workspace is not mounted, or its daemon cannot do this now."""


class Unconfirmed(Unavailable):
    """The request was sent and got no answer. A write has landed either whole or not at all."""


class Conflict(Error):
    """Another agent was in the way, and nothing has changed."""

    _REMEDY = "Read the files again, then redo your work."

    @property
    def seen_version(self) -> int | None:
        """The version that the call rested on."""
        return self.facts.get("seen_version")

    @property
    def version(self) -> int | None:
        """The version that the file is at."""
        return self.facts.get("version")

    @property
    def author(self) -> str | None:
        """Who changed the file, or holds it."""
        return self.facts.get("author")

    @property
    def remedy(self) -> str:
        return self.facts.get("remedy") or self._REMEDY


class Stale(Conflict):
    """The file holds something that the agent has not seen."""


class RetriesExhausted(Stale):
    """Every attempt of `write_cas` met another's write."""


class Busy(Conflict):
    """Another agent has the file open for writing."""

    _REMEDY = "Wait for that to end, read the file again, then redo your work."


class Claimed(Conflict):
    """A claim or a gate is in the way, or the agent's own has been taken from it."""

    _REMEDY = "Wait for the claim with `claim(wait=…)`, read the files again, then redo your work."


_BY_STATUS: dict[int, type[Error]] = {400: BadRequest, 403: Forbidden, 404: NotFound, 405: BadRequest}
_BY_STATUS |= {409: Conflict, 410: Expired, 413: BadRequest}
_BY_REASON: dict[Any, type[Error]] = {
    **dict.fromkeys(("stale", "parallel", "deleted", "unread work", "old buffer", "changed"), Stale),
    **dict.fromkeys(("conflict", "disturbed"), Stale),
    **dict.fromkeys(("busy", "database"), Busy),
    **dict.fromkeys(("claimed", "gated", "fenced", "cycle"), Claimed),
    **dict.fromkeys(("invalid", "out of scope", "irreplaceable", "in the way"), Rejected),
    "lost": Expired,
}


def of_lost(claims: list[Report]) -> Claimed:
    """For claims that had lapsed or been broken when their holder released them."""
    claim, remedy = claims[0], "Others may have written there since; read the files again."
    facts = {"reason": "fenced", "claim": claim, "lost": claims, "author": claim["ended_by"], "remedy": remedy}
    return Claimed(f"your claim on {', '.join(claim['globs'])} had ended early ({claim['state']}). {remedy}", facts)


def of_answer(status: int, answer: Report, shown: Callable[[str], str]) -> Error:
    """Where the answer names several files, the attributes are those of the first."""
    several = answer.get("conflicts") or answer.get("files") or [{"path": path} for path in answer.get("paths", ())]
    facts = (several[0] if several else {}) | answer
    facts.setdefault("author", facts.get("holder") or facts.get("changed_by") or facts.get("agent"))
    if facts.get("path"):
        facts["path"] = shown(facts["path"])
    kind = _BY_REASON.get(answer.get("reason")) or _BY_STATUS.get(status, Unavailable)
    return kind(answer["error"], facts)
