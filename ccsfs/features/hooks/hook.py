"""What `ccsfs hook` tells of a tool call. Before it, a stale write is refused; after it, the inbox is handed over."""

import contextlib
import time
from dataclasses import replace
from typing import NamedTuple

import trio

from ccsfs.base import retry
from ccsfs.base.text import printable
from ccsfs.engine import explain
from ccsfs.features.guard import Guard
from ccsfs.features.inbox import inbox
from ccsfs.features.requests import Problem
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report
from coordinator import tuning
from coordinator.rules import conversations, staleness, views
from coordinator.rules.agents import Agent
from coordinator.rules.conversations import READS, Call, ToolAction
from coordinator.rules.model import ABSENT, Act, File, FileClass, Refusal
from coordinator.rules.proposal import Basis, Outcome, Proposal

_EVENTS = "before", "after", "failed", "prompt"
_TURN_SECONDS = 2.0
_POLL_SECONDS = 0.02
_NAME_CHARACTERS = 100


class _Target(NamedTuple):
    path: bytes
    deed: ToolAction
    data: bytes | None


async def hear(request: Request) -> Report:
    guard, event, targets = request.guard, request.text("event"), _targets(request)
    if event not in _EVENTS:
        raise Problem(f"`event` is not known; give one of {', '.join(_EVENTS)}.")
    conversation, refusals = _conversation(request), []
    if conversation and event == "before":
        refusals = await _before(request, conversation, targets)
    elif conversation and (call := guard.coordinator.conversations.finish(conversation, request.text("call", ""))):
        _after(guard, call, succeeded=event == "after", ran_command="command" in request.arguments)
    elif conversation and event == "after":
        # Its start was not heard, or is forgotten.
        files = await _files(guard, [target for target in targets if target.deed in READS])
        call = Call(conversation, time.time() - tuning.ABANDONED_SECONDS, {one.path: one.deed for one in targets})
        call.found = {file.path: file.version for file in files if _host_has_seen(conversation, file)}
        _after(guard, call, succeeded=True, ran_command="command" in request.arguments)
    if event == "before" and not refusals:
        return {"refused": False, "text": ""}
    # A hook's answer may be cut short or come too late, so it takes no message, and only says that there are some.
    arguments: Report = {"refusals": True, "limit": 0}
    report = await inbox.take(replace(request, caller=conversation or request.caller, arguments=arguments))
    if refusals and not report["refusals"]:  # A parallel call has taken them.
        report["text"] = "".join(f"{explain.line(refusal, time.time())}\n" for refusal in refusals) + report["text"]
    return report | {"refused": bool(refusals)}


def _conversation(request: Request) -> Agent | None:
    host = conversations.host_of(request.caller)
    if host is None or request.arguments.get("conversation") is None:
        return None
    subagent = printable(request.text("subagent")[:_NAME_CHARACTERS]) if request.arguments.get("subagent") else None
    identity = printable(request.text("conversation")[-_NAME_CHARACTERS:])
    return request.guard.coordinator.conversations.get(host, identity, subagent)


def _targets(request: Request) -> list[_Target]:
    files = request.arguments.get("files", [])
    if not isinstance(files, list) or not all(
        isinstance(one, dict) and one.get("deed") in [*ToolAction] for one in files
    ):
        raise Problem(
            f"`files` is not a list of objects with a `path` and a `deed`; the deeds are {', '.join(ToolAction)}."
        )
    targets = []
    for one in files:
        item = replace(request, arguments=one)
        with contextlib.suppress(Problem):  # Such as a path under .ccsfs/, which has no views.
            targets.append(_Target(item.path(), ToolAction(one["deed"]), None))
            targets[-1] = targets[-1]._replace(data=item.content())
    return targets


async def _files(guard: Guard, targets: list[_Target]) -> list[File]:
    def look(path: bytes) -> File | None:
        return guard.inspector.inspect(path) if path and guard.classes.of(path).kind is FileClass.GUARDED else None

    files = []
    for target in targets:
        with contextlib.suppress(OSError):  # The tool will meet that too.
            if file := await retry.run(lambda path=target.path: look(path)):  # type: ignore[misc]
                files.append(file)
    return files


async def _before(request: Request, conversation: Agent, targets: list[_Target]) -> list[Refusal]:
    guard, by_path = request.guard, {target.path: target for target in targets}
    known, give_up_at = guard.coordinator.conversations, time.time() + _TURN_SECONDS

    def must_wait() -> bool:
        rivals = (call for one in targets if one.deed not in READS for call in known.rivals(conversation, one.path))
        return time.time() < give_up_at and any(time.time() - call.since < _TURN_SECONDS for call in rivals)

    def decide() -> list[Refusal] | None:
        if must_wait():
            return None
        known_files = {file.path: file for file in files}
        proposals = [
            _proposal(conversation, one, known_files.get(one.path)) for one in targets if one.deed not in READS
        ]
        verdicts = [(proposal, guard.judge.verdict(proposal)) for proposal in proposals]
        refused = [guard.judge.refuse(*pair).refusal for pair in verdicts if pair[1].outcome is Outcome.REFUSE]
        if refused:
            return list(filter(None, refused))
        for file in files:
            _vouch(guard, conversation, file, by_path[file.path])
        deeds, found = {one.path: one.deed for one in targets}, {file.path: file.version for file in files}
        known.begin(identity, Call(conversation, time.time(), deeds, found, command))
        return []

    identity, command = request.text("call", ""), request.text("command", "")
    files = await _files(guard, targets)
    while (refusals := await retry.run(decide)) is None:
        await trio.sleep(_POLL_SECONDS)
    return refusals


def _proposal(conversation: Agent, target: _Target, file: File | None) -> Proposal:
    """The mount judges the call too, but knows only its process, and not every agent calls a hook after a failure.

    An edit destroys only the text that it quotes, so it may go on top of what the model has not seen.
    """
    act = Act.REMOVE if target.deed is ToolAction.REMOVE else Act.OVERWRITE
    basis = Basis.NOT_NEEDED if target.deed is ToolAction.EDIT else Basis.VIEW
    proposal = Proposal(conversation, target.path, act, file, basis, data=target.data or None)
    proposal.may_merge = file is not None and _host_is_behind(conversation, file)
    return proposal


def _vouch(guard: Guard, conversation: Agent, file: File, target: _Target) -> None:
    """A save that has passed here is not to be doubted for what the process has read on behalf of others."""
    view, host, coordinator = file.views.get(conversation), conversation.parent, guard.coordinator
    is_fresh = view and view.digest == file.version.digest != ABSENT
    is_alone = not any(coordinator.conversations.rivals(conversation, file.path))
    if host and is_fresh and is_alone and (target.data or target.deed is ToolAction.REMOVE):
        coordinator.views.reacquire(host, file, time.time())


def _after(guard: Guard, call: Call, succeeded: bool, ran_command: bool) -> None:
    """A read shows the version that it found at its start, or a later one."""
    coordinator = guard.coordinator
    guard.processes.reap()
    for path, version in call.found.items():
        if succeeded and call.actions[path] in READS and version.digest != ABSENT:
            file = coordinator.files.get(path)
            coordinator.conversations.shown(call.conversation, file, version, call.actions[path], time.time())
    if ran_command and not call.has_process:
        coordinator.conversations.catch_up(call.conversation, call.since)


def _host_has_seen(conversation: Agent, file: File) -> bool:
    return conversation.parent is not None and staleness.has_seen(conversation.parent, file, time.time())


def _host_is_behind(conversation: Agent, file: File) -> bool:
    """Then the mount will see for itself that the save is stale."""
    found = views.judged_by(conversation.parent, file, time.time()) if conversation.parent else None
    return found is not None and found[1].digest != file.version.digest
