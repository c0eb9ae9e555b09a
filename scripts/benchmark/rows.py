"""The rows of the table: what is laid out before the mount, what is run, and the target."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmark import inputs
from benchmark.figures import Faster, NearDisk, Rate, Target, Under
from benchmark.inputs import Inputs

FILESYSTEMS = ("ccsfs", "disk", "bindfs", "fuse-overlayfs")
WITH_RIVAL = (*FILESYSTEMS, "agent-coherence")
BINDFS = Faster("bindfs")
MEAN_TARGETS = (Faster("bindfs", 2.5), Faster("fuse-overlayfs", 1.25))

_MAKEFILE = "liblz4.so: lz4.o lz4hc.o lz4frame.o xxhash.o\n\t$(CC) -shared -o $@ $^\n"


@dataclass
class Row:
    name: str
    title: str
    work: str
    """A function of `workloads`."""
    settings: dict = field(default_factory=dict)
    targets: tuple[Target, ...] = (BINDFS,)
    systems: tuple[str, ...] = FILESYSTEMS
    fetch: Callable[[Inputs], dict] = lambda _: {}
    """More settings, from the cache."""
    tree: Callable[[Inputs, str], Path] | None = None
    """A system's backing folder, from the cache. Without one, each gets a new repository."""
    lay: Callable[[Inputs, Path], object] | None = None
    """Fills a new repository."""
    lay_round: Callable[[Inputs, Path], object] | None = None
    """Fills the folder that each round has to itself."""
    prepare: str | None = None
    """A function of `workloads` that another agent runs before each round, untimed. It has ended by then."""
    prepares_once: bool = False
    warm_up: bool = True
    cold: bool = False
    slow: bool = False
    on_hosts: bool = False
    """Then `work` is a function of `hosts`, and it takes root."""
    needs: tuple[tuple[str, str], ...] = ()
    """Programs, each with its Debian package."""

    @property
    def operations(self) -> int:
        """What a measurement's CPU time and requests are divided by, as its time is."""
        return 1 if self.work == "contention" else self.settings.get("count", 1)


def _nothing(_: Inputs, folder: Path) -> None:
    pass


def _small_files(_: Inputs, folder: Path) -> None:
    (folder / "small.py").write_bytes(inputs.small_text())
    (folder / "counter.txt").write_text("0\n")


def _python_project(cache: Inputs, folder: Path) -> None:
    shutil.copytree(cache.sdist(inputs.PYTHON_PROJECT), folder, dirs_exist_ok=True)


def _c_project(cache: Inputs, folder: Path) -> None:
    shutil.copytree(cache.sdist(inputs.C_PROJECT) / "lz4libs", folder, dirs_exist_ok=True)
    (folder / "Makefile").write_text(_MAKEFILE)


def tree_sizes(quick: bool) -> tuple[int, int]:
    return (100, 300) if quick else (3000, 30_000)


def means(quick: bool) -> dict[str, list[str]]:
    """The names of the rows in each geometric mean."""
    common = ["small-read", "rewrite-in-place", "untar-rm", "large-write", "large-read-warm"]
    return {
        f"Geometric mean, with {files:,} files": common + [f"{t}-{size}-warm" for t in ("git-status", "rg", "find")]
        for size, files in zip(("small", "big"), tree_sizes(quick), strict=True)
    }


def _small_file_rows(quick: bool) -> list[Row]:
    reads, saves, loops, increments = (100, 20, 5, 5) if quick else (2000, 200, 100, 50)
    rewriting = {"targets": (Faster("agent-coherence", 10), BINDFS), "systems": WITH_RIVAL}
    racing = {"targets": (Faster("agent-coherence", 10),), "systems": WITH_RIVAL, "warm_up": False, "slow": True}
    in_place, by_rename = ({"count": saves, "by_rename": flag} for flag in (False, True))
    race = {"workers": 8, "count": increments}
    rows = [
        Row("small-read", "Read 4 KiB", "small_read", {"count": reads}),
        Row("rewrite-in-place", "Read and rewrite 4 KiB, in place", "rewrite", in_place, **rewriting),
        Row("rewrite-by-rename", "Read and rewrite 4 KiB, by rename", "rewrite", by_rename, **rewriting),
        Row("contention", f"8 processes, {increments} increments each", "contention", race, **racing),
        Row("cat-loop", "`cat` in a shell loop", "cat_loop", {"count": loops}),
        Row("sed-loop", "`sed -i` in a shell loop", "sed_loop", {"count": loops}),
    ]
    for row in rows:
        row.lay_round = _small_files
    return rows


def _three_files(_: Inputs, folder: Path) -> None:
    for name in "a.py", "b.py", "c.py":
        (folder / name).write_bytes(inputs.small_text())


def _api_rows(quick: bool) -> list[Row]:
    reads, saves = ({"count": count} for count in ((50, 10) if quick else (1000, 200)))
    publishes = {"count": 10 if quick else 40}  # Each leaves a session open in agent-coherence, which allows 256.
    rivals = {"targets": (Faster("agent-coherence", 3),), "systems": ("ccsfs", "agent-coherence")}
    return [
        Row("api-read", "API: read 4 KiB", "api_read", reads, lay_round=_small_files, **rivals),
        Row("api-write-cas", "API: `write_cas` of 4 KiB", "api_write_cas", saves, lay_round=_small_files, **rivals),
        Row("api-publish", "API: publish three files", "api_publish", publishes, lay_round=_three_files, **rivals),
    ]


def _coordination_rows(quick: bool) -> list[Row]:
    add_one = "sh -c 'read n <counter.txt; echo $((n + 1)) >counter.txt'"
    return [
        Row(
            name,
            title,
            "coordinate",
            {"body": body, "adds": add_one in body, "prints": "cat" in body, "count": 2 if quick else 10},
            (),
            ("ccsfs",),
            lay_round=_small_files,
        )
        for name, title, body in (
            ("cli-claim", "`ccsfs claim`, then `release`", "ccsfs claim small.py; ccsfs release small.py"),
            ("cli-gate", "`ccsfs gate FILE -- cat FILE`", "ccsfs gate small.py -- cat small.py"),
            ("txn-true", "`ccsfs txn -- true`", "ccsfs txn -- true"),
            ("txn-small", "`ccsfs txn` that increments a file", f"ccsfs txn -- {add_one}"),
            ("txn-snapshot", "`ccsfs txn --read-only -- cat FILE`", "ccsfs txn --read-only -- cat small.py"),
        )
    ]


def _tree_rows(size: str, files: int) -> list[Row]:
    return [
        Row(
            f"{tool.replace(' ', '-')}-{size}-{state}",
            f"`{tool}`, {files:,} files, {state}",
            work,
            {"files": files},
            tree=lambda cache, system: cache.tree(files, system),
            warm_up=state == "warm",
            cold=state == "cold",
            slow=size == "big" or state == "cold",
            needs=(("rg", "ripgrep"),) if tool == "rg" else (),
        )
        for tool, work in (("git status", "git_status"), ("rg", "search"), ("find", "find"))
        for state in ("warm", "cold")
    ]


def _bulk_rows(quick: bool) -> list[Row]:
    files, mebibytes = tree_sizes(quick)[0], 4 if quick else 128
    large = {"mebibytes": mebibytes}

    def large_file(_: Inputs, folder: Path) -> None:
        (folder / "large.bin").write_bytes(inputs.large_block() * mebibytes)

    return [
        Row(
            "untar-rm",
            f"Untar and `rm -rf`, {files:,} files",
            "untar_and_remove",
            {"files": files},
            fetch=lambda cache: {"source": cache.archive(files)},
            lay_round=_nothing,
            warm_up=False,
            slow=True,
        ),
        Row("large-write", f"Write {mebibytes} MiB", "large_write", large, lay_round=_nothing, warm_up=False),
        Row("large-read-warm", f"Read {mebibytes} MiB, warm", "large_read", large, lay=large_file),
    ]


def _project_rows(quick: bool) -> list[Row]:
    files, wheels = tree_sizes(quick)[0], inputs.WHEELS[: 1 if quick else None]
    rows = [
        Row(
            "test-suite",
            "Tests of more-itertools",
            "python_suite",
            {"tests": "tests.test_more.ChunkedTests" if quick else "tests.test_more"},
            (NearDisk(1.15), BINDFS),
            fetch=lambda cache: {"python": cache.python()},
            lay_round=_python_project,
        ),
        Row(
            "c-build",
            "`make -j2` of LZ4",
            "c_build",
            {"flags": "-O0" if quick else "-O3"},
            (NearDisk(1.15), BINDFS),
            lay_round=_c_project,
            needs=(("make", "make"), ("cc", "gcc"), ("nm", "binutils")),
        ),
        Row(
            "pip-install",
            "`pip install`, one wheel" if quick else "`pip install`, 10,000 files",
            "pip_install",
            fetch=lambda cache: {"python": cache.python(), "wheels": [cache.wheel(name) for name in wheels]},
            lay_round=_nothing,
        ),
        Row(
            "git-clone",
            f"`git clone` of the tree of {files:,}",
            "git_clone",
            {"files": files},
            fetch=lambda cache: {"source": cache.tree(files, "source")},
            lay_round=_nothing,
        ),
    ]
    for row in rows:
        row.warm_up, row.slow = False, True
    return rows


def _copy(source: Path, folder: Path) -> None:
    shutil.copytree(source, folder, symlinks=True, dirs_exist_ok=True)


def _replace_repository(source: Path, folder: Path) -> None:
    shutil.rmtree(folder / ".git")
    _copy(source, folder)


def _installed(cache: Inputs, folder: Path) -> None:
    _copy(cache.npm_project() / "project", folder)


def _locked(cache: Inputs, folder: Path) -> None:
    for name in "package.json", "package-lock.json":
        shutil.copy(cache.npm_project() / "project" / name, folder)


def _typescript(cache: Inputs, folder: Path) -> None:
    _installed(cache, folder)
    (folder / "src").mkdir()
    for number in range(50):
        text = f'import {{ chunk }} from "lodash-es";\nexport const rows: number[][] = chunk([1, 2, 3], {number});\n'
        (folder / f"src/unit{number}.ts").write_text(text)
    options = {"strict": True, "skipLibCheck": True, "lib": ["es2020"], "outDir": "dist"}
    (folder / "tsconfig.json").write_text(json.dumps({"compilerOptions": options, "include": ["src"]}))


def _node_rows() -> list[Row]:
    common = {"slow": True, "needs": (("node", "nodejs"), ("npm", "npm"))}
    once = common | {"warm_up": False}
    return [
        Row(
            "npm-ci", "`npm ci`", "npm_ci", fetch=lambda cache: {"npm": cache.npm_project()}, lay_round=_locked, **once
        ),
        Row("tsc", "`tsc`", "tsc", lay=_typescript, **once),
        Row("node-import", "Load 2,400 modules from `node_modules`", "node_import", lay=_installed, **common),
        Row(
            "rm-node-modules", "`rm -rf node_modules`", "remove", {"name": "node_modules"}, lay_round=_installed, **once
        ),
    ]


def _git_rows(quick: bool) -> list[Row]:
    (files, many), differing = tree_sizes(quick), 60 if quick else 2000
    return [
        Row(
            "git-status-monitor",
            f"`git status`, {many:,} files, after `setup git`",
            "git_status_after_setup",
            {"count": 5},
            (NearDisk(1),),
            ("ccsfs", "disk"),
            tree=lambda cache, system: cache.tree(many, "monitor" if system == "ccsfs" else system),
            slow=True,
        ),
        Row(
            "git-checkout",
            f"`git checkout` of a branch that differs in {differing:,} files",
            "git_checkout",
            lay=lambda cache, folder: _replace_repository(cache.branches(files, differing), folder),
            prepare="git_status",
            prepares_once=True,
            warm_up=False,
            slow=True,
        ),
        Row(
            "rm-others-work",
            f"`rm -rf` of {files:,} uncommitted files of an ended agent",
            "remove",
            {"name": "src", "files": files},
            fetch=lambda cache: {"source": cache.archive(files)},
            lay_round=_nothing,
            prepare="untar",
            warm_up=False,
            slow=True,
        ),
    ]


def _own_work_rows(size: str, files: int, changed: int, lines: int) -> list[Row]:
    def lay(cache: Inputs, folder: Path) -> None:
        _replace_repository(cache.tree(files, "source"), folder)
        (folder / "long.py").write_text("".join(f"value_{number} = {number}\n" for number in range(lines)))
        cache.commit_all(folder)

    return [
        Row(
            f"work-{verb}-{size}",
            f"`ccsfs {words}`, "
            + (f"{lines:,} lines" if verb == "blame" else f"{changed:,} of {files:,} files changed"),
            "own_work",
            {"verb": verb, "changed": changed},
            (),
            ("ccsfs",),
            lay=lay,
            prepare="edit",
            warm_up=False,
            slow=True,
        )
        for words in ("status", "diff --agent", "commit", "try", "blame", "undo")
        for verb in words.split()[:1]
    ]


def _latency_rows(quick: bool) -> list[Row]:
    files, wide = tree_sizes(quick)[1], 1000 if quick else 200_000
    under_load = [
        Row(
            f"p99-beside-{name}",
            f"99th percentile of reads beside `{tool}`",
            "reads_under_load",
            {"copying": name == "copy", "seconds": 0.2 if quick else 1.5},
            (Under(0.005), BINDFS),
            tree=lambda cache, system: cache.tree(files, system),
            lay_round=_small_files,
            warm_up=False,
            slow=True,
            needs=(("rg", "ripgrep"),) if tool == "rg" else (),
        )
        for name, tool in (("search", "rg"), ("copy", "cp -r"))
    ]
    commands = [
        Row(
            f"cli-{words.split()[0]}",
            f"`ccsfs {words}`",
            "command",
            {"words": words, "mentions": mentions, "count": 2 if quick else 5},
            (Under(seconds),),
            ("ccsfs",),
            lay_round=_small_files,
        )
        for words, mentions, seconds in (
            ("status", "small.py", 0.12),
            ("why", "small.py", 0.12),
            ("run -- true", "", 0.06),
        )
    ]
    mount = Row(
        "mount",
        f"Mount {wide:,} files and read one",
        "first_read",
        targets=(Under(0.5),),
        systems=("ccsfs",),
        tree=lambda cache, _: cache.wide_tree(wide),
        warm_up=False,
    )
    calls = {"count": 2 if quick else 6}
    hook = Row("cli-hook", "`ccsfs hook claude-code`", "hook", calls, (), ("ccsfs",), lay_round=_small_files, slow=True)
    return [*under_load, *commands, hook, mount]


def _hosts_rows(quick: bool) -> list[Row]:
    needs, visible = (("ip", "iproute2"), ("pg_lsclusters", "postgresql")), "Three hosts: 99th percentile until visible"
    common = {"systems": ("ccsfs",), "warm_up": False, "slow": True, "on_hosts": True, "needs": needs}
    return [
        Row(name, title, work, {"seconds": 1 if quick else 8, "busy": name.endswith("busy")}, (target,), **common)
        for name, title, work, target in (
            ("hosts-commits", "Three hosts: a commit, among 12 agents", "commits", Rate(300)),
            ("hosts-visible-idle", f"{visible}, idle", "visibility", Under(0.1)),
            ("hosts-visible-busy", f"{visible}, busy", "visibility", Under(0.1)),
        )
    ]


def all_rows(quick: bool) -> list[Row]:
    small, big = tree_sizes(quick)
    return [
        *_small_file_rows(quick),
        *_api_rows(quick),
        *_tree_rows("small", small),
        *_tree_rows("big", big),
        *_bulk_rows(quick),
        *_project_rows(quick),
        *_node_rows(),
        *_git_rows(quick),
        *_latency_rows(quick),
        *_own_work_rows("small", 100, 3, 100),
        *_own_work_rows("large", small, small // 6, 300 if quick else 10_000),
        *_coordination_rows(quick),
        *_hosts_rows(quick),
    ]
