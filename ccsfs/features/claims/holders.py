"""Who holds a claim that a process asks for.

A command such as `ccsfs claim` or curl asks for whoever ran it. That is the nearest prompt, script or program above.
A `sh -c`, a subshell or a wrapper in between holds the claim while it runs, which keeps parallel workers apart, and
then passes it up, as it does its views, unless it is killed.
"""

import os
from typing import Final

from ccsfs.base.linux.proc import Facts
from ccsfs.features.requests import Problem
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.processes.roles import runs_a_command
from coordinator.rules.agents import SHELLS, Agent, Role
from coordinator.rules.claim import Holder

_HTTP_CLIENTS: Final = frozenset({b"curl", b"wget", b"nc", b"ncat", b"socat", b"http", b"xh"})
_WRAPPERS: Final = frozenset(
    b"timeout time xargs sudo doas flock strace uv uvx pipx poetry pdm hatch pixi direnv bwrap codex-linux-san".split()
)


def holder_for(processes: Processes, caller: Agent, choice: str | None) -> Holder:
    own = processes.facts_of(caller)
    choice = choice or ("parent" if own and own.stat.program in _HTTP_CLIENTS else "self")
    lineage = [one for one in caller.lineage() if one.role is not Role.CONVERSATION]  # Its process does the saving.
    if not lineage:
        raise Problem("the process that asked is gone; ask from one that runs.")
    if choice == "host" and (host := host_of(processes, caller)):
        return Holder(host.label, caller.name, (host.key,), server=caller.key)
    if choice == "parent" and len(lineage) > 1:
        del lineage[0]
        keeper = next((one for one in lineage if not _passes_on(one, processes.facts_of(one))), lineage[-1])
        count = lineage.index(keeper) + 1
    else:
        count = 2 if choice == "both" else 1
    chain, above = lineage[:count], lineage[count:]
    program = next((one for one in above if one.role not in SHELLS), None) if chain[-1].role is Role.PROMPT else None
    return Holder(chain[-1].label, caller.name, tuple(one.key for one in chain), program.key if program else None)


def host_of(processes: Processes, caller: Agent) -> Agent | None:
    """The program that a tool server works for, beyond wrappers such as `uvx`. None if it has a name of its own.

    The caller is known as a server from then on.
    """
    for agent in list(caller.lineage())[1:]:
        if agent.role is Role.PROMPT:
            break
        if agent.role is Role.PROGRAM and not _passes_on(agent, processes.facts_of(agent)):
            caller.host = agent
            return agent
    return None


def _passes_on(agent: Agent, facts: Facts | None) -> bool:
    if facts is None:
        return agent.role is Role.SHELL
    if agent.role is Role.SHELL:
        return facts.stat.forked or runs_a_command(facts.arguments[1:])
    return facts.stat.program in _WRAPPERS or os.path.basename(facts.arguments[0]) in _WRAPPERS
