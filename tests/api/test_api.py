"""The Python API on a real mount: reading, writing, compare-and-swap and publishing."""

import json
import os
import stat
import subprocess
import sys

import pytest
from harness import PYTHON
from users import become_ordinary

import ccsfs
from coordinator.rules.model import KEPT_BYTES

LINES = "".join(f"line {number}\n" for number in range(20))


def agents(workspace, *names, **options):
    return [ccsfs.Workspace(workspace.mountpoint, name, **options) for name in names]


def refused(kind, call, *arguments, **keywords):
    with pytest.raises(ccsfs.Error) as raised:
        call(*arguments, **keywords)
    assert type(raised.value) is kind, raised.value
    return raised.value


def test_names_in_one_process_have_views_of_their_own(workspace):
    alice, bob = agents(workspace.mount({"plan.md": "first\n"}), "alice", "bøb & co")
    assert (alice.read("plan.md").text, bob.read("plan.md").version) == ("first\n", 1)
    written = bob.write("plan.md", "bob's\n", why="a better plan")
    stale = refused(ccsfs.Stale, alice.write, "plan.md", "alice's\n")
    assert (stale.path, stale.seen_version, stale.version, stale.author) == ("plan.md", 1, 2, "bøb & co")
    assert str(stale).endswith(stale.remedy) and stale.facts["draft"]
    assert workspace.shell().run("cat plan.md") == "bob's\n"
    assert "alice's" in workspace.shell("alice").run("ccsfs why --json plan.md")
    latest = bob.request("GET", "/log", path="plan.md")["versions"][0]
    assert (latest["agent"], latest["reason"], latest["commit"]) == ("bøb & co", "a better plan", written.commit)
    again = alice.reacquire("plan.md")
    assert again.diff.endswith("-first\n+bob's\n") and (again.seen_version, again.file.text) == (1, "bob's\n")
    assert alice.write("plan.md", "both\n").version == 3
    assert alice.request("GET", "/log", path="plan.md")["versions"][0]["reason"] is None


def test_the_mount_and_the_api_guard_against_each_other(workspace):
    [alice], shell = agents(workspace.mount({"a": "a\n"}), "alice"), workspace.shell("bob")
    shell.fails("cat new/file")
    shell.run("cat a; echo mine > b")
    assert refused(ccsfs.Stale, alice.write, "b", "x").reason == "unread work"
    assert refused(ccsfs.Stale, alice.delete, "b").author == "bob"
    alice.atomic_publish({"a": "longer than it was\n", "new/file": "new\n"})
    assert "by alice" in shell.fails("echo x > a")
    assert shell.run("cat a new/file") == "longer than it was\nnew\n"
    workspace.put({"a": "foreign\n"})
    assert refused(ccsfs.Stale, alice.write, "a", "x").author == "foreign"
    shell.run("rm new/file")
    assert refused(ccsfs.Stale, alice.write, "new/file", "x").reason == "deleted"
    alice.write("new/file", "back")


def test_a_process_shares_its_view_between_the_api_and_the_mount(workspace):
    program = workspace.mount({"a": "a\n"}).python()
    program.run("import ccsfs; ccsfs.Workspace().read('a')")
    workspace.put({"a": "b\n"})
    assert program.write("a", "c\n") == "EAGAIN"
    program.read("a")
    assert program.run("ccsfs.Workspace().write('a', 'c').version") == 3


def test_a_file_that_is_being_written_is_busy(workspace):
    [alice], writer = agents(workspace.mount({"a": "a\n"}), "alice"), workspace.python("bob")
    writer.run("file = open('a', 'w'); file.write('half'); file.flush()")
    alice.reacquire("a")
    assert refused(ccsfs.Busy, alice.write, "a", "x").author == "bob"
    assert workspace.on_disk("a") == "half"


def test_an_old_buffer_is_refused_until_reacquired(workspace):
    alice, bob = agents(workspace.mount({"a": LINES}), "alice", "bob")
    with workspace.patched_daemon("from coordinator import tuning; tuning.REAL_LOOK_SECONDS = 3600.0"):
        workspace.remount()
    old = alice.read("a").text
    bob.write_cas("a", lambda data: data.replace(b"line 3\n", b"bob's three\nand more\n"))
    alice.read("a")
    assert refused(ccsfs.Stale, alice.write, "a", old + "end\n").reason == "old buffer"
    alice.reacquire("a")
    alice.write("a", old + "end\n")


def test_on_stale_holds_for_a_write_and_never_for_a_stated_version(workspace):
    settings = "".join(f'[[files]]\nmatch = "{how}"\non_stale = "{how}"\n' for how in ("merge", "allow"))
    alice, bob = agents(workspace.mount({"ccsfs.toml": settings, "merge": LINES, "allow": LINES}), "alice", "bob")
    for name in "merge", "allow":
        alice.read(name)
        bob.write_cas(name, lambda data: b"top\n" + data)
        refused(ccsfs.Stale, alice.write_cas_at, name, 1, "x")
    assert "not merged" in str(refused(ccsfs.Stale, alice.write, "merge", "other top\n" + LINES))
    assert alice.write("merge", LINES + "end\n").merged
    assert alice.write("merge", LINES + "end\nagain\n").merged
    assert workspace.on_disk("merge") == f"top\n{LINES}end\nagain\n"
    assert not alice.write("allow", "mine").merged and workspace.on_disk("allow") == "mine"


def test_a_read_can_insist_that_nothing_has_changed(workspace):
    [alice], [bob] = agents(workspace.mount({"a": "1"}), "alice", raise_if_changed=True), agents(workspace, "bob")
    assert alice.read("a") == alice.read("a")
    refused(ccsfs.NotFound, alice.read, "b")
    bob.atomic_publish({"a": "2", "b": "new"})
    for _ in range(2):
        assert refused(ccsfs.Stale, alice.read, "a").version == 2
    assert "created since you found it missing" in str(refused(ccsfs.Stale, alice.read, "b"))
    alice.reacquire("a")
    assert alice.read("a").text == "2"
    bob.delete("a")
    assert refused(ccsfs.Stale, alice.read, "a").reason == "deleted"
    assert alice.reacquire("a").file is None


def test_write_cas_at(workspace):
    alice, bob = agents(workspace.mount(), "alice", "bob")
    assert alice.write_cas_at("a", 0, "one").version == 1
    assert refused(ccsfs.Stale, bob.write_cas_at, "a", 0, "x").version == 1
    assert bob.write_cas_at("a", 1, "two").version == 2
    assert refused(ccsfs.Stale, alice.write_cas_at, "a", 1, "x").seen_version == 1
    assert refused(ccsfs.Stale, alice.write_cas_at, "a", 9, "x").seen_version == 9
    assert alice.write_cas_at("a", 2, "two").commit is None
    alice.delete("a")
    assert bob.write_cas_at("a", 0, "anew").version == 4


def test_a_version_that_was_amended_is_not_the_one_that_was_read(workspace):
    [alice], writer = agents(workspace.mount(), "alice"), workspace.python("bob")
    writer.run("fd = os.open('a', os.O_WRONLY | os.O_CREAT); os.write(fd, b'one'); os.fsync(fd)")
    first = alice.read("a")
    writer.run("os.write(fd, b' two'); os.close(fd)")
    assert refused(ccsfs.Stale, alice.write_cas_at, "a", first.version, "x").version == first.version
    alice.read("a")
    refused(ccsfs.Stale, alice.write_cas_at, "a", first, "x")


def test_write_cas_is_bounded_and_keeps_only_its_last_draft(workspace):
    alice, bob = agents(workspace.mount({"n": "0"}), "alice", "bob")

    def overtaken(data):
        bob.write_cas("n", lambda data: data + b"!")
        return data + b"?"

    assert refused(ccsfs.RetriesExhausted, alice.write_cas, "n", overtaken, attempts=3).author == "bob"
    assert workspace.on_disk("n") == "0!!!"
    assert "0!!?" in json.dumps(alice.request("GET", "/why"))
    refused(ccsfs.NotFound, alice.write_cas, "new", bytes.upper)
    alice.write_cas("new", bytes.upper, default="a")
    for call, argument in (alice.write_cas, lambda _: None), (alice.write, None), (alice.write, 5):
        with pytest.raises(TypeError):
            call("new", argument)
    assert workspace.on_disk("new") == "A"


def test_a_publish_lands_whole_or_not_at_all(workspace):
    alice, bob = agents(workspace.mount({"a": "a", "b": "b", "c": "c", "rule": "1"}), "alice", "bob")
    files = {name: alice.read(name) for name in ("a", "b", "c", "rule")}
    bob.atomic_publish({"c": "bob's", "rule": "2"})
    writes = {"a": "A", "b": None, "d/e/f": "F"}
    assert refused(ccsfs.Stale, alice.atomic_publish, writes | {"c": "C"}).path == "c"
    assert refused(ccsfs.Stale, alice.atomic_publish, writes, reads=["rule"]).path == "rule"
    assert refused(ccsfs.Stale, alice.atomic_publish, writes, expected={"rule": files["rule"]}).path == "rule"
    assert "that you have read" in str(refused(ccsfs.Stale, bob.atomic_publish, {}, reads=["a"]))
    refused(ccsfs.BadRequest, alice.atomic_publish, {"a": "1", "./a": "2"})
    refused(ccsfs.BadRequest, alice.atomic_publish, {"x": "1", "x/y": "2"})
    assert sorted(os.listdir(workspace.disk)) == ["a", "b", "c", "rule"] and workspace.on_disk("a") == "a"
    published = alice.atomic_publish(writes, expected={"rule": 2, "a": 1, "nothing": 0})
    assert published.versions == {"a": 2, "b": 2, "d/e/f": 1}
    assert [workspace.on_disk(name) for name in writes] == list(writes.values())
    logged = alice.request("GET", "/log", commit=published.commit)["versions"]
    assert set(writes) <= {version["path"] for version in logged}


def test_any_bytes_and_any_name_travel_whole(workspace):
    [alice] = agents(workspace.mount(), "alice")
    name = os.fsdecode(b"odd \xff\n?&%+")
    for data in b"", b"\xef\xbb\xbfa\r\nb", "é".encode("utf-16"), bytes(range(256)), b"\1" * KEPT_BYTES:
        alice.write(name, data)
        assert alice.read(name).data == (workspace.disk / name).read_bytes() == data
    assert "through the mount" in str(refused(ccsfs.BadRequest, alice.write, name, b"x" * (KEPT_BYTES + 1)))
    workspace.put({"big": b"x" * (KEPT_BYTES + 1)})
    refused(ccsfs.BadRequest, alice.read, "big")


def test_modes_are_kept_and_new_files_follow_the_umask(workspace):
    program = workspace.mount({"tool": "old"}).python()
    (workspace.disk / "tool").chmod(0o750)
    program.run("import ccsfs; os.umask(0o077); ccsfs.Workspace().atomic_publish({'tool': 'new', 'key': 'secret'})")
    assert [stat.S_IMODE((workspace.disk / name).stat().st_mode) for name in ("tool", "key")] == [0o750, 0o600]


def test_no_path_leaves_the_workspace(workspace):
    (workspace.outside / "file").write_text("outside")
    workspace.put({"sub/file": "inside"})
    out = {"abs": workspace.outside, "rel": "../outside", "sub/up": "../../outside", "control": "sub/../.ccsfs"}
    inside = {"link": "sub/file", "sub/back": "..", "whole": workspace.mountpoint / "sub", "loop": "loop"}
    for name, target in (out | inside).items():
        (workspace.disk / name).symlink_to(target)
    os.mkfifo(workspace.disk / "pipe")
    [alice] = agents(workspace.mount(), "alice")
    for call in alice.read, alice.delete, lambda path: alice.write(path, "x"):
        for path in *(f"{name}/file" for name in out), "../outside/file", workspace.outside / "file":
            refused(ccsfs.Forbidden, call, path)
        for path in ".ccsfs/why", "loop/x", "pipe", "sub", "", "sub/file/x", "a\0", "x" * 300:
            refused(ccsfs.BadRequest, call, path)
    assert [path.read_text() for path in workspace.outside.iterdir()] == ["outside"]
    for path in "link", "whole/file", "sub/back/link", "sub/../link", workspace.mountpoint / "link":
        assert alice.read(path).path == "sub/file"
    alice.write("link", "through")
    alice.delete("link")
    assert workspace.on_disk("sub/file") == "through" and not (workspace.disk / "link").is_symlink()


def test_paths_start_at_the_given_folder(workspace):
    workspace.mount({"sub/a": "a", "top": "top"})
    inside = ccsfs.Workspace(workspace.mountpoint / "sub", "alice")
    assert [inside.read(path).path for path in ("a", "../top")] == ["a", "../top"]
    assert inside.atomic_publish({"b": "b"}).versions == {"b": 1} and workspace.on_disk("sub/b") == "b"
    refused(ccsfs.Unavailable, ccsfs.Workspace, workspace.outside)
    refused(ccsfs.BadRequest, ccsfs.Workspace, workspace.mountpoint, "foreign")


def test_views_and_the_object_outlive_the_daemon(workspace):
    alice, bob = agents(workspace.mount({"a": "a"}), "alice", "bob")
    alice.read("a")
    bob.write("a", "b")
    workspace.kill()
    assert "has died" in str(refused(ccsfs.Unavailable, alice.read, "a"))
    workspace.remount()
    assert refused(ccsfs.Stale, alice.write, "a", "c").seen_version == 1
    assert bob.write("a", "c").version == 3


def test_importing_the_package_costs_nothing_and_the_api_little():
    code = "import sys; before = {*sys.modules}; import ccsfs; print(*{*sys.modules} - before); ccsfs.Workspace"
    code += "; print(*sys.modules)"
    first, then = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert first == "ccsfs"
    assert not {"trio", "asyncio", "pyfuse3", "msgspec", "coordinator"} & set(then.split())


def test_derived_and_untouched_files_can_be_relied_on_too(workspace):
    workspace.mount({".gitignore": "out\nnode_modules\n", "out/x": "0", "node_modules/x": "0"}, git=True)
    alice, bob = agents(workspace, "alice", "bob")
    for path in "out/x", "node_modules/x":
        alice.read(path)
        alice.atomic_publish({"a": path}, reads=[path])
        bob.write_cas(path, lambda data: data + b"1")
        refused(ccsfs.Stale, alice.atomic_publish, {"a": "x"}, reads=[path])
        assert workspace.shell().run(f"cat {path}") == "01"
    alice.read("out/x")
    bob.write("out/x", "bob")
    refused(ccsfs.Stale, alice.write, "out/x", "2")
    alice.write("node_modules/x", "2")


def test_a_read_only_file_is_not_written_for_an_ordinary_user(workspace):
    workspace.put({"a": "kept"})
    (workspace.disk / "a").chmod(0o444)
    shell = workspace.shell(cwd=workspace.root)
    become_ordinary(shell, workspace)
    shell.run("ccsfs mount folder mountpoint")
    output = shell.fails(f"""{PYTHON} -c 'import ccsfs; ccsfs.Workspace("mountpoint").write("a", "x")'""")
    assert "Forbidden: a was not saved (it is read-only)" in output and workspace.on_disk("a") == "kept"


def test_under_txn_the_api_does_not_reach_the_live_files(workspace):
    shell = workspace.mount({"a": "1"}).shell()
    for call in "read('a')", "write('a', '2')":
        code = f"import ccsfs; ccsfs.Workspace('{workspace.mountpoint}', 'other').{call}"
        assert "runs in a transaction" in shell.fails(f'ccsfs txn -- {PYTHON} -c "{code}"')
    assert workspace.on_disk("a") == "1"


def test_a_refused_publish_keeps_every_member(workspace):
    alice, bob = agents(workspace.mount(dict.fromkeys("abcd", LINES)), "alice", "bob")
    for path in "abcd":
        alice.read(path)
    for path in "ab":
        bob.write(path, bob.read(path).text + "bob\n")
    writes = dict.fromkeys(["a", "b", "c", "new"], "alice\n" + LINES) | {"d": None}
    facts = refused(ccsfs.Stale, alice.atomic_publish, writes).facts
    assert (facts["path"], facts["drafts"]) == ("a", ["b", "c", "new"])
    assert facts["dropped"] == [{"path": "d", "change": "removed"}]
    for path in "a", "b", "c", "new":
        assert alice.request("POST", "/merge", path=path)["merged"]
        assert workspace.on_disk(path) == "alice\n" + LINES + "bob\n" * (path in "ab")


def test_a_stream_hears_of_a_foreign_edit_to_a_file_that_was_read_long_ago(workspace):
    files = {f"far/{number}": "old" for number in range(130)}
    (alice,) = agents(workspace.mount(files), "alice")
    for path in files:
        alice.read(path)
    changes = alice.changes(wait=20)
    workspace.put({"far/0": "edited"})
    assert next(iter(changes)).path == "far/0"


def test_each_name_tries_and_commits_its_own_work(workspace):
    alice, bob = agents(workspace.mount({"a": LINES}, git=True), "alice", "bob")
    alice.write("a", alice.read("a").text.replace("line 1\n", "alice\n"))
    bob.write("a", bob.read("a").text.replace("line 2\n", "bob\n"))
    done = bob.try_command(["sh", "-c", "head -3 a; exit 4"])
    assert (done.returncode, done.stdout) == (4, "line 0\nline 1\nbob\n")
    assert "1 file changed" in alice.commit("-hers", ["a"])
    assert workspace.shell().run("git show HEAD:a | head -3") == "line 0\nalice\nline 2\n"
    assert "that of bob" in str(refused(ccsfs.Rejected, alice.commit, "again"))
    refused(ccsfs.BadRequest, alice.commit, "his", agents=["bob"], branch="a..b")
