"""Checked files: what may be at a path that has a schema. An objection is a clause about the content."""

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Final, Self

from msgspec import Struct, field, structs

from ccsfs.workspace import walk
from ccsfs.workspace.backing import MISSING, Backing
from ccsfs.workspace.schemas.syntaxes import syntax_of
from ccsfs.workspace.schemas.validator import MOST_BYTES, NO_FILE, TOO_BIG, Validator, read_to_check
from ccsfs.workspace.settings import SETTINGS_FILE, LiveSettings, Settings, SettingsError, parse
from coordinator.rules.model import ABSENT, Content
from coordinator.state.contents import Contents

NOT_REGULAR: Final = "is not a regular file, as one with a schema must be"
_HIDES_FILES = "is a symlink in the place of a folder of checked files, which would go unchecked"


class SchemaChecks(Struct, eq=False, dict=True):
    _settings: LiveSettings
    _backing: Backing
    _contents: Contents
    validator: Validator
    _coming: Mapping[bytes, Content] = field(default_factory=dict)
    _coming_settings: Settings | None = None

    def after(self, coming: Mapping[bytes, Content]) -> Self:
        """By the settings and the schemas as they will be once these contents have landed."""
        checks = structs.replace(self, _coming=coming)
        if (data := checks._will_hold(SETTINGS_FILE)) is not None:
            with contextlib.suppress(SettingsError):  # The last good ones stay.
                checks._coming_settings = parse(data if isinstance(data, bytes) else b"")
        return checks

    def cover_any(self) -> bool:
        return bool(self._settings.current.checked)

    def covers(self, path: bytes) -> bool:
        settings = self._coming_settings or self._settings.current
        return bool(settings.checked) and settings.schema_for(path) is not None

    def objection(self, path: bytes, mode: int | None, data: bytes | None) -> str | None:
        """Without a mode, it is a regular file. May raise `Retry`."""
        settings = self._coming_settings or self._settings.current
        if not settings.checked:
            return None
        if mode is not None and not stat.S_ISREG(mode):
            return _misplaced(settings, path)
        if (schema := settings.schema_for(path)) is None:
            return None
        if data is None:
            return f"cannot be read, or {TOO_BIG}"
        stays = not self._coming or self._coming.keys().isdisjoint(self.validator.files_of(schema))
        validator = self.validator if stays else self._coming_validator
        return _discreet(settings, path, validator.verdict(schema, data, syntax_of(path)))

    async def objection_to_file(self, path: bytes, source: bytes) -> str | None:
        """To what is at `source` now."""
        try:
            data = self.read(source)
        except OSError as problem:
            return None if problem.errno in MISSING else f"cannot be read to be checked ({problem.strerror})"
        if data is None:
            return _misplaced(self._settings.current, path)
        schema = self._settings.current.schema_for(path)
        objection = await self.validator.judge(schema, data, syntax_of(path)) if schema else None
        return _discreet(self._settings.current, path, objection)

    def files_in(self, folder: bytes, new_name: bytes | None = None) -> Iterator[tuple[bytes, bytes | None]]:
        """The entries that a schema may be about, each with its path if the folder had that name and one is."""
        new_name, settings = folder if new_name is None else new_name, self._settings.current

        def moved(path: bytes) -> bytes:
            return new_name + path[len(folder) :]

        def enters(path: bytes) -> bool:
            return any(rule.glob.reaches_into(moved(path)) for rule in settings.checked)

        for path, is_folder in walk.below(self._backing, folder, enters):
            yield path, moved(path) if not is_folder and _misplaced(settings, moved(path)) else None

    def read(self, path: bytes) -> bytes | None:
        """Enough to check it. None for anything but a regular file."""
        is_regular = stat.S_ISREG(self._backing.using(path, os.fstat).st_mode)
        return self._backing.using(path, read_to_check, os.O_RDONLY | os.O_NONBLOCK) if is_regular else None

    def data_of(self, content: Content) -> bytes | None:
        if content.data is not None or content.size > MOST_BYTES:
            return content.data
        return self._contents.get(content.digest) if content.size else b""

    @functools.cached_property
    def _coming_validator(self) -> Validator:
        return self.validator.after(self._will_hold)

    def _will_hold(self, path: bytes) -> bytes | str | None:
        if (content := self._coming.get(path)) is None:
            return None
        if content.digest == ABSENT:
            return NO_FILE
        return self.data_of(content) if stat.S_ISREG(content.mode) else None


def _discreet(settings: Settings, path: bytes, objection: str | None) -> str | None:
    """Others can read of a refusal. After its colon, an objection may quote keys, or what a parser has met."""
    is_hidden = any(scope.conceals(path) for scope in settings.scopes.values())
    if not (objection and (is_hidden or settings.secrets.covers(path))):
        return objection
    clause, _, details = objection.partition(": ")
    line = re.search(r"\bline \d+(?=,? column \d+)", details)
    return f"{clause} ({line[0]})" if line else clause


def _misplaced(settings: Settings, path: bytes) -> str | None:
    """The objection to anything but a regular file."""
    if settings.schema_for(path):
        return NOT_REGULAR
    return _HIDES_FILES if any(rule.glob.leads_through(path) for rule in settings.checked) else None
