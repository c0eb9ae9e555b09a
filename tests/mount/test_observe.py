"""`mount --observe`: nothing is refused or said, each lost update counts once, and each can be restored."""

import json

import pytest
from harness import NO_STREAMS, PYTHON

from coordinator.state import observe_mode

TEXT = "".join(f"line {number}\n" for number in range(40))
THEIRS, MINE = TEXT.replace("line 5\n", "bob's five\n"), TEXT.replace("line 30\n", "alice's thirty\n")
SAVES = {
    "redirection": 'cat "$MINE" > {path}',
    "line by line": 'while read -r line; do echo "$line"; done < "$MINE" > {path}',
    "cp": 'cp "$MINE" {path}',
    "install": 'install -m 644 "$MINE" {path}',
    "rename onto": 'cp "$MINE" tmp; mv tmp {path}',
    "remove first": 'rm {path}; cp "$MINE" {path}',
    "backup first": 'mv {path} {path}~; cp "$MINE" {path}; rm {path}~',
    "truncate first": 'truncate -s 0 {path}; cat "$MINE" >> {path}',
    "update": f"""{PYTHON} -c 'import sys; open(sys.argv[1], "r+").write(sys.stdin.read())' {{path}} <"$MINE" """,
}


def observed(shell, path=""):
    return json.loads(shell.run(f"ccsfs status --json {path}"))["observed"]


def counts(shell, path=""):
    summary = observed(shell, path)
    return summary["would_refuse"], summary["lost_updates"]


def race(workspace, *paths, settings=None):
    """Alice has read the files, and Bob has changed them since."""
    workspace.mount(dict.fromkeys(paths, TEXT) | (settings or {}), flags=["--observe"])
    (workspace.outside / "mine").write_text(MINE)
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    alice.run(f"MINE={workspace.outside}/mine; cat {' '.join(paths)}")
    bob.run(f"""sed -i "s/^line 5$/bob's five/" {" ".join(paths)}""")
    return alice, bob


def test_each_way_to_save_passes_in_silence_counts_once_and_is_restored(workspace):
    paths = {way: f"{way.replace(' ', '-')}.md" for way in SAVES}
    alice, bob = race(workspace, *paths.values())
    for way, path in paths.items():
        assert alice.run(SAVES[way].format(path=path)) == "", way
        workspace.assert_on_disk(path, MINE)
    summary, status = observed(bob), bob.run("ccsfs status")
    assert summary["lost_by_path"] == dict.fromkeys(paths.values(), 1)
    assert f"{len(paths)} changes would have been refused; {len(paths)} lost updates" in status
    assert summary["events"][0]["restore"] in status
    for event in summary["events"]:
        assert (event["agent"], event["author"]) == ("alice", "bob")
        bob.run(f"(cd /; {event['restore']})")
        assert workspace.on_disk(event["path"]) == THEIRS


@pytest.mark.parametrize("copy", ["yes", "no"])
def test_an_editors_save_counts_once(workspace, copy):
    alice = workspace.mount({"a.md": TEXT}, flags=["--observe"]).shell()
    # With the old time and size, vim's own check sees nothing.
    (workspace.outside / "bob").write_text('t=$(stat -c %y a.md); sed -i "s/^line 5$/five 5/" a.md; touch -d "$t" a.md')
    alice.run(
        f"vim -u NONE -i NONE -n -es -c 'set nocp backupskip= backupcopy={copy} wb' -c '31s/line/row/' "
        f"-c '!CCSFS_AGENT=bob sh {workspace.outside}/bob' -c wq a.md"
    )
    assert "row 30" in workspace.on_disk("a.md") and "five" not in workspace.on_disk("a.md")
    assert counts(alice) == (1, 1)


@pytest.mark.parametrize("save", ["write", "replace"])
def test_an_old_buffer_is_a_lost_update(workspace, save):
    alice = workspace.mount({"a.md": TEXT}, flags=["--observe"]).python()
    bob = workspace.shell("bob")
    alice.read("a.md")
    bob.run("""sed -i "s/^line 5$/bob's five/" a.md""")
    again = f"Path('a.md').read_text(); Path('{'a.md' if save == 'write' else 'tmp'}').write_text({MINE!r})"
    alice.run(again + "; os.rename('tmp', 'a.md')" * (save == "replace"))
    workspace.assert_on_disk("a.md", MINE)
    assert [(event["reason"], event["lost"]) for event in observed(bob)["events"]] == [("old buffer", True)]
    assert alice.stderr() == ""


def test_what_destroys_nothing_is_no_lost_update_and_honest_work_is_not_counted(workspace):
    allowed = {"ccsfs.toml": '[[files]]\nmatch = "free.md"\non_stale = "allow"\n'}
    alice, bob = race(workspace, "same.md", "moved.md", "honest.md", "free.md", "gone.md", settings=allowed)
    (workspace.outside / "theirs").write_text(THEIRS)
    alice.run(f"cp {workspace.outside}/theirs same.md; mv moved.md there.md; echo x > free.md")
    alice.run("sed -i s/line/row/ honest.md same.md")
    assert counts(bob) == (2, 0)
    alice.run("rm gone.md")
    assert counts(bob, "gone.md") == (1, 1)


def test_two_writers_at_once_and_a_file_replaced_under_its_writer_meet_no_error(workspace):
    workspace.mount({"a.md": TEXT, "b.md": TEXT}, flags=["--observe"])
    alice, bob = workspace.python("alice"), workspace.python("bob")
    alice.run("a = open('a.md', 'w'); a.write('alice\\n'); a.flush(); b = open('b.md', 'r+'); b.read()")
    assert bob.write("a.md", "bob\n") is bob.replace("b.md", "bob\n") is None
    alice.run("a.write('more\\n'); a.close(); b.write('late\\n'); b.close()")
    assert workspace.on_disk("b.md") == "bob\n"
    assert alice.stderr() == bob.stderr() == ""
    assert {event["path"] for event in observed(workspace.shell())["events"]} == {"a.md", "b.md"}


def test_a_file_removed_behind_the_mount_during_a_save_meets_no_error(workspace):
    with workspace.patched_daemon(NO_STREAMS + "; tuning.STAGED_SECONDS = 3600"):
        alice = workspace.mount({"a.md": TEXT}, flags=["--observe"]).python()
    alice.run("a = open('a.md', 'w'); a.write('alice\\n'); a.flush()")
    (workspace.disk / "a.md").unlink()
    alice.run("a.close()")
    assert (workspace.on_disk("a.md"), counts(workspace.shell())) == (None, (1, 0))


def test_the_count_outlives_a_crash_and_a_renamed_folder_and_the_next_mount_guards(workspace):
    alice, bob = race(workspace, "docs/a.md", "b.md")
    alice.run('cp "$MINE" docs/a.md; mv docs notes')
    assert observe_mode.REASON in bob.run("ccsfs log notes/a.md")
    workspace.kill()
    workspace._flags = ()
    workspace.remount()
    alice = workspace.shell("alice")
    assert "While observing: 1 change would have been refused; 1 lost update." in alice.run("ccsfs status")
    alice.run(observed(alice)["events"][0]["restore"])
    assert workspace.on_disk("notes/a.md") == THEIRS
    alice.fails("echo mine > b.md")


def test_the_sums_include_what_is_no_longer_listed(workspace):
    with workspace.patched_daemon("from coordinator.state import observe_mode; observe_mode.MOST_OBSERVATIONS = 2"):
        alice, _ = race(workspace, *(f"{number}.md" for number in range(5)))
    alice.run('for path in *.md; do cp "$MINE" $path; done')
    workspace.remount()
    shell = workspace.shell()
    assert (counts(shell), len(observed(shell)["events"])) == ((5, 5), 2)


def test_workers_that_all_add_one_are_each_counted(workspace):
    workspace.mount({"count": "0"}, flags=["--observe"])
    workers = [workspace.python(name) for name in "abc"]
    for _ in range(2):
        for worker, count in [(worker, int(worker.read("count"))) for worker in workers]:
            assert worker.write("count", str(count + 1)) is None
    shell = workspace.shell()
    assert (workspace.on_disk("count"), counts(shell)) == ("2", (4, 0))
    assert "4 stale saves wrote the very bytes" in shell.run("ccsfs status")


def test_git_may_wipe_a_peers_work_and_each_file_is_counted(workspace):
    workspace.mount({"a.md": TEXT, "b.md": TEXT}, git=True, flags=["--observe"])
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    bob.run("sed -i s/line/row/ a.md; echo new > new.md")
    assert alice.run("git reset -q --hard; git clean -qf") == ""
    assert observed(alice)["lost_by_path"] == {"a.md": 1, "new.md": 1}
    assert counts(alice) == (2, 2)


def test_a_write_by_the_api_past_an_open_save_counts_as_one_on_the_mount_does(workspace):
    workspace.mount({"f": TEXT}, flags=["--observe"])
    bob, alice = workspace.python("bob"), workspace.python("alice")
    bob.run(f"Path('f').read_text(); f = open('f', 'w'); f.write({THEIRS!r}); f.flush(); os.fsync(f.fileno())")
    alice.run(f"import ccsfs; ws = ccsfs.Workspace(); ws.read('f'); ws.write('f', {MINE!r}); None")
    assert (workspace.on_disk("f"), observed(workspace.shell())["would_refuse"]) == (MINE, 1)
