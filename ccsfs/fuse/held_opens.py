"""Holds opens back while the daemon drains, and passes them on to the next daemon.

They are answered with ESTALE, at which the kernel looks the path up and opens it once more, and only once.
"""

import functools
from collections.abc import Callable
from typing import Final

from msgspec import Struct

from ccsfs.base import running_time
from ccsfs.base.retry import Call, Retry
from ccsfs.engine.open_files import OpenFiles
from ccsfs.engine.save import Saves
from ccsfs.workspace import grant_queue
from ccsfs.workspace.drain import Drain
from ccsfs.workspace.nodes import Node, gone
from ccsfs.workspace.notes import Notes

_NOTE: Final = "opens sent back"


class HeldOpens(Struct, eq=False):
    drain: Drain
    _saves: Saves
    _open_files: OpenFiles
    _notes: Notes
    _are_needed: Callable[[], object]  # By longer work that has to end first.
    count: int = 0

    def hold(self, node: Node, thread: int) -> None:
        """Raises `Retry`, unless the open is on its last try, or a save under way may depend on it."""
        if self._are_needed() or thread in self._open_files.sent_back:
            return
        agent = self._saves.processes.agent(thread)
        if agent and not any(agent.runs_under(save.agent) for save in self._saves.staged):
            raise Retry(functools.partial(self._wait, node, thread))

    async def _wait(self, node: Node, thread: int, call: Call) -> None:
        grant_queue.leave(node, call)
        self.count, since = self.count + 1, running_time.now()
        await self.drain.wait()
        self.count -= 1
        call.arrived += running_time.now() - since
        if self.drain.is_final:
            if paths := node.paths():
                self._open_files.sent_back[thread] = self._saves.coordinator.files.get(paths[0])
            raise gone()

    def hand_over(self) -> None:
        self._notes.put(_NOTE, [(thread, file.path.hex()) for thread, file in self._open_files.sent_back.items()])

    def resume(self) -> None:
        for thread, path in self._notes.get(_NOTE):
            self._open_files.sent_back[thread] = self._saves.coordinator.files.get(bytes.fromhex(path))
        self._notes.put(_NOTE, [])
