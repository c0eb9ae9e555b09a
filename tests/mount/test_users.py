"""Who reaches a mount, and agents that are other users or live in namespaces of their own."""

import os
import stat
import subprocess

import pytest
from users import become_ordinary, enter_namespace

AS_GUEST = "setpriv --reuid 4001 --regid 4002 --clear-groups"
SANDBOX = "bwrap --unshare-pid --dev-bind / / --proc /proc"


def test_by_default_only_the_owner_reaches_the_mount_and_its_state(workspace):
    workspace.mount({"notes": "text\n"})
    assert "Permission denied" in workspace.shell().fails(f"{AS_GUEST} /bin/cat notes")
    state = [workspace.state_folder, *workspace.state_folder.iterdir()]
    assert [path.name for path in state if path.stat().st_mode & 0o077] == []


@pytest.fixture
def shared(workspace):
    workspace.put({"open": "for all\n", "secret": "for the owner\n", "listed": "by access list\n", "team/x": ""})
    for name, mode in (".", 0o1777), ("open", 0o666), ("secret", 0o600), ("listed", 0o600), ("team", 0o2777):
        (workspace.disk / name).chmod(mode)
    os.chown(workspace.disk / "team", -1, 4500)
    os.chown(workspace.disk / "listed", -1, 4002)
    subprocess.run(["setfacl", "-m", "u:4999:rw", workspace.folder / "listed"], check=True)
    return workspace.mount(flags=["--allow-other"])


def test_with_allow_other_the_kernel_enforces_permissions(shared):
    guest = shared.shell()
    assert guest.run(f"{AS_GUEST} /bin/cat open") == "for all\n"
    for command in "/bin/cat secret", "/bin/cat listed", "/bin/rm -f open", "/bin/chmod 777 open":
        guest.fails(f"{AS_GUEST} {command}")
    assert guest.run("setpriv --reuid 4999 /bin/cat listed") == "by access list\n"


def test_new_files_belong_to_their_creator(shared):
    shared.shell().run(f"{AS_GUEST} /bin/sh -c 'echo x > file; mkdir dir; ln -s x link; mkfifo pipe; echo x > team/y'")
    found = {name: (shared.disk / name).lstat() for name in ("file", "dir", "link", "pipe", "team/y")}
    assert {name: (status.st_uid, status.st_gid) for name, status in found.items()} == {
        **dict.fromkeys(["file", "dir", "link", "pipe"], (4001, 4002)),
        "team/y": (4001, 4500),
    }


def test_another_user_is_guarded_and_is_shown_no_content(shared):
    guest, owner = shared.shell(), shared.shell()
    guest.run(f"{AS_GUEST} /bin/cat open")
    owner.run("echo for the owner now > open; chmod 622 open")
    assert "changed since you read it" in guest.fails(f"{AS_GUEST} /bin/sh -c 'echo stale > open'")
    shown = guest.run(f"{AS_GUEST} /bin/cat .ccsfs/why .ccsfs/why.json .ccsfs/status .ccsfs/status.json")
    assert "changed since you read it" in shown
    assert "for the owner" not in shown
    assert "Permission denied" in guest.run(f"echo | {AS_GUEST} /bin/cat '.ccsfs/connect?0,1' 2>&1 | cat")


def test_agents_in_pid_namespaces_are_told_apart(workspace):
    workspace.mount({"notes": "old\n"})
    ours, theirs = workspace.shell(), workspace.shell()
    for shell in ours, theirs:
        shell.replace(SANDBOX)
    assert ours.run("echo $$; cat notes") == theirs.run("echo $$; cat notes")
    theirs.run("echo new > notes")
    assert "changed since you read it" in ours.fails("echo stale > notes")
    assert "+new" in ours.run("ccsfs why")
    ours.run("ccsfs reacquire notes; echo fresh > notes")


def test_an_ordinary_user_s_mount_guards_files_of_any_mode(workspace):
    workspace.put({"notes": "old\n"})
    shell = workspace.shell(cwd=workspace.root)
    if os.getuid() == 0:
        become_ordinary(shell, workspace)
    shell.run("ccsfs mount folder; cd folder; git init -q; git add .; git commit -qm first")
    shell.run("(umask 277; echo made > frozen); echo old > blind; chmod 200 blind; echo new > blind; echo + >> blind")
    assert "Permission denied" in shell.fails("cat blind")
    assert "Permission denied" in shell.fails("echo changed > frozen")
    shell.run("chmod 600 blind; mv frozen moved; mkdir -m 500 shut; rmdir shut; cp -p moved copy; rm -f moved")
    assert shell.run("cat blind copy") == "new\n+\nmade\n"
    shell.run("ccsfs run --as a cat notes; ccsfs run --as b sed -i s/old/new/ notes")
    assert "ccsfs: notes changed since you read it" in shell.fails("ccsfs run --as a sh -c 'echo stale > notes'")
    assert "+new" in shell.run("ccsfs run --as a ccsfs why")
    shell.run("cd ..; ccsfs unmount folder")
    assert stat.S_IMODE((workspace.disk / "copy").stat().st_mode) == 0o400


def test_root_is_let_in_where_other_users_cannot_get_near(workspace):
    workspace.put({"notes": "old\n", "compose.yaml": ""})
    workspace.root.chmod(0o755)
    workspace.folder.chmod(0o755)
    settings = workspace.root / "fuse.conf"
    settings.write_text("#user_allow_other\n")
    owner, root = workspace.shell(cwd=workspace.root), workspace.shell(cwd=workspace.root)
    enter_namespace(owner)
    owner.run(f"mount --bind {settings} /etc/fuse.conf")
    become_ordinary(owner, workspace)
    inside = f"nsenter --mount --target {owner.run('echo $$').strip()}"
    notes = workspace.folder / "notes"

    assert "`echo user_allow_other | sudo tee -a /etc/fuse.conf && chmod go-x " in owner.run("ccsfs mount folder")
    settings.write_text("user_allow_other\n")
    assert "run `chmod go-x " in owner.run("ccsfs unmount folder; ccsfs mount folder")
    assert "Permission denied" in root.fails(f"{inside} cat {notes}")
    assert "Docker" not in owner.run(
        "ccsfs unmount folder; chmod go-x folder; ccsfs mount folder; ccsfs restart folder"
    )
    owner.run(f"cat {notes}")
    assert root.run(f"{inside} sh -c 'cat {notes}; echo new > {notes}'") == "old\n"
    assert "changed since you read it" in owner.fails(f"echo stale > {notes}")
    assert "Permission denied" in root.fails(f"{inside} {AS_GUEST} stat {notes}")
    owner.run("chmod 777 folder; chmod 666 folder/notes")
    for command in f"cat {notes}", f"ls {notes.parent}", f"rm -f {notes}", f"mkdir {notes}.d":
        assert "Permission denied" in root.fails(f"{inside} {AS_GUEST} {command}")
    root.run(f"{inside} sh -c '{AS_GUEST} /bin/echo handed > {notes}.new'")
    assert owner.run(f"cat {notes}.new") == "handed\n"
    owner.run("ccsfs unmount folder")
