"""Decides a file's class. The first of these that fits decides:

1. what ccsfs.toml says
2. git's own files: untouched
3. tracked by git: guarded
4. in an untouched folder: untouched
5. side files of databases and editors, and agents' logs and locks: derived
6. in an agent's own folder: guarded
7. notes and settings, except in a build's ignored folder: guarded
8. in an ignored folder: derived
9. ignored, and a tool's output or a database: derived
10. a build product: derived
11. anything else, ignored or not: guarded
"""

import os
import stat
from time import monotonic

from ccsfs.workspace.backing import Backing
from ccsfs.workspace.classes import by_content, by_name, classification
from ccsfs.workspace.classes.classification import Classification, GuardedThoughIgnored
from ccsfs.workspace.classes.folders import SPECIAL_NAMES, Folder, Folders
from ccsfs.workspace.classes.ignores import Ignores
from ccsfs.workspace.git import Git
from ccsfs.workspace.settings import SETTINGS_FILE, LiveSettings
from coordinator.rules.model import File, FileClass

RECHECK_SECONDS = 1.0
MOST_CACHED = 120_000
MOST_FOLDERS = 20_000

_HEAD_BYTES = 16
_IN_GIT_DIR = frozenset(b"index config config.worktree info exclude HEAD objects commondir".split())
_NAMES_THAT_MATTER = _IN_GIT_DIR | {SETTINGS_FILE, *SPECIAL_NAMES}


class Classifier:
    _IGNORES_WITHOUT_REPOSITORY = False

    def __init__(self, backing: Backing, settings: LiveSettings, git: Git) -> None:
        self._backing = backing
        self._settings = settings
        self._rules = settings.current.files
        self._folders = Folders(backing, git)
        self._fresh = self._folders.fresh
        self._absolute = git.disk.absolute
        self._cached_count = 0
        self._by_content: dict[bytes, Folder] = {}  # The files whose cached class rests on their first bytes.
        self._due = 0.0

    def of(self, path: bytes, product: bool = False) -> Classification:
        """The class of a file, which need not exist. `product`: its content is a build product. May raise `Retry`."""
        if monotonic() > self._due:
            self._recheck()
        parent, _, name = path.rpartition(b"/")
        folder = self._fresh.get(parent)
        if folder is None or name == b".git":
            if _is_gits_own(path):
                return self._by_settings(path) or classification.GITS_OWN
            folder = self._folder(parent)
        found = folder.classes.get(name) or self._classify(folder, path, name)
        if product and found.kind is FileClass.GUARDED:
            return self._by_settings(path) or _unless_tracked(folder, path, classification.PRODUCT_BY_CONTENT)
        return found

    def before_look(self, file: File) -> None:
        """Asks what the commit of a foreign edit would need to know, since that cannot wait. May raise `Retry`."""

    def untouched_folder(self, path: bytes) -> bool:
        """Whether this is, or lies in, a folder such as node_modules or .git. Never raises `Retry`."""
        if monotonic() > self._due:
            self._recheck()
        if folder := self._fresh.get(path):
            return folder.facts.untouched is not None
        return _is_gits_own(path) or self._folder(path).facts.untouched is not None

    def has_history(self, folder: bytes) -> bool:
        """Whether a folder is more than a tool's cache or output. May raise `Retry`."""
        if not folder or self.untouched_folder(folder):
            return False
        any_file = folder + b"/file"
        return not by_name.is_remade(any_file) or self.of(any_file).kind is FileClass.GUARDED

    def changed(self, path: bytes) -> None:
        """A file or folder was made, written, moved or removed. The root stands for anything at all."""
        if path in self._folders.known:
            self._folders.moved(path)
        parent, _, name = path.rpartition(b"/")
        if folder := self._by_content.pop(path, None):
            folder.classes.pop(name, None)
        if name in _NAMES_THAT_MATTER or not path:
            if name in SPECIAL_NAMES:
                self._folders.expire(parent)
            elif path in (SETTINGS_FILE, b""):
                self._recheck()
            elif _is_gits_own(parent):
                self._fresh.clear()  # It may be the git folder of a worktree or a submodule anywhere in the tree.

    def head(self, path: bytes) -> bytes:
        """The first bytes of a regular file, or none."""

        def read(fd: int) -> bytes:
            return os.pread(fd, _HEAD_BYTES, 0) if stat.S_ISREG(os.fstat(fd).st_mode) else b""

        status = self._backing.probe(path)
        try:
            is_file = status and stat.S_ISREG(status.st_mode)
            return self._backing.using(path, read, os.O_RDONLY | os.O_NONBLOCK) if is_file else b""
        except OSError:
            return b""

    def _recheck(self) -> None:
        self._due = monotonic() + RECHECK_SECONDS
        self._fresh.clear()
        self._settings.reload()
        if self._rules != self._settings.current.files:
            self._rules = self._settings.current.files
            self._forget()

    def _forget(self) -> None:
        self._folders.forget()
        self._by_content.clear()
        self._cached_count = 0

    def _folder(self, path: bytes) -> Folder:
        if len(self._folders.known) > MOST_FOLDERS:
            self._forget()
        return self._folders.get(path)

    def _classify(self, folder: Folder, path: bytes, name: bytes) -> Classification:
        found = self._by_settings(path)
        if found is None:
            found = folder.facts.untouched or self._by_name(folder, name) or self._by_ignores(folder, path, name)
            is_unless_tracked = found.kind is not FileClass.GUARDED or isinstance(found, GuardedThoughIgnored)
            if is_unless_tracked and (repository := folder.facts.repository):
                found = _unless_tracked(folder, path, found)
                if not repository.knows_index():
                    return found
                folder.index_stamp = folder.index_stamp or (repository.index_stamp,)
        if found is not classification.UNKNOWN:
            folder.classes[name] = found
            self._cached_count += 1
            if self._cached_count > MOST_CACHED:
                self._forget()
        return found

    def _by_settings(self, path: bytes) -> Classification | None:
        if self._rules and (schema := self._settings.current.schema_for(path)):
            return classification.shared(FileClass.GUARDED, f"checked against {schema.decode()}")
        rule = self._settings.current.rule_for(path, "kind") if self._rules else None
        if rule and rule.kind:
            return classification.shared(rule.kind, f"set by ccsfs.toml: {rule.match}")
        rule = self._settings.current.rule_for(path, "secret") if self._rules else None
        if rule and rule.secret and not by_name.is_editors_file(path.rpartition(b"/")[2]):
            return classification.shared(FileClass.GUARDED, f"a secret, by ccsfs.toml: {rule.match}")
        return None

    @staticmethod
    def _by_name(folder: Folder, name: bytes) -> Classification | None:
        if by_name.is_side_file(name):
            return classification.SIDE_FILE
        if by_name.is_editors_file(name):
            return classification.EDITORS_FILE
        if folder.facts.agents_own:
            return classification.AGENTS_LOG if by_name.is_log_or_lock(name) else classification.AGENTS_FILE
        return None

    def _by_ignores(self, folder: Folder, path: bytes, name: bytes) -> Classification:
        if folder.facts.repository or self._IGNORES_WITHOUT_REPOSITORY:
            ignores = folder.ignores or self._folders.ignores(folder)
            if ignores is None:
                return classification.UNKNOWN
            if found := ignores.classify(self._absolute(path)):
                return self._of_ignored(folder, ignores, path, found)
        return classification.PRODUCT_BY_NAME if by_name.is_product_name(name) else classification.ORDINARY

    def _of_ignored(self, folder: Folder, ignores: Ignores, path: bytes, derived: Classification) -> Classification:
        name = path.rpartition(b"/")[2]
        if by_name.is_note_or_setting(name):
            return derived if self._is_output_folder(folder) else classification.NOTE
        match = ignores.match(self._absolute(path))
        if match is None or by_name.is_output(name, match[1].glob) or self._is_ignored_folder(folder):
            return derived
        self._by_content[path] = folder
        head = self.head(path)
        if by_content.is_database(head) or by_content.is_product(head):
            return derived
        return GuardedThoughIgnored(FileClass.GUARDED, f"{derived.reason}, but no known output of a tool")

    def _is_ignored_folder(self, folder: Folder) -> bool:
        """A `*` at a repository's top only starts a list of what to track."""
        parent = folder.facts.parent
        if parent is None or parent.facts.repository is not folder.facts.repository:
            return False
        return folder.ignores is not None and folder.ignores.covers(self._absolute(folder.path))

    def _is_output_folder(self, folder: Folder | None) -> bool:
        while folder and self._is_ignored_folder(folder):
            if by_name.is_output_folder(folder.path.rpartition(b"/")[2]):
                return True
            folder = folder.facts.parent
        return False


def _unless_tracked(folder: Folder, path: bytes, found: Classification) -> Classification:
    tracked = folder.facts.repository.tracks(path) if folder.facts.repository else False
    if tracked is None:
        return classification.UNKNOWN
    return classification.TRACKED if tracked else found


def _is_gits_own(path: bytes) -> bool:
    return (b"/" + path + b"/").find(b"/.git/") >= 0
