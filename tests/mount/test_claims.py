"""Claims on a real mount: every way to change a path, who holds one, the queue, and fences."""

import json
import os

import pytest
from harness import wait_until

FILES = {"plan.md": "one\n", "src/a.py": "a = 1\n", "src/deep/b.py": "b = 1\n", "free.txt": "free\n", "lib/c.py": "c\n"}

NOTE_FOLDERS = """
from ccsfs.workspace import walk
def noting(backing, top, enters, below=walk.below):
    def note(folder):
        with open({noted!r}, "ab") as file:
            return enters(folder) and file.write(folder + b" ")
    return below(backing, top, note)
walk.below = noting
"""


def status(shell, key):
    return json.loads(shell.run("ccsfs status --json"))[key]


def tree(workspace):
    found = {path: path.lstat() for path in workspace.disk.rglob("*")}
    return {path: (its.st_mode, path.is_file() and (its.st_mtime_ns, path.read_bytes())) for path, its in found.items()}


def claim(program, *words):
    """As a command that the program runs."""
    assert program.run(f"subprocess.run(['ccsfs', 'claim', *{words!r}], stdout=subprocess.DEVNULL).returncode") == 0


def test_no_way_changes_a_claimed_path(workspace):
    workspace.put(FILES)
    os.link(workspace.disk / "src/deep/b.py", workspace.disk / "alias")
    (workspace.disk / "pointer").symlink_to("plan.md")
    (workspace.disk / "empty").mkdir()
    workspace.mount()
    alice, bob = workspace.shell("alice"), workspace.python("bob")
    bob.run("early = os.open('plan.md', os.O_RDWR)")
    alice.run("ccsfs claim plan.md 'src/**/*.py' new empty 'moved/*.py' --reason 'the rename'")
    before = tree(workspace)
    assert bob.errno("open('alias', 'w')") == "EAGAIN"
    assert bob.read("plan.md") == "one\n"
    for change in (
        *("open('plan.md', 'w')", "open('plan.md', 'a')", "os.open('plan.md', os.O_WRONLY)", "open('pointer', 'w')"),
        *("os.truncate('plan.md', 0)", "os.ftruncate(os.open('plan.md', os.O_RDWR), 0)", "os.unlink('plan.md')"),
        *("os.rename('free.txt', 'plan.md')", "os.rename('plan.md', 'away')", "os.rename('free.txt', 'new')"),
        *("os.rename('src', 'away')", "os.rename('src/deep', 'away')", "os.rename('lib', 'moved')"),
        *("os.mkdir('new')", "os.rmdir('empty')", "os.mkfifo('new')", "open('new', 'x')", "open('src/c.py', 'w')"),
        *("os.symlink('free.txt', 'new')", "os.link('free.txt', 'new')", "os.symlink('lib', 'moved')"),
        *("os.chmod('plan.md', 0o600)", "os.chmod('alias', 0o600)", "os.utime('plan.md')"),
    ):
        assert bob.errno(change) == "EAGAIN", change
    assert bob.errno("os.setxattr('plan.md', 'user.a', b'b')") == "ENOTSUP"  # The kernel's word for EAGAIN there.
    assert bob.errno("os.write(os.open('plan.md', os.O_RDWR), b'x')") == "ESTALE"
    assert bob.errno("os.write(early, b'x')") == "ESTALE"
    assert "plan.md is claimed by alice (the rename;" in bob.stderr()
    assert tree(workspace) == before
    bob.run("Path('src/notes.txt').write_text('x'); os.rename('lib', 'library'); os.unlink('alias')")
    alice.run("cat plan.md; echo two > plan.md; sed -i s/1/2/ src/a.py; mkdir new; mv src/deep src/deeper")
    alice.run("ccsfs release")
    assert bob.errno("os.write(early, b'x')") == "ESTALE"
    bob.read("plan.md")
    assert bob.write("plan.md", "three\n") is None


def test_the_refused_hear_who_and_why_and_keep_their_draft(workspace):
    workspace.mount(FILES, git=True)
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    alice.run("cat plan.md; echo two > plan.md; ccsfs claim . --reason $'big\\e[2J change'")
    said = "plan.md is claimed by alice (big\\x1b[2J change;"
    bob.run(f"cat plan.md; echo mine > {workspace.outside}/mine; git add -A; git status")
    for command in "ccsfs restore plan.md@1", "ccsfs undo --agent alice", "ccsfs claim plan.md":
        code, output = bob.attempt(command)
        assert (code, said in output) == (75, True), output
    assert bob.attempt("ccsfs release plan.md").code == 75
    assert said in bob.fails("ccsfs run --force -- sh -c 'echo x > plan.md'")
    assert "This git command has changed nothing" in bob.fails("git reset --hard")
    alice.run("ccsfs release .; ccsfs claim plan.md --reason $'big\\e[2J change'")
    bob.fails("sed -i s/two/mine/ plan.md")
    assert said in bob.run("ccsfs why")
    assert bob.run("ccsfs why --draft plan.md") == "mine\n"
    assert workspace.on_disk("plan.md") == "two\n"


def test_a_claim_reaches_derived_files_and_untouched_ones_that_it_names(workspace):
    workspace.mount({".gitignore": "dist/\nnode_modules/\n", "dist/app": "x", "node_modules/m/i.js": "x"}, git=True)
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    alice.run("ccsfs claim .")
    bob.fails("echo y > dist/app")
    bob.run("echo y > node_modules/m/i.js; mkdir __pycache__; mv node_modules/m node_modules/n; mkdir node_modules/m")
    alice.run("ccsfs claim node_modules; echo z > node_modules/m/i.js")
    bob.fails("echo y > node_modules/m/i.js")


def test_a_one_shot_shell_claims_for_its_program_and_the_claim_ends_with_that(workspace):
    workspace.mount(FILES)
    agent, other = workspace.python(), workspace.shell()
    agent.run("subprocess.run(['bash', '-c', 'cd src && timeout 20 ccsfs claim a.py; true'], capture_output=True)")
    assert agent.write("src/a.py", "in person\n") is None
    assert agent.run("subprocess.run(['bash', '-c', 'echo more >> src/a.py']).returncode") == 0
    assert "claimed by" in other.fails("echo x >> src/a.py")
    agent.end()
    other.run("echo x >> src/a.py")
    assert "ended with its holder" in other.run("ccsfs status")


def test_a_script_and_a_named_shell_take_their_claims_along_but_a_named_command_does_not(workspace):
    workspace.mount(FILES | {"job": "ccsfs claim plan.md\ntrue\n"})
    alice, other = workspace.shell("alice"), workspace.shell()
    other.run("sh job -c; CCSFS_AGENT=carol ccsfs claim free.txt")
    alice.run("ccsfs claim src")
    assert [one["globs"] for one in status(other, "claims")] == [["free.txt"], ["src"]]
    alice.end()
    assert [one["agent"] for one in status(other, "claims")] == ["carol"]
    other.fails("echo x >> free.txt")
    other.run("ccsfs run --as carol -- sh -c 'echo x >> free.txt'")


def test_a_worker_that_is_killed_passes_nothing_up(workspace):
    workspace.mount(FILES)
    shell = workspace.shell()
    shell.run("sh -c 'ccsfs claim src; kill -9 $$'; sh -c 'ccsfs claim plan.md; exit 1'; true")
    knows_the_cause = tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 15)
    held = [one["globs"] for one in status(shell, "claims")]
    assert held == [["plan.md"]] if knows_the_cause else ["plan.md"] in held


def test_a_program_may_write_what_its_long_lived_shell_has_claimed(workspace):
    workspace.mount(FILES)
    agent = workspace.python()
    agent.run("shell = subprocess.Popen(['bash'], stdin=-1, stdout=-1, text=True, bufsize=1)")
    assert "Claimed" in agent.run("print('ccsfs claim plan.md', file=shell.stdin); shell.stdout.readline()")
    assert agent.write("plan.md", "two\n") is None
    assert workspace.python().errno("open('plan.md', 'a')") == "EAGAIN"


def test_parallel_workers_of_one_shell_take_turns(workspace):
    workspace.mount({"count": "0\n"})
    work = "ccsfs claim --wait count && n=$(cat count) && sleep 0.05 && echo $((n + 1)) > count && ccsfs release count"
    output = workspace.shell().run(f"for i in 1 2; do ({work}) & bash -c '{work}; true' & done; wait")
    assert workspace.on_disk("count") == "4\n", output


def test_waiters_are_served_in_order_and_a_cycle_is_refused(workspace):
    workspace.mount(FILES)
    alice, bob, carol, dave = map(workspace.shell, ("alice", "bob", "carol", "dave"))
    alice.run("ccsfs claim plan.md")
    bob.run("ccsfs claim src")
    for count, waiter in enumerate((bob, dave, carol), 1):
        waiter.send("ccsfs claim --wait plan.md")
        wait_until(lambda count=count: len(status(alice, "waiting")) == count, 20)
    code, output = alice.attempt("ccsfs claim --wait src/a.py")
    assert (code, "waiting for a claim of yours" in output) == (75, True)
    dave.end()
    alice.run("ccsfs release plan.md")
    assert bob.receive().code == 0
    assert alice.attempt("ccsfs claim --timeout 0.1 plan.md").code == 75
    bob.end()
    assert carol.receive().code == 0
    assert "Handed plan.md to erin" in carol.run("ccsfs release plan.md --to erin")
    assert "claimed by erin" in carol.fails("echo x >> plan.md")
    workspace.shell("erin").run("echo x >> plan.md")


@pytest.mark.parametrize("fate", ["lapsed", "broken"])
def test_a_holder_that_wakes_is_refused_though_nothing_changed(workspace, fate):
    workspace.mount(FILES)
    alice, person = workspace.python("alice"), workspace.shell()
    alice.run("kept = os.open('plan.md', os.O_RDWR); os.read(kept, 99)")
    claim(alice, "plan.md", *["--ttl", "0.2"] * (fate == "lapsed"))
    if fate == "broken":
        person.run("ccsfs release --break plan.md")
    assert wait_until(lambda: status(person, "reclaims"), 20)[0]["state"] == fate
    alice.read("plan.md")
    assert alice.write("plan.md", "late\n") == "EAGAIN"
    assert alice.replace("plan.md", "late\n") == "EAGAIN"
    assert "plan.md is no longer yours" in alice.stderr()
    alice.read("plan.md")
    assert alice.write("plan.md", "one\n") is None
    claim(alice, "plan.md")
    assert alice.errno("os.pwrite(kept, b'x', 0)") == "ESTALE"
    assert workspace.on_disk("plan.md") == "one\n"


def test_a_save_under_way_holds_off_a_claim_and_a_break_keeps_it_off_the_disk(workspace):
    with workspace.patched_daemon("from coordinator import tuning; tuning.STAGED_SECONDS = 3600"):
        workspace.mount(FILES)
    alice, person = workspace.python("alice"), workspace.shell()
    alice.run("fd = os.open('plan.md', os.O_WRONLY | os.O_TRUNC); os.write(fd, b'half')")
    assert "is being written by alice" in person.fails("ccsfs claim plan.md")
    person.run("CCSFS_AGENT=alice ccsfs claim plan.md; ccsfs release --break plan.md")
    assert alice.errno("os.close(fd)") == "ESTALE"
    assert person.run("cat plan.md; ccsfs why --draft plan.md") == "one\nhalf"
    code, output = person.attempt("CCSFS_AGENT=alice ccsfs release")
    assert (code, "was broken by" in output) == (75, True)


def test_a_mount_that_only_observes_holds_claims_and_says_why(workspace):
    workspace.mount(FILES, flags=["--observe"])
    workspace.shell("alice").run("ccsfs claim plan.md")
    assert "claimed by alice" in workspace.shell("bob").fails("echo x > plan.md")


def test_activity_renews_a_lease(workspace):
    workspace.mount(FILES)
    alice, other = workspace.shell("alice"), workspace.shell()
    first = json.loads(alice.run("ccsfs claim plan.md --json"))["claim"]["expires"]
    other.run("cat plan.md")
    assert status(other, "claims")[0]["expires"] == first
    alice.run("cat free.txt")
    assert status(other, "claims")[0]["expires"] > first


def test_claims_fences_and_epochs_outlast_the_daemon(workspace):
    workspace.mount(FILES)
    holder, alice, other = workspace.shell(), workspace.shell("alice"), workspace.shell()
    holder.run("ccsfs claim src")
    alice.run("ccsfs claim plan.md")
    epoch = json.loads(other.run("ccsfs release --break plan.md --json"))["released"][0]["epoch"]
    workspace.kill()
    workspace.remount()
    for shell in holder, alice, other:
        shell.run(f"cd {workspace.mountpoint}")
    other.fails("echo x >> src/a.py")
    holder.run("echo x >> src/a.py")
    assert "was broken by" in alice.fails("echo x >> plan.md")
    assert json.loads(alice.run("ccsfs claim plan.md --json"))["claim"]["epoch"] > epoch
    holder.end()
    other.run("echo y >> src/a.py")


def test_curl_claims_for_its_shell_and_bad_input_is_named(workspace):
    workspace.mount(FILES)
    shell = workspace.shell()

    def post(resource, **arguments):
        command = f"curl -s --unix-socket .ccsfs/socket http://ccsfs/{resource} -d '{json.dumps(arguments)}'"
        return json.loads(shell.run(command))

    shell.run("ln -s src door; ln -s plan.md pointer")
    post("claim", globs=["pointer", "door/*.py"])
    for change in "echo x >> plan.md", "rm pointer", "echo x >> src/a.py":
        assert "is claimed by" in workspace.shell().fails(change)
    for bad in {"globs": []}, {"globs": ["../x"]}, {"globs": ["a"], "ttl": 0}, {"globs": ["*" * 300]}, {"globs": "a"}:
        assert "; " in post("claim", **bad)["error"]
    for words in "claim a --ttl soon", "release --break", "release --to foreign", "claim .ccsfs/x":
        assert shell.attempt(f"ccsfs {words}").code == 2
    assert post("release")["released"][0]["globs"] == ["pointer", "plan.md", "src/*.py"]


def test_a_peers_log_goes_on_once_the_claim_has_ended(workspace):
    holder, peer = workspace.mount(FILES).shell("holder"), workspace.python("peer")
    peer.run("log = open('plan.md', 'ab', 0); log.write(b'before\\n')")
    holder.run("ccsfs claim plan.md")
    assert [peer.errno("log.write(b'during\\n')") for _ in range(2)] == ["ESTALE"] * 2
    assert peer.stderr().count("claimed by holder") == 1
    holder.run("cat plan.md && echo tidy > plan.md && ccsfs release")
    peer.run("log.write(b'after\\n'); log.close()")
    assert workspace.on_disk("plan.md") == "tidy\nafter\n"


def test_a_folder_that_holds_nothing_claimed_is_moved_without_a_walk(workspace):
    noted = workspace.outside / "entered"
    with workspace.patched_daemon(NOTE_FOLDERS.format(noted=str(noted))):
        workspace.mount(FILES | {"node_modules/x/y/z.md": "", "lib/v1.2/deep/notes.md": ""})
    holder, peer = workspace.shell("holder"), workspace.shell("peer")
    holder.run("ccsfs claim src/new.py '**/*.md'")
    peer.run("mv node_modules/x node_modules/w")
    assert "notes.md is claimed" in peer.fails("mv lib/v1.2 lib/v1.3")
    holder.run("ccsfs release; ccsfs claim src/new.py")
    peer.run("mv src source")
    assert noted.read_text().split() == ["lib/v1.2", "lib/v1.2/deep", "src"]


def test_a_fence_heeds_a_reacquire_that_came_after_it_whatever_is_read_next(workspace):
    workspace.mount(FILES)
    shell, program, person = workspace.shell("alice"), workspace.python(), workspace.shell("bob")
    shell.run("ccsfs claim plan.md")
    person.run("ccsfs release --break plan.md")
    shell.run("ccsfs reacquire plan.md; cat plan.md; echo two > plan.md")

    claim(program, "free.txt")
    program.run("__import__('ccsfs').Workspace('.').reacquire('free.txt') and None")
    person.run("ccsfs release --break free.txt")
    program.read("free.txt")
    assert program.write("free.txt", "untold\n") == "EAGAIN"
