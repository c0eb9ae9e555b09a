"""Opening a file is not knowing it: what a writer may do to another's change, and whose work a file holds."""

import json
import shlex
import shutil
import time

import pytest
from harness import PYTHON, wait_until

from coordinator import tuning

ITEMS = "apples", "beans", "corn", "dates", "eggs", "figs", "grapes", "honey"
BASE = "".join(f"{item} = {n}\n" for n, item in enumerate(ITEMS))
PEERS = BASE + "salt = 'from the peer'\n"
SAVES = {
    "keeping": PEERS.replace("apples = 0", "apples = 10"),
    "editing": PEERS.replace("'from the peer'", "'from the peer, and me'"),
    "reverting": BASE,
    "rewriting": "nothing of the old list\n",
    "old": BASE.replace("apples = 0", "apples = 10"),
}
PEERS_EDIT = "sed -i \"\\$a salt = 'from the peer'\""
SAVE_BY = {
    "redirection": "cat {new} > {path}",
    "cp": "cp {new} {path}",
    "rename": "cp {new} {path}.tmp && mv {path}.tmp {path}",
    "backup": "mv {path} {path}.old && cp {new} {path}",
    "backup and rename": "cp {new} {path}.tmp && mv {path} {path}.old && mv {path}.tmp {path}",
    "removal": "rm {path} && cp {new} {path}",
    "install": "install -m 644 {new} {path}",
    "rsync": "rsync -I {new} {path}",
}
OTHERS = {f"lib/{n}.py": "pass\n" for n in range(25)}


class Scene:
    """A mounted repository in which every file holds BASE, with two agents."""

    def __init__(self, workspace, paths, git=True):
        self.workspace = workspace.mount(dict.fromkeys(paths, BASE) | OTHERS, git=git)
        for name, text in SAVES.items():
            (workspace.outside / name).write_text(text)
        self.me, self.peer = workspace.shell("me"), workspace.shell("peer")

    def fall_behind(self, *paths):
        self.me.run(f"cat {' '.join(paths)}")
        self.peer.run(f"{PEERS_EDIT} {' '.join(paths)}")

    def lands(self, save, path, by="cp", present=PEERS):
        """Whether the save lands. If not, the file is as it was."""
        code, output = self.me.attempt(SAVE_BY[by].format(new=f"../outside/{save}", path=path))
        assert code == 0 or "ccsfs: " in output, output
        self.workspace.assert_on_disk(path, present if code else SAVES[save])
        return code == 0


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize(
    "since, landing",
    [
        ("true", set()),
        ("grep -c corn {}", {"keeping"}),
        ("cat {}", {"keeping", "editing", "reverting", "rewriting"}),
        ("! cp /etc/passwd {0} && grep -c corn {0}", {"keeping", "editing", "reverting", "rewriting"}),
        ("ccsfs reacquire {}", set(SAVES)),
    ],
)
def test_the_table(workspace, since, landing, is_committed):
    scene = Scene(workspace, SAVES)
    scene.fall_behind(*SAVES)
    if is_committed:
        scene.peer.run("git commit -qam salt")
    for path in SAVES:
        scene.me.run(since.format(path))
    if since.startswith("!"):
        time.sleep(tuning.RETRY_SECONDS)  # A loop that retries sooner has no old buffer.
    assert {save for save in SAVES if scene.lands(save, save)} == landing


@pytest.mark.parametrize("save", SAVES)
def test_after_a_glance_every_way_to_save_may_only_keep_the_change(workspace, save):
    paths = {by: by.replace(" ", "-") for by in SAVE_BY}
    scene = Scene(workspace, paths.values())
    scene.fall_behind(*paths.values())
    scene.me.run(f"grep -c corn {' '.join(paths.values())}")
    landed = {by for by, path in paths.items() if scene.lands(save, path, by)}
    assert landed == (set(SAVE_BY) - {"removal", "install"} if save == "keeping" else set())


@pytest.mark.parametrize("save", ["keeping", "editing", "rewriting"])
def test_after_a_look_every_way_to_save_lands(workspace, save):
    paths = {by: by.replace(" ", "-") for by in SAVE_BY}
    scene = Scene(workspace, paths.values())
    scene.fall_behind(*paths.values())
    scene.me.run(f"cat {' '.join(paths.values())}")
    assert {by for by, path in paths.items() if scene.lands(save, path, by)} == set(SAVE_BY)


@pytest.mark.parametrize("by", ["backup", "backup and rename"])
def test_a_refused_save_in_two_steps_lands_only_after_a_read(workspace, by):
    scene = Scene(workspace, ["f"])
    scene.peer.run(f"{PEERS_EDIT} f")
    assert not scene.lands("rewriting", "f", by)
    scene.me.run("rm f.old")
    assert not scene.lands("rewriting", "f", by)
    scene.me.run("rm f.old; grep -c corn f")
    assert scene.lands("rewriting", "f", by)


@pytest.mark.parametrize("by", ["cp", "rename", "backup", "backup and rename"])
def test_a_line_that_a_save_keeps_stays_its_owner_s(workspace, by):
    scene = Scene(workspace, ["f"])
    scene.peer.run(f"{PEERS_EDIT} f")
    scene.me.run("grep -c corn f")
    assert scene.lands("keeping", "f", by)
    assert "by peer," in scene.me.fails("cp ../outside/old f")


@pytest.mark.parametrize("glance", ["sed -n 1p f", "cat f | wc -l", f"{PYTHON} f", "git diff", "cat f > /dev/null"])
def test_these_are_glances(workspace, glance):
    scene = Scene(workspace, ["f"])
    scene.fall_behind("f")
    scene.me.run(glance)
    assert "a change that you have not read" in scene.me.fails("cp ../outside/editing f")


@pytest.mark.parametrize(
    "edit", ["sed -i /salt/d f", "grep -v salt f > t; mv t f", 'cat f | grep -v salt | (x=$(cat); echo "$x" > f)']
)
def test_a_filter_of_the_present_version_may_change_any_line(workspace, edit):
    scene = Scene(workspace, ["f"])
    scene.fall_behind("f")
    scene.me.run(edit)
    workspace.assert_on_disk("f", BASE)


def test_a_program_s_own_read_is_a_look_and_in_time_the_change_itself(workspace):
    scene, program = Scene(workspace, ["a", "b", "c", "d"]), workspace.python()
    program.run("[Path(name).read_text() for name in 'abcd']")
    scene.peer.run(f"{PEERS_EDIT} a b c d")
    program.run("subprocess.run(['cat', 'd'], capture_output=True)")
    assert program.write("d", SAVES["keeping"]) == "EAGAIN"
    program.run("[Path(name).read_text() for name in 'abc']")
    assert [program.write("a", SAVES["editing"]), program.write("b", SAVES["old"])] == [None, "ESTALE"]
    time.sleep(tuning.REAL_LOOK_SECONDS)
    assert program.write("c", SAVES["old"]) is None


@pytest.mark.parametrize("reads, outcome", [(1, None), (2, "ESTALE")])
def test_a_process_has_a_buffer_for_each_read(workspace, reads, outcome):
    program = Scene(workspace, ["f"]).workspace.python()
    program.run(f"[Path('f').read_text() for _ in range({reads})]")
    assert [program.write("f", text) for text in (PEERS, SAVES["old"])] == [None, outcome]


@pytest.mark.parametrize("read", ["grep -r corn .", "cat a b lib/*"])
def test_a_wide_read_makes_nobody_stale_but_its_old_buffer_is_refused(workspace, read):
    scene = Scene(workspace, ["a", "b"])
    scene.me.run(read)
    scene.peer.run(f"{PEERS_EDIT} a b; git commit -qam salt")
    assert [scene.lands("old", "a"), scene.lands("keeping", "b")] == [False, True]


@pytest.mark.parametrize("git", [True, False])
def test_work_is_guarded_from_a_resumed_agent_after_its_owner_and_the_mount_have_ended(workspace, git):
    scene = Scene(workspace, ["f"], git)
    scene.fall_behind("f")
    workspace.remount()
    scene.me = workspace.shell("me")
    assert not scene.lands("old", "f")
    scene.me = workspace.shell()
    assert not scene.lands("rewriting", "f")


@pytest.mark.parametrize("remounts", [False, True])
@pytest.mark.parametrize(
    "change, path", [("mv d/f d/g; mv d e", "e/g"), ("ccsfs txn -- mv d/f g", "g"), ("chmod +x d/f", "d/f")]
)
def test_work_stays_its_owner_s_through_another_s_move_or_chmod(workspace, change, path, remounts):
    scene = Scene(workspace, ["d/f"])
    scene.peer.run(f"{PEERS_EDIT} d/f")
    scene.me.run(change)
    if remounts:
        workspace.remount()
        scene.me = workspace.shell("me")
    scene.me.run(f"grep -c corn {path}")
    assert "by peer," in scene.me.fails(f"cp ../outside/reverting {path}")
    assert scene.lands("keeping", path)


def test_work_is_guarded_after_its_early_versions_have_expired(workspace):
    workspace.put({"ccsfs.toml": '[history]\nkeep = "1s"\n'})
    scene = Scene(workspace, ["f"])
    scene.peer.run(f"{PEERS_EDIT} f; sed -i 's/apples = 0/apples = 10/' f")
    workspace.shell("third").run("sed -i s/beans/peas/ f; sed -i s/peas/beans/ f")
    wait_until(lambda: "peer" not in scene.me.run("ccsfs log f"), 20)
    workspace.remount()
    scene.me = workspace.shell("third")
    scene.me.run("grep -c corn f")
    assert not scene.lands("old", "f", present=SAVES["keeping"])


def test_what_was_uncommitted_before_the_mount_is_guarded(workspace):
    Scene(workspace, ["tracked", "clean"]).workspace.stop()
    workspace.put({"tracked": PEERS, "NOTES.md": "mine\n", "scratch.py": "mine\n", "data.py": "mine\n"})
    shutil.rmtree(workspace.state_folder)
    workspace.remount()
    agent = workspace.shell()
    commands = ["echo > tracked", "echo > NOTES.md", "git clean -fq scratch.py", "echo > data.py", "echo > clean"]
    assert [agent.attempt(command).code == 0 for command in commands] == [False, False, False, True, True]


def test_output_may_be_overwritten_unread(workspace):
    scene = Scene(workspace, ["source", "api.py"])
    scene.peer.run("sort source > report; (echo '# @generated'; cat source) > api.py; echo typed > note")
    scene.me.run("sort -r source > report; git checkout api.py")
    assert "uncommitted work" in scene.me.fails("sort source > note")


def test_an_ended_agent_s_file_may_be_removed_by_name_but_not_overwritten(workspace):
    scene = Scene(workspace, ["f"])
    scene.peer.run(f"for name in a b c d e; do echo draft > $name; done; {PEERS_EDIT} f")
    scene.me.fails("rm e")
    scene.peer.end()
    scene.me.run("rm a && echo mine > a && grep -c draft b f; rm b && mv c moved && echo mine > c")
    assert "uncommitted work" in scene.me.fails("echo mine > d")
    assert not scene.lands("rewriting", "f", "install")


@pytest.mark.parametrize("removal, told", [("rm f", "was deleted"), ("git mv f g", "was moved to g")])
def test_a_file_that_a_peer_has_removed_comes_back_only_at_the_second_try(workspace, removal, told):
    scene = Scene(workspace, ["f"])
    scene.me.run("sed -n p f")
    scene.peer.run(removal)
    assert told in scene.me.fails("echo again > f")
    scene.me.run("echo again > f")


@pytest.mark.parametrize(
    "script, lands",
    [
        ('text=$(cat f); echo "$text" | sed /salt/d > f', True),
        ("grep -v salt f > t; mv t f", True),
        ("grep -c corn f; cp ../outside/keeping f", True),
        ("grep -c corn f; cp ../outside/reverting f", False),
        ("grep -c corn f; cp ../outside/old t; mv t f", False),
        ("grep -c corn f; mv f f.old; cp ../outside/reverting f", False),
        ("grep -c corn f; rm f", False),
        ("cat f; rm f", True),
    ],
)
def test_a_transaction_is_held_to_the_same_table(workspace, script, lands):
    scene = Scene(workspace, ["f"])
    scene.peer.run(f"{PEERS_EDIT} f")
    code, output = scene.me.attempt(f"ccsfs txn -- sh -c {shlex.quote(script)}")
    assert (code == 0, workspace.on_disk("f") != PEERS) == (lands, lands), output


def test_why_and_reacquire_show_an_unread_change_that_is_older_than_the_first_glance(workspace):
    scene = Scene(workspace, ["f"])
    scene.peer.run(f"{PEERS_EDIT} f; sed -i s/beans/peas/ f")
    scene.me.run("grep -c corn f")
    workspace.shell("third").run("sed -i s/dates/plums/ f")
    scene.me.fails("sed /salt/d f > ../outside/draft; cp ../outside/draft f")
    refusal = json.loads(scene.me.run("ccsfs why --json"))["refusal"]
    assert (refusal["reason"], refusal["changed_by"]) == ("unread change", "peer")
    assert "+salt = 'from the peer'" in refusal["change"]["text"]
    assert "salt = 'from the peer'" in scene.me.run("ccsfs reacquire f")


def test_a_second_refusal_leaves_the_first_draft_in_reach(workspace):
    scene = Scene(workspace, ["f"])
    scene.fall_behind("f")
    scene.me.fails("grep -c corn f; cp ../outside/rewriting f")
    scene.me.fails("rm f")
    assert scene.me.run("ccsfs why --draft") == SAVES["rewriting"]
    assert json.loads(scene.me.run("ccsfs why --json"))["draft"]["text"] == SAVES["rewriting"]


def test_the_person_may_discard_their_own_and_ended_work_but_not_a_running_agent_s(workspace, type_in):
    scene = Scene(workspace, ["own", "ended", "live"])
    scene.peer.run(f"{PEERS_EDIT} ended")
    scene.peer.end()
    scene.me.run(f"{PEERS_EDIT} live")
    type_in("vim -u NONE -i NONE -n own -c 'normal Ooops' -c x")
    wait_until(lambda: "oops" in (workspace.on_disk("own") or ""))
    type_in("for f in own ended live; do git restore $f; done; echo > ../outside/done")
    wait_until((workspace.outside / "done").exists)
    assert [workspace.on_disk(name) for name in ("own", "ended", "live")] == [BASE, BASE, PEERS]
    type_in("git --no-pager diff live; git restore live")
    wait_until(lambda: workspace.on_disk("live") == BASE)


def test_the_person_s_stale_buffer_is_merged_at_once_or_from_another_terminal(workspace, type_in):
    scene, outside = Scene(workspace, ["apart", "same"]), workspace.outside
    wait = "call writefile([], '../outside/' . @%) | while !filereadable('../outside/go') | sleep 20m | endwhile"
    (outside / "edit.vim").write_text(f"set noro\n%s/apples = 0/apples = 10/\n{wait}\nwrite!\n")
    for name in "apart", "same":
        pane = type_in(f"vim -u NONE -i NONE -n {name} -S ../outside/edit.vim")
        wait_until((outside / name).exists)
        edit = f"{PEERS_EDIT} apart" if name == "apart" else "sed -i 's/apples = 0/apples = 5/' same"
        scene.peer.run(edit)
        (outside / "go").touch()
        pane("y")
        if name == "apart":
            wait_until(lambda: workspace.on_disk("apart") == SAVES["keeping"])
        else:
            wait_until(lambda: "not merged" in scene.me.attempt("ccsfs why same").output)
        (outside / "go").unlink()
    scene.peer.run("cp ../outside/editing same")
    type_in("ccsfs merge same")
    wait_until(lambda: workspace.on_disk("same") == SAVES["editing"].replace("apples = 0", "apples = 10"))
