"""Which reads an agent knows the result of. A search such as `grep -r` gives it many views, but shows it no file.

Notices rest on this, and no verdict does.
"""

from collections.abc import Callable
from typing import Final

from coordinator import tuning
from coordinator.rules.agents import GITS, Agent, Burst
from coordinator.rules.model import File, View

_NEVER_WRITE: Final = frozenset({"grep", "egrep", "fgrep", "rg", "ag"})
_SEARCH_PROGRAMS: Final = _NEVER_WRITE | {"ack", "ugrep", "ast-grep"}


def attends(agent: Agent, file: File, now: float, put: Callable[[Agent, File, View], None]) -> bool:
    """Does this read count, as far as can be told yet? The one that shows a search takes back those before it."""
    if agent.role in GITS:
        return False
    burst = agent.burst
    if burst is None or abs(now - burst.at) > tuning.PAUSE_SECONDS:
        burst = agent.burst = Burst(now, file, {})
    elif burst.last is not file:  # To poll one file prolongs no search.
        burst.at, burst.last = now, file
    before = burst.known_before
    if before is None:
        return False
    if file not in before:
        view = agent.views.get(file)
        before[file] = view.known if view else None
        if len(before) > tuning.SCAN_FILES:
            burst.known_before = None
            for searched, known in before.items():
                if (view := agent.views.get(searched)) and view.known is not known:
                    view.known = known
                    put(agent, searched, view)
            return False
    return True


def confirm(agent: Agent, file: File) -> None:
    """The file was no part of a search, whatever is read next."""
    if agent.burst and agent.burst.known_before:
        agent.burst.known_before.pop(file, None)


def is_search_program(agent: Agent) -> bool:
    """With one file it is a way to read that file."""
    return agent.files_read > 1 and _program(agent) in _SEARCH_PROGRAMS


def never_writes(agent: Agent) -> bool:
    return _program(agent) in _NEVER_WRITE


def _program(agent: Agent) -> str:
    return agent.command.partition(" ")[0].rpartition("/")[2]
