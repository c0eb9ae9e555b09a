"""Three agents work and commit at random on a real mount, and are then undone in random order.

Every line and every name is a unique word that begins with its author. MODEL_SEEDS=N runs N seeds.
"""

import json
import os
import random
import re
import stat
from typing import NamedTuple

import pytest
from trees import snapshot

AGENTS = ("ann", "bob", "cy")
ACTS = {"edit": 45, "create": 6, "delete": 6, "rename": 13, "move_folder": 7, "chmod": 7, "commit": 8}
STEPS = 50
SAVES = (
    "Path(path).write_text(text)",
    "Path(path + '.tmp').write_text(text); shutil.copymode(path, path + '.tmp'); os.rename(path + '.tmp', path)",
    "mode = os.stat(path).st_mode; os.unlink(path); Path(path).write_text(text); os.chmod(path, mode)",
)


class File(NamedTuple):
    path: str
    mode: int
    lines: list[str]  # The first is never edited, and tells the file under any name.


def files_in(tree):
    found = [File(path, mode, data.decode().split()) for path, (mode, data) in sorted(tree.items()) if data is not None]
    assert len({file.lines[0] for file in found}) == len(found), "a file is there twice"
    return {file.lines[0]: file for file in found}


def differences(one, other):
    return sorted(one.items() ^ other.items(), key=str)


def lines_in(files):
    return {line for file in files.values() for line in file.lines}


def author(word):
    return word.partition("_")[0]


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


class Team:
    def __init__(self, workspace, choose):
        self.disk, self.choose = workspace.disk, choose
        self.pythons, self.lead = {agent: workspace.python(agent) for agent in AGENTS}, workspace.shell("lead")
        self.removers = {}  # By line.
        self.deleted = {}  # Each file as it last was.
        self.changed = set()  # Who has changed which file's name or mode.
        self.undone = set()

    def act(self, step):
        agent, (kind,) = self.choose.choice(AGENTS), self.choose.choices(list(ACTS), list(ACTS.values()))
        tree = snapshot(self.disk)
        folders = sorted(path for path, (mode, _) in tree.items() if stat.S_ISDIR(mode))
        file, word = self.choose.choice(list(files_in(tree).values())), f"{agent}_{step}"
        if code := getattr(self, kind)(agent, file, word, folders):
            print(word, kind, file.lines[0], re.sub(r"'\w+\\n.*?'", "...", code))
            self.pythons[agent].run(code)

    def edit(self, agent, file, word, _):
        if author(file.lines[0]) not in ("base", agent):
            return None  # That would be a conflict for as long as the file is not committed.
        lines, at = list(file.lines), self.choose.randrange(1, len(file.lines))
        kind = self.choose.choice(["add", "add", "replace", "remove"])
        if kind != "add" and len(lines) > 3 and author(lines[at]) in ("base", agent):
            self.removers[lines.pop(at)] = agent
        if kind != "remove":
            lines.insert(at, word)
        return f"path, text = {file.path!r}, {text_of(lines)!r}; {self.choose.choice(SAVES)}"

    def create(self, _, __, word, folders):
        path = os.path.join(self.choose.choice(["", *folders]), word)
        return f"Path({path!r}).write_text({text_of(f'{word}_{line}' for line in range(4))!r})"

    def delete(self, agent, file, *_):
        self.removers |= dict.fromkeys(file.lines, agent)
        self.deleted[file.lines[0]] = file
        return f"os.unlink({file.path!r})"

    def rename(self, agent, file, word, folders):
        self.changed.add((agent, file.lines[0], "name"))
        return f"os.rename({file.path!r}, {os.path.join(self.choose.choice(['', *folders]), word)!r})"

    def move_folder(self, _, __, word, folders):
        folder = self.choose.choice(folders)
        return f"os.rename({folder!r}, {os.path.join(os.path.dirname(folder), word)!r})"

    def chmod(self, agent, file, *_):
        if any(known[1:] == (file.lines[0], "mode") for known in self.changed):
            return None  # Git has only two modes, so a second change would take back the first.
        self.changed.add((agent, file.lines[0], "mode"))
        return f"os.chmod({file.path!r}, 0o755)"

    def commit(self, agent, *_):
        """It is refused if the work builds on another's."""
        command = (
            "git add -A; git commit -m all" if self.choose.random() < 0.15 else f"ccsfs commit --agent {agent} -m x"
        )
        print(command, *self.lead.attempt(command))

    def undo(self, agent):
        """Returns whether it was allowed."""
        before = snapshot(self.disk)
        code, output = self.lead.attempt(f"ccsfs undo --agent {agent} --json")
        print("undo", agent, *output.split())
        after = snapshot(self.disk)
        if code:
            assert (code, after) == (75, before), "a refused undo has changed something"
            return False
        self.undone.add(agent)
        self.check(agent, files_in(before), files_in(after))
        if (commit := json.loads(output)["commit"]) and self.choose.random() < 0.3:
            print(self.lead.run(f"ccsfs undo --commit {commit}"))
            assert snapshot(self.disk) == before, "undoing the undo gives another tree"
            print(self.lead.run(f"ccsfs undo --agent {agent}"))
            assert differences(snapshot(self.disk), after) == [], "the same undo gives another tree"
        return True

    def check(self, agent, before, after):
        committed = set(self.lead.run("git grep -h . HEAD").split())
        unwanted = {line for line in lines_in(before | self.deleted) - committed if author(line) in self.undone}
        old, new = lines_in(before), lines_in(after)
        assert old - new - unwanted == set(), "another's line or a committed one is lost"
        assert sorted(new & unwanted) == [], "an undone line is there"
        assert not {line for line in new - old if self.removers.get(line) not in self.undone}, (
            "another's removal is lost"
        )
        for key in after.keys() - before.keys():
            assert not set(self.deleted[key].lines) - new - unwanted, "a file has come back without another's line"
        for key in after.keys() & before.keys():
            if (agent, key, "mode") not in self.changed:
                assert after[key].mode == before[key].mode, "another's mode is lost"
            if (agent, key, "name") not in self.changed:
                assert os.path.basename(after[key].path) == os.path.basename(before[key].path), "another's name is lost"


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", 2))))
def test_an_undo_takes_out_all_uncommitted_work_of_one_agent_and_nothing_else(workspace, seed):
    choose, folders = random.Random(seed), ("", "one/", "one/two/", "three/")
    paths = [f"{folders[number % len(folders)]}base_{number}" for number in range(10)]
    workspace.mount({path: text_of(f"{os.path.basename(path)}_{n}" for n in range(30)) for path in paths}, git=True)
    workspace.environment["CCSFS_FORCE"] = "1"  # Who has read what is beside the point here.
    team = Team(workspace, choose)
    for step in range(STEPS):
        team.act(step)
    waiting = choose.sample(AGENTS, len(AGENTS))
    while waiting:
        agent = next(filter(team.undo, waiting), None)
        assert agent, "every undo is refused"
        waiting.remove(agent)
    # One agent's commit can leave a folder's files under two of its names, while the tree has the folder only once.
    same_name = r":(\d+) \1 \S+ \S+ R100\t\S+/(\w+)\t\S+/\2\n"
    assert re.sub(same_name, "", team.lead.run("git add -A; git diff --cached --raw -M100%")) == ""
    names = set(re.findall(r"\w+", team.lead.run("git ls-tree -r --name-only HEAD")))
    assert set(re.findall(r"\w+", team.lead.run("git ls-files"))) <= names | {"one", "two", "three"}
