"""Requests that make, remove or move a name."""

import errno
import functools

from pyfuse3 import EntryAttributes, RequestContext

from ccsfs.base import retry
from ccsfs.base.linux.syscalls import RENAME_EXCHANGE
from ccsfs.cluster.tree.base import Base, Wish
from coordinator.rules.agents import Agent
from coordinator.rules.model import Act
from coordinator.store.postgres.footprints import Footprint


class NameRequests(Base):
    def _at(self, parent_id: int, name: bytes, context: RequestContext, suffix: bytes = b"") -> list[bytes]:
        if context.pid == self._notifier:
            return []
        path = self._entry(parent_id, name).path
        is_shared = self._sharing.shares(path + suffix) if suffix else self._sharing.shares_file(path)
        return [path + suffix] if is_shared else []

    def mkdir(self, parent_id: int, name: bytes, mode: int, context: RequestContext) -> EntryAttributes:
        change = functools.partial(super().mkdir, parent_id, name, mode, context)
        return self._changing(self._at(parent_id, name, context, b"/"), Act.CREATE, context, change)

    def rmdir(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        paths = [both for path in self._at(parent_id, name, context, b"/") for both in (path[:-1], path)]
        self._changing(paths, Act.REMOVE, context, functools.partial(super().rmdir, parent_id, name, context))

    def symlink(self, parent_id: int, name: bytes, target: bytes, context: RequestContext) -> EntryAttributes:
        change = functools.partial(super().symlink, parent_id, name, target, context)
        return self._changing(self._at(parent_id, name, context), Act.CREATE, context, change)

    def unlink(self, parent_id: int, name: bytes, context: RequestContext) -> None:
        paths = self._at(parent_id, name, context)
        if paths and paths[0] in self._hosts.outgoing.too_big:
            paths = []
        self._changing(paths, Act.REMOVE, context, functools.partial(super().unlink, parent_id, name, context))

    def _arriving(self, source: bytes, target: bytes, context: RequestContext) -> list[bytes]:
        paths = [target] if self._sharing.shares_file(target, source) else []
        if paths and (status := self._backing.probe(source)):
            self._check_size(Wish(paths, self._agent(context.pid), Act.OVERWRITE), status.st_size)
        return paths

    def link(self, node_id: int, parent_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        target = self._entry(parent_id, name).path
        paths = [
            path
            for source in self._nodes.by_id[node_id].paths()[:1]
            for path in self._arriving(source, target, context)
        ]
        return self._changing(
            paths, Act.CREATE, context, functools.partial(super().link, node_id, parent_id, name, context)
        )

    def rename(
        self, parent_id: int, name: bytes, new_parent_id: int, new_name: bytes, flags: int, context: RequestContext
    ) -> None:
        source, target = self._entry(parent_id, name).path, self._entry(new_parent_id, new_name).path
        change = functools.partial(super().rename, parent_id, name, new_parent_id, new_name, flags, context)
        exchanges = flags & RENAME_EXCHANGE
        if not (self._backing.is_folder(source) or (exchanges and self._backing.is_folder(target))):
            paths = self._arriving(source, target, context)
            paths += self._arriving(target, source, context) if exchanges else self._at(parent_id, name, context)
            return self._changing(paths, Act.MOVE, context, change)
        arrives = self._sharing.shares(target + b"/")
        if not (arrives or self._sharing.shares(source + b"/")):
            return change()
        if exchanges:
            raise OSError(errno.EINVAL, "shared folders cannot be exchanged")
        agent = self._agent(context.pid)
        self._changing([source, target], Act.MOVE, context, change)
        if arrives:
            retry.after_success(functools.partial(self._share_arrivals, target, agent))
        return None

    async def _share_arrivals(self, folder: bytes, agent: Agent) -> None:
        """Files that were not shared under their old names."""
        with self._hosts.outgoing.gathering(Footprint.of([folder])) as fates:
            await self._hosts.survey.folder(folder)
        await self._await_verdicts(fates, agent)
