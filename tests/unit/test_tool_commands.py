"""Which conversation a new child of an agent's process belongs to."""

import pytest

from coordinator.rules.agents import Agent, Agents, Role
from coordinator.rules.conversations import Call, Conversations
from coordinator.rules.view_updates import Views

LONG_TEXT = "word " * 300


def parent_of(arguments, **commands):
    agents = Agents()
    conversations, host = Conversations(agents, Views()), agents.start(Agent("1:1", Role.PROGRAM, "host"), None)
    for name, command in commands.items():
        conversations.begin("call", Call(conversations.get(host, name, name), 0, {}, command=command))
    return conversations.parent_for(host, arguments.encode().split()).label.removeprefix("host/")


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("cat 'a.py' | head", "bash -c cat a.py | head"),
        (f"cat > a.py <<EOF\n{LONG_TEXT}\nEOF", f"bash -c cat > a.py <<EOF {LONG_TEXT} EOF"),
        (f"OLD='{LONG_TEXT}' perl -pi -e s/$OLD//  a.py", "perl -pi -e s/word// a.py"),
        ("cd src && sed -i s/a/b/ *.py", "/usr/bin/sed -i s/a/b/ a.py b.py"),
        ("CI=1 prettier --write src/*.js", "node /usr/bin/prettier --write src/a.js"),
    ],
    ids=["shell", "here-document", "variable", "glob", "script"],
)
def test_a_command_is_known_also_after_its_shell_has_become_its_last_program(command, arguments):
    assert parent_of(arguments, ann=command, bob="sed -n 1p a.py") == "ann"


@pytest.mark.parametrize("arguments", ["python /bin/ccsfs hook codex", "bash", "sh -c ccsfs hook", "sed -i s/e/f/ e"])
def test_any_other_child_is_the_hosts(arguments):
    commands = {"ann": "ccsfs reacquire a; grep -c ccsfs a; bash a", "bob": "sed -i s/a/b/ *", "cyd": "sed -i s/c/d/ *"}
    assert parent_of(arguments, **commands) == "host"
