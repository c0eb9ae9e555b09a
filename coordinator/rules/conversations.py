"""Conversations: the main agent and the sub-agents inside one process, as its hooks tell them apart.

The process reads a file for many reasons, among them just before each save. A conversation's views are of what its
model was shown.

1. A conversation is a child of its process, the host. The commands that it runs are its own children.
2. Its read tool gives it a view. That is a look, or a glance if it reads some lines only and was not refused.
3. A change by the host is the work of the conversation whose open tool call names the file. A whole write refreshes
   that one's view; an edit does so only if the view was fresh.
4. A change by the host that no call accounts for, such as a formatter's, makes none of its conversations stale.
5. What a conversation has seen, its host has seen (`Views`). What only the host has seen is a glance at most.
6. A conversation outlasts its host. It counts as ended until another process resumes it, and then has its label, its
   views and its work again.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Final
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import replace

from coordinator import tuning
from coordinator.rules.agents import GITS, SHELLS, Agent, Agents, Role
from coordinator.rules.model import ABSENT, LONG_AGO, NEVER, File, FileClass, Known, Refusal, Version, View
from coordinator.rules.view_updates import Views
from coordinator.rules.views import answers_refusal


class ToolAction(StrEnum):
    """What a tool call does with a file."""

    READ = "read"
    SKIM = "skim"  # It shows some lines only.
    EDIT = "edit"  # It replaces text that it quotes, in whatever the file holds.
    WRITE = "write"
    REMOVE = "remove"


_LASTING: Final = "~"  # Begins the key of a conversation that any process may resume.
_NO_IDENTITY: Final = "main"  # What a hook says whose agent gives no id.

READS: Final = frozenset({ToolAction.READ, ToolAction.SKIM})


class Call(Struct, eq=False):
    conversation: Agent
    since: float
    actions: dict[bytes, ToolAction]
    found: dict[bytes, Version] = field(default_factory=dict)  # What its files held as it began.
    command: str = ""
    has_process: bool = False

    def changes(self, path: bytes) -> bool:
        return path in self.found and self.actions[path] not in READS


class Host(Struct):
    conversations: dict[str, Agent] = field(default_factory=dict)  # By key, the last used at the end.
    calls: dict[tuple[Agent, str], Call] = field(default_factory=dict)  # The open ones, oldest first.


def host_of(hook: Agent) -> Agent | None:
    """The program that ran a hook, through a shell or not."""
    above = hook.parent.lineage() if hook.parent else ()
    found = next((agent for agent in above if agent.role not in SHELLS and agent.role is not Role.CONVERSATION), None)
    return found if found and found.role is Role.PROGRAM else None


def conversation_of(agent: Agent) -> Agent | None:
    return next((one for one in agent.lineage() if one.role is Role.CONVERSATION), None)


def is_subagent(agent: Agent) -> bool:
    return agent.role is Role.CONVERSATION and "/sub/" in agent.key


def is_siblings_work(subagent: Agent, version: Version) -> bool:
    """Has another sub-agent of the same process made this version?"""
    author = conversation_of(version.authors[-1]) if version.authors else None
    if author is None or author is subagent:
        return False
    return author.parent is subagent.parent and is_subagent(author) and is_subagent(subagent)


class Conversations:
    def __init__(self, agents: Agents, views: Views) -> None:
        self._agents = agents
        self._views = views
        self.hosts: dict[Agent, Host] = {}

    def resume(self, restored: Iterable[Agent]) -> list[Agent]:
        """Takes the conversations out of the last mount's agents, and returns the processes."""
        processes = []
        for agent in sorted(restored, key=lambda agent: agent.started):
            if agent.role is not Role.CONVERSATION:
                processes.append(agent)
            elif agent.parent and agent.parent.started == agent.started:
                self.hosts.setdefault(agent.parent, Host()).conversations[agent.key] = agent
            else:
                self._suspend(agent)
        return processes

    def get(self, host: Agent, identity: str, subagent: str | None, parent: str = "") -> Agent:
        """`subagent` is what people are to call it. A main conversation goes by its first host's label."""
        known = self.hosts.setdefault(host, Host()).conversations
        path = f"{'sub' if subagent else 'main'}/{identity}"
        own_key, lasting_key = f"{host.key}/{path}", f"{_LASTING}{quote(host.name or '', safe='')}/{path}"
        agent = known.pop(own_key, None) or known.pop(lasting_key, None)
        if agent is None:
            if len(known) >= tuning.MOST_CONVERSATIONS:
                self._suspend(known.pop(next(iter(known))))
            # Two processes may go on with one conversation at once.
            key = own_key if identity == _NO_IDENTITY or lasting_key in self._agents.running else lasting_key
            agent = self._start(key, host, subagent and f"{self._main_label(host, parent)}/{subagent}")
        known[agent.key] = agent
        return agent

    def _start(self, key: str, host: Agent, label: str | None) -> Agent:
        agent = self._agents.resumable.pop(key, None) or Agent(key, Role.CONVERSATION, "")
        label = self._free_label(agent.label or label or host.label, host)
        agent.ended, agent.started, agent.command = False, host.started, host.command
        agent.forced, agent.reason, agent.spec, agent.outer_names = False, None, None, frozenset()
        self._agents.start(agent, host).label = label
        for file, view in list(agent.views.items()):
            self._views.put(agent, file, view)  # Saves them with its new host.
            self._views.offer(host, file, view)  # Rule 5.
        return agent

    def served_by(self, caller: Agent) -> str:
        """The label of whoever it works for. A tool server works for its host's latest main conversation."""
        own, host = conversation_of(caller), self._host_above(caller)
        return self._main_label(host) if host and not own else (own or caller).label

    def _main_label(self, host: Agent, identity: str = "") -> str:
        """That of the main conversation with this identity, or else of the one used last."""
        mains = [one for one in reversed(self.hosts[host].conversations.values()) if not is_subagent(one)]
        return next((one for one in mains if one.key.endswith(f"/main/{identity}")), mains[0] if mains else host).label

    def _free_label(self, label: str, host: Agent) -> str:
        """A name may go to one conversation after another. A pid comes again by chance."""
        taken = {one.label for other in self.hosts.values() for one in other.conversations.values()}
        if not host.name:
            taken.update(one.label for one in self._agents.resumable.values())
        numbered = (f"{label}/{number}" for number in itertools.count(2))
        return next(one for one in itertools.chain([label], numbered) if one not in taken)

    def host_ended(self, host: Agent) -> None:
        for agent in self.hosts.pop(host, Host()).conversations.values():
            self._suspend(agent)

    def begin(self, identity: str, call: Call) -> None:
        call.command = _words(call.command) if call.command else ""
        self._calls(call.conversation)[call.conversation, identity] = call

    def close_abandoned(self, conversation: Agent, identity: str, now: float) -> None:
        """Before the conversation's next call, which has that identity."""
        calls = self._calls(conversation)
        for key, earlier in list(calls.items()):
            is_abandoned = now - earlier.since > tuning.ABANDONED_SECONDS and earlier.conversation is conversation
            if is_abandoned or len(calls) >= tuning.MOST_CALLS or key == (conversation, identity):
                del calls[key]

    def finish(self, conversation: Agent, identity: str) -> Call | None:
        return self._calls(conversation).pop((conversation, identity), None)

    def rivals(self, conversation: Agent, path: bytes) -> Iterator[Call]:
        """The open calls in its process that are about to change the file."""
        return (call for call in self._calls(conversation).values() if call.changes(path))

    def parent_for(self, host: Agent, arguments: list[bytes]) -> Agent:
        """Who has started this child of `host`: the conversation whose open call has that command, else the host."""
        waiting = [call for call in self.hosts[host].calls.values() if call.command.strip()]
        given = _words(b" ".join(arguments).decode(errors="replace")) if waiting else ""
        matching = [call for call in waiting if _words(call.command, tuning.COMMAND_WORDS) in given]
        matching = matching or _ending_in(arguments, waiting)
        if not matching:
            return host
        call = max(matching, key=lambda call: (len(call.command), not call.has_process))
        call.has_process = True
        return call.conversation

    def shown(self, conversation: Agent, file: File, version: Version, action: ToolAction, now: float) -> None:
        """Rule 2."""
        self._views.on_read(conversation, file, version, now)
        view = View(version.digest, version.number, now, NEVER, buffer=True)
        if action is ToolAction.READ:
            view.note_sure_look()
        elif answers_refusal(conversation, file, version):
            view.look = version.digest
        self._views.show(conversation, file, view)
        self._check_overtaken_writes(conversation, file)

    def catch_up(self, conversation: Agent, since: float) -> None:
        """For a call whose process is unknown: it may have shown what the host's other children have read."""
        stale = [file for file, own in conversation.views.items() if own.digest != file.version.digest]
        for file in {*stale, *conversation.refusals}:
            fresh = [pair for pair in file.views.items() if pair[1].digest == file.version.digest]
            by_conversations = {view.reacquired_at for holder, view in fresh if conversation_of(holder)}
            for holder, view in fresh:
                if view.at >= since and self._host_above(holder) is conversation.parent and not conversation_of(holder):
                    is_reacquired = view.reacquired_at >= since and view.reacquired_at not in by_conversations
                    is_look = is_reacquired or answers_refusal(conversation, file, file.version)
                    offered = replace(view, look=view.digest if is_look else None, reacquired=is_reacquired)
                    offered.sure_look = view.digest if is_reacquired else None
                    self._views.offer(conversation, file, offered)

    def vouch(self, conversation: Agent, file: File, now: float) -> None:
        """The call has passed its verdict. The mount is not to doubt it for what the host has read for others."""
        host, view, version = conversation.parent, file.views.get(conversation), file.version
        if host is None or any(self.rivals(conversation, file.path)):
            return
        if host in file.views if version.digest == ABSENT else view and view.digest == version.digest:
            self._views.show(host, file, View(version.digest, version.number, now, LONG_AGO, look=version.digest))

    def changed(self, writer: Agent, file: File, previous: Version, now: float) -> None:
        """`writer` has made the file's present version (rules 3 and 4)."""
        host = self._host_above(writer)
        if host is None or file.kind is not FileClass.GUARDED:
            return
        version, calls = file.version, self.calls_on(host, file)
        own = conversation_of(writer)
        call = calls.pop() if calls and own is None else None
        if author := call.conversation if call else own:
            author.wrote_at = now
        view = View(version.digest, version.number, now, NEVER, base=(previous.digest, previous.number))
        if call and call.actions[file.path] is not ToolAction.EDIT:
            view.looked, view.reacquired, view.buffer = LONG_AGO, True, writer is host and version.digest != ABSENT
            view.note_sure_look()
            self._views.show(call.conversation, file, view)
        elif not (own and writer.role in GITS):  # Git's steps pass up as one: a stash may come by an old view's text.
            view.by_git, view.known = writer.role in GITS, Known(version.digest, version.number, now)
            for holder, held in list(file.views.items()):
                shares_change = holder is author or (author is None and holder.parent is host)
                if shares_change and holder.role is Role.CONVERSATION and held.digest == previous.digest:
                    self._views.offer(holder, file, view)
        self._check_overtaken_writes(author, file)
        if calls and previous.digest != ABSENT:  # Another edit under way may have read what this one has replaced.
            self._views.add_older(host, file, (previous.digest,))

    def credit(self, writer: Agent, file: File, version: Version) -> Agent | None:
        """Makes a version that is about to be journaled the work of the conversation that it is for (rule 3)."""
        actor = self.acting_for(writer, file)
        author = conversation_of(actor)
        if author and file.kind is FileClass.GUARDED:
            version.subagent = author.label
            if version.authors[-1:] == (writer,):
                version.authors = (*version.authors[:-1], actor)
        return author

    def acting_for(self, writer: Agent, file: File) -> Agent:
        """Whose work a change by `writer` will be (rule 3)."""
        host = None if conversation_of(writer) else self._host_above(writer)
        calls = self.calls_on(host, file) if host else ()
        return calls[-1].conversation if calls else writer

    def refused(self, file: File, refusal: Refusal) -> None:
        """A refusal of the host is for the conversation that it was acting for (rule 3)."""
        host = self._host_above(refusal.agent)
        if host and not conversation_of(refusal.agent) and (calls := self.calls_on(host, file)):
            refusal.agent = calls[-1].conversation
            self._views.refused(refusal.agent, file, refusal)

    def _check_overtaken_writes(self, overtaker: Agent | None, file: File) -> None:
        """A write that was let through may still wait for a person's consent. Only the mount can stop it now."""
        if overtaker and overtaker.parent:
            others = (call for call in self.rivals(overtaker, file.path) if call.conversation is not overtaker)
            waiting = (call for call in others if call.actions[file.path] is ToolAction.WRITE)
            bases = {call.found[file.path].digest for call in waiting} - {file.version.digest, ABSENT}
            if bases:
                self._views.add_older(overtaker.parent, file, tuple(bases))

    def _host_above(self, agent: Agent) -> Agent | None:
        return next((one for one in agent.lineage() if one in self.hosts), None)

    def calls_on(self, host: Agent, file: File) -> list[Call]:
        """The open calls that are about to change the file."""
        calls = self.hosts[host].calls.values() if host in self.hosts else ()
        return [call for call in calls if call.changes(file.path)]

    def _calls(self, conversation: Agent) -> dict[tuple[Agent, str], Call]:
        return self.hosts[conversation.parent].calls if conversation.parent in self.hosts else {}

    def _suspend(self, agent: Agent) -> None:
        """Rule 6. Its host has had each of its views as it came."""
        calls, resumable = self._calls(agent), self._agents.resumable
        for key in [key for key in calls if key[0] is agent]:
            del calls[key]
        self._agents.end(agent)
        if not agent.key.startswith(_LASTING):
            return self._views.pass_up(agent)
        resumable[agent.key] = agent
        if len(resumable) > tuning.RESUMABLE_CONVERSATIONS:
            self._views.pass_up(resumable.pop(next(iter(resumable))))
        return None


def _ending_in(arguments: list[bytes], calls: list[Call]) -> list[Call]:
    """The calls that may have run this program, if all are one conversation's.

    A shell becomes its command's last program, as in `cd src && A=1 sed -i s/a/b/ *.py`. Little more than the
    program's name and the next word is then as the call has it. A script's name follows its interpreter's.
    """
    openings = []
    for program, operand in itertools.pairwise(one.decode(errors="replace") for one in arguments[:3]):
        name, word = _words(program.rpartition("/")[2]).rstrip(), _words(operand, 1)
        if name and word.strip() and not program.startswith("-"):
            openings.append(name + word)
    found = [call for call in calls if any(opening in call.command for opening in openings)]
    return found if len({call.conversation for call in found}) == 1 else []


def _words(command: str, most: int | None = None) -> str:
    """What stays of a command however an agent quotes and wraps it."""
    return " ".join(["", *re.findall(r"\w+", command)[:most], ""])
