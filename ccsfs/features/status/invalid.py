"""The checked files that do not conform, however they came to: behind the mount, or by a change to the schema."""

import functools

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.engine.save import Saves
from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.status import InvalidFile
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.schemas.checks import SchemaChecks
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.model import Cause
from coordinator.state.coordinator import Coordinator


class InvalidFiles(Struct, eq=False):
    _settings: LiveSettings
    _coordinator: Coordinator
    _backing: Backing
    _inspector: Inspector
    _schemas: SchemaChecks
    _saves: Saves

    async def schema_problems(self, from_owner: bool) -> list[str]:
        objections = [
            await self._schemas.validator.judge(schema, None) for schema in sorted(self._settings.current.schemas())
        ]
        problems = [objection.removeprefix("cannot be checked, because ") for objection in objections if objection]
        return problems if from_owner else ["a schema has a mistake"] * bool(problems)

    async def listed(self, from_owner: bool, scope: bytes) -> list[InvalidFile]:
        """A schema that is broken is told of once, and not for each of its files."""
        pacer = Pacer()
        settings, rows = self._settings.current, list[InvalidFile]()
        if not settings.checked:
            return []
        broken = {schema for schema in settings.schemas() if await self._schemas.validator.judge(schema, None)}
        for _, path in self._schemas.files_in(scope) if self._backing.is_folder(scope) else [(scope, scope)]:
            await pacer.yield_if_due()
            if path is None or settings.schema_for(path) in broken:
                continue
            file = self._coordinator.files.peek(path)
            if file not in self._saves.begun and (objection := await self._schemas.objection_to_file(path, path)):
                file = await retry.run(functools.partial(self._inspector.inspect, path))
                rows.append(
                    {
                        "path": as_text(path),
                        "schema": as_text(settings.schema_for(path) or b"") or None,
                        "foreign": file is not None and file.version.cause is Cause.FOREIGN,
                        "problem": objection if from_owner else "does not conform to its schema",
                    }
                )
        return sorted(rows, key=lambda row: row["path"])
