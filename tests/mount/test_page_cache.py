"""What readers get from the kernel's pages, where the daemon fills them or has to take them back."""

import os
import signal
import time
from pathlib import Path

import pytest
from harness import NO_STREAMS, children_of, freeze, wait_until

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


def test_a_reader_beside_a_failed_save_is_not_held_to_the_kernels_size(workspace):
    """The kernel takes no size while a write is pending, so the reader's calls have to reach the daemon."""
    with workspace.patched_daemon(NO_STREAMS):
        workspace.mount({"plan.md": "one\n"})
    writer, reader = workspace.python("a"), workspace.python("b")
    writer.run("Path('plan.md').read_text(); fd = os.open('plan.md', os.O_WRONLY | os.O_TRUNC); os.write(fd, b'x')")
    workspace.put({"plan.md": "two, longer\n"})
    assert writer.errno("os.fsync(fd)") == "ESTALE"
    reader.run("fd = os.open('plan.md', os.O_RDONLY)")
    assert reader.run("os.read(fd, 100).decode()") == "two, longer\n"
    assert reader.errno("mmap.mmap(fd, 0, prot=mmap.PROT_READ)") == "ENODEV"  # It has no pages.


def test_an_open_waits_for_the_notice_that_would_overtake_its_size(workspace):
    with workspace.patched_daemon("from ccsfs.workspace.kernel import cache; cache._DELIVERY_SECONDS = 3600"):
        workspace.mount({"plan.md": "one\n"})
    holder, reader, notifier = workspace.python(), workspace.python(), children_of(workspace.daemon.keeper.pid)[0]
    holder.run("f = open('plan.md'); f.read()")
    freeze(notifier)
    workspace.put({"plan.md": "two, longer\n"})
    wait_until(lambda: holder.run("os.fstat(f.fileno()).st_size") == 12, 30)
    reader.send("os.read(os.open('plan.md', os.O_RDONLY), 100).decode()")
    wait_until(lambda: Path(f"/proc/{reader.pid}/wchan").read_text() == "request_wait_answer", 30)
    holder.run("os.statvfs('.')")
    assert Path(f"/proc/{reader.pid}/wchan").read_text() == "request_wait_answer"
    os.kill(notifier, signal.SIGCONT)
    assert reader.receive() == ("two, longer\n", None)
