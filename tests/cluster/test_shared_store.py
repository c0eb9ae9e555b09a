"""A host's store passes the same tests as SQLite's, with answers from PostgreSQL."""

import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest
from database import BlockingClient
from store_contract import StoreContract

from coordinator.rules.model import Cause
from coordinator.store.interface import Batch, Entry
from coordinator.store.postgres.commits import SharedCommit, Tree
from coordinator.store.postgres.connection import DatabaseAddress
from coordinator.store.postgres.replica import Replica, Undecided


class ThroughPostgres(Replica):
    """A host's store that answers for versions and content from what the database has got of them."""

    def __init__(self, path, url):
        super().__init__(path)
        self.postgres = BlockingClient(DatabaseAddress(url), uuid.uuid4().hex, str(uuid.uuid4()))
        self.postgres.enrol("host")
        self._blobs = {}
        self.begin_sharing(SimpleNamespace(describe=self._describe, add=lambda _: None, remove=lambda _: None))

    def _describe(self, batch):
        moves = [
            Entry(new, 0, 0, Cause.MOVE_FOLDER.value, b"", 0, 0, 1.0, other_path=old) for old, new in batch.folder_moves
        ]
        commit = SharedCommit(uuid.uuid4().bytes, "host", moves + batch.entries)
        self._blobs[commit.id] = batch.blobs
        return Undecided(commit, commit.footprint())

    def _offer(self):
        for one in list(self.outbox.values()):
            answer = self.postgres.exchange(self.position, None, False, [one], self._blobs[one.commit.id])
            assert answer.accepted == 1
            self.advance(answer.last, one.commit.id, Batch())

    def latest(self, path):
        self._offer()
        tree = Tree()
        for one in self.postgres.journal():
            tree.add(one.commit)
        return tree.entries.get(path)

    def content(self, digest):
        self._offer()
        return next((blob.data for blob in self.postgres.contents([digest])), None)

    def close(self):
        self.postgres.close()
        super().close()


class TestPostgres(StoreContract):
    @pytest.fixture
    def store(self, tmp_path, database):
        with closing(ThroughPostgres(str(tmp_path / "state.db"), database.url)) as opened:
            yield opened
