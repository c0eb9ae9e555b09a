"""The table of mounts in /proc."""

from ccsfs.base.linux import mounts

MOUNTINFO = rb"""1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
2 1 0:40 / /a/hidden rw - fuse.ccsfs /h rw,user_id=7,group_id=7
3 1 0:41 / /a rw - tmpfs  rw
4 3 8:1 /srv /a/my\040work rw shared:1 master:2 - ext4 /dev/sda1 rw
5 4 0:42 / /a/my\040work rw - fuse.ccsfs /a/my%20work rw,user_id=7,group_id=7
"""


def test_a_path_leads_into_the_mount_on_top():
    table = mounts.parse(MOUNTINFO)
    reached = {path: mounts.mount_of(path, table).id for path in ("/ab", "/a/hidden/x", "/a/my work", "/a/my work/x")}
    assert reached == {"/ab": 1, "/a/hidden/x": 3, "/a/my work": 5, "/a/my work/x": 5}
    assert (table[4].folder, table[4].owner, table[4].is_ccsfs) == ("/a/my work", 7, True)
    assert table[3].inner_path("/a/my work/x") == "/srv/x"
