"""Commands as a person types them: mistyped, with the habits of git, and on a terminal."""

import json
import time

from harness import wait_until
from terminal import on_terminal


def test_a_path_or_an_agent_that_matches_nothing_is_an_error(workspace):
    ann = workspace.mount({"src/keep.py": "old\n", "other": "old\n", ".env": "KEY=old\n"}, git=True).shell("ann")
    ann.run("cat src/keep.py other .env; echo new | tee src/keep.py other; echo KEY=new > .env")
    for command, complaint in {
        "purge .env.locl": "neither here nor in the history",
        "purge .env@1 --yes": "give the path alone",
        "undo --agent ann --except keep.py": "did you mean src/keep.py?",
        "undo --agent ann other typo": "none of these changes is in typo",
        "restore other typo": "typo has no history",
        "restore src src/keep.py": "already includes",
        "log --agent anne": "no changes by anne; the latest are by ann",
        "log --step 999": "no step 999",
        "diff --agent ann typo": "typo has no history",
        "diff --since 1h typo": "typo has no history",
        "try --agent anne -- true": "no changes by anne",
        "commit -m x other typo": "typo has no history",
        "commit -m x --agent ann --agent anne": "no changes by anne",
        "release typo": "no claim to end on typo",
        "release --to bob": "no claim of yours to hand over",
        "status --watch typo": "typo does not exist",
        "undo --step x": "--step/--commit: give a whole number",
        "diff --agent ann other src": "takes one file or folder",
        "setup claude codex": "one agent at a time",
        "--json status": "the command comes first",
        "why typo": "typo does not exist",
        "inbox ann": "ann does not exist",
        "replay --check typo": "typo does not exist",
        "unmount typo": "typo does not exist",
        "mcp typo < /dev/null": "typo does not exist",
    }.items():
        assert complaint in ann.fails(f"ccsfs {command}"), command
    assert "only options go before" in ann.attempt("ccsfs run ann -- true").output
    ann.run("ccsfs undo --agent ann --except .")
    assert ann.run("cat src/keep.py other; ccsfs show .env@1") == "new\nnew\nKEY=old\n"


def test_a_folder_is_purged_only_after_a_yes(workspace):
    ann = workspace.mount({"d/f": "old\n"}).shell("ann")
    ann.run("cat d/f; echo new > d/f; rm -r d")
    for path in "d", ".":
        outcome = ann.attempt(f"ccsfs purge {path}")
        assert outcome.code == 2 and "add --yes" in outcome.output
    code, screen = on_terminal(workspace, "purge", ".", typed="\n")
    assert code == 1 and "Would purge 2 versions" in screen and "whole workspace for good? [y/N]" in screen
    assert ann.run("ccsfs show d/f@1") == "old\n"
    assert on_terminal(workspace, "purge", "d", typed="y\n")[0] == 0
    assert "is gone" in ann.fails("ccsfs show d/f@1")


def test_what_git_has_taught(workspace):
    ann = workspace.mount({"f": "one\n", "d/g": "one\n", ".env": "KEY=old-value\n"}, git=True).shell("ann")
    ann.run("cat f d/g .env; echo two > f")
    then = time.time()
    ann.run("echo KEY=new-value > .env; cp .env copy; mv copy moved; echo two > d/g")
    workspace.shell("bob").run("cat f; echo three > f")

    patches = ann.run("ccsfs log -p")
    assert patches.index("-two\n+three\n") < patches.index("-one\n+two\n")
    assert "The patch is left out: it is a secret" in patches
    since = ann.run(f"ccsfs diff --since {then}")
    assert since.startswith("ccsfs: --since is ") and "-two\n+three\n" in since and "+++ b/d/g" in since
    assert "-value" not in patches + since + ann.run("ccsfs log -p --json")
    assert "-KEY=old-value\n+KEY=new-value\n" in ann.run("ccsfs log -p .env")

    assert [one["version"] for one in json.loads(ann.run("ccsfs log f@2 --json"))["versions"]] == [2, 1]
    assert ann.run(f"ccsfs show f --at {then} 2>/dev/null; rm -r d; ccsfs show d/g@HEAD") == "two\none\n"
    assert json.loads(ann.run("ccsfs setup claude --dry-run --json"))["agents"] == ["claude-code"]
    assert "ccsfs show f@HEAD" in ann.fails("ccsfs restore f@HEAD")
    assert "ccsfs show f@HEAD~1" in ann.fails("ccsfs show HEAD~1:f")
    assert len(json.loads(ann.run("ccsfs log -2 --json"))["versions"]) == 2
    assert "from now; give a past time" in ann.fails(f"ccsfs restore . --at {time.time() + 120}")
    assert ann.run("ccsfs restore f@1 d >/dev/null; cat f d/g") == "one\ntwo\n"


def test_a_terminal_gets_colour_and_a_pager(workspace):
    ann = workspace.mount({"f": "old\n"}).shell("ann")
    ann.run(r"cat f; printf 'new\e[2J\n' > f")
    pager = {"PAGER": "sed s/^/paged:/"}
    assert "\n\x1b[31m-old\x1b[m\n\x1b[32m+new\\x1b[2J\x1b[m\n" in on_terminal(workspace, "diff", "f", **pager)[1]
    assert "paged:-old\n" in on_terminal(workspace, "log", "-p", rows=5, NO_COLOR="1", **pager)[1]
    assert "paged:" not in on_terminal(workspace, "--no-pager", "log", "-p", rows=5, **pager)[1]
    assert "-old" in on_terminal(workspace, "diff", "f", rows=5, PAGER="no-such-pager")[1]
    assert "\x1b" not in ann.run("TERM=xterm ccsfs log -p")


def test_programs_in_tmux_have_plain_labels(workspace, type_in):
    ann = workspace.mount().shell("ann")
    type_in("tmux run-shell \"cd $PWD; echo x > f\"; vim -u NONE -c 'w g' -c q; touch done")
    wait_until(lambda: workspace.on_disk("done") is not None, 40)
    status = ann.run("ccsfs status")
    assert "written by vim:" in status and "  tmux:" in status and "tmux: server" not in status
