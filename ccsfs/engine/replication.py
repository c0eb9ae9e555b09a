"""What a change needs of the other hosts. On one host that is nothing."""

import contextlib
from collections.abc import Iterable, Mapping

from coordinator.rules.agents import Agent
from coordinator.rules.model import Content


class Replication:
    def publishing(
        self, agent: Agent, contents: Mapping[bytes, Content], read: Iterable[bytes], listed: Iterable[bytes]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Surrounds a batch. `read` and `listed` are the files and the folders that its preconditions rest on."""
        return contextlib.nullcontext()
