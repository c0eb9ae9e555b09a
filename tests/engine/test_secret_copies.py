"""Which files count as copies of a secret, and that those stay on their host."""

from contextlib import closing

import pytest

from ccsfs.base import retry
from ccsfs.cluster.sharing import Sharing
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.content import content_of
from ccsfs.workspace.git import Git
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.model import DAWN, NOTHING, Cause, Now
from coordinator.state import journal
from coordinator.state.coordinator import Coordinator
from coordinator.store.sqlite.database import SqliteStore

ENV = b"PORT=1\nDB=planted\nMAIL=planted\n"


class Host:
    def __init__(self, folder, store):
        backing, self.coordinator = Backing(str(folder)), Coordinator(store, Now(1.0, DAWN))
        settings, self.secrets, self.shared = LiveSettings(backing), self.coordinator.secrets, set()
        self.secrets.declared = settings.current.secrets.declared
        self.sharing = Sharing(backing, settings, Git(backing), self.secrets, self.shared)

    def commit(self, path, data, other_path=None):
        content = NOTHING if data is None else content_of(data, 0o100644)
        change = journal.Change(self.coordinator.files.get(path), content, Cause.WRITE, other_path=other_path)
        commit = journal.prepare(self.coordinator.agents.named("alice"), [change], Now(2.0, DAWN))
        self.coordinator.journal(commit)
        self.coordinator.accept(commit, True)

    async def shares(self, paths):
        return [path for path in paths.split() if await retry.run(lambda: self.sharing.shares(path))]  # noqa: B023


@pytest.fixture
def host(tmp_path):
    (tmp_path / "ws").mkdir()
    with closing(SqliteStore(str(tmp_path / "state.db"))) as store:
        yield Host(tmp_path / "ws", store)


async def test_a_secret_and_its_copies_stay(host):
    host.commit(b"source", ENV)
    host.commit(b".env", ENV)
    host.commit(b"edited", b"DB=other\nMAIL=planted\n")
    host.commit(b"moved", b"\0binary", other_path=b".env")
    host.commit(b".env.example", b"PORT=\nDB=\nMAIL=\n")
    host.commit(b"notes.md", b"Set this in the environment:\nPORT=1\nand then start the server.\n")
    paths = b".env id_rsa .npmrc.bak credentials.json source edited moved .env.example notes.md"
    assert await host.shares(paths) == [b".env.example", b"notes.md"]

    host.shared.add(b"edited")  # As a file is that was empty at first.
    assert host.sharing.stays_for_content(b"edited", b"", had_content=False)
    assert not host.sharing.stays_for_content(b"edited", b"", had_content=True)
    host.shared.add(b".env")  # As one is that git tracks.
    assert await host.shares(b"moved") == [b"moved"]


async def test_a_copys_name_is_free_again_but_its_history_stays_secret(host):
    host.commit(b".env", ENV)
    for path in b"removed", b"refilled":
        host.commit(path, ENV)
    host.commit(b"removed", None)
    host.commit(b"refilled", b"nothing of the kind\n")
    assert await host.shares(b"removed refilled") == [b"removed", b"refilled"]
    assert sorted(host.secrets.copies()) == [b"refilled", b"removed"]


def test_the_renames_of_an_older_release_are_found_at_the_first_mount(host):
    declared, host.secrets.declared = host.secrets.declared, lambda _: None
    host.commit(b"sedAb12Cd", ENV)
    host.commit(b"sedAb12Cd", None, other_path=b".env")
    host.secrets.declared = declared
    assert host.secrets.copies() == []
    host.secrets.start()
    assert host.secrets.copies() == [b"sedAb12Cd"]
