"""Three agents edit, move and delete in the same files under a real formatter.

Each `try`, `commit` and `undo` must hold exactly one agent's changes. Texts are compared without their layout.
With MODEL_FORMATTER=prettier the files are JavaScript, and prettier must be on the PATH.
"""

import os
import random
import re
import time

import pytest

IS_JS = os.environ.get("MODEL_FORMATTER") == "prettier"
SUFFIX, FORMAT = (".js", "prettier --log-level warn --write *.js") if IS_JS else (".py", "ruff format -qn *.py")
AGENTS = "ann", "bob", "cy"


def statement(name, words):
    """Badly laid out: a long one gets split, and a short one joined."""
    return f"{name}  = call( {(',' + chr(10) * (len(words) < 3) + ' ').join(map(repr, words))} )\n"


def plain(text):
    return re.sub(r"""[\s,;'"]""", "", text)


class Model:
    """A file is a number, and a statement a name. Each name, and each file's path, has at most one owner."""

    def __init__(self, workspace, seed):
        self.workspace, self.random, self.count = workspace, random.Random(seed), 0
        self.order = {file: [self.new("v") for _ in range(8)] for file in range(3)}
        self.head = {name: self.words() for names in self.order.values() for name in names}
        self.head |= {file: self.new("f") + SUFFIX for file in self.order}
        self.work = {agent: {} for agent in AGENTS}
        workspace.mount(self.tree(self.head), git=True)
        workspace.environment["CCSFS_FORCE"] = "1"
        self.shells = {agent: workspace.shell(agent) for agent in (*AGENTS, "lead")}
        self.since = dict.fromkeys(AGENTS, time.time())

    def new(self, prefix):
        self.count += 1
        return f"{prefix}{self.count:03}"

    def words(self):
        return [self.new("a_rather_long_argument_") for _ in range(self.random.randint(1, 5))]

    def state(self, *agents):
        return self.head | {key: value for agent in agents for key, value in self.work[agent].items()}

    def tree(self, state):
        return {
            state[file]: "".join(statement(name, state[name]) for name in names if state.get(name))
            for file, names in self.order.items()
            if state.get(file)
        }

    def check(self, output, *agents):
        found = dict(part.split(" <==\n") for part in output.split("==> ")[1:])
        wanted = self.tree(self.state(*agents))
        assert {path: plain(text) for path, text in found.items()} == {
            path: plain(text) for path, text in wanted.items()
        }

    def change(self, agent):
        live, shell = self.state(*AGENTS), self.shells[agent]
        others = {key for other in AGENTS if other != agent for key in self.work[other]}
        file = self.random.choice([file for file in self.order if live.get(file)])
        path, names = live[file], [name for name in self.order[file] if live.get(name)]
        kind, name = self.random.choice(["edit"] * 4 + ["insert"] * 3 + ["delete", "move"]), self.random.choice(names)
        if kind == "move":
            if file not in others:
                self.work[agent][file] = self.new("f") + SUFFIX
                shell.run(f"mv {path} {self.work[agent][file]}")
            return
        if kind == "insert":
            added = self.new("v")
            self.order[file].insert(self.order[file].index(name) + 1, added)
            self.work[agent][added] = self.words()
            new = r"\g<0>" + statement(added, self.work[agent][added])
        elif name not in others and (kind == "edit" or len(names) > 4):
            self.work[agent][name] = self.words() if kind == "edit" else None
            new = statement(name, self.work[agent][name]) if kind == "edit" else ""
        else:
            return
        text = re.sub(rf"{name} [^)]*\);?\n", new, self.workspace.on_disk(path))
        (self.workspace.outside / "new").write_text(text)
        shell.run(f"cat {self.workspace.outside}/new > {path}")

    def step(self):
        agent, kind = self.random.choice(AGENTS), self.random.choice(["try", "commit", "undo"])
        shell, show = self.shells[agent], f"tail -vn +1 *{SUFFIX}"
        for _ in range(5):
            self.change(self.random.choice(AGENTS))
            if self.random.random() < 0.3:
                self.shells[self.random.choice(AGENTS)].run(FORMAT)
        if self.tree(self.state(agent)) == self.tree(self.head):
            return
        if kind == "try":
            self.check(shell.run(f"ccsfs try -- sh -c '{show}'"), agent)
            return
        if kind == "commit":
            shell.run("ccsfs commit -m work")
            self.head = self.state(agent)
            self.check(shell.run('for f in $(git ls-files); do echo "==> $f <=="; git show HEAD:$f; done'))
        else:
            self.shells["lead"].run(f"ccsfs undo --agent {agent} --since {self.since[agent]}")
        self.work[agent], self.since[agent] = {}, time.time()
        self.check(shell.run(show), *AGENTS)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", "4"))))
def test_each_holds_exactly_one_agents_changes(workspace, seed):
    model = Model(workspace, seed)
    for _ in range(8):
        model.step()
