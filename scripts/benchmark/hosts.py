"""The timed work on three hosts in network namespaces, with a PostgreSQL that syncs its disk. It takes root."""

import contextlib
import sys
import tempfile
from pathlib import Path

from benchmark import SCRIPTS
from benchmark.figures import percentile
from benchmark.systems import cpu_seconds
from benchmark.workloads import Job, expect, main

sys.path.insert(0, str(SCRIPTS.parent / "tests/support"))

from network import network

_AGENTS_PER_HOST = 4
_SAVE = """
saves, ends = 0, time.monotonic() + {seconds}
while time.monotonic() < ends:
    saves += 1
    Path({path!r}).write_text(f"{{saves}}\\n" + "a line of the kind that files are made of\\n" * 100)
    time.sleep({pause})
saves
"""
# A change that a later one has overtaken counts as seen with that one.
_POLL = """
seen, ends = [], time.monotonic() + {seconds} + 5
while time.monotonic() < ends and (text := Path("probe").read_text()) != "end":
    seen += [time.monotonic()] * (int(text) - len(seen))
    time.sleep(0.002)
seen
"""
_PROBE = """
begun, ends = [], time.monotonic() + {seconds}
while (now := time.monotonic()) < ends:
    begun.append(now)
    Path("probe").write_text(str(len(begun)))
    time.sleep(0.02)
time.sleep(1)
Path("probe").write_text("end")
begun
"""


def _results(tasks: list) -> list:
    for agent, code in tasks:
        agent.send(code)
    answers = [agent.receive() for agent, _ in tasks]
    expect("errors", [error for _, error in answers if error], [])
    return [value for value, _ in answers]


@contextlib.contextmanager
def _hosts(job: Job):
    with tempfile.TemporaryDirectory(dir=Path(job.backing).parent) as root, network(Path(root), {"probe": "0"}) as made:
        yield made


def _savers(job: Job, sites: list, pause: float) -> list:
    agents = [site.python(f"{site.name}-{number}") for site in sites for number in range(_AGENTS_PER_HOST)]
    for agent in agents:
        agent.run("os.getpid()")  # It has started.
    return [(one, _SAVE.format(seconds=job.seconds, path=f"file{n}", pause=pause)) for n, one in enumerate(agents)]


def commits(job: Job) -> dict:
    with _hosts(job) as (_, sites):
        savers, daemons = _savers(job, sites, 0), [pid for site in sites for pid in site.daemon_pids()]
        before = sum(map(cpu_seconds, daemons))
        counts = _results(savers)
        spent = sum(map(cpu_seconds, daemons)) - before
        for site in sites:
            site.python().run("Path(f'caught-up-{os.getpid()}').touch()")
            found = [int(site.on_disk(f"file{number}").split()[0]) for number in range(len(counts))]
            expect(f"the last saves on {site.name}", found, counts)
    return {"seconds": job.seconds / sum(counts), "cpu_seconds": spent / sum(counts)}


def visibility(job: Job) -> dict:
    """From the start of a save to the first read of it on another host."""
    with _hosts(job) as (_, sites):
        readers = [(site.python("reader"), _POLL.format(seconds=job.seconds)) for site in sites[1:]]
        probe = sites[0].python("probe"), _PROBE.format(seconds=job.seconds)
        begun, first, second, *_ = _results([probe, *readers, *(_savers(job, sites, 0.05) if job.busy else [])])
    expect("changes seen", (len(first), len(second)), (len(begun),) * 2)
    delays = [seen - at for reader in (first, second) for at, seen in zip(begun, reader, strict=True)]
    return {"seconds": percentile(delays, 99), "median_seconds": percentile(delays, 50)}


if __name__ == "__main__":
    main(globals())
