"""How a folder becomes a host and stops being one, and what the database keeps."""

import os
import pty
import subprocess
import sys
from pathlib import Path

from database import url_for
from harness import CCSFS, wait_until


def test_a_folder_with_other_content_joins_once_that_is_shown_and_loses_nothing(cluster):
    a = cluster.host().join({"same": "s\n", "differs": "theirs\n", "kind": "file\n", "only-there": "t\n", "was": "x"})
    a.shell().run("rm was; mkdir d; echo f > d/f; mv d moved")
    b = cluster.host()
    b.put({"same": "s\n", "differs": "mine\n", "kind/inner": "i\n", "was": "mine too\n", "d/own": "o\n"})
    before = b.tree()
    done = b.try_to_mount(*b.flags)
    assert done.returncode == 1 and b.tree() == before and "--join" in done.stderr
    listed = ["differs: differs", "differs: kind", "only here: d/own", "only here: kind/inner", "only here: was"]
    assert done.stderr.splitlines()[:-1] == [f"ccsfs: {line}" for line in listed]
    b.join(flags=["--join"])
    a.gets("was", "mine too\n")
    a.gets("d/own", "o\n")
    cluster.assert_agreed()
    assert b.on_disk("differs") == "theirs\n"
    [aside] = (b.state_folder / "set-aside").iterdir()
    assert (aside / "differs").read_text() + (aside / "kind/inner").read_text() == "mine\ni\n"


def test_a_workspace_moves_over_with_its_history_and_a_host_can_leave(cluster):
    a = cluster.host().mount({".gitignore": ".env\n", "d/f": "1\n", "gone": "gone\n"})
    a.shell("alice").run("echo 2 > d/f; echo 3 >> d/f; mv d e; rm gone; echo hidden > .env")
    a.stop()
    a.join()
    b = cluster.host().join()
    assert [(one["version"], one["agent"]) for one in b.ask("log", "e/f")["versions"]][:2] == [
        (3, "alice@a"),
        (2, "alice@a"),
    ]
    assert b.shell().run("ccsfs show e/f@1; ccsfs restore gone > /dev/null; cat e/f") == "1\n2\n3\n"
    a.gets("gone", "gone\n")
    assert b"hidden\n" not in cluster.stored().replace(b"echo hidden", b"")

    b.stop()
    assert "--leave" in b.try_to_mount().stderr
    assert f"belongs to the workspace {cluster.workspace}" in b.try_to_mount("--store", b.wire.url).stderr
    b.mount(flags=["--leave"]).shell().run("echo alone > new")
    assert "shared" not in b.ask("status") and a.on_disk("new") is None


def test_the_import_shows_its_progress_and_refuses_what_is_too_big(cluster):
    a = cluster.host()
    a.put({"f": "1", "big": bytes(17 << 20)})
    done = a.try_to_mount(*a.flags)
    assert done.returncode == 1 and "too big: big" in done.stderr and "share = false" in done.stderr
    a.put({"ccsfs.toml": '[[files]]\nmatch = "big"\nshare = false\n'})
    terminal, its_end = pty.openpty()
    environment = a.environment | {"CCSFS_STORE": a.wire.url}
    command = [CCSFS, "mount", "--workspace", cluster.workspace, a.folder, a.mountpoint]
    subprocess.run(command, env=environment, stderr=its_end, check=True)
    assert f"Importing  [{'#' * 30}] 2/2" in os.read(terminal, 1 << 16).decode()
    os.close(terminal)
    os.close(its_end)


def test_no_password_is_shown(cluster):
    a, database = cluster.host(), cluster.database
    database.sql("DROP ROLE IF EXISTS guarded; CREATE ROLE guarded SUPERUSER LOGIN PASSWORD 'right-horse'")
    good = url_for(database.folder, "guarded:right-horse")
    bad = [
        good.replace("right", "wrong"),
        "postgresql://u:wrong@horse@h/d",
        "postgresql://u:horse/x@h/d",
        f"{good}?horse",
    ]
    for url in *bad, "postgresql://u:%horse@h/d", "mysql://u:horse@h/d":
        done = a.try_to_mount("--store", url)
        assert done.returncode in (1, 2) and len(done.stderr.splitlines()) == 1 and "horse" not in done.stderr
    said = a.try_to_mount("--store", url_for(database.folder, "guarded:guard")).stderr
    assert 'password authentication failed for user "guarded"' in said
    a.needs_command_line = True
    a.mount({"f": "1"}, flags=[f"--store={good}?sslpassword=horse", "--workspace", cluster.workspace])
    assert f"guarded:{'*' * 11}@" in (listed := Path(f"/proc/{a.daemon.pid}/cmdline").read_text())
    shell = a.shell()
    shell.run(f"bash -c ': {good}; echo 2 > f; sleep 30' &")
    wait_until(lambda: b"2\n" in cluster.stored())
    shown = shell.run("ccsfs status; ccsfs status --json; ccsfs log --json")
    assert "postgresql://guarded@" in shown
    assert "horse" not in shown + listed + a.log() and b"horse" not in cluster.stored()


def test_a_database_of_another_format_or_another_past_is_refused(cluster):
    a, database = cluster.host().join({"f": "1"}), cluster.database
    a.shell().run("echo 2 > f")
    a.stop()
    database.sql("UPDATE ccsfs.format SET number = 2")
    try:
        assert "has format 2 and this ccsfs knows 1" in a.try_to_mount(*a.flags).stderr
    finally:
        database.sql("UPDATE ccsfs.format SET number = 1")
    space = "(SELECT id FROM ccsfs.workspaces WHERE name = %s)"
    database.sql(f"DELETE FROM ccsfs.commits WHERE position > 1 AND workspace = {space}", cluster.workspace)
    assert "as after a restore" in a.try_to_mount(*a.flags).stderr
    assert a.on_disk("f") == "2\n"


def test_old_history_leaves_the_database_and_a_host_that_was_away_still_catches_up(cluster):
    files = {"ccsfs.toml": '[history]\nkeep = "1s"\n', "f": "first\n", "d/g": "g\n", "gone": "removed\n", "log": "a\n"}
    a, b = cluster.pair(files)
    b.stop()
    a.shell().run("echo second > f; echo third > f; mv d e; rm gone; echo b >> log; echo c >> log")
    wait_until(
        lambda: not any(text in cluster.stored() for text in (b"first\n", b"second\n", b"removed\n", b"gone")), 20
    )
    b.put({"own": "made while away\n"})
    b.remount()
    c = cluster.host().join()
    a.gets("own", "made while away\n")
    cluster.assert_agreed()
    assert c.on_disk("log") == "a\nb\nc\n"
    assert {host.ask("log", "f")["versions"][0]["version"] for host in (a, b, c)} == {3}
    assert [host.ask("replay", "--check")["violation"] for host in (a, b, c)] == [None] * 3


def test_a_purge_reaches_the_database_and_every_host(cluster):
    a, b = cluster.pair({"keys": "none\n"})
    a.shell().run("sh -c 'echo hunter2 > keys; echo more >> keys'; mv keys renamed; echo clean > renamed")
    b.gets("renamed", "clean\n")
    assert b"hunter2" in cluster.stored()
    a.shell().run("ccsfs purge renamed")
    assert b"hunter2" not in cluster.stored()
    wait_until(lambda: not any(b"hunter2" in path.read_bytes() for path in b.state_folder.glob("state.db*")), 20)
    assert b.ccsfs("show", "renamed@2", cwd=b.mountpoint).returncode == 1
    assert cluster.host().join().on_disk("renamed") == "clean\n"


def test_a_mount_without_a_store_does_not_load_the_driver():
    code = "import sys, ccsfs.daemon.serve; assert not {'psycopg', 'ccsfs.cluster'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
