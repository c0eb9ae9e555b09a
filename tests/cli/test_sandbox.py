"""An agent whose sandbox forbids Unix sockets."""

import pytest
from seccomp import denying

TEXT = "".join(f"line {number}\n" for number in range(9))


def sandboxed(workspace, name, *wrappers):
    shell = workspace.shell(name)
    shell.replace(" ".join([*wrappers, denying("sockets")]))
    assert "not permitted" in shell.fails("python -S -c 'import socket; socket.socket(socket.AF_UNIX)'")
    return shell


def test_every_remedy_works_and_nothing_writes_for_the_agent(workspace):
    workspace.mount({"plan.md": TEXT, "other.md": "one\n"}, git=True)
    alice, bob = (
        sandboxed(workspace, "alice", "bwrap --unshare-pid --dev-bind / / --proc /proc"),
        workspace.shell("bob"),
    )
    alice.run("cat plan.md other.md")
    bob.run("sed -i s/8/eight/ plan.md; cat other.md; echo two > other.md")
    draft = TEXT.replace("0", "zero")
    alice.fails(f"printf '{draft}' > new; mv new plan.md")
    assert "ccsfs merge" in alice.run("ccsfs why")
    alice.run("ccsfs merge plan.md; rm -f new")
    assert (workspace.disk / "plan.md").read_text() == draft.replace("8", "eight")
    assert "\ntwo\n" in alice.run("ccsfs reacquire other.md")
    assert "bob" in alice.run("ccsfs log plan.md")
    assert alice.run("ccsfs try -- cat plan.md") == draft
    alice.run("ccsfs claim plan.md; ccsfs release plan.md; ccsfs commit -m mine")
    assert bob.run("git show HEAD:plan.md") == draft
    for command in "restore other.md", "undo --agent bob", "txn -- touch made":
        assert "outside the sandbox" in alice.fails(f"ccsfs {command}")


def test_a_large_exchange_a_restart_and_a_waiter_who_leaves(workspace):
    workspace.mount({"large": "x" * 300_000, "plan.md": ""})
    alice, bob = sandboxed(workspace, "alice"), workspace.shell("bob")
    code = "w = ccsfs.Workspace('.'); w.read('plan.md'); print(flush=True); input(); print(len(w.read('large').text))"
    alice.run(f"""coproc python -c "import ccsfs; {code}"; read <&${{COPROC[0]}}; exec 7<&${{COPROC[0]}}""")
    bob.run("ccsfs restart; ccsfs claim plan.md")
    assert alice.run("echo >&${COPROC[1]}; cat <&7") == "300000\n"
    assert alice.attempt("timeout 2 ccsfs claim --wait plan.md").code == 124
    bob.run("ccsfs release plan.md; echo free > plan.md")
    code = "print(asyncio.run(ccsfs.AsyncWorkspace('.').read('plan.md')).text, end='')"
    assert alice.run(f'python -c "import asyncio, ccsfs; {code}"') == "free\n"


@pytest.mark.parametrize("query", ["", "?x", "?8,8", "?77,78"])
def test_only_pipes_are_connected(workspace, query):
    shell = workspace.mount({"plan.md": "kept\n"}).shell()
    shell.fails(f"cat '.ccsfs/connect{query}' 8<>plan.md")
    assert shell.run("cat plan.md") == "kept\n"
