"""Uncommitted work as text."""

import itertools
import shlex
from collections.abc import Iterator

from ccsfs.base import TYPE_CHECKING
from ccsfs.base.text import listed, printable
from ccsfs.protocol.text.layout import counted

if TYPE_CHECKING:
    from ccsfs.protocol.work import BlameReply, OwnedFile, OwnersWork, ShareReply, TangleRow, Whose

PERSON = "person"
"""The owner of what the user has done by hand, and of what was there before the mount."""

_MOST_FILES = 15


def refusal(share: "ShareReply") -> str:
    tangles = share["entangled"]
    agents = dict.fromkeys([*share["agents"], *(agent for tangle in tangles for agent in tangle["agents"])])
    together = " ".join(f"--agent {shlex.quote(agent)}" for agent in agents)
    places = listed(f"{tangle['path']} ({entangled(tangle)})" for tangle in tangles)
    return (
        f"nothing was committed, because this work and another's lie on top of each other in {places}; "
        f"name the other paths only, or commit both with `ccsfs commit {together}`."
    )


def entangled(tangle: "TangleRow") -> str:
    whose, lines = listed(tangle["agents"]), tangle["lines"]
    return f"line{'s' * (len(lines) > 1)} {spans(lines)}, with {whose}" if lines else f"made or moved by {whose}"


def spans(numbers: list[int]) -> str:
    """Such as "3-5 and 9"."""
    return listed(f"{first}-{last}" if last > first else str(first) for first, last in runs(numbers))


def runs(numbers: list[int]) -> Iterator[tuple[int, int]]:
    """The first and the last of each unbroken series."""
    for _, pairs in itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        yield run[0], run[-1]


def nothing_to_commit(whose: "Whose", share: "ShareReply") -> str:
    owner, where = listed(whose.get("agents") or ["you"]), " there" * bool(whose.get("paths"))
    others = f"--agent takes that of {listed(share['others'])}" if share["others"] else "see `git status`"
    return f"there is no uncommitted work by {owner}{where}; {others}."


def plus_minus(added: int, removed: int) -> str:
    return " ".join(f"{sign}{count:,}" for sign, count in (("+", added), ("-", removed)) if count)


def status_rows(owners: list["OwnersWork"]) -> list[list[str]]:
    """Every owner's sum comes before any file, so that a short screen loses no owner."""
    sums, files = [], list[tuple[bool, int, str, "OwnedFile"]]()
    for owner in owners:
        own, name = owner["files"], owner["agent"] + " (you)" * owner["is_caller"]
        lines = plus_minus(sum(file["added"] for file in own), sum(file["removed"] for file in own))
        state = {True: "running", False: "ended", None: ""}[owner["running"]]
        sums.append([name, counted(len(own), "file"), lines, state])
        files += ((not file["shared_with"], index, owner["agent"], file) for index, file in enumerate(own))
    shown = sorted(files, key=lambda entry: entry[:2])[:_MOST_FILES]  # The overlaps, then some of each owner's.
    return sums + [_file_row(agent, file) for _, _, agent, file in sorted(shown, key=files.index)]


def _file_row(agent: str, file: "OwnedFile") -> list[str]:
    notes = [f"moved from {file['from']}" if file["from"] else file["action"]] * (file["action"] != "changed")
    if file["entangled_with"]:
        notes.append(f"same lines as {listed(file['entangled_with'])}")
    elif file["shared_with"]:
        notes.append(f"also {listed(file['shared_with'])}")
    return [agent, file["path"], plus_minus(file["added"], file["removed"]), ", ".join(notes)]


def render_blame(report: "BlameReply") -> str:
    lines = report["lines"]
    names = [printable(" over ".join([line["agent"] or "", *line["on_top_of"][::-1]])) for line in lines]
    width, digits = max(map(len, names), default=0), len(str(len(lines)))
    texts = (printable(line["text"], keep="\t") for line in lines)
    return "".join(
        f"{name:{width}} {line['line']:{digits}}  {text}\n"
        for name, line, text in zip(names, lines, texts, strict=True)
    )
