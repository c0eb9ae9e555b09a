"""Real tools, from two terminals. In turn, every step is honest work, so none may be refused."""

import itertools
import json

import pytest
from harness import PYTHON, wait_until

IN_NANO = """
import contextlib, os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvpe("nano", ["nano", "-IB", sys.argv[1]], os.environ | {"TERM": "xterm"})
for awaited, keys in (b"Exit", b"// nano\\r\\x13"), (b"Wrote", b"\\x18"):
    screen = b""
    while awaited not in screen:
        screen += os.read(terminal, 9999)
    os.write(terminal, keys)
with contextlib.suppress(OSError):
    while os.read(terminal, 9999):
        pass
"""

WORK = {
    "git": [
        "git checkout -qb side; sed -i s/1/2/ lib.c; git commit -qam two",
        "git checkout -q main; echo '// note' >> main.c; git commit -qam note; git rebase -q side",
        "echo '// more' >> lib.c; echo new > new.txt",
        "cat lib.c new.txt; git stash -qu; git checkout -q side; git checkout -q main; git stash pop -q",
        "git rebase -qf --autostash HEAD~2; git add -A; git commit -qm more",
        "git clone -q . copy; git worktree add -q tree side; cd tree; echo x >> lib.c; git commit -qam x; cd ..",
        "git worktree remove tree; rm -rf copy; git gc -q; git fsck --no-dangling",
        "git clone -q . $OUT/sub; git -c protocol.file.allow=always submodule -q add $OUT/sub sub; git commit -qm sub",
        "git -C sub checkout -q HEAD~2; git submodule -q update; git submodule -q deinit -f sub",
        'git revert --no-edit HEAD~1; git reset -q --hard HEAD~1; test -z "$(git status --porcelain)"',
    ],
    "make": [
        "make -sj2; ./app",
        "sed -i s/1/7/ lib.c; make -sj2; ./app | grep -x 7",
        "make -s clean; make -sj2",
        "touch *.c; make -sj2; make -q",
    ],
    "python": [
        f"{PYTHON} -m venv --without-pip env; {PYTHON} -m pytest -q",
        f"ruff format -q .; ruff check -q --fix .; {PYTHON} -m pytest -q",
        f"echo 'y=2' >> test_app.py; ruff format -q .; {PYTHON} -m pytest -q",
        f"rm -rf env .pytest_cache __pycache__; {PYTHON} -m venv --without-pip env",
    ],
    "archives": [
        "tar czf $OUT/all.tgz --exclude .git .; mkdir out; tar xzf $OUT/all.tgz -C out",
        "tar xzf $OUT/all.tgz -C out; rsync -a --delete out/ mirror/",
        "echo more >> out/lib.c; rsync -a --delete out/ mirror/; diff -r out mirror",
        "cat out/lib.c mirror/lib.c; rsync -a --inplace lib.c mirror/; rm -r out mirror",
    ],
    "sqlite": [
        "sqlite3 app.db 'create table t(x); insert into t values (1)'",
        "sqlite3 app.db 'insert into t select randomblob(99999); delete from t where rowid = 2; vacuum'",
        "sqlite3 app.db 'pragma journal_mode = wal; insert into t values (2); pragma wal_checkpoint(truncate)'",
        "sqlite3 app.db 'pragma journal_mode = truncate; insert into t values (3); pragma integrity_check' | grep ok",
        "sqlite3 app.db 'select sum(x) from t' | grep -x 6",
    ],
    "editors": [
        "vim -u NONE -i NONE -es -c 'set nocp wb' -c 'norm Go// vim' -c w -c 'norm Go// again' -c wq lib.c",
        'emacs -Q --batch lib.c --eval \'(progn (insert "// emacs\\n") (save-buffer) (insert "\\n") (save-buffer))\'',
        f"{PYTHON} $OUT/in_nano.py lib.c",
        "vim -u NONE -i NONE -es -c 'set nocp bk' -c 'norm Go// last' -c wq lib.c; test $(grep -c // lib.c) = 5",
    ],
}


@pytest.mark.parametrize("names", [(None, None), ("one", "two")], ids=["unnamed", "named"])
@pytest.mark.parametrize("tool", WORK)
def test_two_terminals_take_turns(workspace, tool, names):
    files = {
        ".gitignore": "*.o\n/app\n",
        "Makefile": "app: main.o lib.o\n\tcc $^ -o $@\nclean:\n\trm -f app *.o\n",
        "main.c": '#include <stdio.h>\nint value();\nint main() { printf("%d\\n", value()); }\n',
        "lib.c": "int value() { return 1; }\n",
        "test_app.py": "import os\ndef test_it( ): assert 1+1==2\n",
    }
    workspace.environment["OUT"] = str(workspace.outside)
    (workspace.outside / "in_nano.py").write_text(IN_NANO)
    workspace.mount(files, git=True, in_place=True)
    terminals = itertools.cycle([workspace.shell(name) for name in names])
    for terminal, step in zip(terminals, WORK[tool], strict=False):
        assert "ccsfs:" not in terminal.run(step.replace("; ", " && ") if "sqlite3" not in step else step), step
    assert json.loads(workspace.ccsfs("status", workspace.mountpoint, "--json").stdout)["refusals"] == []


def test_of_two_npm_installs_at_once_none_that_succeeds_loses_its_dependency(workspace):
    """npm reads `package.json` again just before it saves from its older tree."""
    out = workspace.outside
    for name, script in ("fast", "true"), ("slow", f"touch {out}/ready; until [ -e {out}/go ]; do sleep 0.01; done"):
        (out / name).mkdir()
        package = {"name": name, "version": "1.0.0", "scripts": {"install": script}}
        (out / name / "package.json").write_text(json.dumps(package))
    workspace.mount({"package.json": '{\n  "name": "app"\n}\n'}, git=True, in_place=True)
    install = f"npm install --offline --no-audit --no-update-notifier --cache {out}/cache {out}/"
    slow, fast = workspace.shell(), workspace.shell()

    def installed():
        locked = json.loads(workspace.on_disk("package-lock.json"))["packages"][""]["dependencies"]
        assert json.loads(workspace.on_disk("package.json"))["dependencies"] == locked
        return set(locked)

    slow.send(install + "slow")
    wait_until((out / "ready").exists, 60)
    fast.run(install + "fast")
    (out / "go").touch()
    code, output = slow.receive()
    assert code != 0
    assert "ccsfs: package" in output
    assert installed() == {"fast"}
    slow.run(install + "slow")
    assert installed() == {"fast", "slow"}
