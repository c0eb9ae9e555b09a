"""Three agents edit, move and delete in the same files under a real formatter.

Each `try`, `commit` and `undo` must hold exactly one agent's changes. Texts are compared without their layout.
`scripts/workday --install` installs prettier. MODEL_SEEDS=N runs N seeds with each formatter.
"""

import itertools
import os
import random
import re
import time

import pytest
from test_hook_runners import TOOLS

FORMATTERS = {".py": "ruff format -qn *.py", ".js": f"{TOOLS}/node_modules/.bin/prettier --log-level warn --write *.js"}
SEEDS = {suffix: int(os.environ.get("MODEL_SEEDS", count)) for suffix, count in ((".py", 3), (".js", 1))}
AGENTS = "ann", "bob", "cy"


def statement(name, words):
    """Badly laid out: a long one gets split, and a short one joined."""
    return f"{name}  = call( {(',' + chr(10) * (len(words) < 3) + ' ').join(map(repr, words))} )\n"


def plain(text):
    return re.sub(r"""[\s,;'"]""", "", text)


class Model:
    """A file is a number, and a statement a name. Each name, and each file's path, has at most one owner."""

    def __init__(self, workspace, suffix, seed):
        self.workspace, self.suffix, self.random, self.count = workspace, suffix, random.Random(f"{suffix}{seed}"), 0
        self.order = {file: [self.new("v") for _ in range(8)] for file in range(4)}
        self.head = {name: self.words() for names in self.order.values() for name in names}
        self.head |= {file: self.new("f") + suffix for file in self.order}
        self.removals = 0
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
        file = self.random.choice(
            [one for one in self.order if live.get(one) and (one in self.head or one not in others)]
        )
        path, names = live[file], [name for name in self.order[file] if live.get(name)]
        kind, name = self.random.choice(["edit"] * 4 + ["insert"] * 3 + ["delete", "move"]), self.random.choice(names)
        if kind == "move":
            if file not in others:
                self.work[agent][file] = self.new("f") + self.suffix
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
        self.save(agent, path, text)

    def save(self, agent, path, text):
        (self.workspace.outside / "new").write_text(text)
        self.shells[agent].run(f"cat {self.workspace.outside}/new > {path}")

    def create(self, agent):
        file, path = len(self.order), self.new("f") + self.suffix
        self.order[file] = [self.new("v") for _ in range(6)]
        self.work[agent] |= {file: path} | {name: self.words() for name in self.order[file]}
        self.save(agent, path, self.tree(self.state(agent))[path])

    def remove(self, agent, spares_others):
        """Returns the statements that go with the file. Others' work on them is back after an undo."""
        live, others = self.state(*AGENTS), {key for other in AGENTS if other != agent for key in self.work[other]}
        files = [file for file in self.order if live.get(file)]
        free = [file for file in files if others.isdisjoint([file, *self.order[file] * spares_others])]
        if not free or sum(file in self.head for file in files) < 3:
            return []
        file = self.random.choice(free)
        self.shells[agent].run(f"rm {live[file]}")
        self.work[agent][file] = None
        self.removals += 1
        return self.order[file]

    def step(self, kind, removes):
        agent = self.random.choice(AGENTS)
        shell, show = self.shells[agent], f"tail -vn +1 *{self.suffix}"
        if removes:
            self.create(self.random.choice(AGENTS))
            self.remove(self.random.choice(AGENTS), spares_others=True)
        for _ in range(5):
            self.change(self.random.choice(AGENTS))
            if self.random.random() < 0.3:
                self.shells[self.random.choice(AGENTS)].run(FORMATTERS[self.suffix])
        removed = self.remove(agent, spares_others=kind == "try") if removes else []
        if self.tree(self.state(agent)) == self.tree(self.head) and kind != "try":
            return
        if kind == "try":
            self.check(shell.run(f"ccsfs try -- sh -c '{show}'"), agent)
            return
        if kind == "commit":
            shell.run("ccsfs commit -m work")
            self.head = self.state(agent)
            for work, name in itertools.product(self.work.values(), removed):
                work.pop(name, None)
            self.check(shell.run('for f in $(git ls-files); do echo "==> $f <=="; git show HEAD:$f; done'))
        else:
            self.shells["lead"].run(f"ccsfs undo --agent {agent} --since {self.since[agent]}")
        self.work[agent], self.since[agent] = {}, time.time()
        self.check(shell.run(show), *AGENTS)


@pytest.mark.parametrize(("suffix", "seed"), [(suffix, seed) for suffix in SEEDS for seed in range(SEEDS[suffix])])
@pytest.mark.time_limit(180)
def test_each_holds_exactly_one_agents_changes(workspace, suffix, seed):
    model = Model(workspace, suffix, seed)
    steps = list(itertools.product(["try", "commit", "undo"], [False, False, True]))
    for kind, removes in model.random.sample(steps, len(steps)):
        model.step(kind, removes)
    assert model.removals
