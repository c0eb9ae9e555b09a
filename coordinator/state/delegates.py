"""A tool server and its host, the program that started it. One model reads and writes through both.

They cannot simply share their views: a host may run a server for each of its agents, and reads and saves files for
reasons of which the model knows nothing.

1. What the server has shown or written, its host has seen. If the host has held another version in person, its
   saves are still compared with that one, until it has had a real look or the server has reacquired the file.
2. A server that is behind takes the present version as seen if a hook tells that the calling conversation has seen it.
3. Without a hook, it does so if the host has seen that version and the bytes of the save carry the change.
"""

from coordinator.rules import old_buffer, staleness
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, LONG_AGO, NEVER, File, View
from coordinator.state.coordinator import Coordinator


def lend(coordinator: Coordinator, server: Agent, host: Agent, file: File, now: float) -> None:
    """Rule 1."""
    own, held = file.views.get(server), file.views.get(host)
    if own is None or (held and held.number > own.number):
        return
    is_reacquired = own.looked == LONG_AGO and own.base is None
    looked = NEVER if held and held.buffer and not is_reacquired else own.looked
    view = View(own.digest, own.number, now, looked, in_person=False, base=own.base, look=own.own_look or own.look)
    view.sure_look = own.own_look or own.sure_look
    coordinator.views.show(host, file, view)


def borrow(coordinator: Coordinator, server: Agent, host: Agent, file: File, save: bytes | None, now: float) -> None:
    """Rules 2 and 3. Without `save`, the file is about to be removed."""
    own, version = file.views.get(server), file.version
    callers = [call.conversation for call in coordinator.conversations.calls_on(host, file)]
    if callers and version.digest != ABSENT and all(staleness.has_seen(one, file, now) for one in callers):
        return coordinator.views.reacquire(server, file, now)
    if own is None or own.digest == version.digest or not save:
        return
    if any(view.digest == version.digest and holder.descends_from(host) for holder, view in file.views.items()):
        base, present = coordinator.contents.get(own.digest), coordinator.contents.get(version.digest)
        if base is not None and present is not None and old_buffer.carries_change(save, present, base):
            coordinator.views.reacquire(server, file, now)
