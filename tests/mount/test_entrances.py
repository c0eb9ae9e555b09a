"""One verdict: a change gets the same answer, for the same reason, whichever way it comes in.

Each row of `TABLE` is a scenario, and is tried at each of `ENTRANCES` on a file of its own. The writer reads, saves or
removes through the entrance. Its peer, bob, works in a shell.
"""

import contextlib
import functools
import json
import threading
from typing import ClassVar, NamedTuple
from urllib.parse import quote_plus

import pytest
from harness import Workspace
from hosts import Cluster

TIME_LIMIT_SECONDS = 30  # For one cell.

SETTINGS = {
    "ccsfs.toml": """
        [[files]]
        match = "allow/*"
        on_stale = "allow"

        [[files]]
        match = "merge/*"
        on_stale = "merge"

        [[files]]
        match = "checked/*.json"
        schema = "schema.json"

        [agents.reviewer]
        writes = ["*.tmp"]
    """,
    "schema.json": '{"additionalProperties": {"type": "string"}}',
}


def plan(**changes):
    return json.dumps({f"step{number}": "open" for number in range(1, 10)} | changes, indent=2) + "\n"


FIRST, THEIRS, MINE, BOTH = plan(), plan(step2="done"), plan(step8="done"), plan(step2="done", step8="done")
INVALID = plan(step8=8)
NAMES = {FIRST: "first", THEIRS: "bob's", MINE: "mine", BOTH: "both", INVALID: "invalid", None: "missing"}


# The entrances. `change` returns the error that the writer got, or None.


class InPlace:
    """`errors` has the error for each reason that does not get the usual one."""

    errors: ClassVar = {"out of scope": "EACCES", "invalid": "EINVAL", "old buffer": "ESTALE"}
    usual_error = "EAGAIN"
    answered_reason = None  # Set by the entrances whose answer has one.

    def __init__(self, writer, path):
        self.writer, self.path = writer, path

    def read(self):
        self.writer.read(self.path)

    def glance(self):
        """A read that is no real look, as a backup just before a save."""
        self.read()

    def change(self, text):
        return self.writer.write(self.path, text)


class Rename(InPlace):
    errors: ClassVar = {"out of scope": "EACCES", "invalid": "EINVAL"}

    def change(self, text):
        return self.writer.replace(self.path, text)


class Removal(InPlace):
    def change(self, text):
        return self.writer.errno(f"os.unlink({self.path!r})")


class Api(InPlace):
    errors: ClassVar = {"out of scope": "Rejected", "invalid": "Rejected", "claimed": "Claimed", "gated": "Claimed"}
    usual_error = "Stale"
    SETUP = """
import ccsfs
api = ccsfs.Workspace()
def write(path, text):
    try:
        api.write(path, text)
    except ccsfs.Error as error:
        return type(error).__name__, error.reason
    return None, None
"""

    def __init__(self, writer, path):
        super().__init__(writer, path)
        writer.run(self.SETUP)

    def read(self):
        self.writer.run(f"api.read({self.path!r})")

    def change(self, text):
        error, self.answered_reason = self.writer.run(f"write({self.path!r}, {text!r})")
        return error


class Transaction(InPlace):
    """The writer reads before the transaction, so the cut has bob's change and only the writer's view can tell."""

    errors: ClassVar = {"out of scope": "exit 1", "invalid": "exit 1"}
    usual_error = "exit 75"
    backup = ""

    def glance(self):
        self.backup = f"cp {self.path} {self.path}.bak; "

    def change(self, text):
        command = ["ccsfs", "txn", "--json", "--", "sh", "-c", f"{self.backup}tee {self.path}"]
        run = f"subprocess.run({command!r}, input={text!r}, capture_output=True, text=True)"
        answer = json.loads(self.writer.run(f"{run}.stderr").splitlines()[-1])
        # The whole answer's reason is "conflict" where it lists files, so each of those has its own.
        conflict = next((one for one in answer.get("conflicts", ()) if one["path"] == self.path), {})
        self.answered_reason = conflict.get("reason") or answer.get("reason")
        return f"exit {answer['exit_code']}" if answer["exit_code"] else None


class Hook(InPlace):
    """Claude Code's tools. The hook has to refuse the call: an error from the mount afterwards is too late."""

    errors: ClassVar = {}
    usual_error = "deny"

    def hook(self, event, tool, **given):
        call = {"hook_event_name": event, "session_id": "s", "tool_name": tool}
        message = json.dumps(call | {"tool_input": {"file_path": self.path, **given}})
        answer = self.writer.run(f"subprocess.check_output(['ccsfs', 'hook'], input={message!r}, text=True)")
        return json.loads(answer)["hookSpecificOutput"].get("permissionDecision") if answer else None

    def read(self, **lines):
        self.hook("PreToolUse", "Read", **lines)
        super().read()
        self.hook("PostToolUse", "Read", **lines)

    def glance(self):
        self.read(offset=7)

    def change(self, text):
        return self.hook("PreToolUse", "Write", content=text) or super().change(text)


class SecondHost(InPlace):
    """A save in place, with bob on another host."""


ENTRANCES = {
    "in_place": InPlace,
    "rename": Rename,
    "removal": Removal,
    "api": Api,
    "transaction": Transaction,
    "hook": Hook,
    "second_host": SecondHost,
}


# What can happen before the change.


class Scene:
    def __init__(self, entrance, bob):
        self.entrance, self.path, self.bob = entrance, entrance.path, bob
        self.text = FIRST  # What the file holds.


def reads(scene):
    scene.entrance.read()


def glances(scene):
    scene.entrance.glance()


def bob_edits(scene):
    scene.bob.run(f"sed -i /step2/s/open/done/ {scene.path}")
    scene.text = THEIRS


def bob_deletes(scene):
    scene.bob.run(f"cat {scene.path}; rm {scene.path}")
    scene.text = None


def bob_claims(scene):
    scene.bob.run(f"ccsfs claim {scene.path}")


def bob_gates(scene):
    scene.bob.run(f"cat {scene.path}; read < <(ccsfs gate {scene.path} -- sh -c 'echo held; exec sleep infinity')")


STALE = [reads, bob_edits]
OLD_BUFFER = [reads, bob_edits, glances]


# The table.


class Lands(NamedTuple):
    record: str | None = None  # What `status` tells of it.
    merged: str | None = None


class Refused(NamedTuple):
    reason: str


class LeftOut(NamedTuple):
    why: str


class Row:
    """`folder` picks the file's settings. An entrance that is given by name differs from the rest."""

    def __init__(self, steps, verdict, *, saves=MINE, by="alice", folder="plain", force=False, observe=False, **others):
        assert others.keys() <= ENTRANCES.keys()
        self.steps, self.saves, self.by, self.folder, self.force, self.observe = (
            steps,
            saves,
            by,
            folder,
            force,
            observe,
        )
        self.verdicts = dict.fromkeys(ENTRANCES, verdict) | others


NO_BYTES = LeftOut("a removal has no bytes to judge")
NO_FILE = LeftOut("there is nothing left to remove")
BREAKS_SCHEMA = {"saves": INVALID, "folder": "checked"}

TABLE = {
    "honest": Row([reads], Lands()),
    "stale": Row(STALE, Refused("stale")),
    "unread_work": Row([bob_edits], Refused("unread work")),
    "deleted": Row([reads, bob_deletes], Refused("deleted"), removal=NO_FILE),
    "old_buffer": Row(OLD_BUFFER, Refused("old buffer"), removal=NO_BYTES),
    "redone_after_a_glance": Row(OLD_BUFFER, Lands(), saves=BOTH, removal=NO_BYTES),
    "claimed": Row([reads, bob_claims], Refused("claimed")),
    "gated": Row([reads, bob_gates], Refused("gated")),
    "out_of_scope": Row([reads], Refused("out of scope"), by="reviewer"),
    "invalid": Row([reads], Refused("invalid"), **BREAKS_SCHEMA, removal=Lands()),
    # What lifts a refusal for a stale view.
    "forced": Row(STALE, Lands("replaced unseen"), force=True),
    "on_stale_allow": Row(STALE, Lands("replaced unseen"), folder="allow"),
    # Only a single save is merged: a transaction lands as its command left it, or not at all.
    "on_stale_merge": Row(
        STALE, Lands("merged", BOTH), folder="merge", removal=Refused("stale"), transaction=Refused("stale")
    ),
    # A transaction was asked for, so it holds under `--observe`.
    "observed": Row(STALE, Lands("would be refused: stale"), observe=True, transaction=Refused("stale")),
    # The order: scope, claim, grant, view, bytes, schema.
    "out_of_scope_and_claimed": Row([reads, bob_claims], Refused("out of scope"), by="reviewer"),
    "out_of_scope_and_stale": Row(STALE, Refused("out of scope"), by="reviewer"),
    "claimed_and_stale": Row([*STALE, bob_claims], Refused("claimed")),
    "stale_and_invalid": Row(STALE, Refused("stale"), **BREAKS_SCHEMA, removal=NO_BYTES),
    "old_buffer_and_invalid": Row(OLD_BUFFER, Refused("old buffer"), **BREAKS_SCHEMA, removal=NO_BYTES),
}

CELLS = [
    (scenario, entrance)
    for scenario, row in TABLE.items()
    for entrance, verdict in row.verdicts.items()
    if not isinstance(verdict, LeftOut)
]


def path_of(scenario, entrance):
    return f"{TABLE[scenario].folder}/{scenario}-{entrance}.json"


FILES = SETTINGS | {path_of(*cell): FIRST for cell in CELLS}


@contextlib.contextmanager
def checked(workspaces):
    """Ends the mounts that the block adds to the list, with the checks of the fixture `workspace`."""
    try:
        yield workspaces
    finally:
        for one in workspaces:
            one.close()
    for one in workspaces:
        assert not one.surprises_in_log()
        assert not one.broken_invariant()


@pytest.fixture(scope="module")
def one_host(tmp_path_factory):
    """From a mount's flags to the writer's mount and bob's, which are the same."""

    @functools.cache
    def mounts(*flags):
        made.append(Workspace(tmp_path_factory.mktemp("mount").resolve()))
        return (made[-1].mount(FILES, flags=flags),) * 2

    with checked([]) as made:
        yield mounts


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory, database):
    """The same, with the writer on a host of its own."""
    cluster = Cluster(tmp_path_factory.mktemp("hosts").resolve(), database)
    with checked(cluster.hosts):
        bobs = cluster.host().join(FILES)
        yield functools.cache(lambda *flags: (cluster.host().join(flags=flags), bobs))
    for host in cluster.hosts:
        host.wire.close()


@pytest.fixture
def mounts(request, scenario, name):
    """The writer's mount and bob's. Cells share them, but no processes."""
    mount = request.getfixturevalue("two_hosts" if name == "second_host" else "one_host")
    here, there = mount("--observe") if TABLE[scenario].observe else mount()
    watchdog = threading.Timer(TIME_LIMIT_SECONDS, lambda: (here.kill_daemons(), there.kill_daemons()))
    watchdog.start()
    yield here, there
    here.end_actors()
    there.end_actors()
    watchdog.cancel()


def records(workspace, path):
    """All that `ccsfs status --json` tells of refusals and overrides on the file."""
    status = json.loads(workspace.shell().run(f"cat '.ccsfs/status.json?path={quote_plus(path)}'"))
    observed = status["observed"]["events"] if status["observed"] else []
    return {
        *(one["reason"] for one in status["refusals"]),
        *("replaced unseen" for _ in status["replacements"]),
        *(f"would be refused: {one['reason']}" for one in observed),
    }


@pytest.mark.parametrize(("scenario", "name"), CELLS)
def test_each_entrance_gives_the_same_verdict(mounts, monkeypatch, scenario, name):
    row, path = TABLE[scenario], path_of(scenario, name)
    here, there = mounts
    with monkeypatch.context() as patch:
        if row.force:
            patch.setitem(here.environment, "CCSFS_FORCE", "1")
        entrance = ENTRANCES[name](here.python(row.by), path)
    scene = Scene(entrance, there.shell("bob"))
    for step in row.steps:
        step(scene)
        here.assert_on_disk(path, scene.text)  # Bob's change has reached the writer's host.

    error = entrance.change(row.saves)

    verdict, reasons = row.verdicts[name], records(here, path)
    if isinstance(verdict, Lands):
        text = None if name == "removal" else verdict.merged or row.saves
        expected = None, {verdict.record} - {None}
    else:
        text = scene.text
        expected = entrance.errors.get(verdict.reason, entrance.usual_error), {verdict.reason}
        if entrance.answered_reason:
            reasons = {entrance.answered_reason}
    assert (error, reasons, NAMES.get(here.on_disk(path))) == (*expected, NAMES[text])
    there.assert_on_disk(path, text)


@pytest.mark.parametrize("runner", ["", "ccsfs txn --"], ids=["mount", "transaction"])
def test_a_backup_copy_does_not_let_an_old_buffer_land(workspace, runner):
    workspace.mount({"doc": FIRST, "old": MINE})
    alice = workspace.shell("alice")
    alice.run("cat doc")
    workspace.shell("bob").run("sed -i /step2/s/open/done/ doc")
    outcome = alice.attempt(f"{runner} sh -c 'cp doc bak; cp old doc'")
    assert NAMES.get(workspace.on_disk("doc")) == "bob's"
    assert outcome.code != 0
    assert alice.run("ccsfs why --draft doc") == MINE
