"""Which paths go to the other hosts. The first of these that fits decides:

1. git's own files: stay
2. what ccsfs.toml says, with `share` or with a class other than guarded
3. what is shared already, until it is removed or gets a secret: shared, as git goes on tracking what it would ignore
4. databases, a copy of a secret that stays, and a file that `mkstemp` has just made: stay
5. derived and untouched files, secrets, and a backup or temporary copy of what stays: stay, unless git tracks them
6. what `.gitignore` covers, with a repository or without: stays
7. anything else: shared
"""

import logging
import os
import re
import stat
import time
from collections.abc import Iterable, Set
from typing import Final

from ccsfs.base.retry import Retry
from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.workspace.backing import Backing, stamp
from ccsfs.workspace.classes import (
    Classification,
    Classifier,
    classification,
    is_database,
    is_database_name,
    is_product,
)
from ccsfs.workspace.classes.folders import Folder
from ccsfs.workspace.git import Git
from ccsfs.workspace.settings import LiveSettings
from coordinator import tuning
from coordinator.rules.model import File, FileClass
from coordinator.state.secrets import Secrets
from coordinator.text.secret_names import originals

log = logging.getLogger(__name__)

VIRTUAL: Final = CONTROL_FOLDER.encode() + b"/"
"""Paths that are in the journal alone."""

TEMPORARY_SECONDS: Final = 5.0
"""How long a file that `mkstemp` has made is given to be renamed, before it is shared as it is."""

_SHARED: Final = Classification(FileClass.GUARDED, "shared with other hosts")
_RANDOM_NAME = re.compile(rb"(?!.*(?:lock|pid)).*\w{6}", re.DOTALL | re.IGNORECASE)
_MKSTEMP = os.O_RDWR | os.O_EXCL


class Sharing(Classifier):
    """A shared file is guarded on every host, whatever that host's git makes of it."""

    _IGNORES_WITHOUT_REPOSITORY = True  # A host that has filled an empty folder has none.

    def __init__(self, backing: Backing, settings: LiveSettings, git: Git, secrets: Secrets, paths: Set[bytes]) -> None:
        super().__init__(backing, settings, git)
        self._secrets = secrets
        self._paths = paths
        self._just_removed: dict[bytes, float] = {}
        self.too_big: set[bytes] = set()
        self.temporary: dict[bytes, float] = {}
        """Until when each is held back. `sed -i .env` writes the secrets to such a file first."""

    def of(self, path: bytes, product: bool = False) -> Classification:
        found = super().of(path, product)
        return _SHARED if found.kind is not FileClass.GUARDED and self._is_settled(path) else found

    def _ignoring(self, folder: Folder, path: bytes, is_folder: bool = False) -> Classification | None:
        ignores = folder.ignores or self._folders.ignores(folder)
        return ignores.classify(self._absolute(path), is_folder) if ignores else classification.UNKNOWN

    def setting(self, path: bytes) -> bool | None:
        if (b"/" + path + b"/").find(b"/.git/") >= 0:
            return False
        if not self._rules:
            return None
        path += b"file" if path.endswith(b"/") else b""
        if rule := self._settings.current.rule_for(path, "share"):
            return rule.share
        found = self._by_settings(path)
        return False if found and found.kind is not FileClass.GUARDED else None

    def may_share_anywhere(self) -> bool:
        return any(rule.share for rule in self._settings.current.files)

    def _is_settled(self, path: bytes) -> bool | None:
        if (setting := self.setting(path)) is not None:
            return setting
        is_kept = path in self._paths or (self._just_removed and self._just_removed.get(path, 0) > time.monotonic())
        return True if is_kept else None

    def shares(self, path: bytes) -> bool:
        """By the path alone. A folder's ends with a slash. May raise `Retry`."""
        if path.startswith(VIRTUAL):
            return True
        settled = self._is_settled(path)
        return self._shares_anew(path) if settled is None else settled

    def _shares_anew(self, path: bytes) -> bool:
        parent, _, name = path.removesuffix(b"/").rpartition(b"/")
        if path.endswith(b"/"):
            return not (self.untouched_folder(path[:-1]) or self._ignoring(self._folder(parent), path[:-1], True))
        if self._is_copy_of_secret(path):
            return False
        found = super().of(path)
        if found.kind is not FileClass.GUARDED or found is classification.UNKNOWN or is_database_name(name):
            return False
        folder = self._folder(parent)
        is_ignored = found is not classification.ORDINARY and self._ignoring(folder, path)
        if is_ignored or self._secrets.declared(path) or path in self.temporary or self._is_copy_of_own(path):
            return self._is_tracked(path)
        return True

    def _is_copy_of_own(self, path: bytes) -> bool:
        """As `keys.json.bak` or `.keys.json.tmp.412` is, where `keys.json` stays."""
        return not all(map(self.shares, originals(path)))

    def _is_copy_of_secret(self, path: bytes) -> bool:
        """Of one that stays. This is known only at the commit, which cannot wait for git."""
        origin = self._secrets.origin_of(path)
        return origin not in (None, path) and origin not in self._paths

    def is_temporary(self, path: bytes, mode: int, flags: int) -> bool:
        """Is this how `mkstemp` creates a file? A lock file is made alike, and must be one on all hosts."""
        is_alike = flags & (os.O_ACCMODE | os.O_EXCL) == _MKSTEMP and stat.S_IMODE(mode) == 0o600
        return is_alike and bool(_RANDOM_NAME.match(os.path.basename(path))) and self._is_settled(path) is None

    def gains_secret(self, path: bytes, old_digest: bytes, data: bytes, is_tracked: bool = False) -> bool:
        """Is a shared file being filled with a secret that stays?

        A key that is pasted into a tracked file is shared, as by git. The file's removal would break the others' work.
        `is_tracked` is what `tracked` said when the change got its lock.
        """
        if not self._is_copy_of_secret(path) or self.setting(path) or self._secrets.adds_nothing(old_digest, data):
            return False
        try:
            return not (self._secrets.only_quotes(path) and (is_tracked or self._is_tracked(path)))
        except Retry:  # A commit cannot wait for git.
            return True

    def tracked(self, paths: Iterable[bytes]) -> set[bytes]:
        """The shared ones that git tracks, if there is a key that they could gain. May raise `Retry`."""
        shared = (path for path in paths if path in self._paths and not path.startswith(VIRTUAL))
        return set(filter(self._is_tracked, shared)) if self._secrets.knows_keys() else set()

    def before_look(self, file: File) -> None:
        may_gain_key = self._secrets.knows_keys() and file.path in self._paths
        status = self._backing.probe(file.path) if may_gain_key else None
        if status and stamp(status) != file.stamp:
            self.tracked([file.path])

    def _is_tracked(self, path: bytes) -> bool:
        repository = self._folder(path.rpartition(b"/")[0]).facts.repository
        return bool(repository and repository.tracks(path))

    def stays_for_content(self, path: bytes, head: bytes, had_content: bool) -> bool:
        """Does a database or a build product keep the path on this host? May raise `Retry`."""
        if not (is_database(head) or is_product(head)) or self.setting(path):
            return False
        return is_database(head) or (not had_content and super().of(path, True).kind is not FileClass.GUARDED)

    def shares_file(self, path: bytes, holder: bytes | None = None) -> bool:
        """With the content that is at `holder` now, or at the path itself. May raise `Retry`."""
        if not self.shares(path):
            return False
        return path in self._paths or not self.stays_for_content(path, self.head(holder or path), False)

    def note_removal(self, path: bytes) -> None:
        """Many a save begins with that, and must not take the file from the other hosts. May raise `Retry`."""
        if not self._shares_anew(path):
            now = time.monotonic()
            while self._just_removed and self._just_removed[oldest := next(iter(self._just_removed))] < now:
                del self._just_removed[oldest]
            self._just_removed[path] = now + tuning.JUST_REMOVED_SECONDS

    def note_too_big(self, path: bytes) -> None:
        if path not in self.too_big:
            self.too_big.add(path)
            log.warning("%r is too big to share, and stays on this host", path)
