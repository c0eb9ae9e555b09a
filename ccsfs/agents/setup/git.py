"""`ccsfs setup git`: the daemon as git's file system monitor, and the untracked cache."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from ccsfs.agents.setup.project import Change, Project
from ccsfs.base.errors import UserError
from ccsfs.base.state_paths import GIT_QUERY

HOOK = f'ccsfs_changes() {{ test "$1" = 2 && exec cat 2>/dev/null <"{GIT_QUERY}$2"; }}; ccsfs_changes'
"""Git runs it in a shell at the work tree's top, with the protocol's version and its last token. Only a live mount has
that file. Anywhere else the hook fails without a word, and git then checks every file."""

_OLDEST_GIT = 2, 37  # Before that, git takes the monitor's word for submodules.
_MONITOR, _CACHE = "core.fsmonitor", "core.untrackedCache"
_CACHE_IS_OURS = "ccsfs.addedUntrackedCache"


def plan(project: Project) -> str:
    root = project.root
    path = (root / _git(root, "rev-parse", "--git-common-dir") / "config").resolve()
    old = path.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "config")
        copy.write_bytes(old)
        for edit in _removals(project) if project.removing else _additions(project):
            _git(root, "config", "--file", str(copy), *edit)
        if (new := copy.read_bytes()) != old:
            project.add(Change(path, old, new))
    return "`git status` is fast from its third run on."


def _additions(project: Project) -> list[tuple[str, ...]]:
    root = project.root
    if tuple(map(int, re.findall(r"\d+", version := _git(root, "--version"))[:2])) < _OLDEST_GIT:
        raise UserError(f"this needs git 2.37 or later, and found {version}. Nothing was changed.")
    scope, monitor = _setting(root, _MONITOR)
    if scope in ("global", "system"):
        project.notes.append(f"In this repository it takes the place of your {scope} {_MONITOR}, `{monitor}`.")
    elif scope and monitor != HOOK:
        raise UserError(f"{_MONITOR} is `{monitor}` already; unset it to use ccsfs's. Nothing was changed.")
    edits: list[tuple[str, ...]] = [(_MONITOR, HOOK)]
    scope, cache = _setting(root, _CACHE)
    if not scope:
        edits += (_CACHE, "true"), (_CACHE_IS_OURS, "true")
    elif cache != "true":
        project.notes.append(f"Your {_CACHE}, `{cache}`, stays. Without that cache, git lists every folder.")
    return edits


def _removals(project: Project) -> list[tuple[str, ...]]:
    root, keys = project.root, []
    if _setting(root, _MONITOR, "--local")[1] == HOOK:
        keys.append(_MONITOR)
    if _setting(root, _CACHE_IS_OURS, "--local")[0]:
        keys.append(_CACHE_IS_OURS)
        if _setting(root, _CACHE, "--local")[1] == "true":
            keys.append(_CACHE)
            project.afterwards.append(lambda: _drop_caches(project))
    return [("--unset-all", key) for key in keys]


def _drop_caches(project: Project) -> None:
    """Without a setting, git goes on using the cache that an index has."""
    lines = _git(project.root, "worktree", "list", "--porcelain", "-z").split("\0")
    for tree in {project.root, *(Path(line.partition(" ")[2]) for line in lines if line.startswith("worktree "))}:
        try:
            if (tree / ".git").exists():
                _git(tree, "update-index", "--no-untracked-cache")
        except UserError:
            project.notes.append(f"Run `git update-index --no-untracked-cache` in {tree}: it failed just now.")


def _setting(root: Path, key: str, *where: str) -> tuple[str, str]:
    """Its scope, which is empty if it is not set, and its value."""
    scope, _, value = _git(root, "config", *where, "--show-scope", "--get", key, may_lack=True).partition("\t")
    return scope, value


def _git(root: Path, *arguments: str, may_lack: bool = False) -> str:
    try:
        done = subprocess.run(["git", "-C", root, *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise UserError("git is not installed; install it first.") from None
    if done.returncode and not (may_lack and done.returncode == 1):
        cause = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
        raise UserError(f"git cannot be set up in {root}: {cause}. Nothing was changed.")
    return os.fsdecode(done.stdout).removesuffix("\n")
