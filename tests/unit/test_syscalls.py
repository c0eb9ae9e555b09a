"""System calls that some build of Python or some C library lacks."""

import contextlib
import ctypes
import fcntl
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import wait_until

import ccsfs
from ccsfs.base.linux import proc, syscalls

NOT_EVERYWHERE = re.compile(
    r"\b(os|signal)\.(pidfd_\w+|memfd_create|MFD_\w+|RWF_\w+|P_PIDFD|copy_file_range|getrandom|eventfd\w*|setns|unshare)"
    r"|\bfcntl\.F_(\w+_SEALS|SEAL_\w+|OFD_\w+)|\blibc\.(tgkill|renameat2|statx|gettid|\w+64)\b"
)


def test_no_module_relies_on_what_a_build_may_lack():
    top = Path(ccsfs.__file__).parent.parent
    sources = {
        path: path.read_text() for package in ("ccsfs", "coordinator") for path in top.glob(f"{package}/**/*.py")
    }
    assert [(path.name, found[0]) for path, text in sources.items() for found in NOT_EVERYWHERE.finditer(text)] == []
    with_ctypes = {path.name for path, text in sources.items() if re.search(r"(import|from) _?ctypes", text)}
    assert with_ctypes == {"syscalls.py", "notifier_child.py"}  # That one runs on the standard library alone.


@pytest.mark.parametrize(
    ("machine", "theirs"),
    {
        "x86_64": "x86_64",
        "i386": "x86",
        "aarch64": "aarch64",
        "arm": "arm",
        "powerpc": "ppc64le",
        "s390": "s390x",
    }.items(),
)
def test_the_numbers_are_those_of_libseccomp(machine, theirs):
    library = ctypes.CDLL("libseccomp.so.2")
    architecture = library.seccomp_arch_resolve_name(theirs.encode())
    names = b"memfd_create", b"renameat2", b"statx", b"tgkill", b"pwritev2"
    numbers = tuple(library.seccomp_syscall_resolve_name_arch(architecture, name) for name in names)
    assert syscalls.NUMBERS[machine] == numbers


def test_a_sealed_memory_file_cannot_change_and_ends_at_exec():
    with open(syscalls.sealed_memory_file("name", b"text"), "r+b", buffering=0) as file:
        assert (file.read(), os.get_inheritable(file.fileno())) == (b"text", False)
        for change in lambda: os.pwrite(file.fileno(), b"x", 0), lambda: file.truncate(1), lambda: file.truncate(9):
            with pytest.raises(PermissionError):
                change()


def test_an_append_goes_to_the_end_with_all_of_its_bytes(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with open(tmp_path / "file", "r+b", buffering=0) as file:
        assert syscalls.append(file.fileno(), b"a\0b") == 3
        assert file.read() == b"olda\0b"


def test_a_signal_reaches_a_process_by_its_pidfd():
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as child:
        pidfd = syscalls.open_pidfd(child.pid)
        assert syscalls.has_thread(child.pid, child.pid) and not syscalls.has_thread(child.pid, os.getpid())
        syscalls.send_signal(pidfd, signal.SIGKILL)
        assert child.wait() == -signal.SIGKILL
    with pytest.raises(ProcessLookupError):
        syscalls.send_signal(pidfd, 0)
    os.close(pidfd)


def test_a_lock_waiter_is_found_among_many_locks(tmp_path):
    with contextlib.ExitStack() as files:
        opened = [files.enter_context((tmp_path / str(number)).open("w")) for number in range(300)]
        for file in opened:
            fcntl.flock(file, fcntl.LOCK_EX)
        with subprocess.Popen(["flock", opened[0].name, "true"]), opened[0]:
            inode = os.fstat(opened[0].fileno()).st_ino
            wait_until(lambda: re.search(rf" -> .*:{inode} ", Path("/proc/locks").read_text()))
            assert proc.lock_waiters(inode)
