"""One agent of a recorded run. For each line of its input it makes one attempt on the file, with plain system calls.

It prints a line before each call and one after it, so that a call which it did not live through is known too.
"""

import errno
import hashlib
import json
import os
import signal
import subprocess
import sys
import time

import xxhash

LINES = 8


def new_content(seed: str) -> bytes:
    """All have one length, so that one write replaces one with another, and no two have a line in common."""
    return b"".join(hashlib.sha256(f"{seed} {line}".encode()).hexdigest().encode() + b"\n" for line in range(LINES))


def digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def tell(**facts: object) -> None:
    print(json.dumps({"time": time.monotonic_ns(), **facts}), flush=True)


class Call:
    def __init__(self, name: str, data: bytes | None = None) -> None:
        self.name, self.data = name, data

    def __enter__(self) -> "Call":
        tell(call=self.name, content=self.data and digest(self.data))
        return self

    def __exit__(self, kind: object, problem: OSError | None, traceback: object) -> None:
        outcome = errno.errorcode[problem.errno] if problem else "ok"
        tell(outcome=outcome, content=None if self.data is None else digest(self.data))


def read(path: str) -> None:
    with Call("read") as call, open(path, "rb") as file:
        call.data = file.read()


def glance(path: str) -> None:
    with Call("glance"):
        subprocess.run(["grep", "-q", ".", path], check=True)


def save_by_rename(path: str, seed: str, kept: bytes = b"") -> None:
    data, temporary = kept + new_content(seed), f"{path}.{seed}"
    with open(temporary, "xb") as file:
        file.write(data)
    with Call("rename", data):
        os.rename(temporary, path)


def save_in_place(path: str, backing_path: str, seed: str, mishap: str) -> None:
    data = new_content(seed)
    with Call("open"):
        fd = os.open(path, os.O_WRONLY | os.O_TRUNC)
    if mishap == "edit":  # While this handle has the grant, no commit is between its hash and its write.
        foreign = new_content(f"foreign {seed}")
        with Call("edit", foreign), open(backing_path, "r+b") as file:
            file.write(foreign)
    elif mishap == "die":
        with Call("die"):
            try:
                os.write(fd, data[:100])
            finally:
                os.kill(os.getpid(), signal.SIGKILL)
    with Call("close", data):
        try:
            os.write(fd, data)
        finally:
            os.close(fd)


def main(path: str, backing_path: str) -> None:
    for line in sys.stdin:
        action, seed = line.split()
        try:
            if action == "read":
                read(path)
            elif action == "glance":
                glance(path)
            elif action == "keep":  # It gets the present bytes behind the mount, which is no read.
                with open(backing_path, "rb") as file:
                    save_by_rename(path, seed, file.read())
            elif action == "rename":
                save_by_rename(path, seed)
            else:
                save_in_place(path, backing_path, seed, action)
        except OSError:
            pass  # `Call` has told of it, unless it befell the temporary file.
        print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
