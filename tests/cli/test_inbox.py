"""`ccsfs inbox` on a real mount: whose it is, what is in it, and what the strategies add."""

import json

import pytest
from harness import PYTHON
from seccomp import denying

TEXT = "".join(f"line {number}\n" for number in range(40))
NOTICE = "plan.md changed v2 by bob\n"
MANY = {f"src/{number}.txt": f"text {number}\n" for number in range(60)}


def rule(strategy, more=""):
    return {"ccsfs.toml": f'[[files]]\nmatch = "*.md"\nstrategy = "{strategy}"\n{more}\n'}


def child(program, command):
    """As an agent's program runs a tool or a hook."""
    return program.run(f"subprocess.run(['bash', '-c', {command!r}], capture_output=True, text=True).stdout")


def edit(shell, old="line 5", new="five", path="plan.md"):
    shell.run(f"sed -i 's/^{old}$/{new}/' {path}")


@pytest.fixture
def bob(workspace):
    return workspace.mount({"plan.md": TEXT, "other.md": TEXT, **MANY}).shell("bob")


def test_many_changes_make_one_notice_which_is_given_once(workspace, bob):
    alice = workspace.shell()
    assert alice.run("cat plan.md >/dev/null; ccsfs inbox") == ""
    edit(bob)
    edit(bob, path="other.md")
    assert alice.run("ccsfs inbox --peek") == NOTICE
    edit(bob, "line 6")
    [notice] = json.loads(alice.run("ccsfs inbox --json"))["notices"]
    assert [notice[key] for key in ("path", "seen_version", "version", "agent")] == ["plan.md", 1, 3, "bob"]
    assert alice.run("ccsfs inbox") == bob.run("ccsfs inbox") == ""
    alice.fails("echo mine > plan.md")


def test_removals_moves_and_foreign_edits(workspace, bob):
    alice = workspace.shell()
    alice.run("cat plan.md other.md src/1.txt")
    bob.run("rm plan.md; mv other.md 'new\nname.md'")
    workspace.put({"src/1.txt": "behind the mount\n"})
    assert sorted(alice.run("ccsfs inbox").splitlines()) == [
        r"other.md moved to new\nname.md by bob",
        "plan.md deleted v2 by bob",
        "src/1.txt changed v2 by foreign",
    ]
    bob.run("echo again > plan.md")
    assert alice.run("ccsfs inbox") == "plan.md created v3 by bob\n"


def test_a_hook_reads_the_inbox_of_its_program_and_of_that_programs_shell(workspace, bob):
    agent, peer = workspace.python(), workspace.python()
    for program in agent, peer:
        program.read("plan.md")
    agent.run("shell = subprocess.Popen('bash', stdin=-1, stdout=-1, text=True, bufsize=1)")
    agent.run("shell.stdin.write('cat other.md >/dev/null; echo\\n'); shell.stdout.readline()")
    edit(bob)
    edit(bob, path="other.md")
    assert child(agent, "timeout 30 ccsfs inbox; true") == "changed by bob: other.md v2, plan.md v2\n"
    assert child(agent, "ccsfs inbox") == ""
    assert child(peer, "cat .ccsfs/inbox .ccsfs/inbox") == NOTICE


def test_notices_share_their_author_and_their_folder(workspace, bob):
    names = "src/1.txt plan.md src/2.txt 'src/a, b' d/x src/3.txt src/4.txt"
    bob.run("mkdir d; echo x > d/x; echo x > 'src/a, b'")
    alice = workspace.shell()
    alice.run(f"cat {names}")
    workspace.shell("cy").run("echo cy >> src/4.txt")
    bob.run("""rm src/3.txt; for name in d/x 'src/a, b' src/2.txt plan.md src/1.txt; do echo b >> "$name"; done""")
    assert alice.run("ccsfs inbox").splitlines() == [
        "changed by bob in src/: 1.txt v2, 2.txt v2",
        "changed by bob: plan.md v2, d/x v2",
        "src/a, b changed v2 by bob",
        "src/3.txt deleted v2 by bob",
        "src/4.txt changed v2 by cy",
    ]


def test_a_name_has_one_inbox(workspace, bob):
    workspace.python("alice").read("plan.md")
    edit(bob)
    assert workspace.ccsfs("inbox", workspace.mountpoint, CCSFS_AGENT="alice").stdout == NOTICE
    assert workspace.shell("alice").run("ccsfs inbox") == ""


def test_searches_do_not_fill_it_and_hide_nothing(workspace, bob):
    search = "len([path.read_text() for path in sorted(Path().rglob('*.*'))])"
    agent = workspace.python()
    agent.read("plan.md")
    child(agent, "sleep 0.3; grep -r text src; grep line other.md src/1.txt")
    edit(bob)
    agent.run(search)
    edit(bob, path="other.md")
    bob.run("sed -i s/text/other/ src/*")
    assert child(agent, "ccsfs inbox") == NOTICE


def test_own_changes_give_none(workspace):
    workspace.mount({"plan.md": TEXT, **MANY}, git=True)
    agent = workspace.python()
    agent.read("plan.md")
    for command in "sed -i s/line/row/ plan.md src/*", "git checkout .", "echo >> plan.md", "ccsfs restore plan.md@2":
        assert child(agent, f"{command} >/dev/null 2>&1 && ccsfs inbox && echo done") == "done\n"


def test_notices_outlive_the_daemon_and_are_not_repeated(workspace, bob):
    workspace.shell("alice").run("cat plan.md other.md src/1.txt")
    workspace.remount()
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    edit(bob)
    assert alice.run("ccsfs inbox") == NOTICE
    edit(bob, path="other.md")
    workspace.kill()
    workspace.put({"src/1.txt": "while it was down\n"})
    workspace.remount()
    assert sorted(workspace.shell("alice").run("ccsfs inbox").splitlines()) == [
        "other.md changed v2 by bob",
        "src/1.txt changed v2 by foreign",
    ]


def test_wait_blocks_until_there_is_a_notice_and_an_ended_wait_takes_none(workspace, bob):
    alice = workspace.shell()
    assert alice.attempt("cat plan.md >/dev/null; ccsfs inbox --timeout 0.1s") == (1, "")
    alice.fails("timeout 1 ccsfs inbox --wait")
    alice.send("ccsfs inbox --wait")
    edit(bob, path="other.md")
    edit(bob)
    assert alice.receive() == (0, NOTICE)


def test_without_the_socket_the_command_goes_through_the_file(workspace, bob):
    alice = workspace.shell()
    (workspace.state_folder / "socket").unlink()
    alice.run("cat plan.md")
    alice.send(f"{denying('pipe2')} ccsfs inbox --wait")
    edit(bob)
    assert alice.receive() == (0, NOTICE)
    assert alice.run("ccsfs inbox") == ""
    assert "cannot wait" in alice.run("cat '.ccsfs/inbox?wait=5'")


def test_a_refusal_is_handed_over_once_with_its_diff_and_stands_for_the_notice(workspace, bob):
    agent = workspace.python("alice")
    agent.read("plan.md")
    edit(bob)
    assert agent.write("plan.md", "mine\n") == agent.write("plan.md", "mine\n") == "EAGAIN"
    assert bob.run("ccsfs inbox --refusals") == ""
    report = json.loads(child(agent, "ccsfs inbox --refusals --json"))
    assert (len(report["refusals"]), report["notices"]) == (1, [])
    assert "plan.md changed since you read it" in report["text"] and "-line 5\n+five\n" in report["text"]
    workspace.remount()
    assert workspace.shell("alice").run("ccsfs inbox --refusals") == ""


def test_eager_brings_each_diff_once_and_leaves_the_view_stale(workspace):
    workspace.mount({"plan.md": TEXT, **rule("eager")})
    alice, bob = workspace.shell(), workspace.shell("bob")
    alice.run("cat plan.md")
    edit(bob)
    first = alice.run("ccsfs inbox")
    assert first.startswith(NOTICE + "@@ ") and "-line 5\n+five\n" in first
    edit(bob, "line 30", "thirty")
    second = alice.run("ccsfs inbox")
    assert "+thirty\n" in second and "five" not in second
    alice.fails("echo mine > plan.md")
    bob.run("echo short > plan.md")
    assert alice.run("ccsfs inbox") == "plan.md changed v4 by bob\n"


def test_a_lease_ends_a_wait(workspace):
    alice = workspace.mount({"plan.md": TEXT, **rule("lease", 'lease = "0.5s"')}).shell()
    assert alice.run("cat plan.md >/dev/null; ccsfs inbox --wait") == "plan.md expired: read v1 again\n"
    assert alice.run("ccsfs inbox; echo mine > plan.md") == ""


def test_access_count_counts_each_taking_of_the_inbox(workspace):
    alice = workspace.mount({"plan.md": TEXT, **rule("access_count", "uses = 2")}).shell()
    steps = "cat plan.md >/dev/null; for step in 1 2 3 4; do echo $step; cat .ccsfs/inbox; done"
    assert alice.run(steps) == alice.run(steps) == "1\n2\n3\nplan.md expired: read v1 again\n4\n"


def test_broadcast_reaches_those_who_never_read_and_loses_none_of_a_flood(workspace):
    workspace.mount({"plan.md": TEXT, "a.txt": "a\n", **rule("broadcast")})
    carol, bob = workspace.shell("carol"), workspace.shell("bob")
    edit(bob)
    bob.run("echo b > a.txt; echo x > brief.md; rm brief.md")
    assert (carol.run("ccsfs inbox"), bob.run("ccsfs inbox")) == (NOTICE, "")
    bob.run(f"""{PYTHON} -c 'for n in range(70): open(f"{{n}}.md", "w").write("new")'""")
    first, more = carol.run("ccsfs inbox").splitlines()
    assert more == "... and 20 more; run `ccsfs inbox` again."
    workspace.remount()
    carol = workspace.shell("carol")
    for line, numbers in (first, range(50)), (carol.run("ccsfs inbox").rstrip(), range(50, 70)):
        assert line == "created by bob: " + ", ".join(f"{n}.md v1" for n in numbers)
    assert carol.run("ccsfs inbox") == ""


@pytest.mark.parametrize(
    "settings, sentence",
    [
        (rule("keen"), "the strategies are lazy, eager, lease, access_count, broadcast"),
        (rule("lazy", 'lease = "5m"'), '`lease` goes with strategy = "lease"'),
        (rule("lease", "lease = 5"), 'such as "5m"'),
        (rule("access_count", "uses = 0"), "above 0"),
    ],
)
def test_a_mistaken_strategy_is_named(workspace, settings, sentence):
    workspace.put(settings)
    assert sentence in workspace.ccsfs("mount", workspace.folder, workspace.mountpoint).stderr


def test_diffs_that_do_not_fit_into_one_answer_come_with_the_next(workspace):
    workspace.mount({f"{name}.md": TEXT * 200 for name in "abc"} | rule("eager"))
    alice = workspace.shell()
    alice.run("cat *.md >/dev/null")
    workspace.shell("bob").run("sed -i 1,400s/line/row/ *.md")
    reports = [json.loads(alice.run("ccsfs inbox --json")) for _ in range(2)]
    assert [(len(report["notices"]), report["more"]) for report in reports] == [(2, 1), (1, 0)]
    assert all(notice["diff"] for report in reports for notice in report["notices"])


def test_the_python_api_takes_the_inbox(workspace, bob):
    agent = workspace.python()
    agent.run("import ccsfs, math; ws = ccsfs.Workspace('src', 'alice'); ws.read('1.txt').version")
    assert agent.run("bool(ws.inbox())") is False
    agent.send("[(one.path, one.version, one.agent) for one in ws.inbox(wait=math.inf).notices]")
    edit(bob, "text 1", path="src/1.txt")
    assert agent.receive() == ([["1.txt", 2, "bob"]], None)
