import pytest
from harness import wait_until
from trees import ask, snapshot

FILES = {"a": "a1\n", "docs/c": "c1\n", "secret": "token-1234\n", ".gitignore": "out\n", "out/log": "1\n"}


@pytest.fixture
def shell(workspace):
    return workspace.mount(FILES, git=True).shell("alice")


def test_keep_browse_restore_and_drop(workspace, shell):
    shell.run("ln -s a link; mkdir empty; chmod +x a")
    before = snapshot(workspace.disk)
    assert ask(shell, "checkpoint keep 'first try'")["files"] == 5
    shell.run("cat a; echo a2 > a; rm -r docs link empty; echo x > docs; mkdir new; echo n > new/n; echo 2 > out/log")
    changed = snapshot(workspace.disk)
    browse = "(cd '.ccsfs/checkpoints/first try'; ls ..; ls -A; cat link docs/c; test -x a; pwd -P >/dev/null)"
    assert shell.run(browse) == "first try\n.gitignore\na\ndocs\nempty\nlink\nout\nsecret\na1\nc1\n"
    assert "cannot be changed" in shell.fails("echo x > .ccsfs/checkpoints/first*/a")
    assert "a@2\n" in shell.run("ccsfs checkpoint list 'first try'")
    assert "Would restore" in shell.run("ccsfs checkpoint restore --dry-run 'first try'")
    commit = ask(shell, "checkpoint restore 'first try'")["commit"]
    assert snapshot(workspace.disk) == before | {"out/log": changed["out/log"]}
    shell.run(f"ccsfs undo --commit {commit}")
    assert snapshot(workspace.disk) == changed
    shell.run("ccsfs checkpoint restore 'first try' a")
    assert snapshot(workspace.disk) == changed | {"a": before["a"]}
    for misuse in "keep 'first try'", "keep a/b", "keep ..", "drop other", "restore 'first try' new":
        assert shell.fails(f"ccsfs checkpoint {misuse}").count("\n") == 1
    shell.run("ccsfs checkpoint drop 'first try'; test ! -e '.ccsfs/checkpoints/first try'")
    assert ask(shell, "checkpoint list") == {"checkpoints": []}


def test_it_outlives_restarts_and_retention_but_not_a_purge(workspace, shell):
    shell.run("ccsfs checkpoint keep kept; ccsfs run --force -- sh -c 'echo a2 > a; echo a3 > a; rm secret'")
    shell.run("cat a; echo a4 > a")
    workspace.stop()
    workspace.put({"ccsfs.toml": '[history]\nkeep = "1s"\n'})
    workspace.remount()
    shell = workspace.shell()
    wait_until(lambda: shell.attempt("ccsfs show a@2").code, 30)
    assert shell.run("cat .ccsfs/checkpoints/kept/{a,secret}") == "a1\ntoken-1234\n"
    shell.run("ccsfs purge secret")
    assert "purged" in shell.fails("cat .ccsfs/checkpoints/kept/secret")
    assert "secret cannot be brought back" in shell.fails("ccsfs checkpoint restore kept")
    assert workspace.on_disk("a") == "a1\n"


def test_a_large_file_is_named_and_left_alone(workspace, shell):
    workspace.put({"large": b"1" * (17 << 20)})
    assert ask(shell, "checkpoint keep one")["not_kept"] == ["large"]
    workspace.put({"later": b"2" * (17 << 20)})
    assert "later stays" in shell.run("ccsfs checkpoint restore one")
    assert "too big" in shell.fails("cat .ccsfs/checkpoints/one/large")
    assert (workspace.disk / "large").exists() and (workspace.disk / "later").exists()
