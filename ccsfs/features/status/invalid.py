"""The checked files that do not conform, however they came to: behind the mount, or by a change to the schema."""

import functools

from ccsfs.base import retry
from ccsfs.base.pacing import Pacer
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text
from coordinator.rules.model import Cause


async def schema_problems(request: Request) -> list[str]:
    guard = request.guard
    objections = [
        await guard.schemas.validator.judge(schema, None) for schema in sorted(guard.settings.current.schemas())
    ]
    problems = [objection.removeprefix("cannot be checked, because ") for objection in objections if objection]
    return problems if request.from_owner else ["a schema has a mistake"] * bool(problems)


async def invalid_files(request: Request, scope: bytes) -> list[Report]:
    """A schema that is broken is told of once, and not for each of its files."""
    guard, pacer = request.guard, Pacer()
    settings, rows = guard.settings.current, []
    if not settings.checked:
        return []
    broken = {schema for schema in settings.schemas() if await guard.schemas.validator.judge(schema, None)}
    for _, path in guard.schemas.files_in(scope) if guard.backing.is_folder(scope) else [(scope, scope)]:
        await pacer.yield_if_due()
        if path is None or settings.schema_for(path) in broken:
            continue
        file = guard.coordinator.files.peek(path)
        if file not in guard.saves.begun and (objection := await guard.schemas.objection_to_file(path, path)):
            file = await retry.run(functools.partial(guard.inspector.inspect, path))
            rows.append(
                {
                    "path": as_text(path),
                    "schema": as_text(settings.schema_for(path) or b"") or None,
                    "foreign": file is not None and file.version.cause is Cause.FOREIGN,
                    "problem": objection if request.from_owner else "does not conform to its schema",
                }
            )
    return sorted(rows, key=lambda row: str(row["path"]))
