"""Three agents each change a file, test that change alone and commit it to a branch: in worktrees, or in one mount.

Each way starts from the same checkout, with its dependencies installed and every package at hand.
"""

import argparse
import contextlib
import shlex
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmark import Failure, call
from benchmark.figures import duration
from benchmark.inputs import GIT_IDENTITY, PYTHON_PROJECT, WHEELS, Inputs, cache_folder
from benchmark.report import describe_machine, table
from benchmark.runner import clean_environment, remove_scratch, rotated

AGENTS = "ann", "bob", "cy"
STAGES = "Get ready", "Test", "Commit"
_UV = "uv==0.14.0"
_TEST = "import glob, more_itertools; print(*glob.glob('*.feature'))"


class Way:
    """All that it makes lies in `scratch`. Only its commands enter the checkout, or they would inherit its views."""

    def __init__(self, scratch: Path, environment: dict[str, str], install: str) -> None:
        self.scratch, self.checkout, self.install = scratch, scratch / "checkout", install
        places = {"XDG_STATE_HOME": "state", "XDG_CONFIG_HOME": "config", "UV_CACHE_DIR": "uv"}
        self._environment = environment | {name: str(scratch / folder) for name, folder in places.items()}

    def run(self, script: str, folder: Path, agent: str | None = None) -> str:
        return call("sh", "-ec", script, cwd=folder, env=self._environment | ({"CCSFS_AGENT": agent} if agent else {}))

    def folder_of(self, agent: str) -> Path:
        return self.checkout

    def get_ready(self) -> None:
        raise NotImplementedError

    def test(self) -> str:
        return f".venv/bin/python -c {shlex.quote(_TEST)}"

    def commit(self, agent: str) -> str:
        raise NotImplementedError

    def stop(self) -> None:
        """Also after a `get_ready` that failed."""


class Worktrees(Way):
    def folder_of(self, agent: str) -> Path:
        return self.scratch / agent

    def get_ready(self) -> None:
        for agent in AGENTS:
            self.run(f"git worktree add -q -b {agent} ../{agent}; cd ../{agent}; {self.install}", self.checkout)

    def commit(self, agent: str) -> str:
        return "git add -A; git commit -qm Feature"


class Mount(Way):
    def get_ready(self) -> None:
        self.run("ccsfs mount checkout", self.scratch)

    def test(self) -> str:
        return f"ccsfs try -- {super().test()}"

    def commit(self, agent: str) -> str:
        return f"ccsfs commit --branch {agent} -m Feature"

    def stop(self) -> None:
        if self.checkout.is_mount():
            self.run("ccsfs unmount checkout", self.scratch)


@contextlib.contextmanager
def _timed(sample: dict[str, float], stage: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    sample[stage] = time.monotonic() - started


def _bytes_in(folder: Path) -> int:
    """Allocated blocks. A file with several hard links counts once."""
    return int(call("du", "--summarize", "--block-size=1", folder).split()[0])


def _measure(way: Way, tree: Path) -> dict[str, float]:
    shutil.copytree(tree, way.checkout, symlinks=True)
    way.run(f"{way.install}; git status; sync --file-system .", way.checkout)
    sample, before = {}, _bytes_in(way.scratch)
    try:
        with _timed(sample, "Get ready"):
            way.get_ready()
        for agent in AGENTS:
            way.run(f"echo done > {agent}.feature", way.folder_of(agent), agent)
        with _timed(sample, "Test"):
            seen = [way.run(way.test(), way.folder_of(agent), agent) for agent in AGENTS]
        with _timed(sample, "Commit"):
            for agent in AGENTS:
                way.run(way.commit(agent), way.folder_of(agent), agent)
    finally:
        way.stop()
    committed = [way.run(f"git diff --name-only main {agent}", way.checkout) for agent in AGENTS]
    if not seen == committed == [f"{agent}.feature\n" for agent in AGENTS]:
        raise Failure(f"the agents' work got mixed: they tested {seen} and committed {committed}.")
    return sample | {"all": sum(sample.values()), "bytes": _bytes_in(way.scratch) - before}


def _run(files: int, requirements: tuple[str, ...], rounds: int) -> str:
    cache, environment = cache_folder(), clean_environment(with_ccsfs=True) | GIT_IDENTITY
    inputs = Inputs(cache, environment)
    tree, wheels = inputs.tree(files, "source"), shlex.join(str(inputs.wheel(one)) for one in requirements)
    python, uv = shlex.quote(sys.executable), shlex.quote(str(inputs.python(_UV).with_name("uv")))
    by_pip = f"{python} -m venv .venv; .venv/bin/pip install -q --no-index --no-deps {wheels}"
    by_uv = f"{uv} venv -q -p {python}; {uv} pip install -q -p .venv --no-index --no-deps {wheels}"
    ways = {
        "One ccsfs mount": (Mount, by_uv),
        "Worktrees, with pip": (Worktrees, by_pip),
        "Worktrees, with uv": (Worktrees, by_uv),
    }
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in ways}
    for name in (name for number in range(rounds) for name in rotated([*ways], number)):
        scratch, (kind, install) = Path(tempfile.mkdtemp(prefix="run-", dir=cache)), ways[name]
        try:
            samples[name].append(_measure(kind(scratch, environment, install), tree))
        finally:
            remove_scratch(scratch)
    rows = []
    for name, found in samples.items():
        *times, size = (statistics.median(sample[key] for sample in found) for key in (*STAGES, "all", "bytes"))
        rows.append([name, *map(duration, times), f"{size / (1 << 20):,.1f} MiB"])
    setting = f"{describe_machine(cache)}. {files:,} files; medians of {rounds}, for three agents one after another."
    return f"{setting}\n\n{table(['', *STAGES, 'In all', 'Added on disk'], rows)}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench-worktrees", description=__doc__)
    parser.add_argument("--rounds", metavar="N", type=int, help="default: 3, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="small sizes, which show only that it works")
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    files, wheels, rounds = (300, (), 1) if options.quick else (30_000, WHEELS, 3)
    try:
        print(_run(files, (PYTHON_PROJECT, *wheels), options.rounds or rounds))
    except Failure as failure:
        print(f"bench: {failure}", file=sys.stderr)
        return 1
    return 0
