"""Which inputs a version gets, by the way in which it was written."""

import json
import random
import shlex

import pytest
from harness import PYTHON
from test_api import agents

FILES = {name: f"{name}\n" for name in ("a", "b", "c", "d")}
NOISE = {f"noise/{number}": f"{number}\n" for number in range(30)}


def lineage(workspace, path, *flags):
    done = workspace.ccsfs("lineage", "--json", workspace.mountpoint / path, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ask(workspace, path, **query):
    return agents(workspace, "asker")[0].request("GET", "/lineage", path=path, **query)


def root(workspace, path, **query):
    return ask(workspace, path, **query)["versions"][0]


def inputs(workspace, path, **query):
    """Of a version whose inputs are complete."""
    version = root(workspace, path, **query)
    assert version["gaps"] == []
    return " ".join(version["inputs"])


COMMANDS = {
    "sort a > out": "a@1",
    "sort < a > out": "a@1",
    "paste - /dev/fd/3 < a 3< b > out": "a@1 b@1",
    "cp a out": "a@1",
    "cat a b > out; truncate -s 1 out": "out@1",
    "cat a b > out; dd if=c of=out conv=notrunc": "c@1 out@1",
    "{ cat a; cat b; } > out": "a@1 b@1",
    "(cat a b) > out": "a@1 b@1",
    "while read line; do echo $line; done < a > out": "a@1",
    "cat a | tee out": "a@1",
    "cat a | sort | uniq | tr a x > out": "a@1",
    "cat c | wc -l; cat a | cat - b > out": "a@1 b@1",
    "(cat a; cat b) | sort > out": "a@1 b@1",
    "echo a b | xargs cat > out": "a@1 b@1",
    "sort a > out.new; cat c; mv out.new out": "a@1",
    "sort a > out; sort b >> out": "b@1 out@1",
    "sort a > out; sed -i s/a/x/ out": "out@1",
    "sort a > out; chmod 755 out": "out@1",
    "ccsfs run --as sorter -- sort a > out": "a@1",
    "ccsfs txn -- sh -c 'cat a; sort b > out'": "a@1 b@1",
    "ccsfs txn --read-only -- cat a > out": "a@1",
}


@pytest.mark.parametrize("program", ["bash", "dash"])
def test_a_command_has_its_own_inputs_and_not_its_shells(workspace, program):
    folders = {f"{at}/{name}": text for at in range(len(COMMANDS)) for name, text in FILES.items()}
    shell = workspace.mount(folders | NOISE).shell()
    noise = "for f in ../noise/*; do read x < $f; done; cat d"
    found = {}
    for at, command in enumerate(COMMANDS):
        shell.run(f"(cd {at}; {program} -c {shlex.quote(f'{noise}; {command}; true')})")
        found[command] = inputs(workspace, f"{at}/out").replace(f"{at}/", "")
    assert found == COMMANDS


def test_a_writer_that_read_nothing_has_what_its_shell_has_read(workspace):
    shell, stranger = workspace.mount(FILES).shell(), workspace.shell()
    stranger.run("cat d")
    shell.run('x=$(cat a); y=$(cat b); cat > here <<END\n$x $y\nEND\necho "$x" > said; cat c')
    assert inputs(workspace, "here") == inputs(workspace, "said") == "a@1 b@1"
    assert root(workspace, "here")["scope"] == "inherited"
    shell.run("diff <(sort a) <(sort b) > differs || true")
    assert inputs(workspace, "differs") == "a@1 b@1"
    workspace.shell().run("echo new > fresh")
    assert inputs(workspace, "fresh") == ""


def test_a_programs_tools_read_for_it(workspace):
    agent = workspace.mount(FILES | NOISE).python()
    agent.run("tool = lambda command: subprocess.run(['bash', '-c', command], capture_output=True).returncode")
    agent.run("tool('cat a'); Path('b').read_text(); tool('echo x > told'); tool('sort c > sorted')")
    agent.replace("own", "text")
    assert [inputs(workspace, name) for name in ("told", "sorted", "own")] == ["a@1 b@1", "c@1", "a@1 b@1 c@1"]
    agent.run("tool('grep -r 7 noise'); Path('later').write_text('x'); tool('grep -r 7 noise > hits')")
    later = root(workspace, "later")
    assert (later["inputs"], later["gaps"], later["complete"]) == (["a@1", "b@1", "c@1"], ["scan"], False)
    assert len(inputs(workspace, "hits").split()) == len(NOISE)
    assert inputs(workspace, "own") == "a@1 b@1 c@1"


def test_named_agents_in_one_process_are_kept_apart(workspace):
    alice, bob = agents(workspace.mount(FILES), "alice", "bob")
    alice.read("a"), bob.read("b")
    alice.write("x", "1", why="because")
    with bob.snapshot() as snapshot:
        snapshot.read("x")
    bob.write("y", "1")
    with alice.transaction() as transaction:
        transaction.read("c")
        transaction.write("z", "1")
    alice.write("after", "1")
    assert [inputs(workspace, name) for name in ("x", "y", "z", "after")] == ["a@1", "b@1 x@1", "c@1", "a@1 c@1"]
    assert (root(workspace, "x")["agent"], root(workspace, "x")["reason"]) == ("alice", "because")


def test_an_ignored_file_is_an_input_though_it_has_no_history(workspace):
    shell = workspace.mount({".gitignore": "*.out\n", "data.out": "1\n"}, git=True).shell()
    shell.run("sort data.out > x; ccsfs txn -- cp data.out y; echo 2 >> data.out")
    for name in "x", "y":
        assert [(one["id"], one["changed"]) for one in ask(workspace, name)["versions"]][1:] == [("data.out@1", True)]


def test_a_walk_that_ends_at_an_ignored_file_is_incomplete(workspace):
    shell = workspace.mount(FILES | {".gitignore": "*.tmp\n"}, git=True).shell()
    shell.run("sort a > x.tmp; sort x.tmp > sorted; sort b > y.tmp")
    workspace.shell("other").run("mv y.tmp moved")
    for name, source in ("sorted", "x.tmp"), ("moved", "y.tmp"):
        report = ask(workspace, name)
        assert [(one["path"], one["cause"], one["gaps"]) for one in report["versions"]][1:] == [
            (source, None, ["ignored"])
        ]
        assert not report["complete"]
    assert "incomplete: it is a derived file" in shell.run("ccsfs lineage sorted")


def test_a_name_keeps_its_reads_across_commands_and_mounts(workspace):
    workspace.mount(FILES).shell().run("ccsfs run --as alice -- cat a; ccsfs run --as bob -- cat b")
    workspace.remount()
    workspace.shell().run("ccsfs run --as alice -- cat c; ccsfs run --as alice -- sh -c 'echo x > out'")
    assert inputs(workspace, "out") == "a@1 c@1"


def test_inputs_follow_renames_and_restores(workspace):
    shell = workspace.mount({"old/a": "a\n"}).shell("alice")
    shell.run("sort old/a > out; mv old new; mkdir old; echo other > old/a")
    assert inputs(workspace, "out") == "new/a@1"
    workspace.shell("bob").run("mv out final; cat final; echo x > final; ccsfs restore final@1")
    assert inputs(workspace, "final", version="1") == "out@1"
    assert inputs(workspace, "final") == "final@1"
    assert [one["id"] for one in ask(workspace, "final")["versions"]] == ["final@3", "final@1", "out@1", "new/a@1"]


def test_what_a_commit_keeps_unread_is_an_input(workspace):
    shell = workspace.mount(FILES | {"d": "d\n", "e": "e\n", "gone": "g\n"}).shell("alice")
    shell.run("ccsfs txn -- sh -c 'cat c >> b; mv a z; mv d e; rm gone'")
    assert [inputs(workspace, path) for path in "bze"] == ["b@1 c@1", "a@1", "d@1"]
    assert "a@1" in shell.run("ccsfs log z")
    shell.run("ccsfs undo --agent alice")
    assert [inputs(workspace, path) for path in ("a", "gone")] == ["z@2", "gone@1"]


def test_a_move_out_of_a_folder_that_took_anothers_name(workspace):
    shell = workspace.mount({"live/a": "old\n", "next/a": "new\n"}).shell("alice")
    shell.run("mv live old; mv next live; mv live/a out")
    assert inputs(workspace, "out") == "live/a@1"


def test_a_later_rename_hides_no_reason(workspace):
    shell = workspace.mount(FILES).shell("alice")
    shell.run("ccsfs run --reason sorted -- sh -c 'sort a > draft'; mv draft out")
    assert [one["reason"] for one in ask(workspace, "out")["versions"]] == [None, "sorted", None]


def test_foreign_edits_and_git_are_incomplete(workspace):
    shell = workspace.mount(FILES, git=True).shell()
    shell.run("cat a b; echo x > b; git checkout -q b")
    workspace.put({"a": "behind\n"})
    shell.run("sort a > out")
    report = ask(workspace, "out")
    assert [(one["id"], one["gaps"]) for one in report["versions"]] == [("out@1", []), ("a@2", ["foreign"])]
    assert not report["complete"]
    assert root(workspace, "b")["gaps"] == ["git"]


def test_a_crash_loses_only_long_lists_and_says_so(workspace):
    with workspace.patched_daemon("from ccsfs.daemon import maintenance; maintenance.PERIOD_SECONDS = 3600"):
        workspace.mount(FILES | NOISE)
    workspace.shell().run("cat noise/* > long; cat a b > short")
    workspace.kill()
    workspace.remount()
    assert (root(workspace, "long")["gaps"], inputs(workspace, "short")) == (["lost"], "a@1 b@1")


def test_the_spec_is_kept_by_content(workspace):
    shell = workspace.mount(FILES | {"plan.md": "first\r\n"}).shell()
    emptied = f"{PYTHON} -c \"import subprocess; subprocess.run('sort a > one', shell=True, env={{}})\""
    shell.run(f"ccsfs run --as alice --spec plan.md --reason why -- {emptied}")
    shell.run("cat plan.md; echo second > plan.md; ccsfs run --spec plan.md -- cp a two")
    (workspace.outside / "spec").write_text("outside\n")
    shell.run(f"ccsfs run --spec {workspace.outside}/spec -- ccsfs run --as bob -- cp a three")
    workspace.remount()
    shell = workspace.shell()
    assert shell.run("for f in one two three; do ccsfs lineage --spec $f; done") == "first\r\nsecond\noutside\n"
    one = root(workspace, "one")
    assert (one["spec"]["name"], one["spec"]["kept"], one["reason"]) == ("plan.md", True, "why")
    assert inputs(workspace, "two") == "a@1"
    shell.run("ccsfs run --spec plan.md -- echo said > said")
    assert inputs(workspace, "said") == ""
    assert "under no spec" in shell.fails("ccsfs lineage --spec a")
    for bad, cause in ("missing", "No such file"), (".", "Is a directory"), ("/dev/zero", "too large"):
        code, output = shell.attempt(f"ccsfs run --spec {bad} -- true")
        assert (code, cause in output, output.count("\n")) == (2, True, 1)


def test_forwards_finds_what_was_built_on_a_changed_version(workspace):
    shell = workspace.mount(FILES).shell("alice")
    shell.run("sort a > x.new; mv x.new x; cat x b > y; sort b > other; cat a; echo new > a; sort a > fresh")
    report = lineage(workspace, "a", "--forward")
    built = {one["id"]: (one["inputs"], one["changed"]) for one in report["versions"]}
    assert report["roots"] == ["a@1", "a@2"]
    assert built == {
        "a@1": ([], True),
        "a@2": ([], False),
        "x@1": (["a@1"], False),
        "y@1": (["x@1"], False),
        "fresh@1": (["a@2"], False),
    }
    assert "2 present versions built on a version of a that has since" in shell.run("ccsfs lineage --forward a")
    assert "[changed since: now v2]" in shell.run("ccsfs lineage y").splitlines()[-1]
    assert [one["id"] for one in ask(workspace, "b", forward="1", version="1", depth="1")["versions"]][:2] == [
        "b@1",
        "y@1",
    ]


def test_random_work_gives_the_graph_that_was_built(workspace):
    chance, names = random.Random(9), [f"f{number}" for number in range(12)]
    shell = workspace.mount({name: f"{name}\n" for name in names}).shell()
    present, graph = dict.fromkeys(names, 1), {}
    for step in range(40):
        target, *sources = chance.sample(names, chance.randint(2, 8))
        form = chance.choice(["(cat {}; echo {})", "cat {} | sed s/^/{}/ | cksum", "sed s/^/{1}/ {0}"])
        shell.run(f"cat {target}; {form.format(' '.join(sources), step)} | cksum > {target}")
        present[target] += 1
        graph[f"{target}@{present[target]}"] = {f"{name}@{present[name]}" for name in sources}
    for name in names:
        for one in ask(workspace, name, depth="100")["versions"]:
            assert (set(one["inputs"]), one["gaps"]) == (graph.get(one["id"], set()), [])
        built = {f"{name}@1"}
        for made, sources in graph.items():
            built |= {made} if sources & built else set()
        assert {one["id"] for one in ask(workspace, name, version="1", forward="1", depth="100")["versions"]} == built
