"""Whatever two hosts do at once, they end with the same tree and the same version numbers."""

import os
import random
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from checkout import CHECKOUT
from harness import wait_until
from hosts import HASTY

from coordinator.store.postgres.replica import Replica

CHURN = """
import random
choose = random.Random({seed})
def path():
    return "/".join(choose.choices("abc", k=choose.choice([1, 1, 2, 2, 3])))
def append(name):
    with open(name, "a") as file:
        file.write(f"{{choose.random()}}\\n")
def update(name):
    with open(name, "r+") as file:
        file.read(); file.seek(0); file.write("u")
def behind(name):
    Path({outside!r}, "new").write_text(f"{{choose.random()}}\\n")
    if "/" not in name and not os.path.isdir(os.path.join({disk!r}, name)):
        os.rename(Path({outside!r}, "new"), Path({disk!r}, name))
steps = [
    lambda: Path(path()).write_text(f"{{choose.random()}}\\n"), lambda: Path(path()).read_bytes(),
    lambda: append(path()), lambda: update(path()), lambda: os.truncate(path(), 3), lambda: behind(path()),
    lambda: os.mkdir(path()), lambda: os.mkdir(path()), lambda: os.rmdir(path()), lambda: os.unlink(path()),
    lambda: os.rename(path(), path()), lambda: os.chmod(path(), choose.choice([0o755, 0o700])),
    lambda: os.symlink("nowhere/at/all", path()), lambda: Path(path()).touch(), lambda: os.listdir(path()),
]
done = 0
for _ in range({steps}):
    try:
        choose.choice(steps)()
        done += 1
    except OSError:
        time.sleep(0.01)
done
"""
SEEDS = range(int(os.environ.get("CCSFS_TEST_SEEDS", "1")))


def outages(wire, choose):
    """Every so often an offer, or the answer to one, is lost with the connection, for longer than a commit waits."""
    offers = []

    def loses(data, is_request):
        offers.extend([data] * (b'"writes"' in data))
        if len(offers) < 5 or choose.random() < 0.5:
            return False
        offers.clear()
        wire.cut()
        threading.Timer(1, wire.reopen).start()
        return True

    return loses


@pytest.mark.parametrize("seed", SEEDS)
def test_hosts_agree_after_random_changes_and_outages(cluster, seed):
    a, b = hosts = cluster.pair(patch=HASTY)
    b.expect_in_log("cut off")
    workers = [(host, host.python(f"{host.name}{n}")) for host in hosts for n in range(2)]
    for turn in range(2):
        for number, (host, worker) in enumerate(workers):
            worker.send(
                CHURN.format(
                    seed=100 * seed + 10 * turn + number, steps=120, outside=str(host.outside), disk=str(host.folder)
                )
            )
        b.wire.loses = outages(b.wire, random.Random(seed)) if turn else b.wire.loses
        assert all(worker.receive()[0] for _, worker in workers)
        b.mend()
    cluster.assert_agreed()
    wait_until(
        lambda: (
            (a.shared()["position"], 0, 0) == (b.shared()["position"], a.shared()["undecided"], b.shared()["undecided"])
        ),
        20,
    )
    cluster.assert_agreed()
    lasts = []
    for host in hosts:
        host.stop()
        with closing(Replica(str(host.state_folder / "state.db"))) as store:
            lasts.append({path: store.latest(path)[1:3] for path in store.paths})
    assert lasts[0] == lasts[1]


@pytest.mark.time_limit(300)
def test_three_hosts_in_network_namespaces_stay_exact(workspace):
    soak = [
        sys.executable,
        CHECKOUT / "scripts/soak-hosts",
        "--seconds",
        "0",
        "--kills",
        "1",
        "--in",
        workspace.outside,
    ]
    done = subprocess.run(soak, env=workspace.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 partitions, 1 killed daemons, 1 database crashes" in done.stdout
