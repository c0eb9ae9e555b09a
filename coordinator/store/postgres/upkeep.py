"""Retention and purges in the database. Any host may run them, on a connection of its own and while commits go on."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator
from typing import Final

from coordinator.store.interface import Limits
from coordinator.store.postgres import commits
from coordinator.store.postgres.commits import Tree, has_content
from coordinator.store.postgres.database import CONNECTED, Logged, PostgresClient

_UPKEEP_LOCK: Final = 0x75706B
_HORIZON = """
    SELECT max(position) FROM (
        SELECT position, at, is_base, sum(bytes) OVER (ORDER BY position DESC) AS later_bytes
        FROM ccsfs.commits WHERE workspace = %s
    ) AS sized WHERE NOT is_base AND (at < clock_timestamp() - make_interval(secs => %s) OR later_bytes > %s)
"""
_NEXT_EXPIRY = """
    SELECT extract(epoch FROM at - clock_timestamp())::float8 + %s FROM ccsfs.commits
    WHERE workspace = %s AND NOT is_base ORDER BY position LIMIT 1
"""
_NAMED = "SELECT DISTINCT unnest(digests) FROM ccsfs.commits WHERE workspace = %s AND position > %s AND position <= %s"
_STAND_ALONE = """
    UPDATE ccsfs.contents SET data = coalesce(ccsfs.content(workspace, digest), data), base = NULL
    WHERE workspace = %(space)s AND base IN (SELECT unnest(%(doomed)b::bytea[]))
    AND digest NOT IN (SELECT unnest(%(doomed)b::bytea[]))
"""
_REMOVE = "DELETE FROM ccsfs.contents WHERE workspace = %(space)s AND digest IN (SELECT unnest(%(doomed)b::bytea[]))"


@contextlib.contextmanager
def _alone(postgres: PostgresClient) -> Iterator[None]:
    """No other host's upkeep runs meanwhile."""
    postgres.query("SELECT pg_advisory_lock(%s::bigint)", _UPKEEP_LOCK << 32 | postgres.space)
    yield
    postgres.query("SELECT pg_advisory_unlock(%s::bigint)", _UPKEEP_LOCK << 32 | postgres.space)


def _remove(postgres: PostgresClient, doomed: Collection[bytes]) -> None:
    for statement in (_STAND_ALONE, _REMOVE) if doomed else ():
        postgres.db.execute(statement, {"space": postgres.space, "doomed": list(doomed)}, prepare=False)


def _named(postgres: PostgresClient, after: int, through: int) -> set[bytes]:
    return {digest for (digest,) in postgres.query(_NAMED, postgres.space, after, through)}


def prune(postgres: PostgresClient, limits: Limits) -> float:
    """Folds the commits that are past the limits into one base. Returns the seconds until the next one is."""
    with _alone(postgres):
        [(horizon,)] = postgres.query(_HORIZON, postgres.space, limits.keep_seconds, limits.size_bytes)
        if horizon:
            _fold(postgres, horizon)
        gone = f"until < clock_timestamp() - make_interval(secs => %s) AND NOT {CONNECTED}"
        postgres.query(f"DELETE FROM ccsfs.hosts WHERE workspace = %s AND {gone}", postgres.space, limits.keep_seconds)
    return min(
        (seconds for (seconds,) in postgres.query(_NEXT_EXPIRY, limits.keep_seconds, postgres.space)), default=math.inf
    )


def _fold(postgres: PostgresClient, horizon: int) -> None:
    tree, commit_id = Tree(), b""
    for one in postgres.journal(through=horizon):
        tree.add(one.commit)
        commit_id = one.commit.id
    base, seen = tree.as_base(commit_id), postgres.last()
    doomed = _named(postgres, 0, horizon).difference(base.digests(), _named(postgres, horizon, seen))
    body = commits.encode(base)
    with postgres.between_commits() as last:
        postgres.query("DELETE FROM ccsfs.commits WHERE workspace = %s AND position <= %s", postgres.space, horizon)
        postgres.query(
            "INSERT INTO ccsfs.commits (workspace, position, is_base, bytes, digests, body) "
            "VALUES (%s, %s, true, %s, %b::bytea[], %b)",
            *(postgres.space, horizon, len(body), base.digests(), body),
        )
        _remove(postgres, doomed - _named(postgres, seen, last))


def purge(
    postgres: PostgresClient, is_purged: Callable[[bytes], bool], digests: set[bytes], masked: Callable[[str], str]
) -> None:
    """Removes these contents and all that the purged paths have held, unless another path has it or a file holds it.

    Their entries lose their command lines, which may quote the content. All other command lines are masked.
    """
    tree, doomed, others, scrubbed = Tree(), set(digests), set[bytes](), list[Logged]()

    def note(one: Logged) -> None:
        tree.add(one.commit)
        entries, is_changed = one.commit.entries, False
        for index, entry in enumerate(entries):
            is_own = is_purged(entry.path) or entry.digest in digests
            if has_content(entry):
                (doomed if is_own else others).add(entry.digest)
            if is_own and (entry.command or entry.reason):
                entries[index], is_changed = entry._replace(command="", reason=None), True
            elif (command := masked(entry.command)) != entry.command:
                entries[index], is_changed = entry._replace(command=command), True
        scrubbed.extend([one._replace(blob=None)] * is_changed)

    with _alone(postgres):
        seen = postgres.last()
        for one in postgres.journal(through=seen):
            note(one)
        with postgres.between_commits() as last:
            for one in postgres.journal(seen, last):
                note(one)
            for position, commit, _ in scrubbed:
                update = "UPDATE ccsfs.commits SET body = %b WHERE workspace = %s AND position = %s"
                postgres.query(update, commits.encode(commit), postgres.space, position)
            _remove(postgres, doomed.difference(others, (entry.digest for entry in tree.entries.values())))
    postgres.query("VACUUM ccsfs.contents, ccsfs.commits")
