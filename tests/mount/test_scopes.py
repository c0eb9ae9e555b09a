"""Write scopes, on a real mount."""

import os

import pytest
from harness import PYTHON

SETTINGS = """
[[files]]
match = "state/*.json"
schema = "reviews/task.schema.json"

[agents.reviewer]
writes = ["reviews/**", "/notes.md", "/out/deep/*.txt", "/ccsfs.toml"]

[agents.coder]
writes = ["src/"]
"""
FILES = {
    "ccsfs.toml": SETTINGS,
    "reviews/task.schema.json": '{"$ref": "defs/part.json"}',
    "reviews/defs/part.json": "{}",
    "reviews/old.md": "old\n",
    "notes.md": "one\n",
    "src/a.py": "x = 1\n",
    "node_modules/m/index.js": "1\n",
    "build/out.o": "1\n",
    "tmp.txt": "somebody's\n",
    ".gitignore": "build/\nnode_modules/\n__pycache__/\n",
}


@pytest.fixture
def scoped(workspace):
    return workspace.mount(FILES, git=True)


def tree(workspace):
    found = {}
    for folder, folders, files in os.walk(workspace.disk):
        for path in (os.path.join(folder, name) for name in folders + files):
            found[path] = os.lstat(path).st_ctime_ns
    return found


CHANGES = [
    *(f"open(path, {mode!r})" for mode in ("w", "a", "r+")),
    "os.open(path, os.O_RDONLY | os.O_TRUNC)",
    "os.truncate(path, 0)",
    "os.unlink(path)",
    "os.chmod(path, 0o600)",
    "os.fchmod(os.open(path, os.O_RDONLY), 0o600)",
    "os.utime(path)",
    "os.setxattr(path, 'user.a', b'1')",
    "os.rename(path, 'reviews/taken')",
    "os.rename('reviews/old.md', path)",
    "os.link(path, 'reviews/link')",
    "os.rename(os.path.dirname(path) or path, 'reviews/folder')",
]
CREATIONS = [
    "open('src/new', 'x')",
    "open('src/sedAbc123', 'x')",
    "open('notes.md.py', 'x')",
    "os.mkdir('src/new')",
    "os.mkfifo('src/new')",
    "os.symlink('x', 'src/new')",
    "os.link('notes.md', 'src/new')",
    "os.rename('reviews', 'src/new')",
    "os.rmdir('.git/refs/tags')",
    "os.chmod('src', 0o700)",
    "os.chmod('.', 0o700)",
    "open('reviews/way', 'w')",
]


def test_nothing_outside_the_scope_changes(scoped):
    python = scoped.python("reviewer")
    python.run("os.symlink('../src/a.py', 'reviews/way')")
    before = tree(scoped)
    governing = "ccsfs.toml", "reviews/task.schema.json", "reviews/defs/part.json"
    for path in "src/a.py", "node_modules/m/index.js", "build/out.o", ".git/config", "tmp.txt", *governing:
        assert python.read(path)
        for code in CHANGES:
            if (path, code) != ("reviews/task.schema.json", CHANGES[-1]):  # The kernel moves no folder into itself.
                assert python.errno(f"path = {path!r}; {code}") == "EACCES", (path, code)
    for code in CREATIONS:
        assert python.errno(code) == "EACCES", code
    assert tree(scoped) == before
    told = python.stderr()
    assert "ccsfs: src/a.py is outside the write scope of reviewer (reviews/**, /notes.md," in told
    assert "ccsfs: ccsfs.toml belongs to the settings" in told
    assert "is outside the write scope" in scoped.shell("reviewer").run("ccsfs why src/a.py")


def test_honest_work_is_not_refused(scoped):
    shell = scoped.shell("reviewer")
    vim = "vim -es -u NONE -i NONE -c 'set backupskip= writebackup swapfile updatecount=1 backupcopy={}' "
    for script in (
        "mkdir -p reviews/a/b out/deep && echo 1 > reviews/a/b/c && echo 1 > out/deep/x.txt",
        "mv reviews/a reviews/z && chmod 700 reviews/z && rm -r reviews/z",
        "sed -i.bak s/one/two/ notes.md && rm notes.md.bak",
        vim.format("auto") + "-c %s/two/three/ -c wq notes.md",
        vim.format("yes") + "-c %s/three/four/ -c wq notes.md",
        "perl -pi -e s/four/five/ notes.md",
        "t=$(mktemp -p .) && sed s/five/six/ notes.md > $t && mv $t notes.md",
        "cp notes.md notes.md.tmp.12.34 && mv notes.md.tmp.12.34 notes.md",
        f"env -u PYTHONDONTWRITEBYTECODE {PYTHON} -c 'import src.a' && test -d src/__pycache__",
        "git status -s >/dev/null && git diff >/dev/null && git add notes.md",
    ):
        assert shell.run(script) == "", script
    assert scoped.on_disk("notes.md") == "six\n"
    assert "outside the write scope" in shell.fails("git commit -m review")
    owner = scoped.shell()
    owner.run("""sed -i 's|"/notes.md"|"/notes.md", ".git/"|' ccsfs.toml""")
    shell.run("git commit -m review")


def test_descendants_are_bound_under_any_name(scoped):
    reviewer, owner = scoped.shell("reviewer"), scoped.shell()
    write = "tee -a src/a.py </dev/null"
    for prefix in "env -i", "CCSFS_AGENT=coder", "ccsfs run --as other --force --", "setsid -w ccsfs run --as coder --":
        assert "scope of reviewer" in reviewer.fails(f"{prefix} {write}"), prefix
    assert "scope of coder" in reviewer.fails("ccsfs run --as coder -- tee -a notes.md")
    for inner in "ccsfs run --as coder --", "env CCSFS_AGENT=coder", "env -i CCSFS_AGENT=coder":
        assert "scope of reviewer" in owner.fails(f"ccsfs run --as reviewer -- {inner} {write}"), inner
    owner.run(f"ccsfs run --as coder -- {write} && ccsfs run --as other -- {write}")
    owner.run("ccsfs run --as reviewer -- echo output > log.txt")
    assert scoped.on_disk("log.txt") == "output\n"


def test_the_api_and_transactions_are_bound(scoped):
    python = scoped.python("reviewer")
    python.run("import ccsfs, pytest; ws = ccsfs.Workspace()")
    for code in (
        "ws.write('src/a.py', 'x')",
        "ws.atomic_publish({'reviews/new': 'x', 'build/out.o': None})",
        "with ws.transaction() as t: t.write('reviews/new', 'x'); t.write('src/a.py', 'x')",
    ):
        assert "write scope" in python.run(f"with pytest.raises(ccsfs.Rejected) as caught:\n {code}\nstr(caught.value)")
    assert [scoped.on_disk(path) for path in ("reviews/new", "src/a.py", "build/out.o")] == [None, "x = 1\n", "1\n"]
    python.run("ws.write('out/deep/new.txt', 'x'); None")
    assert scoped.on_disk("out/deep/new.txt") == "x"


def test_a_write_into_a_session_is_bound_by_its_writer(scoped):
    python = scoped.python()
    python.run("import ccsfs, pytest; ws = {name: ccsfs.Workspace(agent=name) for name in ('lead', 'reviewer')}")
    for owner, path in ("lead", "src/a.py"), ("reviewer", ".git/index"):
        python.run(f"session = ws[{owner!r}].request('POST', '/session/begin')['session']")
        write = f"ws['reviewer'].request('POST', '/session/write', session=session, path={path!r}, text='x')"
        assert "write scope" in python.run(
            f"with pytest.raises(ccsfs.Rejected) as caught:\n {write}\nstr(caught.value)"
        )
        assert python.run(f"ws[{owner!r}].request('POST', '/session/commit', session=session)['commit']") is None


def test_its_own_folders_may_be_removed_again(scoped):
    shell = scoped.shell("reviewer")
    for command in "rm -r out", "ccsfs undo --agent reviewer", "ccsfs txn -- rm -r out":
        shell.run(f"mkdir -p out/deep && echo x > out/deep/a.txt && {command} && test ! -e out")
    scoped.shell("lead").run("mkdir out")
    assert "write scope" in shell.fails("rmdir out")


def test_a_command_in_a_transaction_is_bound(scoped):
    shell = scoped.shell("reviewer")
    output = shell.fails("ccsfs txn -- sh -c 'echo 1 > reviews/new; echo 1 > src/new'")
    assert ("src/new is outside" in output, scoped.on_disk("reviews/new")) == (True, None), output
    shell.run("ccsfs txn -- sh -c 'git status -s; sed -i s/one/two/ notes.md; git add notes.md'")
    assert scoped.on_disk("notes.md") == "two\n"


def test_commands_and_the_header_are_bound(scoped):
    scoped.shell("coder").run("echo 'x = 2' > src/a.py")
    shell = scoped.shell("reviewer")
    for command in "restore src/a.py@1", "undo --agent coder", "purge src/a.py", "purge . -y", "purge reviews -y":
        code, output = shell.attempt(f"ccsfs {command}")
        assert (code, "write scope" in output) == (1, True), output
    ask = "import ccsfs; ccsfs.Workspace(agent='coder').request('POST', '/restore', path='src/a.py')"
    assert "scope of reviewer" in shell.fails(f'{PYTHON} -c "{ask}"')
    assert scoped.on_disk("src/a.py") == "x = 2\n"
    shell.run("echo two > notes.md && ccsfs restore notes.md@1 && ccsfs purge notes.md")
    assert scoped.on_disk("notes.md") == "one\n"


def test_a_name_that_only_sounds_temporary_is_outside(scoped):
    python = scoped.python("reviewer")
    for name in "temperature.py", "temp.py", "cpu_temp.md", "temp_helpers.py":
        assert python.write(name, "work\n") == "EACCES", name
    assert python.write("notes.temp", "for a moment\n") is None


def test_only_its_own_checkpoints_may_be_dropped(scoped):
    scoped.shell("lead").run("ccsfs checkpoint keep release")
    shell = scoped.shell("reviewer")
    shell.run("ccsfs checkpoint keep mine && ccsfs checkpoint drop mine")
    code, output = shell.attempt("ccsfs checkpoint drop release")
    assert (code, "write scope" in output) == (1, True), output
    scoped.shell().run("ccsfs checkpoint drop release")
