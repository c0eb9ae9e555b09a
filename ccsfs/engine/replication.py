"""What a change needs of the other hosts. On one host that is nothing; `ccsfs.cluster` has the rest.

An entrance checks the scope and the claims, acquires its paths, makes its change as on one host, and confirms it.
To acquire may raise `Retry` or `Refused`. Once it has returned, this host has all earlier commits to those paths.
To confirm makes the request wait, before its reply, until the database has the change.
"""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from ccsfs.workspace.handles import Handle
from ccsfs.workspace.nodes import Node
from coordinator.rules.agents import Agent
from coordinator.rules.model import Act, Content


class Outage(Exception):
    """The other hosts are out of reach, and nothing has changed."""


class Acquired:
    """Paths that are locked until the request ends."""

    def confirm(self) -> None:
        pass

    def pass_to(self, handle: Handle) -> None:
        """The lock stays with the handle, whose changes `confirm_save` confirms."""


class HeldPath(NamedTuple):
    """An agent on another host has kept its grant for longer than the wait."""

    path: bytes
    holder: Agent


NOTHING_ACQUIRED: Final = Acquired()


class Replication:
    has_peers = False

    def catch_up(self) -> None:
        """Before a claim refuses a change, since another host may have released it. May raise `Retry`."""

    def acquire_name(self, thread: int, path: bytes, act: Act) -> Acquired:
        """To make or remove it. A folder's path ends with a slash."""
        return NOTHING_ACQUIRED

    def acquire_link(self, thread: int, node: Node, path: bytes) -> Acquired:
        return NOTHING_ACQUIRED

    def acquire_move(self, thread: int, source: bytes, target: bytes, exchange: bool) -> Acquired:
        return NOTHING_ACQUIRED

    def acquire_node(self, thread: int, node: Node, sets_access_list: bool = False) -> Acquired:
        """To set its mode or its size without a handle."""
        return NOTHING_ACQUIRED

    def acquire_open(self, thread: int, node: Node, act: Act, flags: int) -> Acquired:
        return NOTHING_ACQUIRED

    def acquire_create(self, thread: int, path: bytes, act: Act, mode: int, flags: int) -> Acquired:
        return NOTHING_ACQUIRED

    def acquire_save(self, handle: Handle, end: int = 0, data: bytes | None = None) -> None:
        """Before a write or a truncation that ends at `end`, or the commit of a stage."""

    def confirm_save(self, handle: Handle) -> None:
        """After a flush or a sync."""

    def release(self, handle: Handle) -> None:
        pass

    def acquire_batch(
        self, agent: Agent, contents: Mapping[bytes, Content], read: Iterable[bytes], listed: Iterable[bytes]
    ) -> contextlib.AbstractAsyncContextManager[HeldPath | None]:
        """Confirms at its end. `read` and `listed` are the files and the folders that the preconditions rest on."""
        return contextlib.nullcontext()
