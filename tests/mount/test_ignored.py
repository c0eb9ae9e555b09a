"""Ignored files on a real mount: what people edit is guarded, and agents take turns at builds."""

import json

FILES = {
    ".gitignore": "local.yaml\n/app\n*.o\n*.d\n*.log\n/store\ndist/*\n",
    "local.yaml": "a: 1\n",
    "main.c": "int main(void) { return 0; }\n",
    "Makefile": "app: main.o\n\tcc -o app main.o\nmain.o: main.c\n\tcc -MD -c main.c\n",
}


def test_an_ignored_file_is_guarded_and_has_a_history(workspace):
    workspace.mount(FILES, git=True)
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    alice.run("cat local.yaml; ccsfs checkpoint keep before")
    bob.run("sed -i s/1/2/ local.yaml")
    assert "bob" in alice.fails("echo 'a: 3' > local.yaml")
    alice.fails("ccsfs txn -- sh -c 'echo a: 3 > local.yaml'")
    assert workspace.on_disk("local.yaml") == "a: 2\n"
    bob.run("ccsfs undo --agent bob")
    assert workspace.on_disk("local.yaml") == "a: 1\n"
    bob.run("cat local.yaml; echo 'a: 4' > local.yaml; ccsfs checkpoint restore before")
    assert workspace.on_disk("local.yaml") == "a: 1\n"


def test_agents_take_turns_at_a_build(workspace):
    workspace.mount(FILES, git=True)
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    alice.run("ccsfs txn --read-only -- make")
    for turn, agent in enumerate([alice, bob, alice, bob]):
        agent.run(f"make -B > make.log && ./app && mkdir -p dist && echo {turn} | tee dist/README.md dist/index")
        agent.run(f"sqlite3 store 'create table t{turn} (x)'")
    alice.run("rm app main.o main.d make.log store dist/*")
    assert json.loads(alice.run("ccsfs status --json"))["refusals"] == []
