"""Git runs on one host, and another's agents have work in the tree."""

from hosts import HASTY
from test_shared_git import FILES, START, begin_commit, edit, refused_whole, text


def test_a_refused_command_is_taken_back_on_every_host_and_a_switch_fails_in_an_outage(cluster):
    a, b = cluster.pair(FILES, git=True, patch=HASTY)
    ann, ben = a.shell("ann"), b.shell("ben")
    ann.run("git switch -qc side && sed -i 1d sub/last && git commit -qam side && git switch -q main")
    edit(ann, "first", 2, "ann"), edit(ben, "middle", 2, "ben")
    a.gets("middle", text(r2="ben"))
    assert "ben" in refused_whole(a, ann, "git reset --hard side")
    cluster.assert_agreed()
    assert ben.run("cat first middle sub/last") == text(r2="ann") + text(r2="ben") + START
    a.cut()
    assert "cut off" in refused_whole(a, ann, "git switch side")
    a.mend()
    ann.run("git switch -q side")


def test_work_from_another_host_comes_back_after_an_outage_but_not_over_a_later_save(cluster):
    a, b = cluster.pair(FILES | {"other": START}, git=True, patch=HASTY)
    ann, ben = a.shell("ann"), b.shell("ben")
    ben.run("sed -i '3s/.*/ben/' middle other sub/last")
    cluster.assert_agreed()
    out = begin_commit(a, ann, "exit 1", staged="first")
    cluster.assert_agreed()
    edit(ben, "other", 2, "later"), edit(ben, "sub/last", 9, "later")
    cluster.assert_agreed()
    a.cut()
    (out / "go").touch()
    assert ann.receive().code == 1
    assert ann.run("cat middle") == START
    a.mend()
    b.gets("middle", text(r2="ben"))
    cluster.assert_agreed()
    assert ben.run("cat other sub/last") == text(r2="later") + text(r2="ben", r9="later")
