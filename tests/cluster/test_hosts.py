"""Two hosts at work, while the database is within reach."""

import sqlite3
from contextlib import closing

from harness import NO_STREAMS, wait_until
from hosts import DEAF


def versions(host, path):
    return [(one["version"], one["agent"]) for one in host.ask("log", path)["versions"]]


def test_every_kind_of_change_reaches_the_other_host(cluster):
    a, b = cluster.pair({"plan.md": "one\n", "src/x.py": "x\n", "src/deep/y.py": "y\n", "old": "old\n"})
    alice, bob = a.shell("alice"), b.shell("bob")
    assert bob.run("cat plan.md src/deep/y.py; ls; cd src") == "one\ny\nold\nplan.md\nsrc\n"
    alice.run("cat plan.md; echo two > plan.md; sed -i s/x/z/ src/x.py; mv src lib; rm old; mkdir -p e/mpty")
    alice.run(
        "ln -s plan.md link; chmod 750 lib/x.py e; touch nothing; printf '\\0\\1' > $'b\\xff\\n'; ln lib/x.py hard"
    )
    alice.run("mkdir closed; echo in > closed/f; chmod 555 closed; mkdir turns; rmdir turns; echo file > turns")
    alice.run("cp -a lib copy; setfacl -m u::r copy/deep/y.py")
    cluster.assert_agreed()
    assert set(b.tree()) >= {"lib/deep/y.py", "e/mpty", "link", "nothing", "hard", "closed/f", "turns"}
    wait_until(lambda: bob.attempt("cat x.py ../link; ls ..").output.startswith("z\ntwo\n"))
    bob.run("echo three >> ../plan.md; echo mine > x.py; rm -r deep")
    cluster.assert_agreed()
    assert a.on_disk("hard") == "z\n"
    assert versions(a, "plan.md")[:2] == [(3, "bob@b"), (2, "alice")]
    assert versions(b, "plan.md")[:2] == [(3, "bob"), (2, "alice@a")]
    assert bob.run("ccsfs show ../plan.md@1") == "one\n"


def test_a_stale_write_is_refused_at_open_though_no_notification_came(cluster):
    a, b = cluster.host().join({"plan.md": "one\n", "gone": "x\n"}), cluster.host().join(patch=DEAF)
    alice, bob = a.python("alice"), b.python("bob")
    assert bob.read("plan.md") == alice.read("plan.md")
    assert alice.write("plan.md", "saved and acknowledged\n") is None
    assert b"saved and acknowledged" in cluster.stored()
    assert b.on_disk("plan.md") == "one\n"
    assert bob.errno("open('plan.md', 'w')") == "EAGAIN"
    assert "plan.md changed since you read it (v1 to v2, by alice@a" in bob.stderr()
    assert bob.read("plan.md") == "saved and acknowledged\n"

    assert alice.write("plan.md", "three\n") is None
    assert bob.replace("plan.md", "mine\n") == "EAGAIN"
    assert alice.write("new", "hers\n") is None
    assert bob.errno("open('new', 'x')") == "EEXIST"
    assert alice.write("newer", "hers\n") is None
    assert bob.write("newer", "his\n") == "EAGAIN"
    bob.read("gone")
    alice.run("os.unlink('gone')")
    assert bob.write("gone", "again\n") == "EAGAIN"
    assert (b.on_disk("plan.md"), b.on_disk("newer"), b.on_disk("gone")) == ("three\n", "hers\n", None)


def test_an_open_rewrite_shuts_the_other_hosts_out_and_shows_in_their_status(cluster):
    a, b = cluster.pair({"out": "old\n"})
    alice, bob = a.python("alice"), b.python("bob")
    alice.run("f = open('out', 'w'); f.write('so far\\n'); f.flush()")
    assert bob.write("out", "mine\n") == "EAGAIN"
    assert "out is being written by alice@a" in bob.stderr()
    shared = b.shared()
    assert [(one["path"], one["agent"]) for one in shared["grants"]] == [("out", "alice@a")]
    assert shared["hosts"] == [{"host": "a", "connected": True}, {"host": "b", "connected": True}]
    b.gets("out", "so far\n")
    alice.run("f.write('the end\\n'); f.close()")
    b.gets("out", "so far\nthe end\n")
    wait_until(lambda: bob.read("out").endswith("end\n"))
    assert bob.write("out", "mine\n") is None


def test_appends_and_counts_from_both_hosts_all_land(cluster):
    hosts = cluster.pair({"count": "0"})
    workers = [host.python(f"{host.name}{n}") for host in hosts for n in range(2)]
    work = """
kept = open('log', 'a', buffering=1)
for n in range(15):
    kept.write(f'{os.environ["CCSFS_AGENT"]} kept {n}\\n')
    with open('log', 'a') as log:
        log.write(f'{os.environ["CCSFS_AGENT"]} once {n}\\n')
    while True:
        try:
            Path('count').write_text(str(int(Path('count').read_text()) + 1))
            break
        except OSError as problem:
            assert problem.errno in (errno.EAGAIN, errno.ESTALE)
kept.close()
"""
    for worker in workers:
        worker.send(work)
    assert [worker.receive()[1] for worker in workers] == [None] * 4
    cluster.assert_agreed()
    assert hosts[0].on_disk("count") == "60"
    lines = [f"{name} {how} {n}" for name in ("a0", "a1", "b0", "b1") for how in ("kept", "once") for n in range(15)]
    assert sorted(hosts[0].on_disk("log").splitlines()) == sorted(lines)
    assert workers[0].read("log") == workers[3].read("log") == hosts[0].on_disk("log")


def test_what_git_ignores_stays_on_its_host_even_where_there_is_no_repository(cluster):
    a = cluster.host()
    a.put({"dist/tracked.js": "1\n", "package.json": "{}"})
    a.join({".gitignore": "", "ccsfs.toml": '[[files]]\nmatch = "wanted.log"\nshare = true\n'}, git=True)
    a.shell().run("printf '.env\\nprivate.md\\nmine.yaml\\n*.log\\ndist/\\n' > .gitignore")
    b = cluster.host().join()
    for host in a, b:
        secret = f"secret of {host.name}"
        shell = host.shell("me")
        shell.run(
            f"mkdir -p node_modules/p; echo {secret} | tee .env private.md mine.yaml x.log dist/x node_modules/p/i"
        )
        shell.run(f"sqlite3 own.data 'create table t (x); insert into t values (\"{secret}\")'")
        shell.run(f"cp /bin/true program; echo {host.name} >> wanted.log; echo {host.name} >> dist/tracked.js")
    a.gets("dist/tracked.js", "1\na\nb\n")
    assert a.on_disk("wanted.log") == b.on_disk("wanted.log") == "a\nb\n"
    assert b"secret of" not in cluster.stored() and b"\x7fELF" not in cluster.stored()
    for host in a, b:
        assert (
            host.on_disk(".env")
            == host.on_disk("private.md")
            == host.on_disk("mine.yaml")
            == f"secret of {host.name}\n"
        )
        with closing(sqlite3.connect(host.folder / "own.data")) as db:
            assert db.execute("SELECT x FROM t").fetchall() == [(f"secret of {host.name}",)]
    assert not (b.disk / ".git").exists()


def test_folders_take_local_files_along_and_cross_the_border(cluster):
    a, b = cluster.pair({".gitignore": "*.log\nscratch*/\n", "d/f": "f\n", "e/g": "g\n", "r/h": "h\n"})
    b.shell().run("echo own > d/x.log; echo own > r/x.log")
    a.shell().run("mv d moved; rm -r r; mv e scratch; mkdir scratch2; echo new > scratch2/n; mv scratch2 arrived")
    assert b"new\n" in cluster.stored()
    b.gets("arrived/n", "new\n")
    assert set(b.tree()) == {".gitignore", "moved", "moved/f", "moved/x.log", "r", "r/x.log", "arrived", "arrived/n"}
    assert a.on_disk("scratch/g") == "g\n"


def test_a_file_too_big_to_share_is_refused(cluster):
    a, b = cluster.pair({".gitignore": "*.tmp\n", "data": "small\n"})
    a.expect_in_log("too big to share")
    alice = a.shell("alice")
    said = alice.fails("cat data; head -c 17M /dev/zero > big.tmp; mv big.tmp data")
    assert "larger than the 16 MiB that can be shared" in said and "share = false" in said
    assert "File too large" in alice.fails("truncate -s 17M data")
    assert (
        a.python().errno("f = open('data', 'r+b', buffering=0); f.read(); f.seek(16 << 20); f.write(b'x')") == "EFBIG"
    )
    for name in "data", "foreign":
        (a.outside / name).write_bytes(b"x" * (17 << 20))
        (a.outside / name).rename(a.disk / name)
    a.gets("data", "small\n")
    assert [path.stat().st_size for path in a.state_folder.glob("set-aside/*/data")] == [17 << 20]
    wait_until(lambda: a.shared()["too_big"] == ["foreign"])
    assert b.on_disk("data") == "small\n"


def test_foreign_edits_are_shared(cluster):
    a, b = cluster.pair({"f": "1\n", "gone": "x", "later": "1\n"})
    a.shell().run("ls")
    a.put({"f": "2\n", "d/new": "n\n"})
    (a.disk / "gone").unlink()
    (a.disk / "later").chmod(0o700)
    b.gets("d/new", "n\n")
    cluster.assert_agreed()
    assert versions(b, "f")[0] == (2, "foreign@a")
    a.stop()
    a.put({"later": "while it was not mounted\n"})
    a.remount()
    b.gets("later", "while it was not mounted\n")


EDITS_AFTER_THE_PLAN = """
import os
from ccsfs.cluster.disk import Disk
plan = Disk._plan
def overtaken(self, path, new, *rest):
    placement = plan(self, path, new, *rest)
    if new.size == len("theirs") and self._backing.read(path) == b"one":
        self._backing.using(path, lambda fd: os.write(fd, b"foreign"), os.O_WRONLY)
    return placement
Disk._plan = overtaken
"""


def test_a_foreign_edit_at_the_last_moment_is_kept_also_where_the_file_is_made_anew(cluster):
    a = cluster.host().join({"f": "one"})
    b = cluster.host().join(patch=EDITS_AFTER_THE_PLAN)
    b.expect_in_log("keeps changing behind the mount")
    (b.outside / "link").hardlink_to(b.folder / "f")
    a.shell().run("cat f; printf theirs > f")
    b.gets("f", "theirs")
    assert any(one["agent"] == "foreign" and one["has_draft"] for one in b.ask("status")["refusals"])


def test_a_save_does_not_go_to_the_inode_that_a_reader_has_kept(cluster):
    young = "\nfrom ccsfs.cluster import disk; disk._STREAM_SECONDS = 3600"
    a, b = cluster.host().join({"f": "1\n"}), cluster.host().join(patch=DEAF + young)
    reader, bob = b.python("reader"), b.python("bob")
    bob.read("f")
    reader.run("f = open('f')")
    a.shell().run("echo 2 > f")
    assert bob.write("f", "stale\n") in ("EAGAIN", "ESTALE")
    assert (reader.run("f.read()"), b.on_disk("f")) == ("1\n", "2\n")


def test_no_change_by_path_goes_to_a_replaced_inode(cluster):
    young = "\nfrom ccsfs.cluster import disk; disk._STREAM_SECONDS = 3600"
    files = dict.fromkeys(["own", "cut", "mode"], "1\n")
    a, b = cluster.host().join(files), cluster.host().join(patch=DEAF + young)
    alice, bob = a.python("alice"), b.python("bob")
    bob.run("kept = [open(name) for name in ('own', 'cut', 'mode')]")
    alice.write("own", "2\n")
    assert bob.write("own", "stale\n") == "EAGAIN"
    alice.write("cut", "2\n")
    assert bob.errno("os.truncate('cut', 0)") == "EAGAIN"
    alice.write("mode", "2\n")
    bob.run("os.chmod('mode', 0o600)")
    assert (b.disk / "mode").stat().st_mode & 0o777 == 0o600
    assert bob.run("[file.read() for file in kept]") == ["1\n"] * 3


def test_an_open_file_follows_a_rename_on_another_host_and_takes_no_more_once_removed(cluster):
    a, b = cluster.host().join({"log": "1\n", "gone": "1\n", "old/keep": ""}), cluster.host().join(patch=DEAF)
    bob = b.python("bob")
    bob.run("log, gone = (open(name, 'ab', buffering=0) for name in ('log', 'gone'))")
    a.shell().run("mv log old/log; rm gone")
    bob.run("log.write(b'rotated\\n'); log.close()")
    assert b"rotated\n" in cluster.stored()
    assert bob.errno("gone.write(b'to nowhere')") == "ESTALE"
    a.gets("old/log", "1\nrotated\n")


def test_a_file_is_empty_in_the_database_when_the_close_that_empties_it_returns(cluster):
    no_release = "from ccsfs.fuse.live import LiveTree; LiveTree.release = lambda *_: None\n"
    no_stream = "from coordinator import tuning; tuning.STAGED_SECONDS = 3600"
    a = cluster.host().join(dict.fromkeys("fgh", "1\n"), patch=no_release + no_stream)
    alice = a.python("alice")
    alice.run("open('f', 'w').close(); subprocess.run(': > g', shell=True)")
    assert (a.on_disk("f"), a.on_disk("g"), cluster.latest("f").size, cluster.latest("g").size) == ("", "", 0, 0)
    alice.run("with open('h', 'w') as h: child = subprocess.Popen('cat', stdin=subprocess.PIPE, stdout=h)")
    assert cluster.latest("h").size == 2


def test_the_temporary_copies_of_an_ignored_file_stay_too(cluster):
    soon = "from ccsfs.cluster import sharing; sharing.TEMPORARY_SECONDS = 1"
    files = {".gitignore": "keys.json\n.env\n", ".env": "A=secret1\n", "keys.json": "secret2\n", "f": "1\n"}
    a = cluster.host().join(files, git=True, patch=soon)
    alice = a.shell("alice")
    alice.run("sed -i s/A/B/ .env; sed -i.bak s/2/3/ keys.json; perl -i -pe s/B/C/ .env; sed -i s/1/2/ f")
    alice.run("cat keys.json > keys.json.tmp.12.34; mv keys.json.tmp.12.34 keys.json; cp .env .env~")
    assert cluster.latest("f").number == 2
    alice.run("echo wanted > $(mktemp -p .)")
    wait_until(lambda: b"wanted\n" in cluster.stored(), 20)
    assert b"secret" not in cluster.stored()


FOLLOWS_UNTIL_A_SAVE_ARRIVES = """
import trio
from ccsfs.cluster.following import Follower
from ccsfs.cluster.locks import Locks
follow, acquire, requested = Follower.follow, Locks.acquire, trio.Event()
async def slowly(self, page, fetch):
    await follow(self, page, fetch)
    if any(entry.path == b"new/" for one in page for entry in one.commit.entries):
        await requested.wait()
def announced(self, *arguments, **options):
    requested.set()
    return acquire(self, *arguments, **options)
Follower.follow, Locks.acquire = slowly, announced
"""


def test_a_save_that_arrives_while_its_host_follows_a_commit_is_served(cluster):
    a = cluster.host().join({"mine": "1\n"})
    b = cluster.host().join(patch=FOLLOWS_UNTIL_A_SAVE_ARRIVES)
    bob = b.python("bob")
    bob.read("mine")
    a.shell().run("mkdir new")
    wait_until((b.disk / "new").exists, 20)
    bob.send("Path('mine').write_text('2')")
    a.gets("mine", "2")
    assert bob.receive() == (1, None)


def test_observe_lets_a_save_past_another_hosts_grant(cluster):
    a, b = cluster.host().join({"f": "1\n"}), cluster.host().join(flags=["--observe"])
    alice, bob = a.python("alice"), b.python("bob")
    bob.read("f")
    alice.run("f = open('f', 'r+'); f.read(); f.write('alice'); f.flush()")
    b.gets("f", "1\nalice")
    assert bob.write("f", "bob") is None
    a.gets("f", "bob")


def test_a_save_that_is_too_big_puts_back_the_file_that_it_had_removed(cluster):
    a, b = cluster.host().join({"f": "1\n"}), cluster.host().join(patch=NO_STREAMS)
    bob = b.python("bob")
    bob.read("f")
    assert bob.errno("os.unlink('f'); Path('f').write_text('x' * (17 << 20))") == "EFBIG"
    assert b.on_disk("f") == "1\n"
    wait_until(lambda: cluster.latest("f").size == 2, 20)
    a.gets("f", "1\n")
