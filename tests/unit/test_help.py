"""The help, and what is made from the parsers."""

import shlex
import subprocess
import sys

import pytest
from checkout import CHECKOUT

from ccsfs import cli
from ccsfs.cli.support import catalog, terminal
from ccsfs.cli.support.parser import command_parser


def test_the_reference_is_up_to_date():
    done = subprocess.run([sys.executable, CHECKOUT / "scripts/write-reference", "--check"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_each_command_is_listed_with_examples_that_it_takes():
    assert set(catalog.COMMANDS) == {path.stem for path in (CHECKOUT / "ccsfs/cli").glob("[a-z]*.py")}
    assert {name for names in catalog.MEANT.values() for name in names} <= set(catalog.COMMANDS)
    for name, (_, *examples) in catalog.COMMANDS.items():
        _, parser = command_parser(name)
        assert examples
        for example in examples:
            words = shlex.split(example.split(" <")[0].split(" >")[0].split(" |")[0])
            assert words[:2] == ["ccsfs", name] and parser.parse_args(words[2:])


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("rest", "restart restore"),
        ("undo --ex", "--except"),
        ("checkpoint k", "keep"),
        ("setup cl", "claude-code cline"),
        ("log pyproj", "pyproject.toml"),
    ],
)
def test_bash_completes(capsys, line, offered):
    assert cli.main(["generate", "bash"]) == 0
    words = f"COMP_WORDS=(ccsfs {line}); COMP_CWORD={len(line.split())}"
    script = f'{capsys.readouterr().out}\n{words}; _shtab_ccsfs; echo "${{COMPREPLY[@]}}"'
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, cwd=CHECKOUT)
    assert sorted(done.stdout.split()) == offered.split()


@pytest.mark.parametrize(("what", "mark"), [("zsh", "#compdef ccsfs"), ("fish", "complete -c"), ("man", ".TH CCSFS")])
def test_the_others_have_every_command(capsys, what, mark):
    assert cli.main(["generate", what]) == 0
    text = capsys.readouterr().out
    assert mark in text and "except" in text and all(name in text for name in catalog.COMMANDS)


def test_only_the_lines_of_a_patch_are_red_or_green(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    lines = terminal.highlighted("-a\n--- a/f\n@@ -1 +1 @@\n--- b\n+c\n\n+d").split("\n")
    assert lines == [
        "-a",
        "\x1b[1m--- a/f\x1b[m",
        "\x1b[36m@@ -1 +1 @@\x1b[m",
        "\x1b[31m--- b\x1b[m",
        "\x1b[32m+c\x1b[m",
        "",
        "+d",
    ]
