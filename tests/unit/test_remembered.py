import os
from pathlib import Path

import pytest

from ccsfs.base import moved_folders, remembered, state_paths
from ccsfs.base.linux import argv
from ccsfs.daemon import login


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)


def with_history(folder, text):
    folder.mkdir()
    state = Path(state_paths.state_folder(str(folder)))
    state.mkdir(parents=True)
    (state / "history").write_text(text)
    moved_folders.record(str(folder), moved_folders.identity_of(str(folder)))


def history(folder):
    moved_folders.follow(str(folder))
    path = Path(state_paths.state_folder(str(folder)), "history")
    return path.read_text() if path.exists() else None


def test_two_folders_that_swap_names_keep_their_histories(tmp_path):
    a, b, c = (tmp_path / name for name in "abc")
    with_history(a, "first")
    with_history(b, "second")
    for old, new in (a, c), (b, a), (c, b):
        old.rename(new)
    c.mkdir()
    assert (history(a), history(b), history(c)) == ("second", "first", None)


def test_the_innermost_folder_counts_and_a_damaged_record_does_not():
    for folder in "/w", "/w/in\udcffner", "/x":
        remembered.add(remembered.Remembered(folder=folder, mountpoint=folder))
    [damaged] = Path(state_paths.state_home(), "remembered").glob("x-*")
    damaged.write_text('{"folder": 3, "mountpoint": null}')
    assert remembered.holding("/w/in\udcffner/file").folder == "/w/in\udcffner"
    assert remembered.holding("/x") is remembered.holding("/wider") is None


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("postgresql://me:p@ss@db:5432/w", "postgresql://me@db:5432/w"),
        ("postgresql://db:5432/w?password=x&sslmode=require", "postgresql://db:5432/w?sslmode=require"),
        ("postgresql://db:5432/w?user=me@corp&password=x@y", "postgresql://db:5432/w?user=me@corp"),
    ],
)
def test_no_password_is_remembered(url, kept):
    assert argv.without_password(url) == kept


def test_the_unit_is_enabled_once_and_only_for_the_usual_state(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(login, "_systemctl", lambda *words: calls.append(words))
    login.install()
    (tmp_path / "run/systemd/private").mkdir(parents=True)
    with monkeypatch.context() as changed:
        changed.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
        login.install()
    assert calls == [] and os.listdir(tmp_path) == ["run"]
    login.install()
    monkeypatch.setattr("sys.executable", "/new 100%/python")
    login.install()
    assert calls == [("enable", login.unit_path())]
    assert 'ExecStart=-"/new 100%%/python" -P -m ccsfs mount --remembered\n' in Path(login.unit_path()).read_text()
