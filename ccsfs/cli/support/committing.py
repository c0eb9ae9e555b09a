"""Makes a git commit of some agents' work.

`git commit` itself makes it, so hooks, signing, templates and the identity are git's. It gets a git folder of its own,
as a linked worktree has: its own index, HEAD and message, with the repository's objects and branches.
"""

import contextlib
import fcntl
import glob
import os
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ccsfs.base import options
from ccsfs.base.errors import EXIT_MISUSE, EXIT_STALE, UserError
from ccsfs.base.linux import mounts
from ccsfs.base.state_paths import COMMIT_PREFIX
from ccsfs.base.text import listed, say
from ccsfs.cli.support import branches, programs
from ccsfs.cli.support.git import Collides, Entries, Entry, Git, GitError
from ccsfs.cli.support.view_runner import ViewRunner
from ccsfs.client.connection import Client
from ccsfs.protocol.encoding import as_bytes, as_text, pack_content, unpack_content
from ccsfs.protocol.text import work as words

if TYPE_CHECKING:
    from ccsfs.protocol.work import Fix, SharedFile, ShareReply, Whose

_HOOKS = "pre-commit", "prepare-commit-msg", "commit-msg", "post-commit"
_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_ATTEMPTS = 5
_INDEX_SECONDS = 10.0
_PAUSE_SECONDS = 0.05


class _Overtaken(Exception):
    """A plain git command has moved the branch meanwhile."""


class _Target(NamedTuple):
    ref: str | None  # None for a detached HEAD.
    tip: str | None
    is_head: bool


class Committer:
    def __init__(self, daemon: Client, whose: "Whose", branch: str | None, git_options: list[str]) -> None:
        if COMMIT_PREFIX in os.environ.get("GIT_DIR", ""):
            raise UserError("a hook of `ccsfs commit` cannot make another commit; use `git add` there.", EXIT_MISUSE)
        self._daemon, self._root, self._whose = daemon, daemon.whole_root(), whose
        self._branch, self._options = branch, git_options
        here = Git(self._live(whose.get("path", "")))
        places = here.maybe("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
        if places is None:
            raise UserError("git finds no repository here; make one with `git init`, or see what `git status` says.")
        top, self._git_dir, self._common_dir = places.split("\n")
        self._git = Git(top)

    def commit(self) -> int:
        """Returns the exit code of `git commit`."""
        with self._turn():
            for _ in range(_ATTEMPTS):
                with contextlib.suppress(_Overtaken), self._private_git_folder() as private:
                    return self._attempt(private)
        raise UserError("the branch keeps moving, so nothing was committed; try again.", EXIT_STALE)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        fd = os.open(self._common_dir, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            yield
        finally:
            os.close(fd)

    @contextlib.contextmanager
    def _private_git_folder(self) -> Iterator[str]:
        """Inside the real one, where `includeIf "gitdir:…"` still holds. The index's copy spares git reading files."""
        for left_over in glob.glob(f"{glob.escape(self._git_dir)}/{COMMIT_PREFIX}*"):
            shutil.rmtree(left_over, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=COMMIT_PREFIX, dir=self._git_dir, ignore_cleanup_errors=True) as folder:
            for name in "index", "config.worktree", *glob.glob("sharedindex.*", root_dir=self._git_dir):
                with contextlib.suppress(FileNotFoundError):
                    shutil.copy2(f"{self._git_dir}/{name}", folder)
            _write(f"{folder}/commondir", self._common_dir)
            yield folder

    def _attempt(self, folder: str) -> int:
        git, target = self._git, self._target()
        share: ShareReply = self._daemon.ask("POST", "/work/files", self._whose, None)
        if target.is_head and share["head"] != target.tip:
            raise _Overtaken
        if share["entangled"]:
            raise UserError(words.refusal(share))
        if share["secrets"]:
            say(f"left out as secret: {listed(share['secrets'])}. To commit a secret, name its path.")
        if not share["files"]:
            raise UserError(words.nothing_to_commit(self._whose, share))
        entries = self._entries(share["files"])
        parent = target.tip or share["head"]
        if target.tip and share["head"] and not target.is_head:
            scopes = list(map(self._in_repository, self._whose.get("paths", ())))
            entries = branches.onto(git, share["head"], target.tip, entries, share["agents"], scopes)

        _write(f"{folder}/HEAD", f"ref: {target.ref}" if target.ref else str(parent))
        private = git.using(GIT_DIR=folder, GIT_INDEX_FILE=f"{folder}/index")
        old_tree = git.text("rev-parse", f"{parent}^{{tree}}") if parent else git.text("mktree")
        private.text("read-tree", "--reset", old_tree)
        private.update_index(entries, old_tree)
        if (tree := private.text("write-tree")) == old_tree:
            raise UserError(f"{self._branch or 'HEAD'} has all of this work already; there is nothing to commit.")

        with self._branch_at(target, parent):
            trailers = [f"--trailer={branches.TRAILER}: {agent}" for agent in share["agents"] if agent != words.PERSON]
            code = self._run(private, tree, ["git", "commit", *trailers, *self._options])
            new = private.commit_at("HEAD")
        if new is None or new == parent:
            return code
        if code and git.text("rev-parse", f"{new}^{{tree}}") != private.text("write-tree"):
            raise _Overtaken
        self._publish(target, parent, new, old_tree)
        return code

    def _target(self) -> _Target:
        git = self._git
        current = git.maybe("symbolic-ref", "-q", "HEAD")
        ref = current if self._branch is None else f"refs/heads/{self._branch}"
        if ref == current:
            for name, command in _UNFINISHED.items():
                if os.path.exists(f"{self._git_dir}/{name}"):
                    raise UserError(f"a {command} is under way; finish it with git first, or give --branch.")
        elif git.maybe("check-ref-format", "--branch", self._branch or "") != self._branch:
            raise UserError(f"'{self._branch}' is no name for a branch; choose another.", EXIT_MISUSE)
        elif f"branch {ref}" in git.text("worktree", "list", "--porcelain").splitlines():
            raise UserError(f"{self._branch} is checked out in another worktree; name another branch.")
        return _Target(ref, git.commit_at(ref or "HEAD"), ref == current)

    @contextlib.contextmanager
    def _branch_at(self, target: _Target, parent: str | None) -> Iterator[None]:
        """Makes a new branch, and keeps it only if it gets a commit."""
        if target.tip or not (target.ref and parent):
            yield
            return
        self._git.text("update-ref", "-m", "branch: Created from HEAD", target.ref, parent, "")
        try:
            yield
        finally:
            if self._git.commit_at(target.ref) == parent:
                self._git.maybe("update-ref", "-d", target.ref, parent)

    def _run(self, private: Git, tree: str, command: list[str]) -> int:
        """With force, since this commit may hold the work of any agent that the caller has named."""
        variables = {**private.variables, options.FORCE: "1"}
        # Git names each hook. Their folder may have no name: Gemini CLI sets `core.hooksPath` to nothing.
        hooks = self._git.text("rev-parse", *(word for name in _HOOKS for word in ("--git-path", f"hooks/{name}")))
        if not any(os.access(os.path.join(self._git.folder, hook), os.X_OK) for hook in hooks.split("\n")):
            done = subprocess.run(command, cwd=private.folder, env={**os.environ, **variables})
            return programs.shell_exit_code(done.returncode)
        top = os.path.relpath(private.folder, self._root)
        if top.startswith(".."):
            raise UserError(
                "the repository begins above the workspace, so its hooks can have no private view; use git."
            )
        is_inside = mounts.within(self._common_dir, self._root)
        runner = ViewRunner(self._daemon, as_text(os.fsencode(top)), True, self._common_dir if is_inside else None)
        runner.variables = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
        begun = self._daemon.ask("POST", "/work/view", {**self._whose, "shares_git": True}, None)
        try:
            in_view = Git(os.path.normpath(os.path.join(self._root, begun["root"], top)), private.variables)
            in_view.text("update-index", "-q", "--refresh")
            in_view.text("read-tree", "--reset", "-u", tree)  # Another branch differs from HEAD in other files too.
            code = runner.run(command, begun, None)
            in_view.text("update-index", "-q", "--refresh")
            fixes = list(self._fixes(in_view, tree))
        finally:
            self._daemon.post("/session/abort", session=begun["session"])
        if fixes:
            self._bring_back(fixes)
        return code

    def _fixes(self, in_view: Git, tree: str) -> Iterator["Fix"]:
        for path, (old, new) in in_view.differences("diff-index", "--ignore-submodules", tree).items():
            if all(one.is_regular for one in (old, new) if one):
                before = old and in_view.output("cat-file", "--filters", f"--path={path}", old.blob)
                yield {
                    "path": as_text(os.fsencode(os.path.relpath(f"{self._git.folder}/{path}", self._root))),
                    "old": None if before is None else pack_content(before),
                    "new": pack_content(_read(f"{in_view.folder}/{path}")) if new else None,
                    "executable": bool(new and int(new.mode, 8) & stat.S_IXUSR),
                }

    def _bring_back(self, fixes: list["Fix"]) -> None:
        try:
            for remark in self._daemon.post("/work/fix", fixes=fixes)["left"]:
                say(f"{remark['path']} {remark['text']}.")
        except UserError as problem:
            say(f"the live files lack the hooks' fixes: {problem}")

    def _publish(self, target: _Target, parent: str | None, new: str, old_tree: str) -> None:
        git = self._git
        subject, _, parents = git.text("rev-list", "-1", "--no-commit-header", "--format=%s%x00%P", new).partition("\0")
        if parents != (parent or "") and target.ref:  # It would revert the commit that came just before it.
            git.text("update-ref", "-m", "ccsfs commit: overtaken", target.ref, parents, new)
            raise _Overtaken
        if target.is_head:
            # On a branch this changes nothing, and gives HEAD's log its entry.
            moved = git.maybe(
                "update-ref", "-m", f"commit: {subject}", "HEAD", new, new if target.ref else parent or ""
            )
            if moved is None and target.ref is None:
                raise _Overtaken
            if git.maybe("symbolic-ref", "-q", "HEAD") == target.ref:
                self._update_index(old_tree, new)

    def _update_index(self, old_tree: str, new: str) -> None:
        """What is staged stays so, on top of the new commit."""
        git, entries = self._git, dict[str, Entry | None]()
        staged = git.differences("diff-index", "--cached", old_tree)
        for path, (old, committed) in git.differences("diff-tree", old_tree, new).items():
            try:
                entries[path] = git.merged(old, staged[path][1], committed) if path in staged else committed
            except Collides:
                if git.maybe("diff", "--quiet", "--", path) is None:  # Else all of the live file is staged.
                    entries[path] = committed
                    say(f"what was staged of {path} collides with this commit, and is staged no more.")
        give_up_at = time.monotonic() + _INDEX_SECONDS
        while True:
            try:
                return git.update_index(entries, old_tree)
            except GitError:
                if time.monotonic() > give_up_at:
                    remedy = f"run `git reset` for {listed(entries)}"
                    raise UserError(f"the commit is made, but another git command holds the index; {remedy}.") from None
                time.sleep(_PAUSE_SECONDS)

    def _entries(self, files: list["SharedFile"]) -> Entries:
        git, by_path = self._git, {self._in_repository(file["path"]): file for file in files}
        modes = {path: file["mode"] for path, file in by_path.items() if file["mode"]}
        sent = {path: unpack_content(file) for path, file in by_path.items() if "text" in file or "base64" in file}
        blobs = {path: git.store(sent.pop(path)) for path in list(sent) if stat.S_ISLNK(int(modes[path], 8))}
        blobs |= git.store_all(sent)
        for path in modes.keys() - blobs.keys():
            blobs[path] = git.text("hash-object", "-w", f"--path={path}", self._live(by_path[path]["live_path"]))
        return {path: Entry(modes[path], blobs[path]) if path in modes else None for path in by_path}

    def _live(self, path: str) -> str:
        return os.path.join(self._root, os.fsdecode(as_bytes(path)))

    def _in_repository(self, path: str) -> str:
        return os.path.relpath(self._live(path), self._git.folder)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, line: str) -> None:
    with open(path, "wb") as file:
        file.write(os.fsencode(line) + b"\n")
