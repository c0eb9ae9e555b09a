import json
import os
import shlex
import threading

import pytest
from seccomp import denying

from ccsfs.base.linux import holders
from ccsfs.daemon import doctor, mount_denials


def findings(workspace, check, **variables):
    result = workspace.ccsfs("doctor", "--json", **variables)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["ok"] else 1)
    return [finding for finding in report["checks"] if finding["check"] == check]


def test_a_machine_that_runs_the_tests_has_what_a_mount_needs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    statuses = {finding.check: finding.status for finding in doctor.examine()}
    assert {statuses[check] for check in ("kernel", "/proc", "/dev/fuse", "fusermount3", "pyfuse3", "git")} == {"ok"}


def test_missing_programs_come_with_their_packages(workspace):
    result = workspace.ccsfs("doctor", PATH=workspace.outside)
    assert result.returncode == 1
    assert "sudo apt-get install fuse3\n" in result.stdout and "sudo apt-get install git\n" in result.stdout


def test_a_broken_pyfuse3_is_explained_by_doctor_and_by_mount(workspace):
    (workspace.outside / "pyfuse3.py").write_text("raise ImportError('no libfuse3.so.3')")
    [finding] = findings(workspace, "pyfuse3", PYTHONPATH=workspace.outside)
    assert (finding["status"], finding["detail"]) == ("problem", "pyfuse3 cannot be imported (no libfuse3.so.3)")
    result = workspace.ccsfs("mount", workspace.folder, PYTHONPATH=workspace.outside)
    assert (result.returncode, result.stderr) == (1, f"ccsfs: {finding['detail']}; to fix it: {finding['fix']}\n")


def test_state_that_cannot_be_written(workspace):
    (workspace.outside / "file").touch()
    [finding] = findings(workspace, "state", XDG_STATE_HOME=workspace.outside / "file")
    assert finding["status"] == "problem"


def test_low_inotify_limits_are_only_a_note(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "max_user_watches").write_text("8192\n")
    (tmp_path / "max_user_instances").write_text("128\n")
    monkeypatch.setattr(doctor, "INOTIFY_SETTINGS", str(tmp_path))
    assert [(finding.status, finding.fix) for finding in doctor.examine() if finding.check == "inotify"] == [
        ("note", "sudo sysctl fs.inotify.max_user_watches=524288"),
        ("ok", None),
    ]


def test_a_dead_mount_comes_with_the_command_that_replaces_it(workspace):
    workspace.mount().kill()
    fixes = [finding["fix"] for finding in findings(workspace, "mounts")]
    assert f"ccsfs mount {workspace.folder} {workspace.mountpoint}" in fixes


def test_a_look_at_a_process_that_hangs_is_given_up_and_the_others_are_not(monkeypatch):
    monkeypatch.setattr(holders, "_PATIENCE_SECONDS", 0.3)
    over = threading.Event()
    found = holders.each_within_time(lambda number: number if number % 3 else over.wait(), range(1, 7))
    over.set()
    assert found == [1, 2, None, 4, 5, None]


def test_a_real_mount_is_tried_and_leaves_nothing(workspace):
    shell = workspace.shell(cwd=workspace.folder)
    assert f"a mount in {workspace.folder} works" in shell.attempt("ccsfs doctor").output
    for command in "doctor", "mount .":
        assert "--cap-add SYS_ADMIN" in shell.fails(f"{denying('mount')} ccsfs {command}")
    assert (os.listdir(workspace.folder), workspace.mounts()) == ([], [])


def test_a_denied_mount_comes_with_its_cause_and_cure(tmp_path, monkeypatch):
    for name in "PROFILE", "OWN_PROFILE":
        monkeypatch.setattr(mount_denials, name, str(tmp_path / name))
    denied = "fusermount3: mount failed: Permission denied"
    assert mount_denials.explain(denied, "/srv/a") is None
    (tmp_path / "PROFILE").touch()
    (tmp_path / "OWN_PROFILE").write_text("unconfined\n")
    cause, cure = mount_denials.explain(denied, "/srv/it's *")
    assert "AppArmor" in cause and """umount "/srv/it's \\*/{,**/}",""" in shlex.split(cure)[2]
    (tmp_path / "OWN_PROFILE").write_text("docker-default (enforce)\n")
    assert "--security-opt apparmor=unconfined" in mount_denials.explain(denied, "/srv/a")[1]
    cause, cure = mount_denials.explain(
        "fusermount3: mounting over filesystem type 0x01021997 is forbidden", "/mnt/c/a"
    )
    assert "WSL" in cause and "ccsfs mount /mnt/c/a ~/guarded" in cure


@pytest.mark.parametrize(("scope", "user", "fix"), [(0, 1000, None), (1, 1000, "ccsfs setup"), (1, 0, None)])
def test_yama_keeps_a_users_daemon_from_sockets(tmp_path, monkeypatch, scope, user, fix):
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(doctor, "PTRACE_SCOPE", str(tmp_path / "scope"))
    monkeypatch.setattr(os, "geteuid", lambda: user)
    assert doctor.stderr_of_others().fix == fix


def test_where_a_socket_is_out_of_reach_setup_is_advised_and_the_refusal_is_kept(workspace):
    workspace.put({"plan.md": "one\n"})
    shell, denied = workspace.shell("alice", cwd=workspace.root), denying("pidfd_getfd")
    assert "only through hooks; run `ccsfs setup`." in shell.run(f"{denied} ccsfs mount folder")
    assert "pidfd_getfd is blocked" in shell.attempt(f"{denied} ccsfs doctor").output
    shell.run("cd folder; cat plan.md; ccsfs run --as bob -- sh -c 'cat plan.md; echo two > plan.md'")
    script = "console.log(child_process.spawnSync('sh', ['-c', 'echo stale > plan.md']).stderr.toString())"
    said = shell.run(f'node -e "{script}"')
    assert "Resource temporarily unavailable" in said and "ccsfs:" not in said
    assert "plan.md changed since you read it" in shell.run("ccsfs inbox --refusals; cd ..")
