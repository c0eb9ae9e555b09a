#!/usr/bin/env python3
"""A lead delegates release notes to a writer, who delegates their check. Each may do its own part, and no more."""

import ccsfs

lead, writer, checker = (ccsfs.Workspace(agent=name) for name in ("lead", "writer", "checker"))
job = lead.send("writer", "task@1", {"goal": "write the release notes", "file": "changes.txt"}).conversation

with writer.transaction(why="first draft") as step:
    changes = step.read(step.inbox().messages[0].content["file"]).text.splitlines()
    step.write("drafts/notes.md", "".join(f"- {change}\n" for change in changes))
    step.send("checker", "task@1", {"goal": "check the capitals", "file": "drafts/notes.md"}, conversation=job)

draft = checker.read(checker.inbox().messages[0].content["file"])
mended = "".join(f"- {line[2:].capitalize()}\n" for line in draft.text.splitlines())
for shortcut in (
    lambda: checker.write(draft.path, mended),
    lambda: checker.send("lead", "done@1", {"file": draft.path}, conversation=job),
):
    try:
        shortcut()
    except ccsfs.Rejected as rejected:
        print(rejected)
checker.write("reviews/notes.md", mended, why="items start with a capital")
checker.send("writer", "done@1", {"file": "reviews/notes.md"}, conversation=job)

with writer.transaction(why="as reviewed") as step:
    step.write("drafts/notes.md", step.read(step.inbox().messages[0].content["file"]).text)
    step.send("lead", "done@1", {"file": "drafts/notes.md"}, conversation=job)

lead.write("NOTES.md", lead.read(lead.inbox().messages[0].content["file"]).text, why="accepted")
versions = lead.request("GET", "/lineage", path="NOTES.md")["versions"]
print("NOTES.md is the work of", ", ".join(sorted({one["agent"] for one in versions if one["agent"]})))
