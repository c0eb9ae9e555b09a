"""`restore`, of files and folders."""

import random
import time

from trees import ask, snapshot, story

NO_TRASH = {"ccsfs.toml": '[history]\ntrash_size = "0"\n'}


def test_a_file_goes_back_to_its_previous_content_a_version_or_a_time(workspace):
    shell = workspace.mount({"notes": "one\n"}).shell("ann")
    shell.run("echo two > notes")
    then = time.time()
    shell.run("echo three > notes; chmod 600 notes; cat notes")
    assert "Would restore" in shell.run("ccsfs restore notes --dry-run")
    assert shell.run("cat notes") == "three\n"
    assert shell.run("ccsfs restore notes >/dev/null; cat notes") == "two\n"
    assert shell.run("ccsfs restore notes@1 >/dev/null; cat notes") == "one\n"
    assert shell.run(f"mv notes moved; ccsfs restore moved --at {then} >/dev/null 2>&1; cat moved") == "two\n"
    assert shell.run("rm moved; ccsfs restore moved >/dev/null; cat moved") == "two\n"
    assert shell.attempt("ccsfs restore moved@1 --at 1m").code == 2
    assert "did not exist then" in shell.fails(f"echo new > new; ccsfs restore new --at {then}")


def test_a_restore_makes_others_stale_and_not_its_caller(workspace):
    workspace.mount({"notes": "one\n"})
    ann, bob = workspace.shell("ann"), workspace.python("bob")
    ann.run("echo two > notes")
    bob.read("notes")
    ann.run("ccsfs restore notes")
    assert bob.write("notes", "from two\n") == "EAGAIN"
    assert story(ann, "notes")[-1] == ("notes", "ann", "edited")
    ann.run("echo three > notes")


def test_three_thousand_files_come_back_from_rm_rf(workspace):
    choose = random.Random(1)
    files = {f"tree/{n % 30}/{n % 7}/file{n}": choose.randbytes(choose.randint(0, 3000)) for n in range(3000)}
    workspace.put(files | {"tree/deleted before": "x"})
    for path in files:
        (workspace.disk / path).chmod(choose.choice([0o644, 0o600, 0o755, 0o444]))
    (workspace.disk / "tree/empty").mkdir(0o750)
    (workspace.disk / "tree/3").chmod(0o700)
    (workspace.disk / "tree/link").symlink_to("3/3")
    shell = workspace.mount().shell("ann")
    shell.run("rm 'tree/deleted before'")
    before = snapshot(workspace.disk)
    shell.run("rm -rf tree; test ! -e tree")
    assert "3,001 files and 242 folders" in shell.run("ccsfs restore tree")
    assert snapshot(workspace.disk) == before
    assert shell.run("find tree -type f | wc -l") == "3000\n"


def test_work_comes_back_from_git_reset_and_clean(workspace):
    workspace.mount({"a": "one\n", "b": "one\n", ".gitignore": "*.log\nbuild\n*.o\ntool\n"}, git=True)
    shell = workspace.shell("ann")
    shell.run("echo work > a; echo work > b; mkdir -m 700 new; echo new > new/c; echo 1,2 > data.log; ln -s a l.log")
    before = snapshot(workspace.disk)
    shell.run("mkdir build; echo x > build/x.js; echo x > x.o; cp /bin/true tool")
    shell.run("git reset -q --hard; git clean -qfdx; echo later > b")
    assert "b has been changed since" in shell.run("ccsfs restore .")
    assert snapshot(workspace.disk) == before | {"b": (before["b"][0], b"later\n")}
    assert "Nothing needs to change" in shell.run("ccsfs restore .")
    assert shell.run("rm data.log; ccsfs restore data.log >/dev/null; cat data.log") == "1,2\n"


def test_a_folder_goes_back_to_a_time_or_a_commit(workspace):
    shell = workspace.mount({"d/a": "a\n", "d/sub/untouched": "u\n", "d/leaves": "l\n", "e/in": "i\n"}).shell("ann")
    shell.run("echo b > d/b")
    commit, then, before = ask(shell, "log")["versions"][0]["commit"], time.time(), snapshot(workspace.disk / "d")
    changes = "echo 2 > d/a; mv d/b d/c; mkdir d/b; echo 2 > d/b/x; chmod 700 d/sub; mv d/sub out{}; mv d/leaves ."
    for number, restore in enumerate([f"d --at {then}", f"d@{commit}"]):
        shell.run(changes.format(number) + f"; echo 2 > e/in; ccsfs restore {restore}")
        assert snapshot(workspace.disk / "d") == before
        assert [workspace.on_disk(name) for name in ("e/in", f"out{number}/untouched")] == ["2\n", "u\n"]
    shell.run(f"echo 3 > d/a; mv d renamed; ccsfs restore renamed --at {then}")
    assert snapshot(workspace.disk / "renamed") == before


def test_a_deletion_behind_the_mount_is_restored(workspace):
    shell = workspace.mount({"d/a": "one\n"}).shell("ann")
    shell.run("echo two > d/a")
    (workspace.disk / "d/a").unlink()
    assert shell.run("ccsfs restore d >/dev/null; cat d/a") == "two\n"


def test_what_was_not_kept_is_named_and_the_rest_comes_back(workspace):
    shell = workspace.mount({"d/small": "x\n", "d/big": b"x" * (17 << 20), **NO_TRASH}).shell("ann")
    assert "d/big cannot be brought back: content over 16 MiB" in shell.fails("rm -r d; ccsfs restore d")
    assert set(snapshot(workspace.disk)) == {"ccsfs.toml", "d", "d/small"}


def test_a_restore_buries_nothing_that_cannot_be_kept(workspace):
    shell = workspace.mount({"data": "small\n", **NO_TRASH}).shell("ann")
    assert "would be lost" in shell.fails("head -c 17M /dev/zero > data; ccsfs restore data@1")
    assert (workspace.disk / "data").stat().st_size == 17 << 20


def test_empty_folders_and_files_that_went_later_do_not_hide_a_loss(workspace):
    workspace.mount({"d/e/file": "text\n", "marker": ""})
    workspace.shell("ann").run("mkdir d/empty; rm -r d")
    bob = workspace.shell("bob")
    bob.run("mkdir .sandbox; rmdir .sandbox; rm marker; ccsfs restore .")
    assert bob.run("find . -mindepth 1 | sort") == "./d\n./d/e\n./d/e/file\n./d/empty\n"
