"""After `ccsfs setup git`, `git status` says what it would say without the monitor, and at once."""

import os
import random
import signal
from pathlib import Path

import pytest
from forking import KEEPS_ON
from harness import CCSFS, freeze, wait_until

FILES = {f"{folder}{name}": "text\n" for folder in ("", "a/", "a/b/", "a/b/c/", "d/") for name in "fg"}
STATUS = "git status --porcelain"
PLAIN = "git --no-optional-locks -c core.fsmonitor=false -c core.untrackedCache=false status --porcelain"


def set_up(workspace, files=FILES):
    workspace.mount(files, git=True)
    above = workspace.shell()
    above.run(f"{CCSFS} setup git; {STATUS}; {STATUS}")
    return above, workspace.shell(cwd=workspace.folder)


def ask(shell, token="", folder="."):
    """The monitor's new token, and its paths."""
    token, *paths = shell.run(f"tr '\\0' '\\n' < '{folder}/.ccsfs-changes?{token}'").splitlines()
    return token, set(paths)


def steady_token(shell, folder="."):
    return ask(shell, ask(shell, "", folder)[0], folder)[0]


def test_only_what_has_changed_is_reported_and_checked(workspace):
    above, below = set_up(workspace)
    token = steady_token(above)
    assert ask(above, token) == (token, set())
    above.run("echo new > a/f; git tag v1")
    below.run("echo new > d/g")
    later, paths = ask(above, token)
    assert paths == {"a/f", "d/g"}
    assert ask(above, later, "a")[1] == {"/"}
    above.run("mv a/b d/e")
    assert ask(above, later)[1] == {"a/b", "a/b/", "a/b/*", "d/e", "d/e/", "d/e/*", "d/e/c/*"}
    above.run(f"git add -A; git commit -qm moved; {STATUS}")
    assert {line[0] for line in above.run("git ls-files -f").splitlines()} == {"h"}  # Git relies on the monitor.
    assert not [name for name in os.listdir(workspace.mountpoint) if name.startswith(".ccsfs-")]


def test_a_change_is_found_after_the_kernel_has_forgotten_its_folder(workspace):
    above, below = set_up(workspace)
    token = steady_token(above)
    below.run("mv a away")
    wait_until(lambda: not (workspace.mountpoint / "a").exists())
    below.run("echo new >> away/b/f; echo new > away/b/c/h; mv away a")
    assert {"a/", "a/b/c/*"} <= ask(above, token)[1]
    assert above.run(STATUS) == " M a/b/f\n?? a/b/c/h\n"


def random_step(chance, number):
    def folder():
        return "/".join(chance.choices("abcd", k=chance.choice((1, 1, 2, 2, 3))))

    def file():
        return chance.choice(["", "a/", "a/b/", "d/", folder() + "/"]) + chance.choice("fgh")

    one, other, here, there = file(), file(), folder(), folder()
    return chance.choice(
        [
            f"cat {one}; echo {number} > {one}",
            f"echo {number} >> {one}",
            f"cat {one}; echo text > {one}",
            f"sed -i s/^/{number}/ {one}",
            f"mkdir -p {here}; echo {number} >> {here}/h",
            f"cat {one}; rm {one}",
            f"cat {other}; mv {one} {other}",
            f"chmod {chance.choice('+-')}x {one}",
            f"ln {one} {other}",
            f"ln -s nowhere{number} {one}",
            f"mv -T {here} {there}",
            f"mv -T {here} was; mv -T {there} {here}; mv -T was {there}",
            f"cp -r {here} {there}",
            f"rm -rf {here}",
            f"echo {chance.choice('fghb')} >> {here}/.gitignore",
            f"rm {here}/.gitignore",
            f"git add {one}",
            "git add -A; git commit -qm step || git commit -qm step",
            "git status -uno",
            "git reset -q",
            "git checkout -q .",
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_status_agrees_after_random_steps(workspace, seed):
    chance, steps = random.Random(seed), []
    above, below = set_up(workspace)
    for number in range(40):
        for _ in range(chance.choice((1, 1, 3))):
            step = random_step(chance, number)
            is_behind = chance.random() < (0.1 if "git" in step else 0.5)
            steps.append((is_behind, step))
            (below if is_behind else above).attempt(step)
        assert above.run(STATUS) == below.run(PLAIN), steps


def test_a_new_file_is_found_though_another_command_heard_everything_first(workspace):
    above, below = set_up(workspace)
    below.run("echo new > a/b/h; ln f link")  # After such a link, the answer is "everything".
    above.run("git status -uno")
    assert above.run(STATUS) == "?? a/b/h\n?? link\n"


def test_links_staged_saves_transactions_and_restore(workspace):
    workspace.put({"linked": "1"})
    os.link(workspace.disk / "linked", workspace.outside / "link")
    above, _ = set_up(workspace)
    (workspace.outside / "link").write_text("22")
    assert above.run(STATUS) == " M linked\n"
    above.run(f"git commit -qam linked || git commit -qam linked; {STATUS}")
    program = workspace.python()
    program.run("open('f').read(); f = open('f', 'r+b', 0); f.write(b'staged text')")
    assert above.run(STATUS) == " M f\n"
    program.run("f.seek(0); f.write(b'text\\n'); f.truncate(); f.close()")
    for option in "", "--no-namespace":
        inside = f"echo new > d/h{option}; echo more >> d/f; {STATUS}; {PLAIN}"
        lines = above.run(f"{CCSFS} txn {option} -- sh -c '{inside}'").splitlines()
        assert lines == 2 * above.run(STATUS).splitlines() == 2 * above.run(PLAIN).splitlines()
    assert above.run(f"{CCSFS} try -- {STATUS}") == above.run(STATUS) != ""
    above.run(f"{CCSFS} commit -m mine")
    assert above.run(STATUS) == ""
    above.run(f"cat a/f; rm a/f; {STATUS}; {CCSFS} restore a/f")
    assert above.run(STATUS) == ""


def test_nested_repositories_worktrees_and_submodules(workspace):
    above, below = set_up(workspace)
    above.run("git worktree add -q tree; git clone -q . inner; git submodule -q add ./inner inner; git commit -qm sub")
    above.run(f"cd inner; {CCSFS} setup git; cd ..; mkdir empty")
    every = "for top in . tree inner; do (cd $top; %s); done"
    above.run(f"{every % STATUS}; {every % STATUS}")
    for step in "echo new >> tree/a/f", "echo new > inner/d/h", "git init -q empty", "rm -rf empty/.git":
        before = above.run(every % STATUS)
        below.run(step)
        assert above.run(every % STATUS) == above.run(every % PLAIN) != before
    above.run("git -C inner status; cp -a inner copy; echo new >> copy/f")
    assert above.run("git -C copy status --porcelain") == " M f\n?? d/h\n"


@pytest.mark.parametrize("trouble", ["overflow", "crash", "remount"])
def test_what_the_daemon_has_missed(workspace, trouble):
    with workspace.patched_daemon(KEEPS_ON if trouble == "crash" else ""):
        above, _ = set_up(workspace)
    daemon = workspace.daemon.pid
    workspace.stop() if trouble == "remount" else freeze(daemon)
    if trouble == "overflow":
        for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
            os.utime(workspace.disk / "fg"[number % 2])
    workspace.put({"a/b/f": "longer text\n", "d/h": ""})
    if trouble == "remount":
        workspace.remount()
        above = workspace.shell()
    elif trouble == "crash":
        workspace.expect_in_log("the daemon has died")
        os.kill(daemon, signal.SIGKILL)
    else:
        os.kill(daemon, signal.SIGCONT)
    wait_until(lambda: above.attempt(STATUS)[1:2] == (" M a/b/f\n?? d/h\n",), 20)
    wait_until(lambda: ask(above, steady_token(above))[1] == set(), 20)
    above.run(STATUS)
    workspace.put({"a/b/c/f": "longer text\n"})
    assert above.run(STATUS) == " M a/b/c/f\n M a/b/f\n?? d/h\n"


def test_without_a_watch_or_with_a_mount_inside_the_answer_is_everything(workspace):
    workspace.put(FILES)
    shell = workspace.shell(cwd=workspace.root)
    shell.replace("unshare --user --map-root-user --mount")
    shell.run(f"{CCSFS} mount folder mountpoint; cd mountpoint; ls d")
    token = steady_token(shell)
    shell.run("mount -t tmpfs tmpfs d")
    assert ask(shell, token) == ("none", {"/"})
    shell.run("umount d")
    assert ask(shell, token)[1] == set()
    shell.run("echo 0 > /proc/sys/user/max_inotify_watches; cat a/b/c/f")
    assert ask(shell, token) == ("none", {"/"})


def test_setup_is_harmless_without_a_mount_and_is_undone(workspace):
    workspace.put(FILES)
    shell = workspace.shell(cwd=workspace.folder)
    shell.run("git init -q; git add .; git commit -qm start; git worktree add -q ../outside/tree")
    config = workspace.on_disk(".git/config")
    shell.run(f"{CCSFS} setup git ../outside/tree; {STATUS}; {STATUS}; echo more >> f; touch a/h")
    assert "nothing to change" in shell.run(f"{CCSFS} setup git")
    assert shell.run(f"{STATUS} 2>&1") == " M f\n?? a/h\n"
    assert b"UNTR" in (workspace.disk / ".git/index").read_bytes()
    shell.run(f"{CCSFS} setup git --remove")
    assert workspace.on_disk(".git/config") == config
    assert b"UNTR" not in (workspace.disk / ".git/index").read_bytes()
    shell.run("git config core.fsmonitor my-own")
    done = workspace.ccsfs("setup", "git", workspace.folder)
    assert done.returncode and "core.fsmonitor is `my-own` already" in done.stderr
    assert shell.run(f"{CCSFS} setup git --remove >/dev/null; git config core.fsmonitor") == "my-own\n"
    assert "not a git repository" in workspace.ccsfs("setup", "git", workspace.mountpoint).stderr
