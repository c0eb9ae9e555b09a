"""Uncommitted work as text."""

import itertools
import shlex
from typing import TYPE_CHECKING, Final

from ccsfs.base.text import listed

if TYPE_CHECKING:
    from ccsfs.protocol.work import ShareReply, Tangle, Whose

PERSON: Final = "person"
"""The owner of what the user has done by hand, and of what was there before the mount."""


def refusal(share: "ShareReply") -> str:
    tangles = share["entangled"]
    agents = dict.fromkeys([*share["agents"], *(agent for tangle in tangles for agent in tangle["agents"])])
    together = " ".join(f"--agent {shlex.quote(agent)}" for agent in agents)
    places = listed(f"{tangle['path']} ({entangled(tangle)})" for tangle in tangles)
    return (
        f"nothing was committed, because this work and another's lie on top of each other in {places}; "
        f"name the other paths only, or commit both with `ccsfs commit {together}`."
    )


def entangled(tangle: "Tangle") -> str:
    whose, lines = listed(tangle["agents"]), tangle["lines"]
    return f"line{'s' * (len(lines) > 1)} {spans(lines)}, with {whose}" if lines else f"made or moved by {whose}"


def spans(numbers: list[int]) -> str:
    """Such as "3-5, 9"."""
    groups = itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in run] for _, run in groups)
    return listed(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def nothing_to_commit(whose: "Whose", share: "ShareReply") -> str:
    owner, where = listed(whose.get("agents") or ["you"]), " there" * bool(whose.get("paths"))
    others = f"--agent takes that of {listed(share['others'])}" if share["others"] else "see `git status`"
    return f"there is no uncommitted work by {owner}{where}; {others}."
