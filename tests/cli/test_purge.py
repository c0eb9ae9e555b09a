"""After `ccsfs purge`, no file of the state holds the content, raw or compressed."""

import contextlib
import json
import random
import sqlite3

import pytest
from harness import wait_until

from coordinator.state.contents import digest_of
from coordinator.store.sqlite import chains

SECRET = "token-" + random.Random(1).randbytes(24).hex()
FILLER = "".join(f"setting {number} = {number * 7919 % 1000}\n" for number in range(300))


def query(workspace, read):
    workspace.ccsfs("log", workspace.mountpoint)  # Any reader of the journal brings the database up to date.
    with contextlib.closing(sqlite3.connect(workspace.state_folder / "state.db")) as db:
        db.execute("BEGIN")
        return read(db)


def stored(workspace):
    """{content: its bytes in the store}"""
    sql = "SELECT digest, data FROM contents"
    return query(workspace, lambda db: {chains.read(db, digest): data for digest, data in db.execute(sql).fetchall()})


def is_kept(workspace, text):
    return query(workspace, lambda db: chains.read(db, digest_of(text.encode()))) == text.encode()


def wait_until_packed(workspace):
    wait_until(lambda: not query(workspace, lambda db: db.execute("SELECT 1 FROM raw").fetchall()), 15)


def purge(workspace, path, *flags):
    done = workspace.ccsfs("purge", workspace.mountpoint / path, "--yes", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--json" in flags else done.stdout


def assert_no_trace(workspace, earlier=None):
    """`earlier` is what was stored before the purge. Its frames with the secret must be gone too."""
    assert not [content for content in stored(workspace) if SECRET.encode() in content]
    frames = [data for content, data in (earlier or {}).items() if SECRET.encode() in content]
    for file in filter(lambda file: file.is_file(), workspace.state_folder.iterdir()):
        whole = file.read_bytes()
        assert not [piece for piece in (SECRET.encode(), *frames) if piece[:200] in whole], file.name


@pytest.mark.parametrize("packed", [False, True])
def test_every_trace_goes_and_the_rest_stays(workspace, packed):
    workspace.mount({"first": FILLER + SECRET, "other": "other\n"})
    writer, stale, shell = workspace.python(), workspace.python(), workspace.shell()
    shell.run("echo changed > other; mkdir old; mv first old/keys; mv old conf")
    stale.read("conf/keys")
    writer.read("conf/keys")
    for number in range(30):
        assert writer.replace("conf/keys", f"{number}\n{FILLER}{SECRET}") is None
    shell.run(f"bash -c 'echo {SECRET} >> conf/keys'; cp conf/keys keys.bak; rm keys.bak")
    assert stale.replace("conf/keys", f"draft {SECRET}") == "EAGAIN"
    stale.run("os.unlink(f'conf/keys.{os.getpid()}.tmp')")
    shell.run("cat conf/keys; rm -r conf")
    if packed:
        wait_until_packed(workspace)
    earlier = stored(workspace)
    preview = purge(workspace, "conf/keys", "--dry-run", "--json")
    assert stored(workspace).keys() == earlier.keys()
    report = purge(workspace, "conf/keys", "--json")
    assert report == preview | {"dry_run": False}
    assert (report["contents"], report["drafts"], report["shared_with"], report["exists"]) == (33, 1, [], False)
    assert {"first", "keys.bak"} < set(report["other_names"])
    assert_no_trace(workspace, earlier)
    assert is_kept(workspace, "other\n") and is_kept(workspace, "changed\n")
    assert SECRET not in workspace.ccsfs("why", "--json", workspace.mountpoint).stdout
    workspace.stop()
    assert_no_trace(workspace, earlier)


def test_the_present_file_is_untouched_and_reading_it_stores_nothing(workspace):
    workspace.mount({"config.py": SECRET, "later": "later"})
    reader = workspace.python()
    reader.read("config.py")
    wait_until(lambda: is_kept(workspace, SECRET))
    assert "config.py itself is untouched" in purge(workspace, "config.py")
    workspace.remount()
    reader = workspace.python()
    assert [reader.read("config.py"), reader.read("later")] == [SECRET, "later"]
    wait_until(lambda: is_kept(workspace, "later"))
    assert_no_trace(workspace)


def test_a_purged_file_goes_on_with_whole_versions(workspace):
    shell = workspace.mount().shell()
    shell.run("echo one > log; echo two >> log")
    assert "Purged 2 versions and 0 drafts of log." in purge(workspace, "log")
    shell.run("echo three >> log")
    wait_until(lambda: is_kept(workspace, "one\ntwo\nthree\n"))
    assert not is_kept(workspace, "one\n")


def test_content_of_another_path_stays_until_that_is_purged_too(workspace):
    workspace.mount({"a": SECRET, "b": SECRET}).shell().run("cat a b; rm a b")
    assert "Identical content stays, because it is also that of b." in purge(workspace, "a")
    assert is_kept(workspace, SECRET)
    assert purge(workspace, "b", "--json")["shared_with"] == []
    assert_no_trace(workspace)


def test_a_delta_on_purged_content_is_kept_without_it(workspace):
    writer = workspace.mount().python()
    for text in FILLER + SECRET, FILLER + "clean":
        assert writer.write("keys", text) is None
    assert writer.write("copy", FILLER + "clean") is None
    wait_until_packed(workspace)
    earlier = stored(workspace)
    assert len(earlier[(FILLER + "clean").encode()]) < 100
    assert purge(workspace, "keys", "--json")["shared_with"] == ["copy"]
    assert is_kept(workspace, FILLER + "clean")
    assert_no_trace(workspace, earlier)


def test_a_folder_and_nothing_that_only_shares_a_temporary_name_or_a_prefix(workspace):
    shell = workspace.mount().shell()
    shell.run(f"mkdir -p d/e; echo beside > tmp; mv tmp d.txt; echo {SECRET} > tmp; mv tmp d/e/f; echo next > tmp")
    assert purge(workspace, "d", "--json")["other_names"] == ["tmp"]
    assert_no_trace(workspace)
    assert is_kept(workspace, "beside\n") and is_kept(workspace, "next\n")


def test_a_path_without_history_and_no_path(workspace):
    workspace.mount()
    assert workspace.ccsfs("purge", workspace.mountpoint / "nothing").returncode == 1
    assert workspace.ccsfs("purge", cwd=workspace.root).returncode == 2
