import json
import os
import shlex

import pytest
from harness import PYTHON, wait_until
from users import become_ordinary

from ccsfs.workspace.git.index import has_same_entries

FILES = {"a": "a1\n", "b": "b1\n", "docs/c": "c1\n", ".gitignore": "*.o\n__pycache__\nout/\n.venv\n"}


def txn(script, flags=""):
    return f"ccsfs txn {flags} -- bash -ec {shlex.quote(script)}"


class Paused:
    """A transaction that stops in the middle of each run, until the test lets it go on."""

    def __init__(self, workspace, shell, before, after="true", flags=""):
        self._shell, self._fifo = shell, workspace.outside / f"fifo{len(os.listdir(workspace.outside))}"
        os.mkfifo(self._fifo)
        shell.send(txn(f"{before}; cat {self._fifo}; {after}", flags))
        self.reach()

    def reach(self):
        self._fd = os.open(self._fifo, os.O_WRONLY)

    def go_on(self):
        os.close(self._fd)

    def finish(self):
        self.go_on()
        return self._shell.receive()


@pytest.fixture
def alice(workspace):
    return workspace.mount(FILES, git=True).shell("alice")


@pytest.fixture
def bob(workspace, alice):
    return workspace.shell("bob")


def test_every_kind_of_change_lands_as_one_commit(workspace, alice, bob):
    changes = "sed -i s/1/2/ a; chmod +x b; mv docs manual; echo more >> manual/c; ln -s a link; mkdir -p x/empty"
    paused = Paused(workspace, alice, f"{changes}; echo n > x/new; touch -d @1000 x/new; rm .gitignore; cat link")
    assert bob.run("git status --short; cat a") == "a1\n"
    assert paused.finish() == (0, "a2\n")
    assert bob.run("cat link manual/c x/new; test -x b -a -d x/empty -a ! -e docs -a ! -e .gitignore") == (
        "a2\nc1\nmore\nn\n"
    )
    assert (workspace.disk / "x/new").stat().st_mtime == 1000
    versions = json.loads(bob.run("ccsfs log . --agent alice --json"))["versions"]
    (commit,) = {one["commit"] for one in versions}
    bob.run(f"ccsfs undo --commit {commit}")
    assert bob.run("git status --short") == ""


def test_a_conflict_names_its_files_and_keeps_the_work(workspace, alice, bob):
    paused = Paused(workspace, alice, "cat a; test ! -e lock; ls docs", "cat a; echo mine > b")
    bob.run("cat a; echo a2 > a; touch lock docs/d")
    code, output = paused.finish()
    assert (code, output.count("a1\n"), workspace.on_disk("b")) == (75, 2, "b1\n")
    assert "a (read; now v2 by bob), docs (listed) and lock (found missing; now v1 by bob)" in output
    assert alice.run("ccsfs why --draft b") == "mine\n"


def test_a_retry_sees_the_new_state_and_the_same_input(workspace, alice, bob):
    alice.run("exec 7< <(printf 'first\\nsecond\\n')")
    alice.run('ccsfs() { command ccsfs "$@" <&7; }')
    paused = Paused(workspace, alice, 'read line; echo "$line $(cat a)" > b', flags="--retry 2 --json")
    bob.run("cat a; echo a2 > a")
    paused.go_on()
    wait_until(lambda: "a2" in bob.attempt(f"cat {workspace.state_folder}/scratch/*").output, 30)
    paused.reach()
    code, output = paused.finish()
    assert (code, json.loads(output.splitlines()[-1])["runs"], workspace.on_disk("b")) == (0, 2, "first a2\n")
    assert alice.run("cat <&7") == "second\n"


def test_a_failed_or_stopped_command_lands_nothing(workspace, alice):
    code, output = alice.attempt(txn("echo x > a; exit 3"))
    assert code == 3 and output.startswith("ccsfs: nothing landed, because the command ended with 3.\n")
    assert alice.attempt(txn("trap 'exit 0' TERM; echo x > a; kill $PPID; while :; do sleep 0.01; done")).code == 143
    assert alice.attempt("ccsfs txn -- no-such-program").code == 127
    assert alice.attempt("ccsfs txn").code == 2
    assert (workspace.on_disk("a"), alice.run("ccsfs why --draft a")) == ("a1\n", "x\n")


def test_a_killed_runner_takes_its_command_along_and_leaves_drafts(workspace, alice):
    assert alice.attempt(txn("echo x > a; kill -9 $PPID; exec sleep 600") + " | cat").code == 0
    wait_until(lambda: alice.attempt("ccsfs why --draft a").output == "x\n", 30)
    assert workspace.on_disk("a") == "a1\n"


@pytest.mark.parametrize(("hash_name", "version"), [("sha1", 2), ("sha1", 4), ("sha256", 3)])
def test_a_refreshed_index_is_told_from_a_staged_one(workspace, hash_name, version):
    workspace.put(FILES)
    shell = workspace.shell(cwd=workspace.folder)

    def index_after(script):
        shell.run(script)
        return (workspace.disk / ".git/index").read_bytes()

    start = f"git init -q --object-format={hash_name}; git add a docs; git add -N b"
    first = index_after(f"{start}; git update-index --index-version {version}")
    refreshed = index_after("touch -d @5 a docs/c; git status")
    assert refreshed != first and has_same_entries(first, refreshed)
    for script in "git update-index --chmod +x docs/c", "git mv docs/c docs/d", "echo x > a; git add a":
        before, after = index_after("true"), index_after(script)
        assert not has_same_entries(before, after)


def test_real_tools(workspace, alice, bob):
    workspace.put({"Makefile": "m.o: m.py\n\tcp m.py m.o\n", "m.py": "x = 1\n"})
    work = f"""vim -es -u NONE -c '%s/a1/vim/' -c 'set backup writebackup' -c wq a; rm -f a~; make -s
        {PYTHON} -c 'import m, sqlite3; sqlite3.connect("d.db").execute("create table t (x)")'
        git status --short a; git diff --stat | tail -1; cp -a docs copy"""
    paused = Paused(workspace, alice, work)
    bob.run("touch b; git status; mkdir __pycache__; echo peers > m.o")
    assert paused.finish() == (0, " M a\n 1 file changed, 1 insertion(+), 1 deletion(-)\n")
    assert bob.run("cat a m.o copy/c; ls __pycache__") == "vim\nx = 1\nc1\n"
    bob.run(f"""{PYTHON} -c 'import sqlite3; sqlite3.connect("d.db").execute("select * from t")'""")
    alice.run(txn("git add -A; git commit -qm work; git rm -q --cached b"))
    assert bob.run("git fsck; git log --format=%s; git status --short") == "work\nstart\nD  b\n?? b\n"


def test_two_commits_to_git_conflict(workspace, alice, bob):
    bob.run("touch .git/index.lock")
    paused = Paused(workspace, alice, "git commit -q --allow-empty -m mine")
    bob.run("rm .git/index.lock; git commit -q --allow-empty -m bobs")
    assert paused.finish().code == 75
    assert bob.run("git log --format=%s") == "bobs\nstart\n"


def test_the_view_covers_the_workspace_and_commands_find_the_daemon(workspace, alice):
    top = workspace.mountpoint
    script = f"pwd; echo x > {top}/a; ccsfs cut; ccsfs show c; ccsfs status > /dev/null; cat ../.ccsfs/why > /dev/null"
    assert alice.run(f"cd docs; {txn(script)}") == f"{top}/docs\n.gitignore@1\na@1\nb@1\ndocs/c@1\nc1\n"
    assert workspace.on_disk("a") == "x\n"
    assert "runs in a transaction" in alice.fails(txn("ccsfs restore ../a"))
    assert "do not nest" in alice.fails(txn("ccsfs txn -- true"))


def test_without_a_namespace_live_paths_are_refused(workspace, alice):
    top = workspace.mountpoint
    workspace.put({".venv/tool": "tool\n"})
    for step in f"cat {top}/a", f"echo x > {top}/new", f"rm {top}/a", f"ls {top}/docs":
        assert "in the live workspace from inside a transaction" in alice.fails(txn(step, "--no-namespace"))
    alice.run(
        txn(f"cat {top}/.venv/tool > /dev/stdout; ccsfs show a >> /dev/stdout; rm b", "--no-namespace") + " > log"
    )
    assert (workspace.on_disk("log"), workspace.on_disk("b"), workspace.on_disk("new")) == ("tool\na1\n", None, None)


def test_as_an_ordinary_user(workspace):
    workspace.put(FILES)
    shell, top = workspace.shell(cwd=workspace.root), workspace.folder
    become_ordinary(shell, workspace)
    shell.run(f"ccsfs mount {top} && cd {top}")
    assert shell.run(txn(f"id -u; pwd; cat {top}/a > b; ccsfs cut a")) == f"65534\n{top}\na@1\n"
    assert workspace.on_disk("b") == "a1\n"
    limited = "unshare -U --map-current-user --keep-caps bash -c 'echo 0 > /proc/sys/user/max_mnt_namespaces"
    limited += '; exec "$@"\' -'
    assert "/.ccsfs/txn/" in shell.run(f"{limited} {txn('pwd; id -u > b')}")
    assert workspace.on_disk("b") == "65534\n"
    shell.run(f"cd /; ccsfs unmount {top}")


def test_a_snapshot_stands_still_and_lands_nothing(workspace, alice, bob):
    after = "cat a b docs/c; ls; mkdir out; echo o > out/x; touch m.o; mkdir notes; echo n > notes/n; ! echo x > a"
    paused = Paused(workspace, alice, "true", after, "--read-only")
    bob.run("cat a; echo a2 > a; rm b; mv docs manual; touch new")
    code, output = paused.finish()
    assert (code, output.splitlines()[:6]) == (0, ["a1", "b1", "c1", "a", "b", "docs"])
    assert "a is read-only in a snapshot" in output and "its work on notes/n is kept" in output
    assert bob.run("ls; cat a") == "a\nmanual\nnew\na2\n"


def test_an_overlooked_loss_is_still_an_error(workspace, alice):
    paused = Paused(workspace, alice, "true", "cat a || true", "--read-only")
    workspace.put({"a": "foreign\n"})
    code, output = paused.finish()
    assert code == 75 and "a cannot be shown as it was" in output and "foreign" not in output


def test_a_lapsed_lease_never_uncovers_the_live_files(workspace, alice, bob):
    top = workspace.mountpoint
    before = f"echo $PPID > {workspace.outside}/runner; kill -STOP $PPID"
    paused = Paused(workspace, alice, before, f"cat {top}/a || true; kill -CONT $PPID", "--ttl 2s")
    wait_until(lambda: not json.loads(bob.run("curl -s --unix-socket .ccsfs/socket x/sessions"))["sessions"], 20)
    code, output = paused.finish()
    assert code != 0 and "Input/output error" in output and "a1" not in output


def test_a_restart_stops_the_command_and_keeps_its_work(workspace, alice):
    work = "sed -i s/1/2/ a; echo more >> docs/c; mv docs manual; echo > gone; rm gone; echo > x.o; truncate -s 17M big"
    paused = Paused(workspace, alice, work, f"cat {workspace.mountpoint}/b")
    workspace.kill()
    workspace.remount()
    code, output = paused.finish()
    assert code != 0 and "b1" not in output and workspace.on_disk("a") == "a1\n"
    wait_until(lambda: not os.listdir(workspace.state_folder / "scratch"), 20)
    alice = workspace.shell("alice")
    assert "open when the daemon ended" in alice.run("ccsfs why a")
    assert alice.run("(ccsfs merge a; ccsfs merge manual/c) >/dev/null; cat a manual/c") == "a2\nc1\nmore\n"
    assert all("does not exist" in alice.fails(f"ccsfs why {path}") for path in ("gone", "x.o"))
    (big,) = workspace.state_folder.glob("unlanded/*/*")
    assert big.stat().st_size == 17 << 20 and str(big) in alice.run("ccsfs why big")


def test_what_cannot_be_a_draft_is_set_aside_or_named_and_a_purge_takes_it(workspace, alice):
    work = "mv a moved; rm b; chmod 700 docs/c; ln -s a link; touch empty; truncate -s 17M big; mkdir many"
    code, output = alice.attempt(txn(f"{work}; for n in {{100..301}}; do echo $n > many/$n; done; false", "--json"))
    outcome = json.loads(output)
    assert code == 1 and len(outcome["drafts"]) == 200
    assert {one["path"]: one["change"] for one in outcome["dropped"]} == {
        "a": "moved to moved",
        "b": "removed",
        "docs/c": "given the mode 700",
        "empty": "left empty",
        "link": "made a symlink to a",
    }
    folder = outcome["set_aside"]["folder"]
    assert outcome["set_aside"]["paths"] == ["big", "many/300", "many/301"]
    assert alice.run(f"cat {folder}/many/*; stat -c %s {folder}/big") == f"300\n301\n{17 << 20}\n"
    assert "a was moved to moved in a transaction that did not land" in alice.run("ccsfs why a")
    assert "202 drafts" in alice.run("ccsfs purge many --yes")
    assert alice.run(f"find {folder} -type f") == f"{folder}/big\n"


def test_a_purge_finds_a_draft_under_the_name_that_a_transaction_gave_it(workspace, alice):
    alice.fails(txn("echo secret >> a; mv a moved; false"))
    assert alice.run("ccsfs why --draft moved") == "a1\nsecret\n"
    assert json.loads(alice.run("ccsfs purge a --json"))["drafts"] == 1
    assert "secret" not in alice.attempt("ccsfs why --draft moved").output


def test_it_does_not_keep_another_workspace_mounted(workspace, alice):
    other = workspace.outside / "other"
    other.mkdir()
    alice.run(f"ccsfs mount {other}")
    paused = Paused(workspace, alice, "echo x > a")
    unmounted = workspace.ccsfs("unmount", other)
    assert unmounted.returncode == 0, unmounted.stderr
    assert workspace.daemon_pids() == {workspace.daemon.pid, workspace.daemon.keeper.pid} and paused.finish().code == 0


def test_large_files(workspace, alice, bob):
    size = 17 << 20
    workspace.put({name: name.encode() * (size // 3) for name in ("one", "two", "six")})
    inode = (workspace.disk / "two").stat().st_ino
    snapshot = Paused(workspace, bob, "true", "tail -qc 3 one two six", "--read-only")
    alice.run("head -qc 1 one two; ccsfs reacquire six")
    alice.run(txn("printf end >> one; mv two moved; cp six copy; rm six"))
    assert alice.run("tail -qc 6 one moved copy; ls") == "oneendtwotwosixsixa\nb\ncopy\ndocs\nmoved\none\n"
    assert (workspace.disk / "moved").stat().st_ino == inode and not (workspace.disk / ".ccsfs").exists()
    assert snapshot.finish() == (0, "onetwosix")
    workspace.remount()
    assert workspace.shell().run("head -qc 1 one copy; ccsfs log .").count("foreign") == 3  # Only their making.


def test_scopes_bind_an_agent_that_starts_inside(workspace, alice):
    workspace.put({"ccsfs.toml": '[agents.reviewer]\nwrites = ["docs/**"]\n'})
    wait_until(lambda: alice.attempt("ccsfs run --as reviewer -- touch probe").code)
    assert "write scope" in alice.fails(txn("ccsfs run --as reviewer -- rm a"))
    alice.run(txn("ccsfs run --as reviewer -- rm docs/c"))
    assert (workspace.on_disk("a"), workspace.on_disk("docs/c")) == ("a1\n", None)
