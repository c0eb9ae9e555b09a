import json
import threading

from ccsfs.base.linux import holders
from ccsfs.daemon import doctor


def findings(workspace, check, **variables):
    result = workspace.ccsfs("doctor", "--json", **variables)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["ok"] else 1)
    return [finding for finding in report["checks"] if finding["check"] == check]


def test_a_machine_that_runs_the_tests_has_what_a_mount_needs():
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
