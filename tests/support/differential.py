"""Applies the same random operations to a mount and to a plain folder, and stops at the first difference.

Usage: differential.py MOUNT BACKING PLAIN SEED OPERATIONS FOREIGN_SHARE
"""

import contextlib
import ctypes
import errno
import mmap
import os
import random
import shutil
import stat
import sys
import time
import zlib
from collections import Counter, deque

FOLDERS = [b"", b"", b"", b"d/", b"d/", b"e/", b"d/e/", b"node_modules/", b"node_modules/d/"]
FOLDER_NAMES = [b"d", b"e", b"d/e", b"node_modules", b"node_modules/d"]
FILE_NAMES = [b"a.txt", b"b.md", b"c.o", b"\xff\xfe"]
BIG_OFFSETS = [1 << 20, 1 << 20, 17 << 20, 17 << 20, (1 << 32) - 3, (1 << 32) - 3, (16 << 20) - 3]
OPEN_EXTRAS = [(os.O_CREAT, 0.6), (os.O_TRUNC, 0.3), (os.O_APPEND, 0.2), (os.O_EXCL, 0.05), (os.O_NOFOLLOW, 0.1)]
SLOTS = 5
SET_TIMES_END_NS = 10**18
WINDOW = 1 << 15
ROUND = 2000
TREE_EVERY = 100
TRAIL = 150

libc = ctypes.CDLL(None, use_errno=True)


def facts(status):
    """Times that were set are compared exactly; of the others, only that they have moved on."""
    mtime = status.st_mtime_ns if status.st_mtime_ns < SET_TIMES_END_NS else "recent"
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    return oct(status.st_mode), status.st_nlink, status.st_uid, status.st_gid, size, mtime


def summary(data):
    return len(data), zlib.crc32(data), data[:24]


class Side:
    """A folder and the handles that are open in it. Each public method is an operation."""

    def __init__(self, root):
        self.root = os.fsencode(root) + b"/"
        self.fds = {}

    def attempt(self, operation, *arguments):
        try:
            return getattr(self, operation)(*arguments)
        except OSError as problem:
            return errno.errorcode[problem.errno]

    @contextlib.contextmanager
    def _opened(self, path, flags):
        fd = os.open(self.root + path, flags | os.O_NONBLOCK, 0o644)
        try:
            yield fd
        finally:
            os.close(fd)

    def open(self, slot, path, flags):
        self.close(slot)
        self.fds[slot] = os.open(self.root + path, flags | os.O_NONBLOCK, 0o644)

    def close(self, slot):
        if slot in self.fds:
            os.close(self.fds.pop(slot))

    def close_duplicate(self, slot):
        os.close(os.dup(self.fds[slot]))

    def read(self, slot, offset, size):
        return summary(os.pread(self.fds[slot], size, offset))

    def write(self, slot, offset, data):
        return os.pwrite(self.fds[slot], data, offset)

    def write_mapped(self, slot, offset, data):
        size = min(os.fstat(self.fds[slot]).st_size, WINDOW)
        if size and stat.S_ISREG(os.fstat(self.fds[slot]).st_mode):
            with mmap.mmap(self.fds[slot], size) as mapped:
                start = offset % size
                mapped[start : start + len(data)] = data[: size - start]
                mapped.flush()

    def ftruncate(self, slot, size):
        os.ftruncate(self.fds[slot], size)

    def fsync(self, slot):
        os.fsync(self.fds[slot])

    def fstat(self, slot):
        return facts(os.fstat(self.fds[slot]))

    def futime(self, slot, time_ns):
        os.utime(self.fds[slot], ns=(time_ns, time_ns))

    def save(self, path, data):
        with self._opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
            return os.pwrite(fd, data, 0)

    def append(self, path, data):
        with self._opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
            return os.pwrite(fd, data, 0)

    def load(self, path):
        with self._opened(path, os.O_RDONLY) as fd:
            size = os.fstat(fd).st_size
            starts = [0, max(0, size - WINDOW), *(offset - 10 for offset in set(BIG_OFFSETS) if offset < size)]
            return [summary(os.pread(fd, WINDOW, start)) for start in starts]

    def truncate(self, path, size):
        os.truncate(self.root + path, size)

    def stat(self, path):
        return facts(os.lstat(self.root + path))

    def chmod(self, path, mode):
        os.chmod(self.root + path, mode)

    def utime(self, path, time_ns):
        os.utime(self.root + path, ns=(time_ns, time_ns), follow_symlinks=False)

    def setxattr(self, path, data):
        os.setxattr(self.root + path, "user.note", data[:40])

    def getxattr(self, path):
        return os.getxattr(self.root + path, "user.note")

    def unlink(self, path):
        os.unlink(self.root + path)

    def link(self, source, target):
        os.link(self.root + source, self.root + target, follow_symlinks=False)

    def symlink(self, path, target):
        os.symlink(target, self.root + path)

    def mkfifo(self, path):
        os.mkfifo(self.root + path)

    def mkdir(self, path):
        os.mkdir(self.root + path)

    def rmdir(self, path):
        os.rmdir(self.root + path)

    def rename(self, source, target, flags):
        if libc.renameat2(-100, self.root + source, -100, self.root + target, flags):
            raise OSError(ctypes.get_errno(), "rename")

    def listdir(self, path):
        return sorted(os.listdir(self.root + path))

    def tree(self):
        """Each path's facts and content, and the first path that has the same inode."""
        found, first_paths, folders = {}, {}, [b""]
        while folders:
            folder = folders.pop()
            for name in self.listdir(folder):
                path, content = folder + name, None
                status = os.lstat(self.root + path)
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path + b"/")
                elif stat.S_ISLNK(status.st_mode):
                    content = os.readlink(self.root + path)
                elif stat.S_ISREG(status.st_mode):
                    content = self.attempt("load", path)
                found[path] = facts(status), content, first_paths.setdefault(status.st_ino, path)
        return found

    def empty(self):
        for name in self.listdir(b""):
            is_folder = stat.S_ISDIR(os.lstat(self.root + name).st_mode)
            (shutil.rmtree if is_folder else os.unlink)(self.root + name)


class Dice(random.Random):
    def file(self):
        return self.choice(FOLDER_NAMES) if self.random() < 0.03 else self.choice(FOLDERS) + self.choice(FILE_NAMES)

    def folder(self):
        return self.file() if self.random() < 0.05 else self.choice(FOLDER_NAMES)

    def offset(self):
        return self.choice(BIG_OFFSETS) if self.random() < 0.01 else self.randrange(self.choice([1, 50, 500, 9000]))

    def data(self):
        size = self.randrange(self.choice([10, 200, 200, 9000]))
        if self.random() < 0.2:
            return self.choice([self.randbytes(size), bytes(size)])
        return self.randbytes(size // 2).hex("\n", 8).encode()

    def flags(self):
        access = self.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR])
        return access | sum(flag for flag, share in OPEN_EXTRAS if self.random() < share)

    def by_path(self):
        return self._one_of(
            (6, "save", self.file, self.data),
            (3, "append", self.file, self.data),
            (2, "truncate", self.file, self.offset),
            (1, "chmod", self.file, lambda: self.choice([0o700, 0o744, 0o755, 0o777])),
            (2, "utime", self.file, self.time),
            (1, "setxattr", self.file, self.data),
            (4, "unlink", self.file),
            (3, "link", self.file, self.file),
            (0.5, "symlink", self.file, lambda: self.choice([*FILE_NAMES, b"d"])),
            (0.1, "mkfifo", self.file),
            (3, "mkdir", self.folder),
            (1, "rmdir", self.folder),
            (5, "rename", self.file, self.file, self.rename_flags),
            (2, "rename", self.folder, self.folder, self.rename_flags),
        )

    def look(self):
        return self._one_of(
            (4, "load", self.file), (4, "stat", self.file), (1, "getxattr", self.file), (1, "listdir", self.folder)
        )

    def by_handle(self, slot):
        name, *arguments = self._one_of(
            (8, "write", self.offset, self.data),
            (6, "read", self.offset, lambda: self.randrange(9000)),
            (2, "ftruncate", self.offset),
            (1, "write_mapped", self.offset, self.data),
            (3, "fstat"),
            (1, "futime", self.time),
            (0.2, "fsync"),
            (1, "close_duplicate"),
            (4, "close"),
        )
        return name, slot, *arguments

    def time(self):
        return self.randrange(SET_TIMES_END_NS)

    def rename_flags(self):
        return self.choice([0, 0, 0, 1, 2])

    def _one_of(self, *rows):
        _, name, *makers = self.choices(rows, [row[0] for row in rows])[0]
        return name, *(make() for make in makers)


class Comparison:
    def __init__(self, mount, backing, plain, seed, foreign_share):
        self.mount, self.backing, self.plain = (Side(f"{root}/tree") for root in (mount, backing, plain))
        self.roots, self.marks = (mount, backing), 0
        self.dice = Dice(seed)
        self.foreign_share = foreign_share
        self.recent = deque(maxlen=TRAIL)
        self.counts = Counter()

    def run(self, operations):
        for side in self.mount, self.plain:
            os.mkdir(side.root)
        for count in range(1, operations + 1):
            self.counts["operations"] += 1
            self.counts["failed alike"] += isinstance(self._step(), str)
            if count % TREE_EVERY == 0:
                self._compare(self.mount, "tree")
            if count % ROUND == 0 or count == operations:
                for slot in range(SLOTS):
                    self._compare(self.mount, "close", slot)
                self._await_daemon()
                self._compare(self.backing, "tree")
                self._compare(self.mount, "empty")

    def _step(self):
        dice, slot = self.dice, self.dice.randrange(SLOTS)
        if dice.random() < self.foreign_share:
            return self._foreign_edit()
        kind = dice.random()
        if kind < 0.5:
            step = dice.by_handle(slot) if slot in self.plain.fds else ("open", slot, dice.file(), dice.flags())
        else:
            step = dice.by_path() if kind < 0.85 else dice.look()
        if step[0] == "rename" and not self.foreign_share and self._changes_a_folders_class(*step[1:3]):
            return self._step()
        return self._compare(self.mount, *step)

    def _changes_a_folders_class(self, *paths):
        """Nobody can tell who edited a file while its folder was untouched, so a refusal after its return is right."""
        paths = [os.path.split(self.plain.root + path) for path in paths]
        paths = [os.path.join(os.path.realpath(folder), name) for folder, name in paths]
        return any(map(os.path.isdir, paths)) and len({b"/node_modules" in path for path in paths}) == 2

    def _foreign_edit(self):
        """The backing folder lacks what is staged, so that is committed first."""
        self.counts["foreign edits"] += 1
        for slot in self.mount.fds:
            self._compare(self.mount, "fsync", slot)
        self._await_daemon()
        result = self._compare(self.backing, *self.dice.by_path())
        self._await_daemon()
        return result

    def _await_daemon(self):
        """Changes behind the mount show in order, so the others have once a name that was missing appears."""
        self.marks += 1
        seen, made = (f"{root}/mark{self.marks}" for root in self.roots)
        assert not os.path.exists(seen)  # This request is also queued behind any `release`.
        os.mkdir(made)
        give_up_at = time.monotonic() + 20
        while not os.path.exists(seen):
            assert time.monotonic() < give_up_at, "a foreign edit does not show"
            time.sleep(0.002)
        os.rmdir(made)

    def _compare(self, side, *step):
        found, expected = side.attempt(*step), self.plain.attempt(*step)
        shown = [f"<{len(part)} bytes>" if isinstance(part, bytes) and len(part) > 30 else part for part in step]
        self.recent.append(f"{'behind the mount: ' * (side is self.backing)}{shown} -> {str(expected)[:60]}")
        if found != expected:
            if isinstance(found, dict):
                paths = [path for path in {*found, *expected} if found.get(path) != expected.get(path)]
                found, expected = ({path: tree.get(path) for path in paths} for tree in (found, expected))
            where = f"difference at operation {self.counts['operations']}"
            sys.exit("\n".join([*self.recent, where, f"ccsfs: {found}", f"plain: {expected}"]))
        return found


if __name__ == "__main__":
    comparison = Comparison(*sys.argv[1:4], int(sys.argv[4]), float(sys.argv[6]))
    comparison.run(int(sys.argv[5]))
    print(", ".join(f"{count} {what}" for what, count in comparison.counts.items()))
