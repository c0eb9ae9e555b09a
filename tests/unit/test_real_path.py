"""`real_path` reads a link in /proc, to which the kernel may add " (deleted)"."""

import os

from ccsfs.base.linux import mounts


def test_a_file_that_is_replaced_while_it_is_resolved_keeps_its_name(tmp_path, monkeypatch):
    for name in "api.md", "new":
        (tmp_path / name).write_text(name)
    (tmp_path / "link").symlink_to("api.md")
    real_open = os.open

    def open_then_replace(*arguments):
        fd = real_open(*arguments)
        os.replace(tmp_path / "new", tmp_path / "api.md")
        return fd

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_then_replace)
        found = mounts.real_path(str(tmp_path / "link"))
    assert found == str(tmp_path.resolve() / "api.md")


def test_a_name_may_end_like_the_kernels_suffix(tmp_path):
    path = tmp_path.resolve() / "api.md (deleted)"
    path.touch()
    assert mounts.real_path(str(path)) == str(path)
