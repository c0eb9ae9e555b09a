"""What `ccsfs hook` tells of a tool call. Before it, a stale write is refused; after it, the inbox is handed over.

Only a denial reaches a model before its tool runs. So an edit is put off to tell of changes to other files.
"""

import contextlib
import functools
import time
from typing import NamedTuple

import trio
from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.text import printable
from ccsfs.engine import explain
from ccsfs.engine.check import Judge
from ccsfs.features.history import turns
from ccsfs.features.inbox.inbox import Inboxes
from ccsfs.features.requests import Request, Route
from ccsfs.protocol.encoding import as_bytes
from ccsfs.protocol.fields import Invalid, normal_path
from ccsfs.protocol.hooks import Hook, HookAndInbox, HookReply, ToolFile
from ccsfs.protocol.inbox import InboxRequest
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.processes import Processes
from coordinator import tuning
from coordinator.rules import conversations, staleness, views
from coordinator.rules.agents import Agent
from coordinator.rules.conversations import READS, Call, ToolAction
from coordinator.rules.model import ABSENT, Act, File, FileClass, Refusal
from coordinator.rules.proposal import Basis, Outcome, Proposal
from coordinator.state.coordinator import Coordinator

_TURN_SECONDS = 2.0
_POLL_SECONDS = 0.02
_NAME_CHARACTERS = 100
_PUT_OFF = "ccsfs: This edit was not made, because files that you read have changed. If it still fits, make it again.\n"


class _Target(NamedTuple):
    path: bytes
    action: ToolAction
    data: bytes | None

    @property
    def is_judged_in_full(self) -> bool:
        return self.data is not None if self.action is ToolAction.WRITE else self.action not in READS


class Hooks(Struct, eq=False):
    _coordinator: Coordinator
    _classes: Classifier
    _processes: Processes
    _inspector: Inspector
    _judge: Judge
    _inboxes: Inboxes

    @Route("POST", "/hook")
    async def handle(self, request: Request[Hook]) -> HookReply:
        event, targets = request.arguments["event"], _targets(request.arguments.get("files", []))
        conversation, refusals = self._conversation(request), []
        self._begin_turn(request, conversation)
        if event == "turn":
            return {"refused": False, "text": ""}
        if conversation and event == "before":
            refusals = await self._before(request, conversation, targets)
        elif conversation and (
            call := self._coordinator.conversations.finish(conversation, request.arguments.get("call", ""))
        ):
            self._after(call, succeeded=event == "after", ran_command="command" in request.arguments)
        elif conversation and event == "after":
            # Its start was not reported, or is forgotten.
            files = await self._files([target for target in targets if target.action in READS])
            call = Call(conversation, time.time() - tuning.ABANDONED_SECONDS, {one.path: one.action for one in targets})
            call.found = {file.path: file.version for file in files if _host_has_seen(conversation, file)}
            self._after(call, succeeded=True, ran_command="command" in request.arguments)
        if event == "before" and not refusals:
            text = await self._put_off(request, conversation, targets) if conversation else ""
            return {"refused": bool(text), "text": text}
        # A hook's answer may be cut short or come too late, so it takes no message, and only says that there are some.
        asked: InboxRequest = {"refusals": True, "limit": 0}
        report = await self._inboxes.take_for_hook(Request(conversation or request.caller, request.from_owner, asked))
        if refusals and not report["refusals"]:  # A parallel call has taken them.
            report["text"] = f"{explain.line(refusals[0], time.time())}\n{report['text']}"
        reply: HookAndInbox = {**report, "refused": bool(refusals)}
        return reply

    def _conversation(self, request: Request[Hook]) -> Agent | None:
        host = conversations.host_of(request.caller)
        identity, subagent = request.arguments.get("conversation"), request.arguments.get("subagent")
        if host and not request.arguments.get("understood", True):
            # A conversation that misses its reads would be refused again and again.
            host.has_unknown_tools = True
            self._coordinator.conversations.host_ended(host)
        if host is None or identity is None or host.has_unknown_tools:
            return None
        subagent = printable(subagent[:_NAME_CHARACTERS]) if subagent else None
        identity, parent = (
            printable(one[-_NAME_CHARACTERS:]) for one in (identity, request.arguments.get("parent") or "")
        )
        return self._coordinator.conversations.get(host, identity, subagent, parent)

    def _begin_turn(self, request: Request[Hook], conversation: Agent | None) -> None:
        """What a sub-agent is asked to do is part of its parent's turn."""
        agent = conversation or conversations.host_of(request.caller)
        if agent and "prompt" in request.arguments and not conversations.is_subagent(agent):
            turns.begin(self._coordinator.store, agent.label, request.arguments["prompt"], time.time())

    async def _files(self, targets: list[_Target]) -> list[File]:
        def look(path: bytes) -> File | None:
            return self._inspector.inspect(path) if path and self._classes.of(path).kind is FileClass.GUARDED else None

        files = []
        for target in targets:
            with contextlib.suppress(OSError):  # The tool will meet that too.
                if file := await retry.run(functools.partial(look, target.path)):
                    files.append(file)
        return files

    async def _before(self, request: Request[Hook], conversation: Agent, targets: list[_Target]) -> list[Refusal]:
        by_path = {target.path: target for target in targets}
        known, give_up_at = self._coordinator.conversations, time.time() + _TURN_SECONDS

        def must_wait() -> bool:
            rivals = (
                call for one in targets if one.action not in READS for call in known.rivals(conversation, one.path)
            )
            return time.time() < give_up_at and any(time.time() - call.since < _TURN_SECONDS for call in rivals)

        def decide() -> list[Refusal] | None:
            if must_wait():
                return None
            known_files, judged = {file.path: file for file in files}, targets if _may_refuse(request) else []
            proposals = [
                _proposal(conversation, one, known_files.get(one.path)) for one in judged if one.action not in READS
            ]
            verdicts = [(proposal, self._judge.verdict(proposal)) for proposal in proposals]
            refused = [self._judge.refuse(*pair).refusal for pair in verdicts if pair[1].outcome is Outcome.REFUSE]
            if refused:
                return list(filter(None, refused))
            for file in files:
                if judged and by_path[file.path].is_judged_in_full:
                    known.vouch(conversation, file, time.time())
            actions, found = {one.path: one.action for one in targets}, {file.path: file.version for file in files}
            known.begin(identity, Call(conversation, time.time(), actions, found, command))
            return []

        identity, command = request.arguments.get("call", ""), request.arguments.get("command", "")
        known.close_abandoned(conversation, identity, time.time())
        files = await self._files(targets)
        while (refusals := await retry.run(decide)) is None:
            await trio.sleep(_POLL_SECONDS)
        return refusals

    async def _put_off(self, request: Request[Hook], conversation: Agent, targets: list[_Target]) -> str:
        """Never twice in a row, or busy peers could keep a conversation from its work."""
        if (
            all(target.action in READS for target in targets)
            or not _may_refuse(request)
            or self._judge.facts.observes()
        ):
            return ""
        if conversation.was_put_off:
            conversation.was_put_off = False
            return ""
        asked: Request[object] = Request(conversation, request.from_owner, {})
        explained = {file.path for file, refusal in conversation.refusals.items() if refusal.version is file.version}
        if changes := await self._inboxes.take_changes(asked, explained | {target.path for target in targets}):
            conversation.was_put_off = True
            self._coordinator.conversations.finish(conversation, request.arguments.get("call", ""))
        return changes and _PUT_OFF + changes

    def _after(self, call: Call, succeeded: bool, ran_command: bool) -> None:
        """A read shows the version that it found at its start, or a later one."""
        coordinator = self._coordinator
        self._processes.reap()
        for path, version in call.found.items():
            if succeeded and call.actions[path] in READS and version.digest != ABSENT:
                file = coordinator.files.get(path)
                coordinator.conversations.shown(call.conversation, file, version, call.actions[path], time.time())
        if ran_command and not call.has_process:
            coordinator.conversations.catch_up(call.conversation, call.since)


def _may_refuse(request: Request[Hook]) -> bool:
    return request.arguments.get("may_refuse", True)


def _targets(files: list[ToolFile]) -> list[_Target]:
    targets = []
    for file in files:
        text, data = file.get("text"), None
        with contextlib.suppress(UnicodeEncodeError):
            data = None if text is None else text.encode()
        with contextlib.suppress(Invalid):  # Such as a path under .ccsfs/, which has no views.
            targets.append(_Target(as_bytes(normal_path(file["path"])), ToolAction(file["deed"]), data))
    return targets


def _proposal(conversation: Agent, target: _Target, file: File | None) -> Proposal:
    """The mount judges the call too, but knows only its process, and not every agent calls a hook after a failure.

    An edit destroys only the text that it quotes, so it may go on top of what the model has not seen.
    """
    act = Act.REMOVE if target.action is ToolAction.REMOVE else Act.OVERWRITE
    basis = Basis.NOT_NEEDED if target.action is ToolAction.EDIT else Basis.VIEW
    proposal = Proposal(conversation, target.path, act, file, basis, data=target.data)
    proposal.may_merge = file is not None and _host_is_behind(conversation, file)
    return proposal


def _host_has_seen(conversation: Agent, file: File) -> bool:
    return conversation.parent is not None and staleness.has_seen(conversation.parent, file, time.time())


def _host_is_behind(conversation: Agent, file: File) -> bool:
    """Then the mount will see for itself that the save is stale."""
    found = views.judged_by(conversation.parent, file, time.time()) if conversation.parent else None
    return found is not None and found[1].digest != file.version.digest
