#!/usr/bin/env python3
"""Two agents argue in a fixed order and keep common minutes. A judge rules, and lineage shows on which evidence."""

import json

import ccsfs

pro, con, judge = (ccsfs.Workspace(agent=name) for name in ("pro", "con", "judge"))


def argue(speaker, to, kind, cites):
    with speaker.transaction(why=kind) as turn:
        turn.inbox()
        says = json.loads(turn.read(cites).text)["finding"]
        turn.write("minutes.md", f"{turn.read('minutes.md').text}- {kind}: {says}\n")
        turn.send(to, kind, {"says": says, "cites": cites}, conversation="cache")


try:
    argue(con, "pro", "rebuttal@1", "evidence/errors.json")
except ccsfs.Rejected as rejected:  # Its line in the minutes does not land either.
    print(rejected)

argue(pro, "con", "claim@1", "evidence/speed.json")
argue(con, "pro", "rebuttal@1", "evidence/errors.json")
argue(pro, "judge", "closing@1", "evidence/speed.json")
argue(con, "judge", "closing@1", "evidence/errors.json")

with judge.transaction(why="the side with more runs behind it") as ruling:
    best = max(ruling.inbox().messages, key=lambda one: json.loads(ruling.read(one.content["cites"]).text)["runs"])
    ruling.write("verdict.json", json.dumps({"winner": best.sender, "because": best.content["says"]}) + "\n")

print(judge.read("verdict.json").text, end="")
versions = judge.request("GET", "/lineage", path="verdict.json")["versions"]
print("It rests on", ", ".join(sorted(one["id"] for one in versions if one["path"].startswith("evidence/"))))
