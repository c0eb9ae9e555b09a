"""A listing that the daemon keeps ready never takes the kernel back to older attributes."""

import time

import pytest
from harness import wait_until

LISTING = "find . -mindepth 1 -printf '%p %s %m %n %T@\\n' | sort"


@pytest.mark.parametrize(
    "change",
    [
        "echo longer than before > d/file",
        "echo more >> d/file",
        ": > d/file",
        "chmod 600 d/file",
        "touch -d 2001-01-01 d/file",
        "ln d/file elsewhere",
        "mkdir d/sub/deeper",
        "touch d/sub/new",
        "mv d/file d/other",
    ],
)
@pytest.mark.parametrize("behind", [False, True])
def test_a_listing_follows_a_change(workspace, change, behind):
    workspace.mount({"d/file": "text\n", "d/sub/leaf": "text\n"} | {f"d/{n:03}": "" for n in range(300)})
    above, below = workspace.shell(), workspace.shell(cwd=workspace.folder)
    time.sleep(0.03)  # A folder that has just changed is not kept.
    before = above.run(f"for n in 1 2; do {LISTING} > /dev/null; done; {LISTING}")
    (below if behind else above).run(change)
    wait_until(lambda: above.run(LISTING) == below.run(LISTING) != before, 0.9)
    assert above.run(LISTING) == below.run(LISTING)
