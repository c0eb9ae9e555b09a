"""Large files that have several hard links, through saves, transactions, restores and undos."""

import math
import os
import random
import shlex

from test_trash import BIG, big, in_trash, start_of

from ccsfs.workspace.trash import Kept

NAMES = "a", "b", "c"


def first_line(path):
    with path.open("rb") as file:
        return file.readline(20).strip().decode()


def contents(workspace):
    return {name: first_line(workspace.disk / name) for name in NAMES if (workspace.disk / name).exists()}


def random_change(chance, present, number):
    """A command, and the name that it changes."""
    name, source = chance.choice(NAMES), chance.choice([*present] or NAMES)
    large = big("new", f"large{number}")
    commands = [
        f"{large}; mv new {name}",
        f"{large}; cp new {name}; rm new",
        f"echo small{number} > {name}",
        f"ccsfs txn -- sh -c 'echo small{number} > {name}'",
        f"ccsfs txn -- sh -c '{large}; mv new {name}'",
    ]
    if len(present) > 1:
        commands.append(f"ccsfs txn -- rm {' '.join(present)}")
    if name in present:
        commands += [f"rm {name}"] * 2
    elif present:
        commands += [f"ln {source} {name}"] * 6 + [f"mv {source} {name}"]
    return chance.choice(commands), name


def test_random_changes_lose_nothing_and_can_be_taken_back(workspace):
    chance, shell, made = random.Random(2), workspace.mount().shell("ann"), set()
    for number in range(14):
        before = contents(workspace)
        command, name = random_change(chance, before, number)
        way_back = chance.choice(["restore", "undo", None, None])
        shell.run(f"head -qc1 {' '.join(before)} /dev/null")
        by_bob = f"ccsfs run --as bob{number} --force -- sh -c {shlex.quote(command)}"
        shell.run(by_bob if way_back == "undo" else command)
        after = contents(workspace)
        made.update(text for text in after.values() if text.startswith("large"))
        if way_back == "undo":
            shell.run(f"ccsfs undo --agent bob{number}")
            assert contents(workspace) == before, command
        elif way_back == "restore" and before.get(name) not in (None, after.get(name)):
            shell.run(f"ccsfs restore {name}")
            assert contents(workspace)[name] == before[name], command
        assert made <= {*map(first_line, in_trash(workspace)), *contents(workspace).values()}, command
    assert made
    assert "foreign" not in shell.run("ccsfs log")


def test_a_transaction_removes_every_link_and_each_comes_back(workspace):
    shell = workspace.mount().shell("ann")
    shell.run(f"{big('a', 'one')}; ln a b; ln a c; ccsfs txn -- rm a b")
    assert contents(workspace) == {"c": "one"}
    shell.run("ccsfs restore a; ccsfs restore b")
    assert shell.run("stat -c %h a b c") == "3\n" * 3
    shell.run(f"{big('new', 'two')}; cp new b; ccsfs restore b")  # That save takes several commits.
    assert contents(workspace) == {"a": "two", "b": "one", "c": "two"}
    shell.run("rm a; ccsfs purge --yes a; head -c1 c; echo three > c")  # The trash gives up its link to `c`.
    assert "foreign" not in shell.run("ccsfs log")


def test_a_crash_between_two_links_of_an_undo_is_completed(workspace):
    dies = (
        "import os; from ccsfs.engine import apply; land = apply.Applier._land\n"
        "apply.Applier._land = lambda *given: (land(*given), os._exit(9))\n"
    )
    with workspace.patched_daemon(dies):
        shell = workspace.mount().shell("ann")
    shell.run(f"{big('a', 'one')}; ln a b; ccsfs run --as bob --force -- sh -c 'echo two > a'")
    shell.fails("ccsfs undo --agent bob")
    workspace.end_actors()
    workspace.kill()
    workspace.remount()
    assert contents(workspace) == {"a": "one", "b": "one"}
    assert (workspace.disk / "a").samefile(workspace.disk / "b")


def test_a_crash_between_two_removals_of_links_is_completed(workspace):
    dies = (
        "import os; from ccsfs.engine import apply; spill = apply.Applier._spill\n"
        "apply.Applier._spill = lambda *given: (spill(*given), os._exit(9))\n"
    )
    with workspace.patched_daemon(dies):
        shell = workspace.mount().shell("ann")
    shell.fails(f"{big('a', 'one')}; ln a b; ccsfs txn -- rm a b")
    workspace.end_actors()
    workspace.kill()
    workspace.remount()
    assert contents(workspace) == {}
    workspace.shell("ann").run("ccsfs restore a b")
    assert contents(workspace) == {"a": "one", "b": "one"}


def test_a_file_that_cannot_be_moved_aside_stays(workspace):
    immovable = (
        "import errno; from ccsfs.workspace.backing import Backing; rename = Backing.rename\n"
        "def fail(self, *given):\n"
        "    if given[0] == b'a': raise OSError(errno.ENOSPC, 'full')\n"
        "    rename(self, *given)\n"
        "Backing.rename = fail\n"
    )
    with workspace.patched_daemon(immovable):
        shell = workspace.mount().shell("ann")
    shell.run(f"{big('a', 'one')}; {big('new', 'two')}; mv new a")
    shell.fails("ccsfs restore a")
    assert contents(workspace) == {"a": "two"}
    assert [*map(first_line, in_trash(workspace))] == ["one"]


def test_a_transaction_treats_each_link_in_its_own_way(workspace):
    shell = workspace.mount().shell("ann")
    shell.run(f"{big('a', 'one')}; ln a b; ccsfs txn -- sh -c 'rm a; chmod 600 b'")
    assert shell.run("stat -c %a b") == "600\n"
    shell.run("ln b a; ccsfs txn -- sh -c 'mv b c; echo two > new; mv new a'")
    assert contents(workspace) == {"a": "two", "c": "one"}


def test_a_refused_restore_leaves_the_other_links_their_version(workspace):
    ann, bob = workspace.mount().shell("ann"), workspace.shell("bob")
    ann.run(f"{big('a', 'one')}; ln a b; rm a")
    bob.run("ccsfs claim a")
    ann.fails("ccsfs restore a")
    ann.run("echo two > b")
    assert "foreign" not in ann.run("ccsfs log")


def test_no_write_through_another_link_reaches_the_trash(workspace):
    shell = workspace.mount().shell("ann")
    shell.run(f"{big('a', 'one')}; ln a b; echo two > a; ccsfs restore a; echo more >> a; ccsfs restore b")
    assert start_of(workspace, "b") == "one"
    shell.run(f"{big('d', 'one')}; ln d c; rm c; printf two 1<>d; ccsfs restore c")
    assert start_of(workspace, "c") == "one"
    assert "foreign" not in shell.run("ccsfs log")


def test_links_that_nobody_has_looked_up(workspace):
    workspace.put({"a": "one\n", "small": "one\n"})
    os.truncate(workspace.disk / "a", BIG)
    os.link(workspace.disk / "a", workspace.disk / "b")
    (workspace.disk / "d").mkdir()
    os.link(workspace.disk / "small", workspace.disk / "d/same")
    shell = workspace.mount().shell("ann")
    shell.run("ccsfs txn -- sh -c 'cat small; echo two > small'")
    assert shell.run("cat d/same") == "two\n"
    shell.run("rm a; head -c1 b; echo two > b; ccsfs restore a")
    assert contents(workspace) == {"a": "one", "b": "two"}
    assert "foreign" not in shell.run("ccsfs log")


def test_a_removal_is_kept_for_its_own_time_whatever_the_other_links_do(workspace):
    def only_entry():
        (path,) = in_trash(workspace)
        return Kept.named(os.fsencode(path.name))

    shell = workspace.mount().shell("ann")
    shell.run(f"{big('a', 'one')}; ln a b; rm a; echo two > b")
    assert only_entry().most_seconds == math.inf
    shell.run(f"ccsfs purge --yes .; {big('c', 'one')}; ln c d; echo two > c; ccsfs restore c")
    overwritten = only_entry()
    shell.run("rm c")
    assert only_entry().most_seconds == math.inf > overwritten.most_seconds
    assert only_entry().since_ns > overwritten.since_ns
    shell.run("ccsfs restore c; ccsfs restore d")
    assert start_of(workspace, "c") == start_of(workspace, "d") == "one"
