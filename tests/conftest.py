import gc
import os
import signal
import subprocess
import threading
from pathlib import Path

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

pytest.register_assert_rewrite("harness", "hosts", "store_contract")

import quick_tier  # noqa: E402
from harness import Workspace  # noqa: E402
from hosts import cluster, database  # noqa: E402, F401

from coordinator.rules import ages  # noqa: E402

TIME_LIMIT_SECONDS = 60

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")
# Hypothesis also draws constants from the source of whatever is imported. Its examples would then change with every
# edit and every order of the tests, despite the seed. It has no setting for this.
assert providers._get_local_constants
providers._get_local_constants = lambda: providers._local_constants


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it, and so would its children.
    config.addinivalue_line("markers", "time_limit(seconds): how long a test with a workspace may take")
    config.addinivalue_line("markers", "slow: `scripts/test --quick` leaves it out")
    config.addinivalue_line("markers", "breaks_invariant: the test means to leave a journal that fails the check")


def pytest_collection_modifyitems(items):
    """The long tests go first, so that no run ends with one worker at work."""
    items.sort(key=lambda item: not item.get_closest_marker("time_limit"))


def pytest_collection_finish():
    gc.freeze()  # Each full collection would look through all modules and tests again.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A hook and not a fixture, so that it also covers fixtures of a wider scope."""
    if item.path.relative_to(Path(__file__).parent).parts[0] not in quick_tier.FOLDERS:
        return (yield)
    with quick_tier.restricted():
        return (yield)


@pytest.fixture(autouse=True)
def no_clock_jumps(monkeypatch):
    """A daemon that a test assembles in this process puts its own source there."""
    monkeypatch.setattr(ages, "jumps", tuple)


@pytest.fixture
def workspace(request, tmp_path):
    """A `Workspace`, for the test to `mount`. A warning in the daemon's log, or a broken invariant, fails the test."""
    made = Workspace(tmp_path.resolve())
    marker = request.node.get_closest_marker("time_limit")
    seconds = marker.args[0] if marker else TIME_LIMIT_SECONDS

    # A thread, because no signal handler runs while the test itself waits for a hung daemon.
    def free_and_interrupt():
        made.kill_daemons()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)

    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"the test took more than {seconds} s"))
    watchdog = threading.Timer(seconds, free_and_interrupt)
    watchdog.start()
    try:
        yield made
    finally:
        watchdog.cancel()
        watchdog.join()
        signal.signal(signal.SIGALRM, previous)
        made.close()
    if surprises := made.surprises_in_log():
        pytest.fail("unexpected in the daemon's log:\n" + "".join(surprises), pytrace=False)
    if not request.node.get_closest_marker("breaks_invariant") and (violation := made.broken_invariant()):
        pytest.fail(f"the journal breaks an invariant: {violation}", pytrace=False)


@pytest.fixture
def type_in(workspace):
    """Types a command into a new pane of tmux, as the person. Returns a function that presses more keys there."""
    tmux = ["tmux", "-f", os.devnull, "-S", workspace.outside / "tmux"]

    def type_in(command, *options):
        environment = {key: workspace.environment[key] for key in ("PATH", "XDG_STATE_HOME", "GIT_CONFIG_GLOBAL")}
        start = [*tmux, "new", "-d", "-P", *options, "-c", workspace.mountpoint, "bash --norc"]
        pane = subprocess.check_output(start, env=environment, text=True).strip()

        def press(*keys):
            subprocess.run([*tmux, "send", "-t", pane, *keys], check=True)

        press(command, "Enter")
        return press

    yield type_in
    subprocess.run([*tmux, "kill-server"], check=True)
