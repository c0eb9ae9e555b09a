"""Waiting for a grant, first come first served."""

from typing import Final

import trio
from msgspec import Struct

from ccsfs.base import running_time
from ccsfs.base.linux import proc
from ccsfs.base.retry import Call, Retry, current_call
from ccsfs.workspace.nodes import Node
from coordinator import tuning
from coordinator.rules import grants
from coordinator.rules.agents import Agent
from coordinator.rules.grants import Grant, Step, Use

_ASK_ABOUT_LOCKS_SECONDS: Final = 0.025
_LOCK_WAITERS: Final = "lock waiters"


class Waiter(Struct, eq=False):
    call: Call
    use: Use
    step: Step
    woken: trio.Event


def take_turn(node: Node, agent: Agent, use: Use, step: Step) -> Grant | None:
    """Raises `Retry` for as long as the call should wait. Returns the EXCLUSIVE grant that outlasted that, if any."""
    if not node.handles and not node.queue:
        return None
    now, call = running_time.now(), current_call()
    wish = Grant(agent, use, call.arrived if call else now)
    held = [handle.grant for handle in node.handles if handle.grant]
    if found := grants.obstacle(held, wish, step, now):
        if now >= found.until:
            return found.grant
        until = found.until
        if not found.refuses and use is not Use.READ and not _is_behind(node, call, use):
            # Holders that wait for a lock on the file do nothing until this call's program lets go of it.
            if call and call.answers.pop(_LOCK_WAITERS, 0) >= sum(grant.binds(agent) for grant in held):
                return None
            raise Retry(lambda call: _wait_or_count_lockers(node, call, use, step, until))
    else:
        until = wish.since + tuning.WAIT_SECONDS
        # Whoever has the file open already goes first, since those in the queue may be waiting for it.
        if step is not Step.OPEN or now >= until or not _is_behind(node, call, use):
            return None
        if own := [grant.since for grant in held if not grant.binds(agent)]:
            # Threads whose short reads overlap always have it open, so a reader's handle has to have lasted.
            until = min(until, min(own) + tuning.RELEASE_SECONDS)
            if use is not Use.READ or now >= until:
                return None
    raise Retry(lambda call: _wait(node, call, use, step, until))


def before_reading(node: Node | None, agent: Agent) -> None:
    """For a read by the daemon itself: waits for a rewrite to end, as an open would."""
    if node:
        take_turn(node, agent, Use.READ, Step.OPEN)
        if node.staged:
            node.staged.stream()


def wake(node: Node) -> None:
    """Lets those at the head of the queue try again."""
    for waiter in node.queue:
        if waiter.step is not Step.OPEN or not _is_behind(node, waiter.call, waiter.use):
            waiter.woken.set()


def _is_behind(node: Node, call: Call | None, use: Use) -> bool:
    for waiter in node.queue:
        if waiter.call is call:
            break
        if not grants.compatible(waiter.use, use):
            return True
    return False


async def _wait(node: Node, call: Call, use: Use, step: Step, until: float) -> None:
    waiter = next((waiter for waiter in node.queue if waiter.call is call), None)
    if waiter is None:
        waiter = Waiter(call, use, step, trio.Event())
        node.queue += (waiter,)
        call.cleanups.append(lambda: leave(node, call))
    waiter.woken = trio.Event()
    with trio.move_on_after(max(0.0, until - running_time.now())):
        await waiter.woken.wait()


async def _wait_or_count_lockers(node: Node, call: Call, use: Use, step: Step, until: float) -> None:
    asks_at = running_time.now() + _ASK_ABOUT_LOCKS_SECONDS
    await _wait(node, call, use, step, min(until, asks_at))
    if running_time.now() >= asks_at:
        call.answers[_LOCK_WAITERS] = await trio.to_thread.run_sync(proc.lock_waiters, node.id)


def leave(node: Node, call: Call) -> None:
    node.queue = tuple(waiter for waiter in node.queue if waiter.call is not call)
    wake(node)
