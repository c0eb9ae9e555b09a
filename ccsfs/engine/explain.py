"""A refusal in words: what happened, and what to do next."""

import shlex

from ccsfs.base.text import age, printable
from ccsfs.engine import explain_claims
from coordinator.rules.agents import GITS
from coordinator.rules.model import ABSENT, Reason, Refusal

REMEDIES = {
    Reason.INVALID: "Mend that, and save again.",
    Reason.OUT_OF_SCOPE: "Leave this change to someone who may make it; --force does not help.",
    Reason.CUT_OFF: "When `ccsfs status` shows it connected, read it again, and redo your edit if that is missing.",
    Reason.COLLIDED: "Read it again, then redo your edit.",
    Reason.TOO_BIG: "Have git ignore it, or give it `share = false` in ccsfs.toml.",
}


_DISCARDING = (
    "Name only your own files. To discard or stash that work too, see it with `ccsfs reacquire {path}` first, "
    "or put `ccsfs run --force --` before the command."
)
_GIT_REMEDIES = {
    Reason.BUSY: "Wait for that to end, then run it again.",
    Reason.PUT_ASIDE: "Wait for that to end, then run it again.",
    Reason.OTHERS_WORK: "`ccsfs commit` commits your work alone. To commit theirs too, run the same command again.",
    Reason.OTHERS_STASH: "`git stash list` shows the others. If you mean that one, run the same command again.",
    Reason.OTHERS_REMOVAL: "Name only your own files. To bring back theirs too, run the same command again.",
    Reason.SWITCHED: "To commit there, run the same command again.",
}


_MESSAGE_REMEDIES = {
    Reason.INVALID: "Mend that, and send it again.",
    Reason.OUT_OF_SCOPE: "Leave this message to someone who may send it; --force does not help.",
}


OBSTACLES = {
    Reason.CHANGED: "changed in the meantime; try again",
    Reason.BUSY: "is being written; try again when it is closed",
    Reason.DATABASE: "is a database that is open; close it first",
    Reason.IRREPLACEABLE: "cannot be kept in history, so it would be lost; move it aside first",
    Reason.GONE: "needs content that is not kept; choose another version",
    Reason.IN_THE_WAY: "is in the way; move it aside first",
    Reason.TOO_BIG: "is too big to share with other hosts; have git ignore it, "
    "or give it `share = false` in ccsfs.toml",
}
"""Each completes a sentence about a path, for a refusal that is not recorded."""


def objection(path: str, reason: Reason, clause: str) -> str:
    """What the settings have against a change."""
    subject = f"{path} was not saved: the new content" if reason is Reason.INVALID else path
    return f"{subject} {printable(clause)}."


def what_happened(refusal: Refusal, now: float, to_writer: bool = True) -> str:
    """Any other reader is told the writer's name in place of "you"."""
    if address := refusal.message:
        return printable(f"The {address.type} for {address.receiver} was not sent: {refusal.detail}.")
    unmerged = f" The save was not merged, because {refusal.obstacle}." if refusal.obstacle else ""
    return _cause(refusal, now, to_writer) + unmerged


def _cause(refusal: Refusal, now: float, to_writer: bool) -> str:
    path, version, other = printable(refusal.path), refusal.version, printable(refusal.other)
    name = printable(refusal.agent.label)
    you, your, have, ago = ("you", "your", "have", "ago") if to_writer else (name, f"{name}'s", "had", "earlier")
    change = f"{f'by {other}, ' if other else ''}{age(now - version.time)} {ago}"
    match refusal.reason:
        case Reason.INVALID | Reason.OUT_OF_SCOPE:
            return objection(path, refusal.reason, refusal.detail)
        case Reason.CUT_OFF | Reason.COLLIDED | Reason.TOO_BIG:
            return f"{path} was not {'saved' if refusal.draft else 'changed'}, because {printable(refusal.detail)}."
        case Reason.BUSY:
            return f"{path} is being written by {other}."
        case Reason.CLAIMED | Reason.GATED | Reason.FENCED:
            return f"{path} {refusal.detail if to_writer else explain_claims.about(name, refusal.detail)}."
        case Reason.PUT_ASIDE:
            return f"{path} {printable(refusal.detail)}, which will bring its uncommitted work back."
        case Reason.OTHERS_WORK | Reason.OTHERS_STASH | Reason.OTHERS_REMOVAL | Reason.SWITCHED:
            return f"{printable(refusal.detail)}."
        case Reason.STALE if refusal.seen_digest == ABSENT and not refusal.seen_number:
            return f"{path} was created since {you} found it missing (v{version.number}, {change})."
        case Reason.STALE if refusal.seen_digest == ABSENT:
            return f"{path} was created again since {you} removed it (v{version.number}, {change})."
        case Reason.STALE:
            span = f"v{refusal.seen_number} to v{version.number}" if refusal.seen_number else f"v{version.number}"
            return f"{path} changed since {you} read it ({span}, {change})."
        case Reason.PARALLEL:
            whose = "this" if to_writer else your
            return f"{path} changed after {whose} command started (v{version.number}, {change})."
        case Reason.DELETED:
            fate = f"moved to {printable(version.other_path)}" if version.other_path else "deleted"
            return f"{path} was {fate} since {you} read it ({change})."
        case Reason.UNREAD_WORK:
            return f"{path} holds uncommitted work that {you} {have} not read (v{version.number}, {change})."
        case Reason.UNREAD_CHANGE:
            unread = f"a change that {you} {have} not read"
            return f"{path} has {unread}, and this would undo it (v{version.number}, {change})."
        case Reason.TRANSACTION:
            return f"{path} was {refusal.detail}."
        case Reason.KILLED:
            return f"{path} stays as it was, because its writer was killed in the middle of a save."
        case Reason.OLD_BUFFER:
            return f"{path} was saved from an older copy, which would undo a change (v{version.number}, {change})."
        case Reason.MERGED:
            fate = f"so {your} save was merged into v{refusal.merged}"
            return f"{path} had changed since {you} read it (v{version.number}, {change}), {fate}."
    raise AssertionError(refusal.reason)


def next_step(refusal: Refusal) -> str:
    if refusal.message:
        return _MESSAGE_REMEDIES.get(refusal.reason, "Send it again.")
    if refusal.agent.role not in GITS:
        return _remedy(refusal)
    outcome = f"This git command {'stopped part-way' if refusal.is_part_way else 'has changed nothing'}."
    if refusal.reason in REMEDIES or refusal.reason in explain_claims.REMEDIES:
        return f"{outcome} {_remedy(refusal)}"
    return f"{outcome} {_GIT_REMEDIES.get(refusal.reason, _DISCARDING).format(path=_as_argument(refusal))}"


def _as_argument(refusal: Refusal) -> str:
    return shlex.quote(printable(refusal.path))


def _remedy(refusal: Refusal) -> str:
    match refusal.reason:
        case Reason.INVALID | Reason.OUT_OF_SCOPE | Reason.CUT_OFF | Reason.COLLIDED | Reason.TOO_BIG:
            return REMEDIES[refusal.reason]
        case Reason.BUSY | Reason.PUT_ASIDE:
            return "Wait for that to end, read it again, then redo your edit."
        case Reason.CLAIMED | Reason.GATED | Reason.FENCED:
            return explain_claims.REMEDIES[refusal.reason].format(path=_as_argument(refusal))
        case Reason.DELETED:
            return "If you mean to create it again, save once more."
        case Reason.UNREAD_WORK | Reason.UNREAD_CHANGE:
            return "Read it first, then redo your edit."
        case Reason.OLD_BUFFER:
            return f"Run `ccsfs reacquire {_as_argument(refusal)}`, then redo your edit on the new text."
        case Reason.TRANSACTION if not refusal.draft:
            return "Run it again, or make this change alone."
        case Reason.TRANSACTION:
            return f"Run it again, or land this file alone with `ccsfs merge {_as_argument(refusal)}`."
        case Reason.KILLED:
            return "Save it again."
        case Reason.MERGED:
            return "Read it again: your copy may lack that change."
    return "Read it again, then redo your edit."


def line(refusal: Refusal, now: float) -> str:
    return f"ccsfs: {what_happened(refusal, now)} {next_step(refusal)}"
