"""The part of `ccsfs status` that sums up `mount --observe`."""

import os
import shlex
import time
from collections import Counter

from msgspec import Struct

from ccsfs.base.pacing import slices
from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.status import Observed, ObservedEvent
from ccsfs.workspace.settings import LiveSettings
from coordinator.state.coordinator import Coordinator
from coordinator.state.observe_mode import Observation, ObserveMode
from coordinator.text.globs import within


class Observations(Struct, eq=False):
    _mountpoint: str
    _settings: LiveSettings
    _coordinator: Coordinator
    _observe_mode: ObserveMode

    async def summary(self, scope: bytes, limit: int | None) -> Observed | None:
        """A guarding mount shows it while its versions can be restored. Lost updates come first."""
        mode, kept_since = self._observe_mode, time.time() - self._settings.current.history.limits.keep_seconds
        if not (mode.is_on or (mode.observations and mode.observations[-1].time >= kept_since)):
            return None
        found = [one for one in reversed(mode.observations) if within(one.path, scope)]
        lost = [one for one in found if one.lost]
        oldest = found[-1] if found and not scope else None
        listed = [*lost, *(one for one in found if not one.lost)][:limit]
        return {
            "observing": mode.is_on,
            "would_refuse": len(found) + (oldest.id - 1 if oldest else 0),
            "lost_updates": len(lost) + (oldest.lost_before if oldest else 0),
            "same_bytes": sum(one.destroys and not one.lost for one in found),
            "lost_by_path": dict(Counter(as_text(one.path) for one in lost).most_common(limit)),
            "lost_by_agent": dict(Counter(one.agent for one in lost).most_common(limit)),
            "events": [self._as_data(one, kept_since) async for some in slices(listed, 200) for one in some],
        }

    def _as_data(self, observation: Observation, kept_since: float) -> ObservedEvent:
        path = as_text(observation.path)
        is_kept = (
            observation.lost
            and observation.time >= kept_since
            and self._coordinator.contents.is_kept(observation.digest)
        )
        target = f"{os.path.join(self._mountpoint, path)}@{observation.version}"
        return {
            "time": observation.time,
            "path": path,
            "agent": observation.agent,
            "act": observation.act.value,
            "reason": observation.reason.value,
            "version": observation.version,
            "author": observation.author or None,
            "lost": observation.lost,
            "restore": f"ccsfs restore {shlex.quote(target)}" if is_kept else None,
        }
