"""The version that a file had in a cut."""

import functools
import stat
from collections.abc import AsyncIterator

from ccsfs.base import pacing, retry
from ccsfs.base.pacing import Pacer
from ccsfs.features.guard import Guard
from ccsfs.features.transactions.cut import Cut
from ccsfs.features.transactions.source import SnapshotEntry
from ccsfs.features.transactions.validation import digest_then, is_hashed
from ccsfs.workspace.backing import stamp
from coordinator.rules.model import FileClass
from coordinator.store.history import Filter


async def number_of(guard: Guard, cut: Cut, then: SnapshotEntry) -> int | None:
    """None for a file that has no history."""

    def if_unchanged() -> int | None:
        file = guard.inspector.inspect(then.path)
        if file is None or file.kind is not FileClass.GUARDED:
            return 0
        return file.version.number if file.stamp == stamp(then.status) else None

    if (number := await retry.run(if_unchanged)) is not None:
        return number or None
    digest, began = digest_then(cut, then) if is_hashed(then.status) else None, cut.time_ns / 1e9

    def in_journal() -> int | None:
        with guard.coordinator.store.history() as history:
            path = then.path
            for move in reversed(history.folder_moves(history.first_id_after(began))):
                if move.time > began and move.other_path and path.startswith(move.other_path + b"/"):
                    path = move.path + path[len(move.other_path) :]
            file = history.file_at(path)
            rows = history.of_file(file, Filter(until=began)) if file is not None else ()
            return next((row.number for row in rows if row.time <= began and digest in (None, row.digest)), None)

    version = guard.coordinator.files.get(then.path).version
    if version.digest == digest and version.time <= began:
        return version.number
    return await pacing.in_thread(in_journal)


async def guarded_in(guard: Guard, cut: Cut, top: SnapshotEntry) -> AsyncIterator[SnapshotEntry]:
    """The guarded files and symlinks at or under `top`, and the folders that are not untouched, each before its own."""
    pending, pacer = [top], Pacer()
    while pending:
        then = pending.pop()
        if then.is_folder:
            if not (then.path and guard.classes.untouched_folder(then.path)):
                yield then
                for name in sorted(cut.names(then), reverse=True):
                    pending += filter(None, [cut.child(then, name)])
                    await pacer.yield_if_due()
        elif stat.S_ISREG(then.status.st_mode) or stat.S_ISLNK(then.status.st_mode):
            verdict = await retry.run(functools.partial(guard.classes.of, then.path))
            if verdict.kind is FileClass.GUARDED:
                yield then
        await pacer.yield_if_due()
