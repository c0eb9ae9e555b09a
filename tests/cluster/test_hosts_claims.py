"""One queue for claims, and one clock, on all hosts."""

import re
import threading

from harness import wait_until
from hosts import HASTY

SKEWED = "import time; real = time.time; time.time = lambda: real() + {}"


def listed(host, key):
    return [one["agent"] for one in host.ask("status")[key]]


def test_waiters_on_two_hosts_are_served_in_the_order_of_their_asking(cluster):
    a, b = cluster.pair({"turns": ""})
    holder, names = a.shell("holder"), ["b1", "a1", "b2", "a2"]
    holder.run("ccsfs claim turns")
    shells = [(b if name[0] == "b" else a).shell(name) for name in names]
    for count, shell in enumerate(shells, 1):
        shell.send("ccsfs claim --wait turns && echo $CCSFS_AGENT >> turns && ccsfs release")
        wait_until(lambda count=count: listed(a, "waiting") == names[:count], 20)
    holder.run("ccsfs release; ccsfs claim --wait turns; echo holder >> turns")
    assert [shell.receive().code for shell in shells] == [0] * 4
    assert a.on_disk("turns").split() == [*names, "holder"]
    assert listed(a, "waiting") == []


def test_a_cycle_of_waits_across_hosts_is_refused(cluster):
    a, b = cluster.pair()
    here, there = a.shell(), b.shell()
    here.run("ccsfs claim x")
    there.run("ccsfs claim y")
    here.send("ccsfs claim --wait y")
    wait_until(lambda: listed(b, "waiting"), 20)
    code, said = there.attempt("ccsfs claim --wait x")
    assert code == 75 and "@a" in said and "who is waiting for a claim of yours" in said
    there.run("ccsfs release")
    assert here.receive().code == 0


def test_a_waiter_keeps_its_place_when_its_grant_collides(cluster):
    a, b = cluster.pair()
    holder, first, second = a.shell("holder"), b.shell("first"), a.shell("second")
    holder.run("ccsfs claim f")
    first.send("ccsfs claim --wait f")
    wait_until(lambda: listed(a, "waiting") == ["first"], 20)
    offered, go_on = threading.Event(), threading.Event()

    def delays(data, is_request):
        if is_request and b'"state":"held"' in data:
            offered.set()
            go_on.wait(20)

    b.wire.loses = delays
    holder.run("ccsfs release")
    assert offered.wait(20)
    second.send("ccsfs claim --wait f")
    wait_until(lambda: listed(a, "waiting") == ["first", "second"] and not a.shared()["undecided"], 20)
    go_on.set()
    assert first.receive().code == 0 and "rolled back" in b.log()
    assert (listed(b, "claims"), listed(b, "waiting")) == (["first"], ["second"])


def test_a_waiter_that_is_gone_holds_up_nobody(cluster):
    a, b = cluster.host().join(patch=HASTY), cluster.host().join()
    holder = a.shell("holder")
    holder.run("ccsfs claim f")

    def waiter():
        (shell := b.shell("gone")).send("ccsfs claim --wait f")
        wait_until(lambda: listed(a, "waiting") == ["gone"], 20)
        return shell

    waiter().end()
    wait_until(lambda: not listed(a, "waiting"), 20)
    waiter()
    b.kill()
    b.remount()
    wait_until(lambda: not listed(a, "waiting"), 20)
    waiter()
    b.kill()
    holder.run("ccsfs release")
    assert "for next" in a.shell("next").run("ccsfs claim --timeout 20 f")


def test_a_host_with_a_wrong_clock_neither_ends_a_claim_early_nor_keeps_one_late(cluster):
    a, b = cluster.host().join({"f": "1\n"}, patch=SKEWED.format(7200)), cluster.host().join(patch=SKEWED.format(-7200))
    alice, bob = a.shell("alice"), b.shell("bob")
    alice.run("ccsfs claim f")
    assert re.search(r"claimed by alice \(for \d+ s now", bob.fails("echo 2 > f"))
    bob.run("ccsfs claim g; echo bob > new")
    assert re.search(r"claimed by bob \(for \d+ s now", alice.fails("echo 2 > g"))
    assert "bob@b" in alice.fails("echo blind > new")
    alice.run("ccsfs claim --ttl 0.2 f")
    bob.run("ccsfs claim --timeout 20 f; ccsfs release f")
    assert re.search(r"your claim lapsed \d+ s ago", alice.fails("echo 2 > f"))


def test_claims_and_gates_that_collide_all_the_time_exclude_each_other_and_cry_no_wolf(cluster):
    hosts = cluster.pair({"count": "0", "still": ""})
    work = """
import ccsfs
ws = ccsfs.Workspace()
ws.read('still')
for _ in range(4):
    with ws.claim('count', wait=30):
        ws.write('count', str(int(ws.read('count').text) + 1))
    with ws.gate('still'):
        pass
"""
    workers = [host.python(f"{host.name}{n}") for host in hosts for n in range(3)]
    for worker in workers:
        worker.send(work)
    assert [worker.receive()[1] for worker in workers] == [None] * 6
    hosts[0].gets("count", "24")
    wait_until(lambda: not any(listed(host, "waiting") + listed(host, "claims") for host in hosts), 20)


BREAKS_DURING_A_ROLLBACK = """
import gc, time
from ccsfs.cluster.disk import Disk
from ccsfs.engine.claims import LiveClaims
from coordinator.text.globs import Glob, Globs
put = Disk.put
async def meanwhile(self, *arguments):
    [claims] = [one for one in gc.get_objects() if isinstance(one, LiveClaims)]
    with claims.changing() as table:
        table.break_(Globs([Glob(b"f")]), "somebody", time.time())
    await put(self, *arguments)
Disk.put = meanwhile
"""


def test_a_change_to_a_claim_that_is_being_taken_back_goes_with_it(cluster):
    a = cluster.host().join(patch=HASTY + BREAKS_DURING_A_ROLLBACK)
    a.expect_in_log("cut off")

    def cuts(data, is_request):
        return b'"state":"held"' in data and not a.wire.cut()

    a.wire.loses = cuts
    assert "cut off" in a.shell("alice").fails("ccsfs claim f")
    wait_until(lambda: not a.shared()["undecided"], 20)
    assert listed(a, "claims") + listed(a, "reclaims") == []
