"""What readers get from the kernel's pages, where the daemon fills them or has to take them back."""

import os
import time

import pytest

NO_READS = "from ccsfs.engine.open_files import OpenFiles; del OpenFiles.read"

# Of two requests for attributes that were under way together, the kernel heeds only the answer that it gets first.
EDITS_BETWEEN_TWO_ANSWERS = """
import os, pathlib, time
from ccsfs.fuse.live import LiveTree
getattr, left = LiveTree.getattr, 2
def editing(self, node_id, context):
    global left
    if os.path.exists({mark!r}) and node_id != 1:
        left -= 1
        time.sleep(0.1 if left >= 0 else 0)
        if left == 0:
            pathlib.Path({link!r}).write_text({text!r})
    return getattr(self, node_id, context)
LiveTree.getattr = editing
"""


def test_the_first_read_of_a_small_file_takes_no_request(workspace):
    with workspace.patched_daemon(NO_READS):
        workspace.mount({"notes": "small\n", "pages": "x" * 10_000})
    reader = workspace.python()
    assert (reader.read("notes"), reader.read("pages")) == ("small\n", "x" * 10_000)


@pytest.mark.parametrize("text", ["short", "long" * 20_000], ids=len)
def test_an_open_reads_the_new_size_though_the_kernel_ignored_it(workspace, text):
    mark, link = workspace.outside / "mark", workspace.outside / "link"
    workspace.put({"notes": "the old text\n"})
    os.link(workspace.disk / "notes", link)  # No watcher hears of an edit through it.
    with workspace.patched_daemon(EDITS_BETWEEN_TWO_ANSWERS.format(mark=str(mark), link=str(link), text=text)):
        workspace.mount()
    reader = workspace.shell()
    assert reader.run("cat notes") == "the old text\n"
    mark.touch()
    reader.run("stat --cached=never notes & stat --cached=never notes; wait")
    assert reader.run("cat notes") == text


def test_a_read_after_a_failed_write_is_not_cut_to_an_old_size(workspace):
    workspace.put({"notes": "old\n"})
    os.link(workspace.disk / "notes", link := workspace.outside / "link")
    workspace.mount()
    program, other = workspace.python(), workspace.python()
    program.run("Path('notes').read_text(); fd = os.open('notes', os.O_WRONLY)")
    other.run("held = os.open('notes', os.O_RDONLY); Path('notes').write_text('newer')")
    assert program.errno("os.write(fd, b'x')") == "ESTALE"
    link.write_text("the newest of all\n")
    time.sleep(0.1)  # For the notice that follows the refusal.
    assert other.run("os.pread(held, 99, 0).decode()") == "the newest of all\n"
