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

    def commit(self, path, data, other_path=None, is_stored=False):
        content = NOTHING if data is None else content_of(data, 0o100644)
        content = content._replace(data=None) if is_stored else content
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
    assert host.sharing.gains_secret(b"edited", content_of(b"", 0).digest, b"DB=other\nMAIL=planted\n")
    assert not host.sharing.gains_secret(b"edited", content_of(ENV, 0).digest, b"DB=other\nMAIL=planted\n")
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


REAL = b"NODE_ENV=development\nDB_HOST=localhost\nDB_PASSWORD=letmein\nSTRIPE=planted-0123456789\n"
ACCOUNT = b'{\n  "type": "service_account",\n  "project_id": "shop",\n  "private_key": "%s"\n}\n'


@pytest.mark.parametrize(
    ("data", "is_copy"),
    [
        (b"NODE_ENV=development\nDB_HOST=localhost\nDB_PASSWORD=\nSTRIPE=\n", False),
        (b"DB_HOST=localhost\nDB_PASSWORD=changeme\nSTRIPE=sk-test-0000000000\n", False),
        (b'#!/bin/sh\nexport NODE_ENV=development\nexport STRIPE="$STRIPE_2024"\nnpm start\n', False),
        (b'DB_HOST=os.environ["DB_HOST"]\nDB_PASSWORD=os.environ["DB_PASSWORD"]\n', False),
        (b"DB_HOST=localhost\n", False),
        (ACCOUNT % b"none", False),
        (ACCOUNT % b"planted" + b"\n", True),
        (REAL, True),
        (b"DB_PASSWORD=letmein\n", True),
        (b"STRIPE=planted-0123456789\n", True),
        (b"DB_HOST=db\nSTRIPE=rotated-9876543210\n", True),
    ],
)
def test_a_copy_has_a_secrets_value_and_not_just_its_names(host, data, is_copy):
    host.commit(b".env", REAL)
    host.commit(b"credentials.json", ACCOUNT % b"planted")
    host.commit(b"old", b"Some notes on the shop.\n")
    for path in b"new", b"old":
        host.commit(path, data)
        assert host.secrets.has_held(path) == is_copy


def test_the_file_that_a_secret_was_made_from_stays_ordinary(host):
    defaults = b"DB_HOST=localhost\nDB_PASSWORD=letmein\n"
    host.commit(b"defaults", defaults)
    host.commit(b".env", REAL)
    host.commit(b"defaults", defaults + b"NODE_ENV=test\n")
    host.commit(b"t", defaults)
    host.commit(b"defaults", defaults, other_path=b"t")
    assert not host.secrets.has_held(b"defaults")
    host.commit(b"defaults", REAL)
    assert host.secrets.origin_of(b"defaults") == b".env"


def test_a_copy_is_one_again_after_a_restore_and_none_after_a_save_by_rename(host):
    for path, data in (b".env", REAL), (b"copy", REAL), (b"copy", None), (b"t", b"nothing of the kind\n"):
        host.commit(path, data)
    host.commit(b"copy", REAL, is_stored=True)
    assert host.secrets.origin_of(b"copy") == b".env"
    host.commit(b"copy", b"nothing of the kind\n", other_path=b"t", is_stored=True)
    assert host.secrets.origin_of(b"copy") is None


def test_the_renames_of_an_older_release_are_found_at_the_first_mount(host):
    declared, host.secrets.declared = host.secrets.declared, lambda _: None
    host.commit(b"sedAb12Cd", ENV)
    host.commit(b"sedAb12Cd", None, other_path=b".env")
    host.secrets.declared = declared
    assert host.secrets.copies() == []
    host.secrets.start()
    assert host.secrets.copies() == [b"sedAb12Cd"]


KEY = b"sk_live_planted0123456789"
SETTINGS = b"""PORT=3000
MODEL=claude-3-5-sonnet-20241022
REGION=eu-west-1
POSTGRES_PASSWORD=postgres
TOKEN_URL=https://id.shop.io/oauth2/token
SSH_KEY=~/.ssh/id_ed25519
SESSION_SECRET=changeme-please
"""
PROSE = b"".join(b"A line of the notes, number %d.\n" % number for number in range(40))


@pytest.mark.parametrize(
    ("text", "is_quote"),
    [
        (SETTINGS, False),
        (b"Do not use hunter22 as a password.\n", False),
        (b"DB_PASSWORD=hunter22\n", True),
        (b'stripe.api_key = "%s"\n' % KEY, True),
        (b"DATABASE=mysql://shop:hunter33@db/shop\n", True),
        (b"SALT=9f86d081884c7d659a2feaa0c55ad015\n", True),
    ],
)
def test_a_file_that_gains_a_key_or_a_password_holds_the_secret(host, text, is_quote):
    keys = b"DB_PASSWORD=hunter22\nSTRIPE=%s\nDATABASE=mysql://shop:hunter33@db/shop\n" % KEY
    host.commit(b"had it", PROSE + text)
    host.commit(b".env", SETTINGS + keys + b"SALT=9f86d081884c7d659a2feaa0c55ad015\n")
    for path, data in (b"notes", PROSE + text), (b".env.example", text):
        host.commit(path, data)
        assert host.secrets.origin_of(path) == (b".env" if is_quote else None)
        host.commit(path, b"DB_PASSWORD=\n")
        assert (host.secrets.origin_of(path), host.secrets.has_held(path)) == (None, is_quote)
    host.commit(b"had it", PROSE + text + b"More.\n")
    host.commit(b"t", PROSE + text)
    host.commit(b"had it", PROSE + text, other_path=b"t")
    assert not host.secrets.has_held(b"had it")


NOTES = PROSE + b"Deployed as build 3f2a9c21d4e5f60718293a4b5c6d7e8f90123456.\n"


def test_notes_are_ordinary_again_once_the_key_is_out(host):
    host.commit(b".env", b"STRIPE=%s\n" % KEY)
    host.commit(b"notes", NOTES + KEY + b"\n")
    host.secrets.learn(b"notes", NOTES + KEY + b"\n")  # As a read does.
    host.commit(b"other notes", NOTES)
    host.commit(b"notes", NOTES)
    assert host.secrets.origin_of(b"notes") is None and not host.secrets.has_held(b"other notes")


def test_notes_keep_a_key_secret_across_a_restart(host, tmp_path):
    env, quote = b"STRIPE=%s\n" % KEY, NOTES + KEY + b"\n"
    host.commit(b".env", env)
    host.commit(b"notes", quote)
    host = Host(tmp_path / "ws", host.coordinator.store)
    host.secrets.learn(b"notes", quote)
    host.commit(b"notes", quote + b"More.\n")
    assert host.secrets.origin_of(b"notes") == b".env"
    host.secrets.learn(b".env", env)
    host.commit(b"notes", NOTES)
    assert host.secrets.origin_of(b"notes") is None


def test_a_template_stays_ordinary_when_its_secret_is_made_from_it(host):
    host.commit(b".env.example", REAL)
    host.commit(b".env", REAL)
    host.commit(b".env.example", REAL + b"PORT=1\n")
    assert not host.secrets.has_held(b".env.example")
