"""Claiming and releasing, and the claims in `status`."""

import contextlib
import math
import stat
import time
from collections.abc import Iterable
from http import HTTPStatus
from typing import Final

import trio
from msgspec import Struct

from ccsfs.base import options
from ccsfs.base.text import printable
from ccsfs.engine import explain_claims
from ccsfs.engine.claims import LiveClaims
from ccsfs.features.claims.holders import holder_for
from ccsfs.features.claims.rows import as_data
from ccsfs.features.files.symlinks import Symlinks
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.claims import ClaimReply, ClaimRequest, ClaimRow, Release, ReleaseReply, Terms
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.processes import Processes
from coordinator import tuning
from coordinator.rules.agents import Agent
from coordinator.rules.claim import Claim, Holder, Kind, State, Who
from coordinator.rules.grants import Use
from coordinator.state.coordinator import Coordinator
from coordinator.text.globs import Glob, Globs

MOST_GLOBS: Final = 10_000
MOST_WILD_GLOBS: Final = 256
MOST_GLOB_BYTES: Final = 4096
MOST_WILD_GLOB_BYTES: Final = 255
MOST_CLAIMS: Final = 1000
"""Held and waiting together."""

_LOOK_SECONDS: Final = 0.1  # How often a waiter looks for a holder that has ended, and for a lease that has lapsed.
_CLOSE_SECONDS: Final = 0.002


class Claiming(Struct, eq=False):
    _coordinator: Coordinator
    _backing: Backing
    _processes: Processes
    _claims: LiveClaims
    _symlinks: Symlinks

    @Route("POST", "/claim", waits=True, changes_claims=True)
    async def claim(self, request: Request[ClaimRequest]) -> ClaimReply:
        caller = request.caller
        wanted = self.new_claim(caller, Kind.CLAIM, request.arguments["globs"], request.arguments)
        patience = request.arguments.get("wait") or 0.0
        gives_up = trio.current_time() + patience
        await self.wait_for_saves(wanted, caller, patience)
        try:
            self._claims.request(wanted, Who.of(caller))
            while wanted.state is State.WAITING and trio.current_time() < gives_up:
                with trio.move_on_at(min(gives_up, trio.current_time() + _LOOK_SECONDS)):
                    await self._claims.changed.wait()
                with self._claims.changing():
                    pass
            if not wanted.epoch:
                raise self.refusal(wanted)
        except BaseException:
            with self._claims.changing() as table:
                table.cancel(wanted, time.time())
            raise
        return {"claim": as_data(wanted)}

    @Route("POST", "/release", changes_claims=True)
    async def release(self, request: Request[Release]) -> ReleaseReply:
        who, heir = Who.of(request.caller), self._heir(request.arguments.get("to"))
        named = self.globs_of(request.arguments.get("globs", []))
        globs = Globs(named) if named else None
        if request.arguments.get("break"):
            if heir or globs is None:
                raise Problem(
                    "a break takes the paths to free, and hands them to nobody; name them, and claim them after."
                )
            with self._claims.changing() as table:
                released, lost = table.break_(globs, request.caller.label, time.time()), []
        else:
            with self._claims.changing() as table:
                if heir and (kept := table.would_share(who, globs)):
                    raise Problem(
                        f"the claim on {as_text(kept.text) or '.'} overlaps these paths; hand it over with them."
                    )
                lost, released = table.give_up(who, globs), table.release(who, globs, time.time(), heir)
                other = next((one for one in table.held.values() if globs and one.paths.overlaps(globs)), None)
            if other and not released and not lost:
                raise _not_released(other, who)
        return {"released": list(map(as_data, released)), "lost": list(map(as_data, lost))}

    def listed(self, scope: bytes) -> dict[str, list[ClaimRow]]:
        """For `status`. Waiters are in their order, and the latest reclaim is first."""
        within = Globs([Glob(scope)])
        with self._claims.changing() as table:
            reclaimed = sorted(table.reclaimed.values(), key=lambda one: -one.raised_to)
            lists: dict[str, Iterable[Claim]] = {
                "claims": table.held.values(),
                "waiting": table.queue,
                "reclaims": reclaimed,
            }
            return {key: [as_data(one) for one in some if within.overlaps(one.paths)] for key, some in lists.items()}

    def new_claim(self, caller: Agent, kind: Kind, paths: list[str], terms: Terms) -> Claim:
        globs, reason, ttl = self.globs_of(paths), terms.get("reason"), terms.get("ttl")
        if reason is None:
            reason = caller.reason or ""
        if ttl is None and kind is Kind.CLAIM:
            ttl = tuning.CLAIM_LEASE_SECONDS
        if not globs:
            raise Problem("the list of paths is empty; name at least one.")
        if len(reason) > options.REASON_LENGTH_MAX:
            raise Problem(f"the reason is too long; cut it to {options.REASON_LENGTH_MAX} characters.")
        if ttl is not None and not 0 < ttl < math.inf:
            raise Problem("`ttl` is no length for a lease; give a number of seconds above 0.")
        with self._claims.changing() as table:
            if len(table.held) + len(table.queue) >= MOST_CLAIMS:
                message = f"there are {MOST_CLAIMS:,} claims already; release some, or name many paths in one."
                raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE)
        return Claim(
            kind, globs, holder_for(self._processes, caller, terms.get("holder")), printable(reason) or None, ttl
        )

    async def wait_for_saves(self, wanted: Claim, caller: Agent, patience: float = 0.0) -> None:
        """A claim would cut off another's save that is under way, and a gate anybody's."""
        who, gives_up = Who.of(caller), trio.current_time() + max(patience, tuning.WAIT_SECONDS)
        pause = _CLOSE_SECONDS
        while True:
            with self._claims.changing() as table:
                saves = [
                    (path, grant.agent)
                    for handle in self._claims.handles
                    if (grant := handle.grant) and grant.use is Use.REWRITE and not handle.fence
                    if wanted.kind is Kind.GATE or not wanted.holder.includes(Who.of(grant.agent))
                    for path in handle.node.paths()
                    if wanted.paths.covers(path) and not any(table.bars(who, path))  # Else it waits in the queue.
                ]
            if not saves:
                return
            if trio.current_time() >= gives_up:
                path, writer = as_text(saves[0][0]), saves[0][1].label
                message = f"{path} is being written by {writer}; try again when it is closed."
                raise Problem(message, HTTPStatus.CONFLICT, reason="busy", path=path, holder=writer)
            await trio.sleep(pause)
            pause = min(2 * pause, _LOOK_SECONDS)

    def refusal(self, wanted: Claim) -> Problem:
        """For a claim that is still waiting, or was refused."""
        table = self._claims.table
        obstacles = table.obstacles.get(wanted)
        others = (
            (*obstacles.held, *obstacles.waiters) if obstacles else tuple(filter(wanted.excludes, table.held.values()))
        )
        if not others:  # The cycle has dissolved since.
            return Problem("waiting would never have ended; try again.", HTTPStatus.CONFLICT, reason="cycle")
        other = others[0]
        path = next(glob.text for glob in wanted.globs if other.paths.meets(glob))
        message = f"{printable(path) or '.'} {explain_claims.obstacle(other, None, time.time())}"
        if wanted.state is State.CYCLE:
            reason, remedy = "cycle", ", who is waiting for a claim of yours; release yours, then claim all at once."
        else:
            reason = "gated" if other.kind is Kind.GATE else "claimed"
            remedy = "; try again later" + (", or queue for it with --wait." if wanted.kind is Kind.CLAIM else ".")
        facts = {"reason": reason, "path": as_text(path), "holder": other.holder.label, "claim": as_data(other)}
        return Problem(message + remedy, HTTPStatus.CONFLICT, **facts)

    def globs_of(self, paths: list[str]) -> tuple[Glob, ...]:
        texts = dict.fromkeys(map(as_bytes, paths))
        wild = [text for text in texts if Glob(text).is_wild()]
        if len(texts) > MOST_GLOBS or len(wild) > MOST_WILD_GLOBS:
            raise Problem(f"that is more than {MOST_GLOBS:,} paths or {MOST_WILD_GLOBS} patterns; name their folders.")
        if any(len(text) > MOST_GLOB_BYTES for text in texts) or any(len(text) > MOST_WILD_GLOB_BYTES for text in wild):
            limits = f"{MOST_GLOB_BYTES:,} bytes, or a pattern than {MOST_WILD_GLOB_BYTES}"
            raise Problem(f"a path is longer than {limits}; name a folder above it.")
        real = dict.fromkeys(one for text in texts for one in self._without_symlinks(text))
        return tuple(Glob(text, self._is_leaf(text)) for text in real)

    def _without_symlinks(self, text: bytes) -> list[bytes]:
        """A symlink at the end stands for itself and for what it leads to, since a write goes there."""
        stem = Glob(text).stem()
        if not stem or ((status := self._backing.probe(stem)) and not stat.S_ISLNK(status.st_mode)):
            return [text]
        if stem != text:
            return [(self._symlinks.follow(stem, follow_last=True) + text[len(stem) :]).removeprefix(b"/")]
        found = [self._symlinks.follow(text, follow_last=False)]
        with contextlib.suppress(Problem):  # It leads out of the workspace.
            found.append(self._symlinks.follow(text, follow_last=True))
        return found

    def _is_leaf(self, text: bytes) -> bool:
        with contextlib.suppress(OSError):
            if status := self._backing.probe(text):
                return not stat.S_ISDIR(status.st_mode)
        return b"." in text.rpartition(b"/")[2][1:]

    def _heir(self, name: str | None) -> Holder | None:
        if name is None:
            return None
        if fault := options.name_fault(name):
            raise Problem(f"the name to hand over to {fault}; give a named agent's, such as 'bob'.")
        labels = (one.label for one in self._coordinator.agents.running.values() if not one.name)
        if name in labels:
            raise Problem(f"{name} is only the label of an unnamed agent; hand over to a name, as set by CCSFS_AGENT.")
        return Holder(name, name, (f"@{name}",))


def _not_released(other: Claim, who: Who) -> Problem:
    subject = explain_claims.subject(other)
    if other.kind is Kind.CLAIM and other.holder.includes(who):
        return Problem(f"your claim is on {subject}, which cannot be released in part; name it as you claimed it.")
    message = f"{subject} {explain_claims.obstacle(other, None, time.time())}; a person can end that with --break."
    reason = "gated" if other.kind is Kind.GATE else "claimed"
    return Problem(message, HTTPStatus.CONFLICT, reason=reason, holder=other.holder.label, claim=as_data(other))
