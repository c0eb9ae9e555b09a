"""Large files that have several hard links, through saves, transactions, restores and undos."""

import random
import shlex

from test_trash import big, in_trash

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
