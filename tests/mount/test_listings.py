"""A listing that the kernel keeps follows each change, and never brings back older attributes."""

import os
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


def test_two_listings_under_way_follow_changes(workspace):
    names = [f"{n:04}" for n in range(1500)]
    workspace.mount({f"d/{name}": "text\n" for name in names})
    folder = workspace.mountpoint / "d"
    time.sleep(0.03)  # A folder that has just changed is not kept.
    order = os.listdir(folder)
    assert os.listdir(folder) == order
    grown, private, linked, saved, removed = (folder / name for name in order[-5:])
    with os.scandir(folder) as first, os.scandir(folder) as second:
        seen = [[next(first).name], [next(second).name]]
        grown.write_text("longer than before\n")
        private.chmod(0o600)
        os.link(linked, workspace.mountpoint / "elsewhere")
        removed.unlink()
        with saved.open("wb", buffering=0) as staged:
            staged.write(b"ab")
            seen[0] += [entry.name for entry in first]
            assert saved.stat().st_size == 2
            staged.write(b"c")
        seen[1] += [entry.name for entry in second]
    assert all(one in (order[:-1], order) for one in seen)  # POSIX lets a listing show what has gone since it began.
    assert os.listdir(folder) == order[:-1]
    found = grown.stat().st_size, private.stat().st_mode & 0o777, linked.stat().st_nlink, saved.stat().st_size
    assert found == (19, 0o600, 2, 3)
    assert not removed.exists()
