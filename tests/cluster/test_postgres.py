"""What the database decides, without a mount."""

import random
import threading
import uuid
from contextlib import ExitStack, closing

import pytest
from database import BlockingClient

from coordinator.store.interface import Blob, Entry, Unreachable
from coordinator.store.postgres import database, lock_requests
from coordinator.store.postgres.commits import SharedCommit
from coordinator.store.postgres.connection import DatabaseAddress
from coordinator.store.postgres.footprints import Footprint, listing_name
from coordinator.store.postgres.lock_requests import LockRequest
from coordinator.store.postgres.replica import Undecided, with_dependents


@pytest.fixture
def clients(database):
    workspace = uuid.uuid4().hex
    with ExitStack() as stack:
        made = [
            stack.enter_context(closing(BlockingClient(DatabaseAddress(database.url), workspace, str(uuid.uuid4()))))
            for _ in "abc"
        ]
        assert [postgres.enrol("web") for postgres in made] == ["web", "web-2", "web-3"]
        yield made


def offer(*written, read=(), renamed_in=(), term=None):
    entries = [Entry(path, 1, 0, "write", b"digest of " + path, 1, 0o100644, 1.0) for path in written]
    commit = SharedCommit(uuid.uuid4().bytes, "host", entries, renamed_in=list(renamed_in))
    return Undecided(commit, commit.footprint(read), term)


@pytest.mark.parametrize(
    "earlier, later, collides",
    [
        (offer(b"d/a"), offer(b"d/a"), True),
        (offer(b"d/a"), offer(b"d/b"), False),
        (offer(b"d"), offer(b"d/e/a"), True),
        (offer(b"d/e/a"), offer(b"d"), True),
        (offer(b"d/"), offer(b"d/a"), False),
        (offer(b"d/"), offer(b"d"), True),
        (offer(b"x"), offer(b"y", read=[b"x"]), True),
        (offer(b"y", read=[b"x"]), offer(b"x"), False),
        (offer(b"d/a", renamed_in=[b"d"]), offer(b"y", read=[listing_name(b"d")]), True),
        (offer(b"d/a"), offer(b"y", read=[listing_name(b"d")]), False),
    ],
)
def test_a_commit_collides_with_what_its_host_has_not_seen(clients, earlier, later, collides):
    a, b, _ = clients
    assert later.footprint.collides_after(earlier.footprint) == collides
    assert a.exchange(0, None, False, [earlier], []).accepted == 1
    assert b.exchange(0, None, False, [later], []).accepted == (not collides)
    assert b.exchange(b.last(), None, False, [later], []).accepted == 1


def test_the_database_and_the_hosts_apply_one_rule(clients):
    choose, paths, log = random.Random(1), [b"a", b"d", b"d/", b"d/a", b"d/b", b"d/e/a", b"e/a", b"f"], []
    for _ in range(200):
        seen = max(0, len(log) - choose.randrange(3))
        offers = [offer(choose.choice(paths), read=choose.sample(paths, choose.randrange(2))) for _ in range(3)]
        passes = [not any(one.footprint.collides_after(other.footprint) for other in log[seen:]) for one in offers]
        accepted = choose.choice(clients).exchange(seen, None, False, offers, []).accepted
        assert accepted == [*passes, False].index(False)
        log += offers[:accepted]
    assert [one.commit for one in clients[0].journal()] == [one.commit for one in log]


def test_a_follower_misses_nothing_while_others_commit(clients):
    *writers, follower = clients
    threads = [
        threading.Thread(
            target=lambda one=one: [
                one.exchange(0, None, False, [offer(uuid.uuid4().hex.encode())], []) for _ in range(100)
            ]
        )
        for one in writers
    ]
    positions = [0]
    for thread in threads:
        thread.start()
    while (page := follower.next_page(positions[-1])) or any(thread.is_alive() for thread in threads):
        positions += [one.position for one in page]
    assert positions + [one.position for one in follower.next_page(positions[-1])] == list(range(201))


def test_asks_are_granted_in_order_and_lapse_with_their_lease(clients, monkeypatch):
    def ask(postgres, name):
        own = LockRequest(Footprint.of([b"f"]), b"f", name, 0.0)
        answer = postgres.exchange(0, lock_requests.encode([own]), False, [], [])
        own.ticket = answer.ticket
        return answer.term, getattr(lock_requests.blocker(own, answer.rivals), "agent", None)

    a, b, c = clients
    monkeypatch.setattr(database, "LEASE_SECONDS", 3600.0)
    term, blocker = ask(a, "alice")
    assert (blocker, ask(b, "bob")[1], ask(c, "carol")[1]) == (None, "alice", "alice")
    a.query("UPDATE ccsfs.hosts SET until = clock_timestamp() WHERE id = %s", a.host_id)
    assert ask(c, "carol")[1] == "bob"
    fenced = a.exchange(0, None, False, [offer(b"f", term=term)], [Blob(b"digest of f", None, b"x")])
    assert (fenced.accepted, fenced.term, a.contents([b"digest of f"])) == (0, term + 1, [])


def test_what_was_made_on_a_lost_commit_is_lost_with_it():
    outbox = [offer(b"a"), offer(b"a", b"b"), offer(b"c"), offer(b"e", read=[b"b"]), offer(b"c")]
    assert with_dependents(outbox, lambda one: one is outbox[0]) == [outbox[0], outbox[1], outbox[3]]


@pytest.mark.parametrize("path", [b"../x", b"/etc/x", b".git/hooks/post-commit", b"sub/.git/config", b"a//b"])
def test_a_path_that_is_never_shared_is_not_followed(clients, path):
    clients[0].exchange(0, None, False, [offer(path)], [])
    with pytest.raises(Unreachable, match="never shared"):
        clients[1].next_page(0)
