"""Files as Windows saves them: UTF-16, a byte order mark and CRLF."""

import pytest
from trees import numbered

import ccsfs
from ccsfs.base.text import without_cr


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_why_diff_merge_and_undo_go_by_lines(workspace, encoding):
    def saved(*changed):
        text = numbered(9)
        for line, word in changed:
            text = text.replace(f"{line}\n", f"{word}\n")
        return text.replace("\n", "\r\n").encode(encoding)

    workspace.mount({"a.rc": saved()})
    ann, bob = (ccsfs.Workspace(workspace.mountpoint, name) for name in ("ann", "bob"))
    shell = workspace.shell("bob")
    assert ann.read("a.rc").text == bob.read("a.rc").text == numbered(9).replace("\n", "\r\n")
    ann.write("a.rc", saved((2, "é")))
    with pytest.raises(ccsfs.Stale):
        bob.write("a.rc", saved((8, "ß")))
    why = shell.run("ccsfs why a.rc")
    assert "\n-2\n+é\n" in why and "\n  ß\n" in why and "\\r" not in why and "\\x" not in why
    assert "+é" in shell.run("ccsfs diff a.rc") and "+1 -1" in shell.run("ccsfs diff --stat a.rc")
    shell.run("ccsfs merge a.rc")
    assert (workspace.disk / "a.rc").read_bytes() == saved((2, "é"), (8, "ß"))
    bob.reacquire("a.rc")
    bob.write("a.rc", saved((2, "é"), (3, "beside"), (8, "ß")))
    shell.run("ccsfs undo --agent ann")
    assert (workspace.disk / "a.rc").read_bytes() == saved((3, "beside"), (8, "ß"))


def test_a_cr_is_shown_only_where_it_may_be_the_change():
    head = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n"
    assert without_cr(f"{head} a\r\n-b\r\n+c\n\\ No newline at end of file\n").count("\r") == 0
    assert without_cr(f"{head}-a\r\n+a\n") == f"{head}-a\r\n+a\n"


def test_text_names_the_file_and_the_line_that_it_cannot_decode():
    with pytest.raises(
        UnicodeDecodeError, match=r"^a\.txt is binary or in another encoding: line 2 is not UTF-8"
    ) as raised:
        _ = ccsfs.File("a.txt", 1, "a\né".encode("latin-1")).text
    assert isinstance(raised.value, ccsfs.NotText) and raised.value.path == "a.txt"
