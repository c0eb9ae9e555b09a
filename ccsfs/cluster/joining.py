"""A folder's first mount in a shared workspace: the first host imports, and the others compare, then fill."""

import functools
import stat
from typing import TYPE_CHECKING, Final

import trio

from ccsfs.base import retry
from ccsfs.base.errors import UserError
from ccsfs.base.text import printable, say
from ccsfs.cluster.mirror import content_in
from ccsfs.cluster.progress import Progress
from ccsfs.cluster.sharing import VIRTUAL
from ccsfs.workspace.classes import is_database
from ccsfs.workspace.content import content_of
from coordinator.rules.claim import RECORD_KIND
from coordinator.rules.model import KEPT_BYTES
from coordinator.store.interface import Batch
from coordinator.store.postgres import importing
from coordinator.store.postgres.commits import Tree
from coordinator.store.postgres.database import PostgresClient
from coordinator.store.postgres.replica import PATH, Membership

if TYPE_CHECKING:
    from ccsfs.cluster.core import Hosts

_LISTED: Final = 50


async def join(hosts: "Hosts", postgres: PostgresClient, accepts_differences: bool) -> None:
    replica = hosts.replica
    membership = Membership(hosts.workspace, postgres.identity)
    paths = await hosts.survey.candidates(is_thorough=True)
    _refuse_too_big(hosts, paths)
    unclaim = Batch(records=[(RECORD_KIND, key, None) for key, _ in replica.records(RECORD_KIND)])
    if await trio.to_thread.run_sync(postgres.last) or not await _import(hosts, postgres, paths, unclaim):
        _show_differences(hosts, await trio.to_thread.run_sync(_tree, postgres), paths, accepts_differences)
        if replica.membership() is None:
            replica.set_membership(membership, unclaim)
        hosts.mirror.is_joining = True
        with Progress("Fetching") as progress:
            await hosts.link.catch_up(progress)
        await restore(hosts)
        hosts.upkeep.skip_past_purges()
        hosts.mirror.is_joining = False
        replica.set_membership(Membership(hosts.workspace, postgres.identity, is_complete=True), Batch())
    await trio.to_thread.run_sync(replica.sync)


async def restore(hosts: "Hosts") -> None:
    """Makes each shared path hold what this host's journal says, and keeps what it held."""
    replica, contents = hosts.replica, hosts.guard.coordinator.contents
    lasts = {path: content_in(replica.latest(path)) for path in sorted(replica.paths)}
    goal = {
        path: last for path, last in lasts.items() if last.digest and (not last.size or contents.is_kept(last.digest))
    }
    await hosts.mirror.put(goal)


def _refuse_too_big(hosts: "Hosts", paths: list[bytes]) -> None:
    sizes = ((path, hosts.guard.backing.probe(path)) for path in paths if not path.endswith(b"/"))
    if big := [("too big", path) for path, status in sizes if status and status.st_size > KEPT_BYTES]:
        _list(big)
        raise UserError(
            f"files of more than {KEPT_BYTES >> 20} MiB cannot be shared; "
            "have git ignore these, or give them `share = false` in ccsfs.toml."
        )


async def _import(hosts: "Hosts", postgres: PostgresClient, paths: list[bytes], batch: Batch) -> bool:
    replica, sharing = hosts.replica, hosts.sharing
    with replica.reading() as db:
        known = importing.paths_in_history(db)
    gone = [path for path in known if hosts.guard.backing.probe(path.removesuffix(b"/")) is None]
    gone = [path for path in gone if await retry.run(functools.partial(sharing.shares, path))]
    with Progress("Reading") as progress:
        everything = [*(path for path in gone if not path.startswith(VIRTUAL)), *paths]
        for done, path in enumerate(everything, 1):
            try:
                await retry.run(functools.partial(hosts.survey.visit, path, is_member=False))
            except PermissionError:
                raise UserError(
                    f"{printable(path)} cannot be read; mend its permissions, or have git ignore it."
                ) from None
            progress(done, len(everything))
    with replica.reading() as db:
        journal = importing.history(db, hosts.name, {*gone, *paths})
    for commit in journal:
        commit.entries = [hosts.outgoing.for_others(entry) for entry in commit.entries]
    tree = Tree()
    for commit in journal:
        tree.add(commit)

    def upload() -> bool:
        with replica.reading() as db, Progress("Importing") as progress:
            keeps_databases = not sharing.may_share_anywhere()
            return importing.upload(postgres, db, journal, lambda data: keeps_databases and is_database(data), progress)

    if not await trio.to_thread.run_sync(upload):
        return False
    place = len(journal), journal[-1].id if journal else b""
    batch.records += [(PATH, path, b"") for path in tree.entries]
    replica.set_membership(Membership(hosts.workspace, postgres.identity, is_complete=True), batch, place)
    if files := sum(not path.endswith(b"/") for path in tree.entries):
        say(f"imported {files:,} file{'s' * (files != 1)} into the workspace {printable(hosts.workspace)}.")
    return True


def _tree(postgres: PostgresClient) -> Tree:
    tree = Tree()
    for one in postgres.journal():
        tree.add(one.commit)
    return tree


def _show_differences(hosts: "Hosts", tree: Tree, paths: list[bytes], is_accepted: bool) -> None:
    backing, differences = hosts.guard.backing, []
    for path, entry in tree.entries.items():
        if status := None if path.startswith(VIRTUAL) else backing.probe(path.removesuffix(b"/")):
            is_same = stat.S_IFMT(status.st_mode) == stat.S_IFMT(entry.mode)
            if is_same and not path.endswith(b"/"):
                read = backing.read_link if stat.S_ISLNK(status.st_mode) else backing.read
                is_same = status.st_size == entry.size and content_of(read(path), 0).digest == entry.digest
            differences += [] if is_same else [("differs", path)]
    differences += [("only here", path) for path in paths if path not in tree.entries and not path.endswith(b"/")]
    if differences:
        _list(sorted(differences))
        outcome = f"the workspace's version replaces each that differs, yours goes to {hosts.mirror.aside_folder}"
        if not is_accepted:
            raise UserError(
                f"this folder has other content than the workspace {printable(hosts.workspace)}; "
                f"mount it with --join, and {outcome}, and what is only here is shared."
            )
        say(f"joining: {outcome}, and what is only here is shared.")


def _list(findings: list[tuple[str, bytes]]) -> None:
    for what, path in findings[:_LISTED]:
        say(f"{what}: {printable(path)}")
    if len(findings) > _LISTED:
        say(f"and {len(findings) - _LISTED:,} more")
