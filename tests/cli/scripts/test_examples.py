"""Each example, on a real mount: what it prints, what it leaves, and what the report makes of it."""

import json
import os
import re
import shutil
import subprocess

import pytest
from checkout import CHECKOUT
from harness import CCSFS

EXAMPLES = CHECKOUT / "examples"
pytestmark = pytest.mark.time_limit(180)


def play(workspace, name):
    shutil.copytree(EXAMPLES / name / "workspace", workspace.folder, dirs_exist_ok=True)
    shell = workspace.mount().shell()
    output = shell.run(f"'{EXAMPLES / name}'/run.*")
    figures = json.loads(shell.run("ccsfs report --json"))["figures"]
    assert figures["complete_outputs"] == figures["outputs"] > 0
    return output.splitlines(), figures


def test_the_chain_traces_its_wrong_answer(workspace):
    lines, figures = play(workspace, "chain")
    assert lines[0] == f"The answer is parcel,{2000 + 3 * 544 + 500},g"
    assert lines[-4:-2] == [
        "The first wrong step is grams.csv@1 by converter: 4132 g, not 3862 g",
        "Its spec said lb,544",
    ]
    assert "built on a version of units.csv that has since changed" in lines[-2]
    assert "`ccsfs txn -- bash -c step add answer.csv lead`" in lines[1]
    assert workspace.on_disk("answer.csv") == f"parcel,{2000 + 3 * 454 + 500},g\n"
    assert figures["messages"] == 8


def test_fan_out_loses_no_count(workspace):
    lines, figures = play(workspace, "fan-out")
    counts = {f"chapters/{path.name}": len(path.read_text().split()) for path in workspace.disk.glob("chapters/*")}
    assert json.loads(workspace.on_disk("tally.json")) == counts
    assert lines[-2:] == ["The messages add up to 18 words, and the tally to 18", "The total was made from 3 messages"]
    assert (figures["messages"], figures["commits"]) == (6, 4)


def test_delegation_keeps_each_to_its_part(workspace):
    lines, figures = play(workspace, "delegation")
    assert workspace.on_disk("NOTES.md") == "- Faster start\n- Dark mode\n"
    assert lines[-1] == "NOTES.md is the work of checker, lead, writer"
    assert (figures["out_of_scope"], figures["messages"]) == (2, 4)


def test_the_lowest_bid_wins(workspace):
    lines, figures = play(workspace, "auction")
    assert lines[-1] == "small wins at 40"
    assert [figures[key] for key in ("stale_saves_stopped", "recoveries", "invalid_messages")] == [2, 1, 1]


def test_the_debate_goes_in_order(workspace):
    lines, figures = play(workspace, "debate")
    assert re.findall(r"- (\w+)@", workspace.on_disk("minutes.md")) == ["claim", "rebuttal", "closing", "closing"]
    assert json.loads(workspace.on_disk("verdict.json"))["winner"] == "con"
    assert lines[-1] == "It rests on evidence/errors.json@1, evidence/speed.json@1"
    assert figures["invalid_messages"] == 1


def test_the_runner_needs_only_the_installed_link_and_leaves_only_a_report(workspace, tmp_path_factory):
    commands = tmp_path_factory.mktemp("bin")
    (commands / "ccsfs").symlink_to(CCSFS)
    environment = workspace.environment | {"TMPDIR": str(workspace.outside), "PATH": f"{commands}:{os.defpath}"}
    done = subprocess.run([EXAMPLES / "run", "auction"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(
        f"small wins at 40\nThe report is {workspace.outside}/{os.listdir(workspace.outside)[0]}\n"
    )
    assert (len(os.listdir(workspace.outside)), workspace.mounts()) == (1, [])
    assert subprocess.run([EXAMPLES / "run", "nothing"], capture_output=True).returncode == 2
