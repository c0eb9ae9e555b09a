import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile

from checkout import CHECKOUT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def test_the_wheel_is_whole_and_runs_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    sources = [path for package in ("ccsfs", "coordinator") for path in (CHECKOUT / package).rglob("*.py")]
    assert {str(path.relative_to(CHECKOUT)) for path in sources} | {"ccsfs/py.typed", "coordinator/py.typed"} <= names
    assert any(name.endswith("/licenses/LICENSE") for name in names)
    # -S leaves out the environment's packages, the checkout among them.
    command = [sys.executable, "-S", "-m", "ccsfs", "run", "--as", "a", "--", "printenv", "CCSFS_AGENT"]
    assert subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(wheel)}) == b"a\n"


def test_the_lock_file_covers_every_requirement_and_names_no_host():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for_clients = [one for one in project["dependencies"] if not one.startswith("pyfuse3")]
    locks = {"requirements-crewai.lock": [for_clients, extras.pop("crewai")]}
    for name, groups in (locks | {"requirements.lock": [project["dependencies"], *extras.values()]}).items():
        lock = (CHECKOUT / name).read_text()
        pinned = dict(re.findall(r"^([\w.-]+)==(\S+)", lock, re.MULTILINE))
        for group in groups:
            for requirement in map(Requirement, group):
                assert pinned[canonicalize_name(requirement.name)] in requirement.specifier
        assert "/" not in lock


def test_install_explains_an_old_python(tmp_path):
    old = tmp_path / "python3"
    old.write_text('#!/bin/sh\n[ "$1" = -V ] && echo Python 3.10.12\n')
    old.chmod(0o755)
    environment = os.environ | {"PYTHON": str(old), "HOME": str(tmp_path)}
    result = subprocess.run([CHECKOUT / "scripts/install"], env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"needs Python 3.11 or later, and {old} is Python 3.10.12" in result.stderr


def test_install_passes_over_an_old_python_and_gets_a_new_one(tmp_path):
    """Here uv cannot be had, so it is the package. The script is stopped where it would make the environment."""
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ["bash", "env", "ln", "dirname", "realpath", "uname", "fusermount3", "pkg-config", "cc", "git"]:
        (programs / name).symlink_to(shutil.which(name))
    scripts = {
        "python3": '[ "$2" = "import ensurepip" ]',
        "sudo": 'exec "$@"',
        "apt-get": f'case "$*" in *python3.11) ln -s {sys._base_executable} {programs}/python3.11;; esac',
    }
    for name, text in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    environment = {"PATH": str(programs), "HOME": str(tmp_path), "XDG_DATA_HOME": os.devnull}
    result = subprocess.run([CHECKOUT / "scripts/install"], env=environment, capture_output=True, text=True)
    assert re.search(r"(?s)Python 3.13 with uv.*apt-get: python3.11\n.*installing ccsfs and its", result.stderr)
    assert result.returncode == 1


def test_the_demo_loses_an_update_on_the_disk_and_none_on_ccsfs(workspace):
    output = workspace.shell().run(f"TMPDIR='{workspace.outside}' '{CHECKOUT}/scripts/demo'")
    plain, guarded = output.split("On ccsfs:")
    assert "alice's update is lost" in plain
    assert "ccsfs: plan.md changed since you read it" in guarded and "Both updates are there." in guarded
    assert list(workspace.outside.iterdir()) == []
