"""How a work tree differs from HEAD.

Git finds its work tree by path, so with a mount in place it comes through the mount. No request of the kernel's that
holds a lock may wait for this.
"""

from typing import NamedTuple

from ccsfs.workspace.git.runner import GitFailed, Location, Runner, may_run_filters

_STATUS = (
    *("--literal-pathspecs", "status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind"),
    *("--untracked-files=all", "--no-renames", "--ignore-submodules", "--"),
)
_CONVERTING = "filter", "ident", "working-tree-encoding", "eol"
_SUBMODULE = 0o160000


class Changed(NamedTuple):
    path: bytes  # From the top of the work tree.
    head_mode: int = 0  # 0 if HEAD has no such file.
    blob: bytes = b""
    mode: int = 0  # As git would record it, if it is tracked and there.
    is_tracked: bool = False


class WorkTree:
    """Its methods raise `GitFailed`."""

    def __init__(self, runner: Runner, location: Location) -> None:
        self._runner = runner
        self._location = location

    async def changes(self, scopes: list[bytes]) -> tuple[str | None, list[Changed]]:
        """HEAD's commit, and the files at or under these paths that may differ from it. Ignored ones are left out."""
        head, found = None, dict[bytes, Changed]()
        for entry in (await self._git(*_STATUS, *(scope or b"." for scope in scopes))).split(b"\0"):
            if entry.startswith(b"# branch.oid ") and not entry.endswith(b")"):
                head = entry.split()[-1].decode()
            elif entry.startswith(b"1 "):
                _, _, _, head_mode, _, mode, blob, _, path = entry.split(b" ", 8)
                found[path] = Changed(path, int(head_mode, 8), blob, int(mode, 8), True)
            elif entry.startswith(b"u "):
                _, _, _, _, head_mode, _, mode, _, blob, _, path = entry.split(b" ", 10)
                found[path] = Changed(path, int(head_mode, 8), blob, int(mode, 8), True)
            elif entry.startswith(b"? ") and not entry.endswith(b"/"):  # With a slash, it is another repository.
                found.setdefault(entry[2:], Changed(entry[2:]))
        return head, [one for one in found.values() if _SUBMODULE not in (one.head_mode, one.mode)]

    async def contents(self, files: list[Changed]) -> list[bytes]:
        """What a checkout of HEAD would write for each, through its filters."""
        if not files:
            return []
        paths = b"".join(file.path + b"\0" for file in files)
        fields = (await self._git("check-attr", "-z", "--stdin", *_CONVERTING, stdin=paths)).split(b"\0")
        attributes = zip(fields[::3], fields[2::3], strict=False)
        converted = {path for path, value in attributes if value not in (b"unspecified", b"unset", b"lf")}
        autocrlf = await self._git("config", "--default", "false", "--get", "core.autocrlf")
        converts_all = autocrlf.strip().lower() in (b"true", b"yes", b"on", b"1")
        blobs = await self._git("cat-file", "--batch", stdin=b"".join(file.blob + b"\n" for file in files))
        found, start = [], 0
        for file in files:
            header = blobs[start : blobs.index(b"\n", start) + 1]
            if header.endswith(b" missing\n"):
                raise GitFailed
            end = start + len(header) + int(header.split()[2])
            if converts_all or file.path in converted:
                found.append(await self._git("cat-file", "--filters", b"--path=" + file.path, file.blob))
            else:
                found.append(blobs[start + len(header) : end])
            start = end + 1
        return found

    async def _git(self, *arguments: str | bytes, stdin: bytes = b"") -> bytes:
        if not may_run_filters(self._location.owner):
            raise GitFailed
        top = self._location.top or b"/"
        return await self._runner.run(self._location, b"--work-tree=" + top, *arguments, stdin=stdin)
