"""What `ccsfs lineage` prints, and its limits."""

import json
import os
import re
import shlex

from prov.model import ProvActivity, ProvAssociation, ProvDerivation, ProvDocument, ProvEntity
from test_lineage import FILES, ask

from ccsfs.base.text import printable
from ccsfs.protocol.text import graphs, lineage

ODD = ['q"uo\\te\\N', "new\nline\x1b[2J", "<b>&amp;`x`", '"]-->x["%%{init}%%#35;', "end é *_", os.fsdecode(b"\xff@2")]


def test_odd_names_stay_text_in_every_format(workspace):
    program = workspace.mount(dict.fromkeys(ODD, "x\n") | {"spec": "s"}).python()
    command = [
        "ccsfs",
        "run",
        "--as",
        'a"<i>',
        "--spec",
        "spec",
        "--reason",
        '"]; <u>',
        "--",
        "sort",
        "-o",
        "out",
        *ODD,
    ]
    assert program.run(f"subprocess.run({command!r}).returncode") == 0
    report, shown = ask(workspace, "out"), {printable(f"{name}@1") for name in [*ODD, "out"]}

    tree = lineage.render(report).split("\n")
    assert {re.sub(r"^[|`]- ", "", line).split("  ")[0] for line in tree} == shown

    nodes = re.findall(r'^  n\d+ \[label="((?:[^"\\\n]|\\.)*)"\];$', graphs.dot(report), re.MULTILINE)
    plain = (re.sub(r"\\(.)", lambda found: found[1].replace("n", "\n"), label) for label in nodes)
    assert {label.split("\n")[0].replace("&amp;", "&") for label in plain} == shown

    nodes = re.findall(r'^  n\d+\["((?:[\w ,/]|#\d+;|<br>)*)"\]$', graphs.mermaid(report), re.MULTILINE)
    assert {re.sub(r"#(\d+);", lambda found: chr(int(found[1])), one.split("<br>")[0]) for one in nodes} == shown

    done = workspace.ccsfs("lineage", "--format", "prov", workspace.mountpoint / "out")
    document = ProvDocument.deserialize(content=done.stdout, format="json")
    entities = {one.identifier: str(one.label) for one in document.get_records(ProvEntity)}
    assert set(entities.values()) == shown | {"spec"}
    edges = {tuple(entities[end] for end in one.args[:2]) for one in document.get_records(ProvDerivation)}
    assert edges == {("out@1", name) for name in shown - {"out@1"}}
    (association,), (activity,) = document.get_records(ProvAssociation), document.get_records(ProvActivity)
    assert entities[association.args[2]] == "spec"
    assert activity.get_attribute("ccsfs:reason") == {'"]; <u>'}
    assert abs(activity.get_endTime().timestamp() - report["versions"][0]["time"]) < 0.001
    assert ProvDocument.deserialize(content=document.serialize(format="json"), format="json") == document


def test_limits_say_where_they_cut_and_bad_input_gets_a_sentence(workspace):
    shell = workspace.mount(FILES).shell()
    shell.run("cat a b > 0; for n in $(seq 12); do cat $((n - 1)) a > $n; done; mkdir folder")
    usual, whole = ask(workspace, "12"), ask(workspace, "12", depth="13")
    assert (usual["more"], usual["complete"], [one["id"] for one in usual["versions"] if one["more"]]) == (
        True,
        False,
        ["2@1"],
    )
    assert (whole["more"], whole["complete"], len(whole["versions"])) == (False, True, 15)
    assert "raise --depth or --limit" in shell.run("ccsfs lineage 12 -n 3")
    report = json.loads(shell.run("ccsfs lineage --forward b@1 -n 3 --json"))
    assert ([one["id"] for one in report["versions"]], report["more"]) == (["b@1", "0@1", "1@1"], True)
    for words, cause in {
        "12 --depth 101": "from 1 to 100",
        "12 -n many": "not a whole number",
        "12@7": "has no version 7",
        "folder": "is a folder",
        shlex.quote("no such"): "has no history",
    }.items():
        output = shell.fails(f"ccsfs lineage {words}")
        assert cause in output and output.count("\n") == 1
