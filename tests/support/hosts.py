"""Several mounts of one workspace."""

import json
import os
import stat
import threading
import uuid

import pytest
from database import Database, Wire
from harness import Workspace, wait_until

from coordinator.store.postgres import commits

# For `Host.join`: waits that a test has to sit out are short.
HASTY = """
from ccsfs.cluster import link
from coordinator.store.postgres import database
link.PENDING_SECONDS, database.LEASE_SECONDS = 0.5, 2.0
"""
# The same: it gets no notifications.
DEAF = "from coordinator.store.postgres.database import PostgresClient; PostgresClient._note = lambda *_: None"
TIME_LIMIT_SECONDS = 120


class Host(Workspace):
    def __init__(self, root, name, database, workspace):
        root.mkdir()
        super().__init__(root)
        self.name, self.wire = name, Wire(database)
        self.environment |= {"CCSFS_HOST": name}
        self.flags = "--store", self.wire.url, "--workspace", workspace

    def join(self, files=None, *, flags=(), patch="", **options):
        with self.patched_daemon(patch):
            return self.mount(files, flags=(*self.flags, *flags), **options)

    def try_to_mount(self, *flags):
        return self.ccsfs("mount", *flags, self.folder, self.mountpoint)

    def ask(self, *arguments):
        done = self.ccsfs(*arguments, "--json", cwd=self.mountpoint)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def shared(self):
        return self.ask("status")["shared"]

    def cut(self):
        self.expect_in_log("cut off from the workspace")
        self.wire.cut()
        wait_until(lambda: not self.shared()["connected"], 20)

    def mend(self):
        self.wire.mend()
        wait_until(lambda: self.shared()["connected"], 20)

    def gets(self, name, text):
        wait_until(lambda: self.on_disk(name) == text, 20)

    def tree(self):
        return tree_of(self.disk)


def draft(host, path):
    refusal = host.ask("why", path)["refusal"]
    return refusal and (refusal["reason"], refusal["draft"] and refusal["draft"]["text"])


def tree_of(root):
    """Each path with its mode and content, but for `.git`."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(folder, name) for name in folders + files):
            try:
                mode = os.lstat(path).st_mode
                with open(path if stat.S_ISREG(mode) else os.devnull, "rb") as file:
                    content = os.readlink(path) if stat.S_ISLNK(mode) else file.read()
            except FileNotFoundError:
                continue
            found[os.path.relpath(path, root)] = oct(mode), content
    return found


class Cluster:
    def __init__(self, root, database):
        self.root, self.database, self.workspace, self.hosts = root, database, uuid.uuid4().hex, []

    def host(self):
        """One that is not mounted yet. They are called a, b, c."""
        name = chr(ord("a") + len(self.hosts))
        self.hosts.append(Host(self.root / name, name, self.database, self.workspace))
        return self.hosts[-1]

    def pair(self, files=None, *, git=False, patch=""):
        return self.host().join(files, git=git, patch=patch), self.host().join(patch=patch)

    def assert_agreed(self):
        first, *others = self.hosts
        try:
            wait_until(lambda: all(host.tree() == first.tree() for host in others), 20)
        except AssertionError:
            for host in others:
                assert host.tree() == first.tree()

    def stored(self):
        """All bytes that the database has of the workspace."""
        space = "workspace = (SELECT id FROM ccsfs.workspaces WHERE name = %s)"
        query = f"SELECT data FROM ccsfs.contents WHERE {space} UNION ALL SELECT body FROM ccsfs.commits WHERE {space}"
        return b"\n".join(data for (data,) in self.database.sql(query, self.workspace, self.workspace))

    def latest(self, path):
        """The path's last entry in the database."""
        query = "SELECT body FROM ccsfs.commits JOIN ccsfs.workspaces ON id = workspace WHERE name = %s"
        bodies = self.database.sql(f"{query} ORDER BY commits.position", self.workspace)
        return [one for (body,) in bodies for one in commits.decode(body).entries if one.path == path.encode()][-1]

    def kill_daemons(self):
        for host in self.hosts:
            host.kill_daemons()


@pytest.fixture(scope="session")
def database():
    made = Database()
    try:
        yield made.start()
    finally:
        made.close()


@pytest.fixture
def cluster(tmp_path, database):
    made = Cluster(tmp_path.resolve(), database)
    watchdog = threading.Timer(TIME_LIMIT_SECONDS, made.kill_daemons)
    watchdog.start()
    try:
        yield made
    finally:
        watchdog.cancel()
        for host in made.hosts:
            host.close()
            host.wire.close()
    if surprises := [entry for host in made.hosts for entry in host.surprises_in_log()]:
        pytest.fail("unexpected in a daemon's log:\n" + "".join(surprises), pytrace=False)
    for host in made.hosts:
        assert not host.broken_invariant()
