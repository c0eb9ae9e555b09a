"""A folder's first mount in a shared workspace: the first host imports, and the others compare, then fill."""

import functools
import stat
from dataclasses import dataclass
from typing import Final

import trio

from ccsfs.base import retry
from ccsfs.base.errors import UserError
from ccsfs.base.text import printable, say
from ccsfs.cluster.disk import Disk, content_in
from ccsfs.cluster.link import Link
from ccsfs.cluster.outgoing import Outgoing
from ccsfs.cluster.progress import Progress
from ccsfs.cluster.scan import Scan
from ccsfs.cluster.sharing import VIRTUAL, Sharing
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import is_database
from coordinator.rules.claim import RECORD_KIND
from coordinator.rules.model import KEPT_BYTES
from coordinator.state.contents import digest_of
from coordinator.store.interface import Batch
from coordinator.store.postgres import importing
from coordinator.store.postgres.commits import Tree
from coordinator.store.postgres.database import PostgresClient
from coordinator.store.postgres.replica import PATH, PURGE, PURGED, Membership, Replica

_LISTED: Final = 50


@dataclass(eq=False)
class Joining:
    _replica: Replica
    _backing: Backing
    _sharing: Sharing
    _scan: Scan
    _outgoing: Outgoing
    _disk: Disk
    _link: Link
    _accepts_differences: bool

    async def join(self, postgres: PostgresClient) -> None:
        replica = self._replica
        membership = Membership(self._link.workspace, postgres.identity)
        paths = await self._scan.candidates(is_thorough=True)
        self._refuse_too_big(paths)
        unclaim = Batch(records=[(RECORD_KIND, key, None) for key, _ in replica.records(RECORD_KIND)])
        if await trio.to_thread.run_sync(postgres.last) or not await self._import(postgres, paths, unclaim):
            tree = await trio.to_thread.run_sync(Tree, (one.commit for one in postgres.journal()))
            self._show_differences(tree, paths)
            if replica.membership() is None:
                replica.set_membership(membership, unclaim)
            self._disk.is_joining = True
            with Progress("Fetching") as progress:
                await self._link.catch_up(progress)
            await self.restore()
            # It got nothing of what earlier purges took.
            replica.write_own(Batch(records=[(PURGED, *one) for one in replica.records(PURGE)]))
            self._disk.is_joining = False
            replica.set_membership(Membership(self._link.workspace, postgres.identity, is_complete=True), Batch())
        await trio.to_thread.run_sync(replica.sync)

    async def restore(self) -> None:
        """Makes each shared path hold what this host's journal says, and keeps what it held."""
        replica = self._replica
        lasts = {path: content_in(replica.latest(path)) for path in sorted(replica.paths)}
        goal = {path: last for path, last in lasts.items() if last.digest and self._disk.can_put(last)}
        await self._disk.put(goal)

    def _refuse_too_big(self, paths: list[bytes]) -> None:
        sizes = ((path, self._backing.probe(path)) for path in paths if not path.endswith(b"/"))
        if big := [("too big", path) for path, status in sizes if status and status.st_size > KEPT_BYTES]:
            _list(big)
            raise UserError(
                f"files of more than {KEPT_BYTES >> 20} MiB cannot be shared; "
                "have git ignore these, or give them `share = false` in ccsfs.toml."
            )

    async def _import(self, postgres: PostgresClient, paths: list[bytes], batch: Batch) -> bool:
        replica, sharing = self._replica, self._sharing
        with replica.reading() as db:
            known = importing.paths_in_history(db)
        gone = [path for path in known if self._backing.probe(path.removesuffix(b"/")) is None]
        gone = [path for path in gone if await retry.run(functools.partial(sharing.shares, path))]
        with Progress("Reading") as progress:
            everything = [*(path for path in gone if not path.startswith(VIRTUAL)), *paths]
            for done, path in enumerate(everything, 1):
                try:
                    await retry.run(functools.partial(self._scan.visit, path, is_member=False))
                except PermissionError:
                    raise UserError(
                        f"{printable(path)} cannot be read; mend its permissions, or have git ignore it."
                    ) from None
                progress(done, len(everything))
        with replica.reading() as db:
            journal = importing.history(db, replica.host_name, {*gone, *paths})
        for commit in journal:
            commit.entries = [self._outgoing.for_others(entry) for entry in commit.entries]
        tree = Tree(journal)

        def upload() -> bool:
            with replica.reading() as db, Progress("Importing") as progress:
                keeps_databases = not sharing.may_share_anywhere()
                return importing.upload(
                    postgres, db, journal, lambda data: keeps_databases and is_database(data), progress
                )

        if not await trio.to_thread.run_sync(upload):
            return False
        place = len(journal), journal[-1].id if journal else b""
        batch.records += [(PATH, path, b"") for path in tree.entries]
        replica.set_membership(Membership(self._link.workspace, postgres.identity, is_complete=True), batch, place)
        if files := sum(not path.endswith(b"/") for path in tree.entries):
            say(f"imported {files:,} file{'s' * (files != 1)} into the workspace {printable(self._link.workspace)}.")
        return True

    def _show_differences(self, tree: Tree, paths: list[bytes]) -> None:
        backing, differences = self._backing, []
        for path, entry in tree.entries.items():
            if status := None if path.startswith(VIRTUAL) else backing.probe(path.removesuffix(b"/")):
                is_same = stat.S_IFMT(status.st_mode) == stat.S_IFMT(entry.mode)
                if is_same and not path.endswith(b"/"):
                    is_same = (
                        status.st_size == entry.size and digest_of(backing.read_as(path, entry.mode)) == entry.digest
                    )
                differences += [] if is_same else [("differs", path)]
        differences += [("only here", path) for path in paths if path not in tree.entries and not path.endswith(b"/")]
        if differences:
            _list(sorted(differences))
            outcome = f"the workspace's version replaces each that differs, yours goes to {self._disk.aside_folder}"
            if not self._accepts_differences:
                raise UserError(
                    f"this folder has other content than the workspace {printable(self._link.workspace)}; "
                    f"mount it with --join, and {outcome}, and what is only here is shared."
                )
            say(f"joining: {outcome}, and what is only here is shared.")


def _list(findings: list[tuple[str, bytes]]) -> None:
    for what, path in findings[:_LISTED]:
        say(f"{what}: {printable(path)}")
    if len(findings) > _LISTED:
        say(f"and {len(findings) - _LISTED:,} more")
