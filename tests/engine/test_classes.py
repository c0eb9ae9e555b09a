import os
import random
import subprocess
import time

import pytest
from quick_tier import seeds

from ccsfs.base import retry
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import Classifier, classifier, folders, is_product, is_side_file
from ccsfs.workspace.git import Git
from ccsfs.workspace.settings import LiveSettings
from coordinator.text.gitignore import PatternTable, parse_pattern


class Workspace:
    def __init__(self, root):
        self.root = root
        backing = Backing(str(root))
        self.classifier = Classifier(backing, LiveSettings(backing), Git(backing))

    def sh(self, script, *changed):
        subprocess.run(["bash", "-ec", script], cwd=self.root, check=True, capture_output=True)
        for path in changed:
            self.classifier.changed(path.encode())

    async def of(self, path, product=False):
        return await retry.run(lambda: self.classifier.of(os.fsencode(path), product))

    async def kinds(self, *paths):
        return " ".join([(await self.of(path)).kind for path in paths])


@pytest.fixture
def ws(tmp_path, monkeypatch):
    (tmp_path / "ws").mkdir()
    (tmp_path / ".gitconfig").write_text("[user]\nname = a\nemail = a@example.org\n[protocol.file]\nallow = always\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setattr(classifier, "RECHECK_SECONDS", 3600)
    return Workspace(tmp_path / "ws")


@pytest.mark.parametrize(
    ("kind", "paths"),
    [
        ("guarded", "a.py logo.png app.db x.log Cargo.lock .gitignore .github/x a.git/x node_modules .a \udcff"),
        ("derived", "a.o x/libz.so.1.2 a.out A.class app.db-wal .a.md.swp a.md~ .#a.md #a.md# .env.swp 4913"),
        ("derived", ".claude/debug.log .codex/a/b.lock .codex/state.sqlite-shm"),
        ("untouched", ".git .git/index a/.git/x/y a/node_modules/b/README.md __pycache__/a.pyc .venv/.env"),
    ],
)
async def test_classes_by_name(ws, kind, paths):
    assert {path: (await ws.of(path)).kind for path in paths.split()} == dict.fromkeys(paths.split(), kind)


async def test_notes_are_guarded_even_when_ignored(ws):
    ws.sh("git init -q; echo '*' > .gitignore; git init -q .claude/worktrees/w; cp .gitignore .claude/worktrees/w")
    for path in ["a/NOTES.MD", ".env.local", "ccsfs.toml", ".claude/a/b.json", ".aider.input.history"]:
        assert await ws.kinds(path) == "guarded"
    assert await ws.kinds("a/a.txt", ".claude/worktrees/w/a/a.txt") == "derived derived"


IGNORED = "/*.yaml *.js config.mjs *.log *.db *.xml *.d *.tmp *_pb2.py local* .env* app dist/* build private out/**"


@pytest.mark.parametrize(
    ("kind", "paths"),
    [
        ("guarded", "a.yaml config.mjs local_settings.py local.cfg .env.tmp app site/a.xml src/build.py"),
        ("guarded", "private/NOTES.md private/a/prod.tfvars site/private/.env own/todo.txt"),
        ("derived", "a.js a.log a.db local.db coverage.xml a.d a.tmp a_pb2.py"),
        ("derived", "dist/a.txt dist/a/b.txt out/a.txt private/a.txt own/a.txt"),
        ("derived", "dist/README.md dist/a/b.cfg build/a/.env out/a.ini private/build/a.md"),
    ],
)
async def test_an_ignored_file_is_guarded_unless_a_tool_writes_it(ws, kind, paths):
    (ws.root / ".gitignore").write_text(IGNORED.replace(" ", "\n"))
    ws.sh("git init -q; mkdir own; echo '*' > own/.gitignore")
    assert {path: (await ws.of(path)).kind for path in paths.split()} == dict.fromkeys(paths.split(), kind)


async def test_a_list_of_what_to_track_does_not_make_the_top_an_ignored_folder(ws):
    ws.sh("git init -q; printf '/*\\n!/src\\n' > .gitignore")
    assert await ws.kinds("a.yaml", "data/a.yaml") == "guarded derived"


async def test_an_ignored_file_is_classed_anew_when_its_content_changes(ws):
    ws.sh("git init -q; echo data > .gitignore")
    assert await ws.of("data") == ("guarded", "ignored by .gitignore line 1: data, but no known output of a tool")
    for script, kind in [
        ("sqlite3 data 'create table t (x)'", "derived"),
        ("echo text > data", "guarded"),
        ("cp /bin/true data", "derived"),
    ]:
        ws.sh(script, "data")
        assert await ws.kinds("data") == kind


async def test_tracked_files_are_guarded_wherever_they_are(ws):
    ws.sh("git init -q; echo '*.tmp' > .gitignore; mkdir node_modules; touch a.tmp a.o node_modules/a")
    paths = ("a.tmp", "a.o", "node_modules/a")
    assert await ws.kinds(*paths) == "derived derived untouched"
    ws.sh("git add -f .", ".git/index")
    assert {await ws.of(path) for path in paths} == {("guarded", "tracked by git")}
    ws.sh("git rm -q --cached a.tmp", ".git/index")
    assert await ws.kinds(*paths) == "derived guarded guarded"


async def test_settings_come_first(ws):
    ws.sh("git init -q; touch a.json; git add .")
    assert await ws.kinds("a.json", "node_modules/x/a", ".git/hooks/a") == "guarded untouched untouched"
    rules = {"*": "guarded", "*.json": "derived", ".git/hooks/": "guarded"}
    (ws.root / "ccsfs.toml").write_text("".join(f"[[files]]\nmatch='{m}'\nclass='{c}'\n" for m, c in rules.items()))
    ws.classifier.changed(b"ccsfs.toml")
    assert await ws.of("a.json") == ("derived", "set by ccsfs.toml: *.json")
    assert await ws.kinds("node_modules/x/a", ".git/hooks/a", ".git/index") == "guarded guarded untouched"
    assert (await ws.of("app", product=True)).kind == "guarded"


async def test_a_product_is_derived_unless_tracked(ws):
    ws.sh("git init -q; touch kept; git add kept")
    kinds = [(await ws.of(path, product=True)).kind for path in ("app", "kept", ".venv/app")]
    assert kinds == ["derived", "guarded", "untouched"]
    assert await ws.kinds("app") == "guarded"


async def test_only_a_repository_ignores(ws):
    ws.sh("mkdir b; printf '# logs\\n\\n*.log\\n' > b/.gitignore")
    assert await ws.kinds("b/c/x.log") == "guarded"
    ws.sh("git init -q", ".git")
    assert await ws.of("b/c/x.log") == ("derived", "ignored by b/.gitignore line 3: *.log")
    ws.sh("git init -q b/c", "b/c/.git")
    assert await ws.kinds("b/x.log", "b/c/x.log") == "derived guarded"
    ws.sh("mv b d; mkdir b", "b", "d")
    assert await ws.kinds("b/x.log", "d/x.log") == "guarded derived"
    ws.sh("rm d/.gitignore", "d/.gitignore")
    assert await ws.kinds("d/x.log") == "guarded"


async def test_excludes_in_order_of_strength(ws):
    ws.sh("git init -q; mkdir -p ~/.config/git; echo '[abc]' > ~/.config/git/ignore")
    assert await ws.kinds("a/f", "b/f", "c/f", "d/f") == "derived derived derived guarded"
    ws.sh("echo '![bc]' > .git/info/exclude", ".git/info/exclude")
    assert await ws.kinds("a/f", "b/f", "c/f", "d/f") == "derived guarded guarded guarded"
    ws.sh("echo c > .gitignore", ".gitignore")
    assert await ws.kinds("a/f", "b/f", "c/f", "d/f") == "derived guarded derived guarded"
    ws.sh("echo d > mine; ln -s ws/mine ~/link; git config core.excludesFile '~/link'", ".git/config")
    assert await ws.of("d/f") == ("derived", "ignored by mine line 1: d")
    assert await ws.kinds("a/f", "D/f") == "guarded guarded"
    ws.sh("git config core.ignoreCase true", ".git/config")
    assert await ws.kinds("D/f") == "derived"


async def test_worktrees_and_submodules(ws):
    ws.sh("git init -q ../lib; cd ../lib; echo '*.log' > .gitignore; touch a.log; git add -f .; git commit -qm a")
    ws.sh("git init -q; git submodule add ../lib sub; git commit -qm a; echo '*.bak' > .git/info/exclude")
    ws.sh("git worktree add w; cd w; git update-index --split-index; touch a.bak; git add -f a.bak")
    ws.root.rename(ws.root.with_name("elsewhere"))  # As under a mount, its absolute paths no longer lead to it.
    assert await ws.kinds("sub/a.log", "sub/b.log", "sub/b.bak", "sub/.git") == "guarded derived guarded untouched"
    assert await ws.kinds("w/a.bak", "w/b.bak", "a.bak") == "guarded derived derived"


async def test_a_workspace_below_the_top_of_a_repository(ws):
    ws.sh("git init -q; mkdir -p a/b out; printf '*.log\\nout/\\n' > .gitignore; echo /b/y.d > a/.gitignore")
    ws.sh("touch a/b/kept.log; git add -f a")
    assert (
        await Workspace(ws.root / "a/b").kinds("c.log", "y.d", "c/y.d", "kept.log") == "derived derived guarded guarded"
    )
    assert await Workspace(ws.root / "out").kinds("c.py") == "guarded"


@pytest.mark.parametrize("marker", ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"])
async def test_a_marker_may_come_last_and_go_first(ws, monkeypatch, marker):
    ws.sh(f"mkdir -p env/lib; touch {marker}")
    assert await ws.kinds("env/lib/a.py") == "guarded"
    ws.sh(f"touch env/{marker}", f"env/{marker}")
    assert await ws.kinds("env/lib/a.py", "a.py") == "untouched guarded"
    ws.sh(f"rm env/{marker}", f"env/{marker}")
    assert await ws.kinds("env/lib/a.py") == "untouched"
    ws.sh("rm -r env", "env/lib", "env")
    ws.sh("mkdir env", "env")
    assert await ws.kinds("env/lib/a.py") == "guarded"

    ws.sh(f"touch env/{marker}", f"env/{marker}")
    assert ws.classifier.untouched_folder(b"env/lib")
    monkeypatch.setattr(folders, "MARKER_GRACE_SECONDS", 0)
    ws.sh(f"rm env/{marker}", f"env/{marker}")
    assert not ws.classifier.untouched_folder(b"env/lib")


def test_untouched_folders_and_gits_own_files_never_wait(ws):
    ws.sh("git init -q; touch a; git add a")
    paths = [b".git", b"a/.git/b", b"node_modules", b"a/node_modules/b", b"", b"src"]
    assert [ws.classifier.untouched_folder(path) for path in paths] == [True] * 4 + [False] * 2
    assert ws.classifier.of(b".git/index").kind == "untouched"


async def test_changes_that_nobody_reports_are_noticed(ws, monkeypatch):
    monkeypatch.setattr(classifier, "RECHECK_SECONDS", 0)
    ws.sh("git init -q; mkdir d; touch d/a.d")
    for script, kind in [
        ("", "guarded"),
        ("echo a.d > .gitignore", "derived"),
        ("echo b > .gitignore", "guarded"),
        ("echo d > .git/info/exclude", "derived"),
        ("git add -f d/a.d", "guarded"),
        ('printf \'[[files]]\\nmatch="a.d"\\nclass="untouched"\' > ccsfs.toml', "untouched"),
    ]:
        ws.sh(script)
        assert await ws.kinds("d/a.d") == kind


async def test_when_git_fails_files_are_guarded(ws, caplog):
    ws.sh("git init -q; echo '*.log' > .gitignore; echo damaged > .git/index")
    assert {await ws.of(f"{number}.log") for number in range(20)} == {("guarded", "git gave no answer")}
    assert len(caplog.records) == 1
    caplog.clear()
    ws.sh("rm .git/index; git add .", ".git/index")
    assert await ws.kinds("1.log") == "derived"


async def test_caches_are_bounded(ws, monkeypatch):
    monkeypatch.setattr(classifier, "MOST_CACHED", 50)
    monkeypatch.setattr(classifier, "MOST_FOLDERS", 10)
    known = ws.classifier._folders.known
    for number in range(1000):
        assert await ws.kinds(f"{number}.o", f"{number // 30}/a") == "derived guarded"
        ws.classifier.untouched_folder(b"%d" % number)
        assert len(known) <= 12
        assert sum(len(folder.classes) for folder in known.values()) <= 50


NAMES = ["a", "b", "ab", "ba", "a.x", "b.x", "aab.x", "a b", "a ", "#a", "!a", "[a]", "-", "]", "A", "1", "é", "\udcff"]
WILDCARDS = r"""* * ** ** *.x a* *a* *a*b* ? ?? a? **a [ab] [!a] [^a]* [a-b]* [b-a] []] [a-] [!]] [\]] [a
    [[:upper:]] [[:digit:]b] [[:no:]] \#a \!a \[a]"""
GLOBS = [*NAMES, *WILDCARDS.split(), "a\\", "a\\ "]


def random_ignore_file(rng):
    def line():
        glob = "/".join(rng.choices(GLOBS, k=rng.choice([1, 1, 1, 2, 2, 3])))
        return rng.choice(["", "", "!"]) + rng.choice(["", "", "/"]) + glob + rng.choice(["", "", "", "/", "  "])

    lines = [line() for _ in range(rng.randrange(12))]
    return os.fsencode(rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines))


@pytest.mark.parametrize("seed", seeds(100, quick=20))
async def test_ignore_verdicts_are_those_of_git(ws, seed):
    rng = random.Random(seed)
    ws.sh("git init -q")
    parents = ["", *("".join(f"{name}/" for name in rng.choices(NAMES, k=rng.randint(1, 3))) for _ in range(12))]
    for parent in parents:
        (ws.root / parent).mkdir(parents=True, exist_ok=True)
    for file in [".git/info/exclude", *(f"{parent}.gitignore" for parent in parents[:5])]:
        (ws.root / file).write_bytes(random_ignore_file(rng))
    paths = [parent + name for parent in parents for name in NAMES if not (ws.root / parent / name).is_dir()]

    command = ["git", "check-ignore", "-z", "--stdin", "--verbose", "--non-matching"]
    output = subprocess.run(command, cwd=ws.root, input=os.fsencode("\0".join(paths)), capture_output=True).stdout
    fields = output.decode(errors="backslashreplace").split("\0")
    expected = [
        f"ignored by {file} line {line}: {pattern}" if file and pattern[0] != "!" else "guarded by default"
        for file, line, pattern in zip(fields[0::4], fields[1::4], fields[2::4], strict=False)
    ]
    reasons = {path: (await ws.of(path)).reason.removesuffix(", but no known output of a tool") for path in paths}
    assert reasons == dict(zip(paths, expected, strict=True))


def test_a_pattern_with_many_stars_is_quick():
    table, started = PatternTable([parse_pattern(b"*a" * 30 + b"*b")]), time.monotonic()
    assert table.last_match(b"a" * 200, b"a" * 200) is None
    assert time.monotonic() - started < 1


def test_content_and_side_files():
    assert all(map(is_product, [b"\x7fELF\2", b"!<arch>\n", b"\0asm\1"]))
    assert not any(map(is_product, [b"MZ is text", b"\x89PNG", b""]))
    assert all(map(is_side_file, [b"a/b.db-journal", b"b-wal", b"b.sqlite-shm", b"b.db-mj0A1B2C9D3", b"b.duckdb.wal"]))
    assert not any(map(is_side_file, [b"b.db", b"a-wal/b", b"my-journal.md"]))
