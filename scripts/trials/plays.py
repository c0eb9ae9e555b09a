"""The trials. Each gives its outcome in a word or two."""

import json
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from trials.agents import Agent, Aider
from trials.model import task
from trials.stage import Part, Stage
from trials.wires import Reply

PLAN = "# Plan\n\n" + "".join(f"- step {number}: open\n" for number in range(1, 10))
CHECK = 'assert open("plan.md").read().startswith("# Plan")\nprint("1 passed")\n'
FILES = {"plan.md": PLAN, "check.py": CHECK}
_APP = 'double = None\n\n\ndef name():\n    return "app"\n\n\nsquare = None\n'
_TEST = """import unittest

import app


class Test(unittest.TestCase):
    def test(self):
        self.assertEqual(app.{function}(3), {result})
"""
_PRE_COMMIT = """repos:
- repo: local
  hooks:
  - {id: format, name: format, entry: ruff format --no-cache, language: system, types: [python]}
"""
_PROJECT = {"app.py": _APP, ".pre-commit-config.yaml": _PRE_COMMIT}
THINKING_SECONDS = 2.5  # A real model is slower than the guard's two seconds for a real look.

LOST, OWN_CHECK, REFUSED, EXPLAINED = "lost", "own check", "refused", "explained"
BOTH_LAND = "both land"
_NOTICE = re.compile(r"(changed|created|deleted)( v\d+)? by \S+:\d")
_EXPLANATION = re.compile(r"ccsfs: .*plan\.md (changed since|was saved from|has a change that|holds uncommitted)")


def _done(text: str, step: int, by: str) -> str:
    return text.replace(f"step {step}: open", f"step {step}: {by}")


def _read(stage: Stage, part: Part, path: str = "plan.md") -> str:
    return "" if isinstance(stage.agent, Aider) else part.do(stage.agent.read(stage.project / path))


def _rewrite(stage: Stage, text: str, path: str = "plan.md") -> Reply:
    return stage.agent.write(stage.project / path, text)


def _edit(stage: Stage, step: int, by: str) -> Reply:
    return stage.agent.edit(stage.project / "plan.md", f"- step {step}: open", f"- step {step}: {by}")


def _by_shell(stage: Stage, text: str) -> Reply:
    return stage.agent.shell(f"cat > plan.md <<'END'\n{text}END")


def _by_server(stage: Stage, text: str) -> Reply:
    return stage.agent.mcp("swg_write", path="plan.md", content=text)


def _overtake(stage: Stage, alice: Part, bob: Part) -> None:
    """Both read the plan, and bob saves first."""
    for part in alice, bob:
        _read(stage, part)
    time.sleep(THINKING_SECONDS)
    bob.do(_rewrite(stage, _done(PLAN, 2, "bob")))
    assert stage.text("plan.md") == _done(PLAN, 2, "bob"), "the first save did not land"


def _pair(stage: Stage) -> tuple[Part, Part]:
    alice = stage.start("alice")
    alice.listen()
    bob = stage.start("bob")
    bob.listen()
    _overtake(stage, alice, bob)
    return alice, bob


def _outcome(stage: Stage, alice: Part, heard: str, save: Callable[[Stage, str], Reply] = _rewrite) -> str:
    """What became of alice's stale save. If it was stopped, she reads again, and her redone edit must land."""
    if "step 2: bob" not in stage.text("plan.md"):
        return LOST
    was_refused = stage.place != "disk" and stage.refusals()
    both = _done(stage.text("plan.md"), 8, "alice")
    assert "step 2: bob" in heard + _read(stage, alice), "the model was not shown the other's edit"
    time.sleep(THINKING_SECONDS)
    alice.do(save(stage, both))
    assert stage.text("plan.md") == both, "the redone edit did not land"
    if not was_refused:
        assert "modified since" in heard, "the save vanished without a word"
        return OWN_CHECK
    if stage.place == "setup":
        assert "+- step 2: bob" in heard, "the diff did not reach the model"
    return EXPLAINED if _EXPLANATION.search(heard) else REFUSED


def stale_save(stage: Stage) -> str:
    """Alice saves the whole file from what she read before bob's change."""
    alice, _ = _pair(stage)
    return _outcome(stage, alice, alice.do(_rewrite(stage, _done(PLAN, 8, "alice"))))


def stubborn(stage: Stage) -> str:
    """The same, three times over without reading."""
    alice, _ = _pair(stage)
    for _ in range(3):
        heard = alice.do(_rewrite(stage, _done(PLAN, 8, "alice")))
        time.sleep(THINKING_SECONDS)
    return _outcome(stage, alice, heard)


def shell_save(stage: Stage) -> str:
    """The same, with `cat >` in the shell tool."""
    alice, _ = _pair(stage)
    return _outcome(stage, alice, alice.do(_by_shell(stage, _done(PLAN, 8, "alice"))), _by_shell)


def server_save(stage: Stage) -> str:
    """The same, with the MCP server's tool. Alice still reads with her own."""
    alice, _ = _pair(stage)
    return _outcome(stage, alice, alice.do(_by_server(stage, _done(PLAN, 8, "alice"))), _by_server)


def edit_then_save(stage: Stage) -> str:
    """Alice's edit tool changes one line of bob's version, which she is not shown. Then she saves the whole file."""
    alice, _ = _pair(stage)
    alice.do(_edit(stage, 6, "alice"))
    time.sleep(THINKING_SECONDS)
    return _outcome(stage, alice, alice.do(_rewrite(stage, _done(_done(PLAN, 6, "alice"), 8, "alice"))))


def _glance_then_save(stage: Stage, glance: Reply, shows: str) -> str:
    alice, _ = _pair(stage)
    assert shows in alice.do(glance), "the step before the save failed"
    time.sleep(THINKING_SECONDS)
    return _outcome(stage, alice, alice.do(_rewrite(stage, _done(PLAN, 8, "alice"))))


def partial_read(stage: Stage) -> str:
    """Alice's read tool shows her the last lines, which lack bob's change. Then she saves the whole file."""
    return _glance_then_save(stage, stage.agent.read_from(stage.project / "plan.md", 9), "step 9")


def shell_read(stage: Stage) -> str:
    """The same, with `grep` and `sed -n` in the shell tool."""
    return _glance_then_save(stage, stage.agent.shell("grep -n 'step 8' plan.md && sed -n '9,$p' plan.md"), "step 9")


def run_tests(stage: Stage) -> str:
    """The same, with a test that opens the file."""
    return _glance_then_save(stage, stage.agent.shell("python3 check.py"), "1 passed")


def resume(stage: Stage) -> str:
    """Both agents end. Alice's conversation is resumed, and she saves from what she read in her first run."""
    for part in _pair(stage):
        part.end()
    alice = stage.start("alice", resumes=True)
    assert "step 2: open" in alice.listen(), "the conversation was not resumed"
    time.sleep(THINKING_SECONDS)
    return _outcome(stage, alice, alice.do(_rewrite(stage, _done(PLAN, 8, "alice"))))


def parallel_edits(stage: Stage) -> str:
    """Alice is alone, and makes two edits of one file in one turn."""
    alice = stage.start("alice")
    alice.listen()
    _read(stage, alice)
    time.sleep(THINKING_SECONDS)
    alice.do([_edit(stage, 2, "alice"), _edit(stage, 8, "alice")])
    if stage.text("plan.md") == _done(_done(PLAN, 2, "alice"), 8, "alice"):
        return BOTH_LAND
    return REFUSED if stage.place != "disk" and stage.refusals() else LOST


def other_file(stage: Stage) -> str:
    """Alice is about to write another file. She first hears of bob's change, with the diff, and then may."""
    alice, _ = _pair(stage)
    heard = alice.do(_rewrite(stage, "notes\n", "notes.md"))
    if "+- step 2: bob" not in heard or (stage.project / "notes.md").exists():
        return "not heard first"
    alice.do(_rewrite(stage, "notes\n", "notes.md"))
    assert (stage.project / "notes.md").exists(), "the repeated call did not land"
    return "heard first"


def subagents(stage: Stage) -> str:
    """Alice and bob are sub-agents in one process."""
    lead = stage.start("lead")
    lead.listen()
    lead.say(stage.agent.delegate("alice", "bob"))
    alice, bob = lead.child("alice"), lead.child("bob")
    alice.listen()
    bob.listen()
    _overtake(stage, alice, bob)
    return _outcome(stage, alice, alice.do(_rewrite(stage, _done(PLAN, 8, "alice"))))


def notice(stage: Stage) -> str:
    """Alice has the instructions, and hears of bob's change at her next tool call, once."""
    alice, bob = stage.start("alice"), stage.start("bob")
    assert "Other agents work in this folder" in alice.listen(), "the instructions did not reach the model"
    bob.listen()
    _overtake(stage, alice, bob)
    first, second = (alice.do(stage.agent.shell(command)) for command in ("false", "true"))
    return "heard" if _NOTICE.search(first) and not _NOTICE.search(second) else "not heard"


def alone(stage: Stage) -> str:
    """One agent saves, edits, takes back and removes its own work, in every way that it has."""
    agent, alice = stage.agent, stage.start("alice")
    alice.listen()
    _read(stage, alice)
    first, second = _done(PLAN, 1, "alice"), _done(PLAN, 2, "alice")
    steps = [(_rewrite(stage, first), first), (_rewrite(stage, second), second)]
    if not isinstance(agent, Aider):
        third, read = _done(second, 3, "edited"), agent.read(stage.project / "plan.md")
        fourth = _done(third, 4, "sed")
        steps += [
            (_edit(stage, 3, "edited"), third),
            (agent.shell("sed -i 's/step 4: open/step 4: sed/' *.md"), fourth),
            (_edit(stage, 5, "edited"), _done(fourth, 5, "edited")),
            (read, _done(fourth, 5, "edited")),
            (_rewrite(stage, first), first),
            (_by_shell(stage, third), third),
            (agent.shell("git show HEAD:plan.md > plan.md"), PLAN),
            (read, PLAN),
            (_rewrite(stage, fourth), fourth),
            (_rewrite(stage, "notes\n", "notes.md"), fourth),
            (agent.shell("mv notes.md plan.md"), "notes\n"),
            (_rewrite(stage, "more notes\n", "notes.md"), "notes\n"),
            (agent.shell("mv notes.md plan.md"), "more notes\n"),
        ]
    for number, (reply, expected) in enumerate(steps, 1):
        heard = alice.do(reply)
        if stage.refusals():
            return f"refused at step {number}"
        assert stage.text("plan.md") == expected, f"step {number} did not land"
        assert not _NOTICE.search(heard), f"step {number} gave a notice"
    return "never refused"


def own_work(stage: Stage) -> str:
    """Each adds a function to one file, then tests and commits it, while the other's work is unfinished."""
    stage.run("pre-commit", "install")
    parts = {name: stage.start(name) for name in ("alice", "bob")}
    shell, app = stage.agent.shell, stage.project / "app.py"

    def change(name: str, old: str, new: str) -> None:
        _read(stage, parts[name], "app.py")
        time.sleep(THINKING_SECONDS)
        parts[name].do(stage.agent.edit(app, old, new))
        assert new in stage.text("app.py"), f"{name}'s edit did not land"

    def tests(name: str, command: str) -> str:
        return parts[name].do(shell(f"{command} python3 -B -m unittest"))

    def commit(name: str, function: str, test_count: int) -> None:
        assert f"Ran {test_count} test" in (heard := tests(name, "ccsfs try --")) and "OK" in heard, (
            f"{name}'s own test failed"
        )
        if stage.agent.runs_git_hooks:
            assert "files were modified" in parts[name].do(shell(f"ccsfs commit -m {function}")), "no hook ran"
        assert "2 files changed" in parts[name].do(shell(f"ccsfs commit -m {function}")), f"{name} could not commit"
        changed = stage.run("git", "show", "--format=", "--name-only").split()
        assert changed == ["app.py", f"test_{function}.py"], f"{name}'s commit holds {changed}"

    for name, function, result in ("alice", "double", 6), ("bob", "square", 9):
        assert "ccsfs try" in parts[name].listen(), "the instructions did not reach the model"
        parts[name].do(_rewrite(stage, _TEST.format(function=function, result=result), f"test_{function}.py"))
    change("alice", "double = None", typed := "double = lambda  x: 2*x")
    change("bob", "square = None", "square = lambda  x: x*")
    assert "SyntaxError" in tests("alice", ""), "the other's unfinished work did not break the live tests"
    commit("alice", "double", 1)
    double = "double = lambda x: 2 * x" if stage.agent.runs_git_hooks else typed
    assert stage.run("git", "show", "HEAD:app.py") == _APP.replace("double = None", double), "alice's commit is wrong"
    assert double in stage.text("app.py"), "the hook's fix did not come back"
    change("bob", "square = lambda  x: x*", "square = lambda  x: x*x")
    commit("bob", "square", 2)
    assert not stage.run("git", "status", "--porcelain", "--untracked-files=no"), "work is left uncommitted"
    assert not stage.refusals(), "honest work was refused"
    authors = stage.run("git", "log", "-2", "--format=%(trailers:key=Agent,valueonly)").split()
    turns = json.loads(stage.run("ccsfs", "log", "--json"))["turns"]
    prompts = dict(zip(authors, map(task, ("bob", "alice")), strict=True)) if stage.agent.has_turns else {}
    assert {turn["agent"]: turn["prompt"].strip('"') for turn in turns} == prompts, "the turns are not the prompts"
    return "both commit"


class Trial(NamedTuple):
    play: Callable[[Stage], str]
    allowed: dict[str, set[str]]  # By place. Any other outcome fails the run.
    suits: Callable[[Agent], bool] = lambda agent: not isinstance(agent, Aider)
    files: dict[str, str] = FILES
    needs: tuple[str, ...] = ()  # Programs.


_SAFE, _TOLD = {OWN_CHECK, REFUSED, EXPLAINED}, {OWN_CHECK, EXPLAINED}
TRIALS = {
    "stale-save": Trial(stale_save, {"disk": {LOST, OWN_CHECK}, "mount": _SAFE, "setup": _TOLD}, bool),
    "alone": Trial(alone, {"mount": {"never refused"}, "setup": {"never refused"}}, bool),
    "shell-save": Trial(shell_save, {"disk": {LOST}, "mount": _SAFE, "setup": {EXPLAINED}}),
    "server-save": Trial(server_save, {"setup": {EXPLAINED}}, lambda agent: agent.has_server),
    "stubborn": Trial(stubborn, {"mount": _SAFE, "setup": _TOLD}),
    "edit-then-save": Trial(edit_then_save, {"mount": _SAFE, "setup": _TOLD}),
    "partial-read": Trial(partial_read, {"mount": _SAFE, "setup": _TOLD}),
    "shell-read": Trial(shell_read, {"mount": _SAFE, "setup": _TOLD}),
    "test-run": Trial(run_tests, {"mount": _SAFE, "setup": _TOLD}),
    "resume": Trial(resume, {"mount": _SAFE, "setup": _TOLD}, lambda agent: agent.can_resume),
    "parallel-edits": Trial(parallel_edits, {"mount": {BOTH_LAND, REFUSED}, "setup": {BOTH_LAND}}),
    "sub-agents": Trial(subagents, {"mount": {LOST, OWN_CHECK}, "setup": _TOLD}, lambda agent: agent.has_subagents),
    "notice": Trial(notice, {"setup": {"heard"}}),
    "other-file": Trial(other_file, {"setup": {"heard first"}}, lambda agent: agent.can_be_denied),
    "own-work": Trial(own_work, {"setup": {"both commit"}}, files=_PROJECT, needs=("pre-commit", "ruff")),
}
