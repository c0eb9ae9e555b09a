"""Checks what a mount needs of the machine. Each problem comes with the command that fixes it."""

import contextlib
import errno
import os
import re
import shlex
import shutil
import stat
import sys
import tempfile
from typing import Literal, NamedTuple

from ccsfs.base import state_paths, unguarded
from ccsfs.base.errors import UserError
from ccsfs.base.linux import mounts, syscalls
from ccsfs.base.text import describe_error
from ccsfs.daemon import fusermount, login, mount_denials, mount_list, root_access

DEVICE = "/dev/fuse"
INOTIFY_SETTINGS = "/proc/sys/fs/inotify"
PTRACE_SCOPE = "/proc/sys/kernel/yama/ptrace_scope"

_KERNEL_MIN = (5, 6)
_INOTIFY_WANTED = {"max_user_watches": (65536, 524288), "max_user_instances": (128, 1024)}  # Enough, and plenty.


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "note", "problem"]  # With a note, mounts work, but some use of them does not.
    detail: str
    fix: str | None = None


def examine() -> list[Finding]:
    if sys.platform != "linux":
        return [Finding("kernel", "problem", f"ccsfs is for Linux, and this is {sys.platform}", "use a Linux machine")]
    essentials = _essentials()
    trial = [_trial_mount()] if all(finding.status == "ok" for finding in essentials) else []
    return [*essentials, *trial, _git(), _state(), *_inotify(), _allow_other(), stderr_of_others(), *_mounts()]


def require(allow_other: bool) -> None:
    lacking = [finding for finding in _essentials() if finding.status == "problem"]
    if allow_other and (finding := _allow_other()).status != "ok":
        lacking.append(finding)
    if lacking:
        raise UserError(f"{lacking[0].detail}; to fix it: {lacking[0].fix}")


def _essentials() -> list[Finding]:
    return [_kernel(), _proc(), _device(), _fusermount(), _pyfuse3()]


def _kernel() -> Finding:
    release = os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _KERNEL_MIN:
        return Finding("kernel", "problem", f"Linux {release} is older than 5.6", "boot Linux 5.6 or later")
    root = os.open("/", os.O_PATH)
    try:
        os.close(syscalls.open_beneath(root, b".", os.O_PATH))
        os.close(syscalls.open_pidfd(os.getpid()))
        os.close(syscalls.memory_file("ccsfs"))
    except OSError as problem:
        detail = f"openat2, pidfd_open or memfd_create is blocked ({problem.strerror})"
        return Finding("kernel", "problem", detail, "allow these calls in the sandbox's seccomp profile")
    finally:
        os.close(root)
    return Finding("kernel", "ok", f"Linux {release}, with openat2 and pidfd")


def _proc() -> Finding:
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            return Finding("/proc", "ok", "shows this namespace's processes")
    return Finding(
        "/proc", "problem", "/proc does not show this namespace's processes", "sudo mount -t proc proc /proc"
    )


def _device() -> Finding:
    try:
        os.close(os.open(DEVICE, os.O_RDWR))
    except OSError as problem:
        if problem.errno == errno.EACCES:
            fix = f"sudo chmod 666 {DEVICE}"
        else:
            fix = f"sudo modprobe fuse  # or start the container with --device {DEVICE} --cap-add SYS_ADMIN"
        return Finding(DEVICE, "problem", f"cannot open {DEVICE} ({problem.strerror})", fix)
    return Finding(DEVICE, "ok", "can be opened")


def _fusermount() -> Finding:
    name = fusermount.PROGRAM
    path = shutil.which(name)
    if not path:
        return Finding(name, "problem", f"{name} is not installed", "sudo apt-get install fuse3")
    if os.getuid() != 0 and not os.stat(path).st_mode & stat.S_ISUID:
        return Finding(name, "problem", f"{path} is not setuid root", f"sudo chmod u+s {shlex.quote(path)}")
    if os.getuid() != 0 and not os.path.exists("/etc/mtab"):
        return Finding(name, "problem", f"{name} cannot unmount without /etc/mtab", "sudo ln -s /proc/mounts /etc/mtab")
    return Finding(name, "ok", path)


def _pyfuse3() -> Finding:
    try:
        import pyfuse3
    except Exception as problem:  # A module built for another libfuse or Python fails in many ways.
        fix = (
            "sudo apt-get install libfuse3-dev pkg-config gcc python3-dev && "
            f"{shlex.quote(sys.executable)} -m pip install --force-reinstall --no-cache-dir 'pyfuse3>=3.5,<3.6'"
        )
        return Finding("pyfuse3", "problem", f"pyfuse3 cannot be imported ({problem})", fix)
    return Finding("pyfuse3", "ok", f"version {pyfuse3.__version__}")


def _trial_mount() -> Finding:
    """In the current folder, since what is allowed depends on the place. Not in a workspace, which needs no trial."""
    folder = unguarded.current_folder()
    taken = (top for mount in mounts.read_table() if mount.is_ccsfs for top in (mount.folder, mount.mountpoint))
    if any(mounts.within(folder, top) for top in taken) or not os.access(folder, os.W_OK | os.X_OK):
        folder = tempfile.gettempdir()
    try:
        complaint = fusermount.try_in(folder)
    except OSError as problem:
        return Finding("trial", "note", f"no mount was tried ({describe_error(problem)})", "run this in your project")
    if complaint is None:
        return Finding("trial", "ok", f"a mount in {folder} works")
    cause, fix = mount_denials.explain(complaint, folder) or (complaint, "sudo dmesg | tail  # may name the cause")
    return Finding("trial", "problem", f"a mount in {folder} fails: {cause}", fix)


def stderr_of_others() -> Finding:
    """Node gives its children a socket for stderr, which only a process that may trace them can reach."""
    obstacle = None
    with contextlib.suppress(OSError), open(PTRACE_SCOPE) as file:
        if (scope := int(file.read())) >= (3 if os.geteuid() == 0 else 1):
            obstacle = f"kernel.yama.ptrace_scope is {scope}"
    try:
        with open(os.devnull) as own:
            os.close(syscalls.borrow_descriptor(os.getpid(), own.fileno()))
    except OSError:
        obstacle = "pidfd_getfd is blocked"
    if obstacle is None:
        return Finding("stderr", "ok", "a refusal's line reaches pipes, terminals and sockets")
    detail = f"{obstacle}, so an agent on Node, such as Gemini CLI, learns why it was refused only through hooks"
    return Finding("stderr", "note", detail, "ccsfs setup")


def _git() -> Finding:
    if path := shutil.which("git"):
        return Finding("git", "ok", path)
    return Finding("git", "note", "git is not installed, and repositories need it", "sudo apt-get install git")


def _state() -> Finding:
    home = nearest = state_paths.state_home()
    while not os.path.lexists(nearest) and os.path.isabs(nearest):
        nearest = os.path.dirname(nearest)
    fix = "export XDG_STATE_HOME=FOLDER  # one of yours, outside every workspace"
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        return Finding("state", "problem", f"{home} cannot be written", fix)
    if os.statvfs(nearest).f_bavail == 0:
        return Finding("state", "problem", f"the disk under {home} is full", fix)
    return Finding("state", "ok", home)


def _inotify() -> list[Finding]:
    findings = []
    for name, (enough, plenty) in _INOTIFY_WANTED.items():
        try:
            with open(f"{INOTIFY_SETTINGS}/{name}") as file:
                limit = int(file.read())
        except OSError as problem:
            findings.append(Finding("inotify", "note", describe_error(problem), "boot a kernel with inotify"))
            continue
        if limit >= enough:
            findings.append(Finding("inotify", "ok", f"{name} is {limit}"))
        else:
            detail = f"{name} is only {limit}, so foreign edits may show late in listings"
            findings.append(Finding("inotify", "note", detail, f"sudo sysctl fs.inotify.{name}={plenty}"))
    return findings


def _allow_other() -> Finding:
    if root_access.machine_allows_others():
        return Finding("allow-other", "ok", "Docker and --allow-other may be used")
    detail = f"Docker's bind mounts and --allow-other need user_allow_other in {root_access.FUSE_SETTINGS}"
    return Finding("allow-other", "note", detail, root_access.ALLOWING)


def _mounts() -> list[Finding]:
    try:
        rows = mount_list.rows()
    except OSError:
        return []  # The check of /proc has said why.
    findings = [
        Finding("mounts", "note" if row.state == mount_list.MISSING else "problem", row.detail, row.fix)
        for row in rows
        if row.detail
    ] or [Finding("mounts", "ok", f"{len(rows)} mounted, none dead")]
    if found := unguarded.check():
        findings.append(Finding("folder", "problem", *found))
    return [*findings, _login()] if any(row.remembered for row in rows) else findings


def _login() -> Finding:
    if login.is_enabled():
        return Finding("login", "ok", f"{login.UNIT} mounts the remembered folders")
    detail = "the remembered folders are not mounted at login"
    if obstacle := login.obstacle():
        return Finding("login", "note", f"{detail}, since {obstacle}", "ccsfs mount --remembered  # in ~/.profile")
    return Finding("login", "note", detail, f"systemctl --user enable {shlex.quote(login.unit_path())}")
