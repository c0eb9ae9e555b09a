"""Puts a long run into a store, far quicker than agents could make one."""

import random
import time
from collections import Counter
from contextlib import closing

from coordinator.rules.agents import Agent, Read, Role
from coordinator.rules.model import Act, Reason, Refusal, Version
from coordinator.state.contents import digest_of
from coordinator.state.trails import Inputs, Scope, encode
from coordinator.store import records
from coordinator.store.history import TICKS_PER_SECOND, TrailRow
from coordinator.store.interface import Batch, Blob, Entry
from coordinator.store.sqlite.database import SqliteStore

FILES = 300
MODE = 0o100644
RECOVERY_SECONDS = 0.25


def record(database, agents, steps):
    """In each step an agent reads three files and saves one; in every tenth it is refused first.

    So a step is 4.1 events. Returns how often each path was refused.
    """
    chance, now, refused = random.Random(agents), time.time() - 4 * steps, Counter()
    paths = [b"src/part%d/file%d.py" % (number % 7, number) for number in range(FILES)]
    latest, batch = dict.fromkeys(paths, (1, digest_of(b""))), Batch(blobs=[Blob(digest_of(b""), None, b"")])
    batch.entries = [Entry(path, 1, 0, "found", digest_of(b""), 0, MODE, now) for path in paths]
    names = [f"agent-{number:03}" for number in range(agents)]
    trails = [
        TrailRow(at, f"@{name}", name, "name", None, None, int(now * TICKS_PER_SECOND), 0, 0, None, 0, 0, False)
        for at, name in enumerate(names, 1)
    ]
    with closing(SqliteStore(str(database))) as store:
        for step in range(steps):
            now += 2 + 1.5 * ((step * 9 // steps) % 3 - 1)
            at = (step * agents // steps + int(chance.expovariate(4 / agents))) % agents
            path, *others = dict.fromkeys([paths[int(FILES * chance.random() ** 3)], *chance.sample(paths, 3)])
            tick = int(now * TICKS_PER_SECOND)
            reads = [Read(tick + n, one, *latest[one], True) for n, one in enumerate([path, *others[:2]])]
            batch.trails.append(trails[at])
            batch.reads.append((reads[-1].tick, at + 1, encode(reads)))
            number, digest = latest[path]
            if step % 10 == 0:
                agent, held = Agent(f"@{names[at]}", Role.NAME, names[at]), Version(number, digest, 0, MODE, now - 1)
                refusal = Refusal(now + 0.1, path, agent, Act.OVERWRITE, Reason.STALE, held, id=step + 1)
                batch.refusals.append((refusal.id, refusal.time, None, records.encode_refusal(refusal)))
                refused[path.decode()] += 1
            data = b"def step():\n    return %d\n" % step
            latest[path] = number + 1, digest_of(data)
            entry = Entry(path, number + 1, 0, "write", digest_of(data), len(data), MODE, now + 0.1 + RECOVERY_SECONDS)
            batch.entries.append(entry._replace(agent=names[at], inputs=encode(Inputs(Scope.OWN, reads=tuple(reads)))))
            batch.blobs.append(Blob(entry.digest, None, data))
            store.write(batch)
            batch = Batch()
        store.mark_applied()
    return refused
