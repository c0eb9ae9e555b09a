"""Three agents work at random on a real mount. After each undo, the tree is what the others alone would have made.

MODEL_SEEDS=N runs N seeds with commits.
"""

import json
import os
import random
import stat

import pytest
from trees import snapshot

AGENTS = ("ann", "bob", "cy")
SLOTS = 6  # Of a file: the lines that get edited, each by one agent, with fixed lines between them.
FOLDERS, FILES, STEPS = 4, 24, 300

SAVES = (
    "Path(path).write_text(text)",
    "Path(path + '.tmp').write_text(text); shutil.copymode(path, path + '.tmp'); os.rename(path + '.tmp', path)",
    "mode = os.stat(path).st_mode; os.unlink(path); Path(path).write_text(text); os.chmod(path, mode)",
    "os.rename(path, path + '.bak'); Path(path).write_text(text); shutil.copymode(path + '.bak', path); "
    "os.unlink(path + '.bak')",
)


class Model:
    """Every act sets one property of one thing, so leaving an agent out is leaving its acts out."""

    def __init__(self):
        self.acts = []

    def set(self, agent, thing, **properties):
        self.acts.append((agent, thing, properties))

    def things(self, without=()):
        things = {}
        for agent, thing, properties in self.acts:
            if agent not in without and (thing in things or properties.get("alive")):
                things.setdefault(thing, {}).update(properties)
        return {name: thing for name, thing in things.items() if thing["alive"]}

    def commit(self, agents, in_head):
        """`in_head` names the files that git has afterwards. What was done to a deleted one gets into no commit."""
        live = self.things()
        for index, (agent, thing, properties) in enumerate(self.acts):
            if agent in agents if thing in live else thing not in in_head:
                self.acts[index] = None, thing, properties

    def path(self, things, name):
        folder, own = things[name]["place"]
        return f"{self.path(things, folder)}/{own}" if folder else own

    def text(self, things, name):
        slots = (things[name].get(f"slot{slot}", f"{name} slot {slot}\n") for slot in range(SLOTS))
        return "".join(f"{text}{name} fixed {slot}\n" for slot, text in enumerate(slots))

    def tree(self, without=()):
        things = self.things(without)
        return {
            self.path(things, name): (stat.S_IFDIR | 0o755, None)
            if name.startswith("folder")
            else (stat.S_IFREG | thing["mode"], self.text(things, name).encode())
            for name, thing in things.items()
        }


def act(model, choose, agent, python, step, weights=(50, 15, 6, 10, 5, 3)):
    things = model.things()
    folders = [name for name in things if name.startswith("folder")]
    # What others do to an agent's new file would conflict with taking it out, except to move or to delete it.
    name = choose.choice([name for name in things if not name.startswith("folder")])
    path, is_editable = model.path(things, name), things[name].get("maker") in (None, agent)
    kind = choose.choices(["edit", "rename", "delete", "create", "chmod", "move folder"], weights)[0]
    if kind == "edit" and is_editable:
        slot = choose.choice(range(AGENTS.index(agent), SLOTS, len(AGENTS)))
        lines = "".join(f"{agent} {step}.{line}\n" for line in range(choose.randint(1, 3)))
        model.set(agent, name, **{f"slot{slot}": lines})
        text = model.text(model.things(), name)
        python.run(f"path, text = {path!r}, {text!r}; {choose.choice(SAVES)}")
    elif kind == "rename":
        model.set(agent, name, place=(choose.choice([None, *folders]), f"renamed{step}"))
        python.run(f"os.rename({path!r}, {model.path(model.things(), name)!r})")
    elif kind == "delete":
        model.set(agent, name, alive=False)
        python.run(f"os.unlink({path!r})")
    elif kind == "create":
        name = f"new{step}"
        model.set(agent, name, alive=True, maker=agent, mode=0o644, place=(choose.choice([None, *folders]), name))
        things = model.things()
        python.run(f"Path({model.path(things, name)!r}).write_text({model.text(things, name)!r})")
    elif kind == "chmod":
        mode = choose.choice([mode for mode in range(0o600, 0o700) if mode not in things[name].get("modes", ())])
        model.set(agent, name, mode=mode, modes=(*things[name].get("modes", ()), things[name]["mode"], mode))
        python.run(f"os.chmod({path!r}, {mode})")
    elif kind == "move folder":
        name = choose.choice(folders)
        model.set(agent, name, place=(things[name]["place"][0], f"moved{step}"))
        python.run(f"os.rename({model.path(things, name)!r}, {model.path(model.things(), name)!r})")


def first_model(files):
    model = Model()
    for number in range(FOLDERS):
        parent = "folder0" if number == 1 else None
        model.set(None, f"folder{number}", alive=True, place=(parent, f"folder{number}"))
    for number in range(files):
        place = f"folder{number % FOLDERS}" if number % 5 else None, f"file{number}"
        model.set(None, f"file{number}", alive=True, mode=0o644, modes=(0o644,), place=place)
    return model


@pytest.mark.parametrize("seed", range(3))
def test_three_agents_are_undone_in_turn(workspace, seed):
    choose, model = random.Random(seed), first_model(FILES)
    workspace.mount({path: data for path, (_, data) in model.tree().items() if data})
    for path, (mode, _) in model.tree().items():
        (workspace.disk / path).chmod(stat.S_IMODE(mode))
    workspace.environment["CCSFS_FORCE"] = "1"  # Who has read what is beside the point here.
    pythons = {agent: workspace.python(agent) for agent in AGENTS}
    for python in pythons.values():
        python.run("os.umask(0o022)")
    for step in range(STEPS):
        agent = choose.choice(AGENTS)
        act(model, choose, agent, pythons[agent], step)
    assert snapshot(workspace.disk) == model.tree()

    def undo(*arguments):
        done = workspace.ccsfs("undo", *arguments, "--json", cwd=workspace.mountpoint)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)["commit"]

    for agent in AGENTS:
        commit = undo("--agent", agent)
        assert snapshot(workspace.disk) == model.tree(without=[agent])
        undo("--commit", commit)
        assert snapshot(workspace.disk) == model.tree()
    order = choose.sample(AGENTS, len(AGENTS))
    for count, agent in enumerate(order, 1):
        undo("--agent", agent)
        assert snapshot(workspace.disk) == model.tree(without=order[:count])


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", 1))))
def test_what_is_committed_meanwhile_stays(workspace, seed):
    """Git holds neither a folder nor most of a mode, so here only files change, and only they are compared."""

    def files(tree):
        return {path: data for path, (_, data) in tree.items() if data}

    choose, model = random.Random(seed), first_model(10)
    workspace.mount(files(model.tree()), git=True)
    workspace.environment["CCSFS_FORCE"] = "1"
    pythons, lead = {agent: workspace.python(agent) for agent in AGENTS}, workspace.shell("lead")
    commits = {15: AGENTS, 30: [choose.choice(AGENTS)], 45: [choose.choice(AGENTS)]}
    for step in range(70):
        agent = choose.choice(AGENTS)
        act(model, choose, agent, pythons[agent], step, weights=(50, 20, 7, 0, 0, 0))
        if agents := commits.get(step):
            # One agent's commit is refused if it has moved a file that another has moved too.
            command = "git add -A; git commit -m all" if agents == AGENTS else f"ccsfs commit --agent {agents[0]} -m x"
            if lead.attempt(command).code == 0:
                model.commit(agents, set(lead.run("git grep -h 'fixed 0' HEAD | cut -d ' ' -f 1").split()))
    order = choose.sample(AGENTS, len(AGENTS))
    for count, agent in enumerate(order, 1):
        lead.run(f"ccsfs undo --agent {agent}")
        assert files(snapshot(workspace.disk)) == files(model.tree(without=order[:count]))
    assert lead.run("git status --porcelain") == ""
