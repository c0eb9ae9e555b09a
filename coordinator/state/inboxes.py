"""Whose inbox a process reads.

A name has one inbox for all of its processes. Any other caller mostly acts for its parent: `ccsfs inbox`, a hook, the
`bash -c` around either. The inbox is that of the nearest ancestor that acts for itself.
"""

from typing import Final, NamedTuple, Self

import msgspec

from coordinator.rules.agents import Agent, Agents, Role
from coordinator.rules.conversations import conversation_of, is_subagent
from coordinator.store.interface import Batch, Store

_KIND: Final = "inbox"
_INTERPRETERS: Final = "python", "node", "perl", "ruby"


class Inbox(NamedTuple):
    owner: Agent
    lineage: list[Agent]  # From the caller up to the owner.
    others: list[Agent]  # The name's other processes, or a program's long-lived shells.

    @classmethod
    def of(cls, caller: Agent, agents: Agents) -> Self:
        lineage = list(caller.lineage()) or [caller]
        if conversation := conversation_of(caller):
            is_names = caller.name and not is_subagent(conversation)
            owner = agents.named(caller.name or "") if is_names else conversation
            return cls(owner, lineage[: lineage.index(conversation) + 1], [])
        if caller.name:
            others = [one for one in agents.running.values() if one.name == caller.name and one not in lineage]
            return cls(agents.named(caller.name), lineage, others)
        top = 0
        while top + 1 < len(lineage) and _acts_for_parent(lineage[top], lineage[top + 1], lineage[0], agents):
            top += 1
        owner, lineage = lineage[top], lineage[: top + 1]
        # Shells side by side may be workers side by side, so one does not take another's notices.
        in_shell = any(one.role is Role.PROMPT for one in lineage)
        return cls(owner, lineage, [] if in_shell else _shells_of(owner, agents))

    def has_done(self, agent: Agent, holder: Agent) -> bool:
        """Is what `agent` did the doing of `holder`, one of this inbox's?"""
        heir, top = agent.heir(), self.lineage[-1]
        if top.role is Role.CONVERSATION and heir and top.parent and heir.descends_from(top.parent):
            return conversation_of(heir) in (top, None)
        if self.owner.name:
            return self.owner.name in (agent.name, heir and heir.name)
        if heir is None:
            return False
        return (heir.descends_from(holder) and heir.label == holder.label) or (agent is heir and heir in self.lineage)

    def answers_for(self, agent: Agent) -> bool:
        """Is a refusal of `agent` for this inbox?"""
        if is_subagent(self.owner):
            return agent.runs_under(self.owner)
        if self.owner.name or not any(one.role is Role.PROMPT for one in self.lineage):
            return self.has_done(agent, self.owner)
        return agent.heir() in self.lineage


def _acts_for_parent(agent: Agent, parent: Agent, caller: Agent, agents: Agents) -> bool:
    is_same_work = agent.label == parent.label
    if agent.role is Role.PROMPT:
        return is_same_work
    if agent.role is Role.SHELL:  # A script that a person has started is an agent like any other.
        return is_same_work or parent.role is not Role.PROMPT or not _is_at_work(agent)
    if agent is not caller and _wraps(agent, caller):
        return True
    return (is_same_work or agent is caller) and not any(map(_is_at_work, (agent, *_shells_of(agent, agents))))


def _wraps(agent: Agent, caller: Agent) -> bool:
    """As `timeout 60 ccsfs inbox` or `uv run ccsfs inbox` does."""
    tail = caller.command.rpartition("/")[2]
    return bool(tail) and agent.command.endswith((f" {tail}", f"/{tail}"))


def _is_at_work(agent: Agent) -> bool:
    """To have read its own script is no work."""
    program, script, *_ = (word.rpartition("/")[2] for word in f"{agent.command} ".split(" "))
    is_interpreter = agent.role is Role.SHELL or program.startswith(_INTERPRETERS)
    own_name = script.encode(errors="replace") if is_interpreter else None
    known = (file for file, view in agent.views.items() if view.known)
    return bool(agent.refusals) or any(file.path.rpartition(b"/")[2] != own_name for file in known)


def _shells_of(program: Agent, agents: Agents) -> list[Agent]:
    shells = (one for one in agents.running.values() if one.role is Role.PROMPT and one.label == program.label)
    return [shell for shell in shells if _program_above(shell) is program]


def _program_above(shell: Agent) -> Agent | None:
    return next((one for one in shell.lineage() if one.role is Role.PROGRAM), None)


class Cursor(msgspec.Struct, frozen=True):
    """What an inbox has handed over, beyond what its views tell."""

    last_entry: int | None = msgspec.field(default=None, name="heard")  # Of the journal, looked at for broadcasts.
    refusals: frozenset[float] = frozenset()  # By their times.


class SavedCursors:
    def __init__(self, store: Store, agents: Agents) -> None:
        self._store = store
        self._agents = agents
        self._by_key = {key.decode(): msgspec.json.decode(found, type=Cursor) for key, found in store.records(_KIND)}

    def get(self, inbox: Inbox) -> Cursor:
        return self._by_key.get(inbox.owner.key) or Cursor()

    def set(self, inbox: Inbox, cursor: Cursor) -> None:
        """Also drops those of processes that have ended."""
        if cursor == self.get(inbox):
            return
        key, is_known = inbox.owner.key, self._agents.knows
        ended = [other for other in self._by_key if not is_known(other) and not other.startswith("@")]
        batch = Batch(records=[(_KIND, other.encode(), None) for other in ended])
        batch.records.append((_KIND, key.encode(), msgspec.json.encode(cursor)))
        self._store.write(batch)
        for other in ended:
            del self._by_key[other]
        self._by_key[key] = cursor
