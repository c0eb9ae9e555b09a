"""What the workloads work on: generated trees and pinned packages, made once and kept in the cache."""

import os
import random
import shutil
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

from benchmark import call

RIVAL = "agent-coherence==0.15.0"
PYTHON_PROJECT = "more-itertools==11.2.1"
C_PROJECT = "lz4==4.4.5"
WHEELS = ("jedi==0.19.2", "django==5.2", "botocore==1.38.0", "sympy==1.14.0", "babel==2.17.0")
NPM_PACKAGES = (
    *("typescript@5.6.3", "lodash@4.17.21", "lodash-es@4.17.21", "ramda@0.30.1"),
    *("@types/lodash@4.17.13", "@types/lodash-es@4.17.12"),
)

NEEDLE = "rare_marker_7f3a"
NEEDLE_EVERY = 50
IGNORED_EVERY = 10
GITIGNORE = "__pycache__/\n*.py[cod]\n*.o\n*.a\n*.so\n*.log\n.venv/\nnode_modules/\nbuild/\ndist/\n.env\n.DS_Store\n"
GIT_IDENTITY = {
    f"GIT_{role}_{field}": "bench@example.com" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
}

_NAMES = "read write open close parse build value index buffer stream token state error result cache queue node path"
_LINES = (
    "def {0}_{1}({2}, {3}):",
    "    {0}_{1} = {2}.{3}({4})",
    "    if {0} is not None and {1}.{2} > {4}:",
    "        return {0}_{1}({2}, {3}={4})",
    "    # The {0} of each {1} follows its {2}.",
)
_LONG_AGO = 1_700_000_000  # Git reads again every file that is as new as its index.


def cache_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ccsfs-bench").resolve()
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def source_lines(chance: random.Random, count: int) -> list[str]:
    names = _NAMES.split()
    return [chance.choice(_LINES).format(*chance.choices(names, k=4), chance.randrange(999)) for _ in range(count)]


def small_text(edition: int = 0) -> bytes:
    """4 KiB of source whose first line holds the edition."""
    return f"# {edition:010}\n".encode() + "\n".join(source_lines(random.Random(4), 400)).encode()[:4082] + b"\n"


def large_block() -> bytes:
    return random.Random(1).randbytes(1 << 20)


def write_sources(folder: Path, files: int) -> None:
    """Twelve files to a folder, of about 4 KiB on average. One in ten is ignored by git."""
    chance = random.Random(files)
    lines = source_lines(chance, 5000)
    for number in range(files):
        group = number // 12
        suffix = "log" if number % IGNORED_EVERY == 1 else chance.choice(("py", "py", "ts", "c", "md"))
        path = folder / f"package{group // 100}/part{group // 10 % 10}/unit{group % 10}/file{number}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        body = chance.choices(lines, k=min(2000, 3 + int(chance.lognormvariate(4.2, 1))))
        path.write_text("\n".join([*body, NEEDLE if number % NEEDLE_EVERY == 0 else "", ""]))
        os.utime(path, (_LONG_AGO, _LONG_AGO))


def tracked_sources(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("file*.*") if path.suffix != ".log")


class Inputs:
    def __init__(self, cache: Path, environment: dict[str, str]) -> None:
        self._cache = cache
        self._environment = environment

    def _kept(self, name: str, make: Callable[[Path], object]) -> Path:
        folder, mark = self._cache / name, self._cache / f"{name}.complete"
        if not (mark.exists() and folder.exists()):
            print(f"bench: preparing {name}", file=sys.stderr)
            mark.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            mark.touch()
        return folder

    def _git(self, folder: Path, *arguments: str) -> None:
        call("git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments, cwd=folder, env=self._environment)

    def commit(self, folder: Path) -> None:
        """Makes a repository of the folder."""
        (folder / ".gitignore").write_text(GITIGNORE)
        os.utime(folder / ".gitignore", (_LONG_AGO, _LONG_AGO))
        self._git(folder, "init", "-q", "-b", "main")
        self.commit_all(folder)

    def commit_all(self, folder: Path) -> None:
        self._git(folder, "-c", "core.bigFileThreshold=1", "add", ".")  # Straight into one pack.
        self._git(folder, "-c", "user.name=Bench", "-c", "user.email=bench@example.com", "commit", "-qm", "Files")
        self._git(folder, "repack", "-adq", "--window=0")

    def tree(self, files: int, owner: str) -> Path:
        """A repository with `files` files under src/. Each owner has its own, which no other edits."""

        def make(folder: Path) -> None:
            write_sources(folder / "src", files)
            self.commit(folder)

        return self._kept(f"tree-{files}-{owner}", make)

    def branches(self, files: int, differing: int) -> Path:
        """A tree with the branches `main` and `other`."""

        def make(folder: Path) -> None:
            shutil.copytree(self.tree(files, "source"), folder, dirs_exist_ok=True)
            self._git(folder, "checkout", "-qb", "other")
            for path in tracked_sources(folder / "src")[:differing]:
                path.write_text(f"# On the other branch\n{path.read_text()}")
                os.utime(path, (_LONG_AGO, _LONG_AGO))
            self.commit_all(folder)

        return self._kept(f"branches-{files}-{differing}", make)

    def npm_project(self) -> Path:
        """`project/` has the packages installed, and `cache/` is all that npm needs to install them again."""

        def make(folder: Path) -> None:
            (project := folder / "project").mkdir()
            (project / "package.json").write_text('{"name": "bench", "private": true}\n')
            options = "--save-exact", "--ignore-scripts", "--no-audit", "--cache", folder / "cache"
            with_addresses = "--omit-lockfile-registry-resolved=false"  # Else `npm ci` has to ask the registry.
            call("npm", "install", *options, with_addresses, *NPM_PACKAGES, cwd=project)

        return self._kept("-".join(("npm", *NPM_PACKAGES)).replace("/", "_"), make)

    def wide_tree(self, files: int) -> Path:
        """A repository of empty files, which spares the disk."""

        def make(folder: Path) -> None:
            for group in range(files // 20):
                unit = folder / f"src/part{group // 100}/unit{group % 100}"
                unit.mkdir(parents=True)
                for number in range(20):
                    (unit / f"file{number}.py").touch()
            self.commit(folder)

        return self._kept(f"wide-{files}", make)

    def archive(self, files: int) -> Path:
        def make(folder: Path) -> None:
            call("tar", "cf", folder / "src.tar", "-C", self.tree(files, "source"), "src")

        return self._kept(f"archive-{files}", make) / "src.tar"

    def python(self, *requirements: str) -> Path:
        """The interpreter of an environment with pip and the requirements."""

        def make(folder: Path) -> None:
            call(sys.executable, "-m", "venv", folder)
            if requirements:
                call(folder / "bin/python", "-m", "pip", "install", *requirements)

        version = f"python{sys.version_info.major}.{sys.version_info.minor}"
        return self._kept("-".join((version, *requirements)), make) / "bin/python"

    def _download(self, folder: Path, *arguments: str) -> None:
        call(self.python(), "-m", "pip", "download", "--no-deps", "--dest", folder, *arguments)

    def wheel(self, requirement: str) -> Path:
        folder = self._kept(requirement, lambda folder: self._download(folder, "--only-binary=:all:", requirement))
        return next(folder.glob("*.whl"))

    def sdist(self, requirement: str) -> Path:
        """The unpacked source distribution."""

        def make(folder: Path) -> None:
            self._download(folder, "--no-binary", requirement.partition("==")[0], requirement)
            with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
                archive.extractall(folder, filter="data")

        return next(path for path in self._kept(f"{requirement}-source", make).iterdir() if path.is_dir())
