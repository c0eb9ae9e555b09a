"""Runs git's plumbing in the caller's process, with the caller's settings."""

import os
import stat
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from ccsfs.base.errors import UserError
from coordinator.text.merging import merge

_CONVERTING = "filter", "ident", "working-tree-encoding"  # The others change only line ends that have a CR.


class Entry(NamedTuple):
    """A file in a tree or in the index."""

    mode: str
    blob: str

    @property
    def is_regular(self) -> bool:
        return stat.S_ISREG(int(self.mode, 8))


Entries = Mapping[str, Entry | None]
"""By the path from the top of the work tree. None stands for no file."""


class GitError(UserError):
    pass


class Collides(Exception):
    pass


class Git(NamedTuple):
    folder: str
    variables: Mapping[str, str] = {}

    def using(self, **variables: str) -> "Git":
        return Git(self.folder, {**self.variables, **variables})

    def output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        command, environment = ["git", "--literal-pathspecs", *arguments], {**os.environ, **self.variables}
        try:
            done = subprocess.run(command, input=stdin, cwd=self.folder, env=environment, capture_output=True)
        except FileNotFoundError:
            raise UserError("git is not installed; install it.") from None
        if done.returncode:
            cause = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ").rstrip(".")
            raise GitError(f"`git {arguments[0]}` failed ({cause}); mend that, and try again.")
        return done.stdout

    def text(self, *arguments: str, stdin: str = "") -> str:
        return os.fsdecode(self.output(*arguments, stdin=os.fsencode(stdin))).removesuffix("\n")

    def maybe(self, *arguments: str) -> str | None:
        """For a question that git answers no by failing."""
        try:
            return self.text(*arguments)
        except GitError:
            return None

    def commit_at(self, name: str) -> str | None:
        return self.maybe("rev-parse", "-q", "--verify", f"{name}^{{commit}}")

    def differences(self, command: str, *arguments: str) -> dict[str, tuple[Entry | None, Entry | None]]:
        """What `diff-tree` or `diff-index` finds: each file's old and new entry."""
        fields = self.text(command, "-r", "-z", "--no-renames", "--no-abbrev", *arguments, "--").split("\0")
        found = {}
        for facts, path in zip(fields[::2], fields[1::2], strict=False):
            old_mode, new_mode, old_blob, new_blob, _ = facts[1:].split()
            found[path] = _entry(old_mode, old_blob), _entry(new_mode, new_blob)
        return found

    def update_index(self, entries: Entries, like: str) -> None:
        """`like` is any object's name, which tells their length. Removals come first, to make room."""
        ordered = sorted(entries.items(), key=lambda item: item[1] is not None)
        lines = (f"{' '.join(entry or ('0', '0' * len(like)))}\t{path}\0" for path, entry in ordered)
        self.text("update-index", "-z", "--index-info", stdin="".join(lines))

    def store(self, data: bytes, path: str | None = None) -> str:
        """With a path, through its filters."""
        filters = "--no-filters" if path is None else f"--path={path}"
        return self.output("hash-object", "-w", "--stdin", filters, stdin=data).decode().strip()

    def store_all(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Each path's blob. Those that git would not convert share one process."""
        fields = self.text("check-attr", "-z", "--stdin", *_CONVERTING, stdin="\0".join([*files, ""])).split("\0")
        attributes = zip(fields[::3], fields[2::3], strict=False)
        converted = {path for path, value in attributes if value not in ("unspecified", "unset")}
        plain = {path: data for path, data in files.items() if path not in converted and b"\r" not in data}
        stream = (b"blob\nmark :1\ndata %d\n%b\nget-mark :1\n" % (len(data), data) for data in plain.values())
        blobs = self.output("fast-import", "--quiet", stdin=b"".join(stream)).decode().split()
        found = dict(zip(plain, blobs, strict=True))
        return {path: found.get(path) or self.store(data, path) for path, data in files.items()}

    def merged(self, base: Entry | None, ours: Entry | None, theirs: Entry | None) -> Entry | None:
        if base in (ours, theirs) or ours == theirs:
            return theirs if ours == base else ours
        if base and ours and theirs and all(one.is_regular for one in (base, ours, theirs)):
            data = merge(*(self.output("cat-file", "blob", one.blob) for one in (base, ours, theirs))).data
            if data is not None:
                return Entry(theirs.mode if ours.mode == base.mode else ours.mode, self.store(data))
        raise Collides


def _entry(mode: str, blob: str) -> Entry | None:
    return Entry(mode, blob) if int(mode) else None
