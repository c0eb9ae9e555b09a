"""`ccsfs merge`: the caller's last draft, merged with the present version, lands as the caller's commit."""

import functools
import itertools
import stat
import time
from http import HTTPStatus

from msgspec import Struct

from ccsfs.base import pacing, retry
from ccsfs.engine import batch, explain
from ccsfs.engine.batch import Publisher
from ccsfs.engine.drafts import NEW_MODE
from ccsfs.engine.merge import attempt
from ccsfs.engine.refusals import Refused
from ccsfs.features.files import events
from ccsfs.features.files.changes import Base, describe
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.fields import OnePath
from ccsfs.protocol.files import MergeReply, Passage
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.content import content_of
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.schemas.checks import SchemaChecks
from coordinator.rules import views
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, Cause, Extent, File, Reason, Refusal, Version
from coordinator.rules.proposal import Merge
from coordinator.state.coordinator import Coordinator
from coordinator.store.history import Filter
from coordinator.text.merging import Conflict

_ATTEMPTS = 5
_VERSIONS_SEARCHED = 1000


class Merging(Struct, eq=False):
    _coordinator: Coordinator
    _backing: Backing
    _processes: Processes
    _inspector: Inspector
    _schemas: SchemaChecks
    _publisher: Publisher

    @Route("POST", "/merge", live=True, from_history=True)
    async def merge(self, request: Request[OnePath]) -> MergeReply:
        path = as_bytes(request.arguments["path"])
        self._processes.reap()
        for attempts_left in reversed(range(_ATTEMPTS)):
            file, present = await retry.run(lambda: self._look(path))
            refusal, latest = self._last_draft(request.caller, file)
            version = file.version
            outcome = await self.try_draft(refusal, version, present)
            refusal.obstacle = outcome.obstacle
            if outcome.data is None:
                break
            content = content_of(outcome.data, self._merged_mode(refusal, version))
            edit = batch.Edit(path, version.digest, content, seen=False)
            try:
                published = await self._publisher.publish(
                    request.caller, [edit], Cause.MERGE, validate=[functools.partial(_check_mode, file, version.mode)]
                )
            except Refused as refused:
                if refused.reason is Reason.CHANGED and attempts_left:
                    continue
                raise
            version = published.versions.get(path, version)
            self._note_merged(request.caller, refusal, file, version)
            break
        draft = Base(refusal.draft or ABSENT, None, "draft")
        return {
            "path": as_text(path),
            "now": time.time(),
            "merged": outcome.data is not None,
            "version": version.number,
            "refused_at": refusal.time,
            "whole": refusal.extent is Extent.WHOLE,
            "refused_again": latest is not refusal,
            "obstacle": outcome.obstacle or None,
            "conflicts": [_of_conflict(conflict) for conflict in outcome.conflicts],
            "change": None
            if outcome.data is None
            else await describe(self._coordinator, path, draft, version, outcome.data, shortest=False),
        }

    async def try_draft(self, refusal: Refusal, version: Version, present: bytes | None) -> Merge:
        """What merging the refusal's draft with `version` would give. `present` is that version's content."""
        contents = self._coordinator.contents
        draft, bases = contents.get(refusal.draft or ABSENT), [contents.get(digest) for digest in refusal.bases]
        kept = [base for base in bases if base is not None]
        if version.digest == ABSENT:
            is_creation = draft and refusal.reason is Reason.TRANSACTION and refusal.seen_digest == ABSENT
            return Merge(draft) if is_creation else Merge(None, "the file is gone")
        if present is None or not stat.S_ISREG(version.mode):
            return Merge(None, "the file is too big, unreadable or not a regular file")
        if draft is None:
            return Merge(None, "its bytes are no longer kept")
        if refusal.extent is Extent.FRAGMENT:
            return Merge(None, "it is only a part of the save")
        if not bases or len(kept) < len(bases):
            return Merge(None, f"the version that it was made from is not {'kept' if bases else 'known'}")
        if kept == [draft] and self._merged_mode(refusal, version) != version.mode:
            return Merge(present)
        outcome = await pacing.in_thread(lambda: attempt(refusal.path, draft, refusal.extent, kept, present))
        if outcome.data is not None and (
            objection := await retry.run(lambda: self._schemas.objection(refusal.path, None, outcome.data))
        ):
            return Merge(None, f"the result {objection}")
        return outcome

    def _merged_mode(self, refusal: Refusal, version: Version) -> int:
        """The bits that the draft has changed are the draft's, and the others stay as `version` has them."""
        mode = refusal.mode
        if mode is None or not stat.S_ISREG(mode):
            return version.mode or NEW_MODE
        if version.digest == ABSENT:
            return mode
        changed = stat.S_IMODE(mode ^ (refusal.base_mode or self._base_mode(refusal, mode)))
        return version.mode & ~changed | mode & changed

    def _base_mode(self, refusal: Refusal, mode: int) -> int:
        """Of the modes that the draft's bases have had, `mode` if it is one: then the draft undoes nobody's chmod."""
        with self._coordinator.store.history() as history:
            file = history.file_at(refusal.path)
            rows = () if file is None else history.of_file(file, Filter(until=refusal.time))
            modes = [row.mode for row in itertools.islice(rows, _VERSIONS_SEARCHED) if row.digest in refusal.bases]
        return mode if mode in modes else next(iter(modes), refusal.version.mode or mode)

    def _look(self, path: bytes) -> tuple[File, bytes | None]:
        status = self._backing.probe(path)
        if status and stat.S_ISDIR(status.st_mode):
            raise Problem(f"{as_text(path) or '.'} is a folder; name the file whose save was refused.")
        return self._inspector.read(path)

    def _last_draft(self, caller: Agent, file: File) -> tuple[Refusal, Refusal]:
        """The caller's last refusal that has a draft, which must still be waiting, and its last refusal of all."""
        coordinator, name = self._coordinator, as_text(file.path)
        refusals = [one for one in coordinator.refusals if one.path == file.path]
        own = [one for one in reversed(refusals) if events.is_own(one.agent, caller)]
        if not own:
            raise Problem(f"you have no draft of {name}; `ccsfs why` tells what was refused.", HTTPStatus.NOT_FOUND)
        refusal = next((one for one in own if one.draft), None)
        if refusal and not refusal.merged and not events.saved_since(coordinator, refusal, caller, file):
            return refusal, own[0]
        if own[0].merged:
            raise Problem(f"your last draft of {name} is merged already, into v{own[0].merged}.", HTTPStatus.GONE)
        if events.saved_since(coordinator, own[0], caller, file):
            raise Problem(
                f"you have saved {name} since your last refusal, so nothing is left to merge.", HTTPStatus.GONE
            )
        cause = f"your last change to {name} was refused before any bytes had arrived, so there is no draft."
        if own[0].reason is Reason.TRANSACTION:
            cause = f"there is no draft: {explain.what_happened(own[0], time.time())}"
        raise Problem(f"{cause} {explain.next_step(own[0])}", HTTPStatus.CONFLICT)

    def _note_merged(self, caller: Agent, refusal: Refusal, file: File, version: Version) -> None:
        """Whoever wrote the draft may still hold it, without the others' edits, so no view becomes fresh."""
        coordinator, now, draft = self._coordinator, time.time(), refusal.draft or ABSENT
        refusal.merged = version.number
        writer = refusal.agent.heir()
        if writer and (found := views.judged_by(writer, file, now)) and found[1].at <= refusal.time:
            coordinator.views.merged(writer, file, draft, now)
        coordinator.views.merged(caller, file, draft, now)
        coordinator.store_refusal(refusal, None)


def _check_mode(file: File, mode: int) -> None:
    """A chmod leaves the digest as it is, and must not be undone."""
    if file.version.mode != mode:
        raise Refused.of(file.path, Reason.CHANGED)


def _of_conflict(conflict: Conflict) -> dict[str, Passage]:
    sides = zip(("base", "draft", "present"), conflict, strict=True)
    return {name: {"line": passage.line, "text": as_text(passage.data)} for name, passage in sides}
