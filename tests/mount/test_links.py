"""Hard links are one file."""

import os

import pytest


@pytest.fixture
def linked(workspace):
    workspace.put({"one/a": "first\n", "two/other": ""})
    os.link(workspace.disk / "one/a", workspace.disk / "two/b")
    return workspace.mount()


def make_stale(workspace):
    alice, bob = workspace.python("alice"), workspace.python("bob")
    alice.read("one/a")
    bob.read("one/a")
    assert bob.write("one/a", "bob's\n") is None
    return alice


def test_links_share_their_inode_and_content(workspace):
    program = workspace.mount({"a": "one"}).python()
    program.run("os.link('a', 'b'); Path('b').write_text('three')")
    assert program.run("[os.path.samefile('a', 'b'), os.stat('a').st_nlink, os.stat('a').st_size]") == [True, 2, 5]
    program.run("os.rename('a', 'b'); os.unlink('a')")
    assert program.run("[os.stat('b').st_nlink, Path('b').read_text()]") == [1, "three"]


@pytest.mark.parametrize(
    "change",
    [
        "Path('two/b').write_text('x')",
        "os.truncate('two/b', 1)",
        "os.unlink('two/b')",
        "os.rename('two/other', 'two/b')",
    ],
)
def test_a_stale_change_through_a_name_not_yet_looked_up_is_refused(linked, change):
    assert make_stale(linked).errno(change) == "EAGAIN"
    assert linked.on_disk("two/b") == "bob's\n"


def test_a_new_link_does_not_refresh_a_view(linked):
    alice = make_stale(linked)
    alice.run("os.link('one/a', 'c')")
    assert alice.write("c", "x") == "EAGAIN"


def test_reading_through_one_name_counts_for_all(linked):
    alice = make_stale(linked)
    assert alice.read("two/b") == "bob's\n"
    assert alice.write("one/a", "alice's\n") is None
    assert linked.on_disk("two/b") == "alice's\n"


def test_a_write_through_one_name_makes_a_reader_of_the_other_stale(linked):
    alice, bob = linked.python("alice"), linked.python("bob")
    alice.read("one/a")
    assert bob.write("two/b", "bob's\n") is None
    assert alice.write("one/a", "x") == "EAGAIN"
    assert "by bob" in alice.stderr()


def test_a_view_outlives_the_kernels_memory_of_its_name(linked):
    alice = make_stale(linked)
    # Changing a mount's options makes the kernel forget its unused names.
    if linked.shell().attempt(f"mount -i -o remount {linked.mountpoint}").code:
        assert os.geteuid() != 0
    assert alice.write("two/b", "x") == "EAGAIN"


def test_a_view_holds_for_every_name_after_a_remount(linked):
    make_stale(linked)
    linked.remount()
    assert linked.python("alice").write("two/b", "x") == "EAGAIN"
    assert linked.python("bob").write("two/b", "more\n") is None


def test_a_name_that_is_replaced_is_another_file(linked):
    alice, bob = linked.python("alice"), linked.python("bob")
    alice.read("one/a")
    bob.read("two/b")
    assert bob.replace("two/b", "bob's\n") is None
    assert alice.write("one/a", "alice's\n") is None
    assert bob.write("two/b", "bob's again\n") is None
    assert linked.on_disk("one/a") == "alice's\n"


def test_a_link_in_an_untouched_folder_is_no_way_round(workspace):
    alice = make_stale(workspace.mount({"one/a": "first\n", "node_modules/x": ""}))
    alice.run("os.link('one/a', 'node_modules/a')")
    assert alice.write("node_modules/a", "x") == "EAGAIN"


def test_removing_one_name_of_a_big_file_makes_nobody_stale(workspace):
    program = workspace.mount().python()
    program.run("open('a', 'w').truncate(17 << 20); os.link('a', 'b'); os.link('a', 'c')")
    program.run("os.unlink('b'); os.rename('c', 'd'); os.unlink('a'); os.unlink('d')")


def test_a_handle_comes_under_the_guard_when_its_file_gets_a_guarded_name(workspace):
    program = workspace.mount({"node_modules/a": "one"}).python()
    program.run("f = open('node_modules/a', 'ab', 0); os.link('node_modules/a', 'b'); f.write(b' two'); f.close()")
    assert program.write("b", "three") is None
