"""Runs a command under a seccomp filter: `seccomp.py WHAT CMD…`, where WHAT is `sockets` or a system call's name."""

import ctypes
import errno
import os
import shlex
import socket
import sys

_ALLOW, _FAIL, _EQUALS = 0x7FFF0000, 0x50000 | errno.EPERM, 4


def denying(what):
    return shlex.join([sys.executable, "-S", __file__, what])


def deny(what):
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))
    is_unix = (ctypes.c_uint32 * 6)(0, _EQUALS, socket.AF_UNIX)
    number = library.seccomp_syscall_resolve_name(b"socket" if what == "sockets" else what.encode())
    assert library.seccomp_rule_add_array(rules, _FAIL, number, int(what == "sockets"), is_unix) == 0
    assert library.seccomp_load(rules) == 0


if __name__ == "__main__":
    deny(sys.argv[1])
    os.execvp(sys.argv[2], sys.argv[2:])
