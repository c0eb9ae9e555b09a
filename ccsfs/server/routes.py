"""The table of what can be asked. A handler takes a `Request` and gives a report, or raises `Problem`."""

import errno
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple

from ccsfs.engine.refusals import Refused
from ccsfs.features.claims import claims, gates
from ccsfs.features.files import conflicts, merge, reacquire, reading, writing
from ccsfs.features.history.routes import check, log, purge, replay, reverting, store, versions, watch
from ccsfs.features.hooks import delegates, hook
from ccsfs.features.inbox import inbox, sending
from ccsfs.features.lineage import lineage
from ccsfs.features.requests import Problem, Request
from ccsfs.features.status import status, why
from ccsfs.features.transactions.routes import checkpoints, session_files, sessions
from ccsfs.protocol.encoding import Report
from coordinator.store.interface import StoreError


class Route(NamedTuple):
    handler: Callable[[Request], Awaitable[Report]]
    arguments: tuple[str, ...]
    waits: bool = False  # It may block for long, and is cancelled when its client leaves.


ROUTES = {
    ("GET", "/status"): Route(status.report, ("path", "limit")),
    ("GET", "/why"): Route(why.report, ("path",)),
    ("GET", "/inbox"): Route(inbox.peek, ("wait", "refusals", "limit", "session"), waits=True),
    ("POST", "/inbox"): Route(inbox.take, ("wait", "refusals", "limit", "session"), waits=True),
    ("POST", "/send"): Route(
        sending.send, ("to", "type", "content", "text", "base64", "conversation", "why", "session")
    ),
    ("GET", "/purge"): Route(purge.preview, ("path",)),
    ("POST", "/purge"): Route(purge.carry_out, ("path",)),
    ("GET", "/reacquire"): Route(reacquire.show, ("path",)),
    ("POST", "/reacquire"): Route(reacquire.confirm, ("path", "digest")),
    ("GET", "/read"): Route(reading.read, ("path", "raise_if_changed", "reacquire")),
    ("POST", "/write"): Route(writing.write, (*writing.WRITE, "why", "no_draft")),
    ("POST", "/publish"): Route(writing.publish, ("writes", "reads", "why", "no_draft")),
    ("GET", "/watch"): Route(watch.watch, ("after", "path", "wait"), waits=True),
    ("POST", "/hook"): Route(hook.hear, ("event", "conversation", "subagent", "call", "files", "command")),
    ("POST", "/borrow"): Route(delegates.borrow, ("path", "text", "base64", "delete")),
    ("POST", "/lend"): Route(delegates.lend, ("paths",)),
    ("POST", "/merge"): Route(merge.merge, ("path",)),
    ("POST", "/claim"): Route(claims.claim, ("globs", "reason", "ttl", "wait", "holder"), waits=True),
    ("POST", "/release"): Route(claims.release, ("globs", "to", "break")),
    ("POST", "/gate"): Route(gates.begin, ("paths", "reason", "ttl", "holder")),
    ("POST", "/gate/end"): Route(gates.end, ("epoch",)),
    ("GET", "/log"): Route(log.report, ("path", "agent", "commit", "since", "until", "limit")),
    ("GET", "/lineage"): Route(lineage.report, ("path", "version", "forward", "depth", "limit")),
    ("GET", "/spec"): Route(lineage.spec, ("digest",)),
    ("GET", "/store"): Route(store.locate, ("path",)),
    ("GET", "/check"): Route(check.report, ()),
    ("GET", "/replay"): Route(replay.report, ("step",)),
    ("POST", "/replay/content"): Route(replay.content, ("files", "offset")),
    ("GET", "/show"): Route(versions.show, ("path", "version")),
    ("GET", "/diff"): Route(versions.diff, ("path", "version", "to_path", "to_version")),
    ("GET", "/changes"): Route(versions.changes, ("agent", "commit", "since", "path")),
    ("POST", "/restore"): Route(reverting.restore, ("path", "version", "at", "dry_run")),
    ("POST", "/session/begin"): Route(sessions.begin, ("read_only", "paths", "ttl", "runs_command")),
    ("GET", "/session/read"): Route(session_files.read, ("session", "path", "follow")),
    ("POST", "/session/read"): Route(session_files.read, ("session", "path", "follow")),
    ("GET", "/session/list"): Route(session_files.list_folder, ("session", "path", "follow")),
    ("POST", "/session/list"): Route(session_files.list_folder, ("session", "path", "follow")),
    ("GET", "/session/cut"): Route(session_files.list_cut, ("session", "path")),
    ("POST", "/session/cut"): Route(session_files.list_cut, ("session", "path")),
    ("POST", "/session/write"): Route(
        session_files.write, ("session", "path", "text", "base64", "delete", "mode", "follow")
    ),
    ("POST", "/session/commit"): Route(sessions.commit, ("session", "writes", "why", "will_retry")),
    ("POST", "/session/heartbeat"): Route(sessions.heartbeat, ("session",)),
    ("POST", "/session/abort"): Route(sessions.abort, ("session", "keep_drafts")),
    ("GET", "/sessions"): Route(sessions.listing, ()),
    ("GET", "/checkpoints"): Route(checkpoints.listing, ()),
    ("GET", "/checkpoint/files"): Route(checkpoints.files, ("name",)),
    ("POST", "/checkpoint/keep"): Route(checkpoints.keep, ("name",), waits=True),
    ("POST", "/checkpoint/restore"): Route(checkpoints.restore, ("name", "path", "dry_run")),
    ("POST", "/checkpoint/drop"): Route(checkpoints.drop, ("name",)),
    ("POST", "/undo"): Route(reverting.undo, ("agent", "commit", "since", "except", "dry_run")),
}

_CALLERS_FAULTS = {errno.EACCES: HTTPStatus.FORBIDDEN, errno.ENAMETOOLONG: HTTPStatus.BAD_REQUEST}


def may_wait(method: str, resource: str) -> bool:
    route = ROUTES.get((method, resource))
    return route is not None and route.waits


async def answer(method: str, resource: str, request: Request) -> Report:
    route = ROUTES.get((method, resource))
    if route is None:
        if methods := [known for known, other in ROUTES if other == resource]:
            raise Problem(
                f"{resource} does not take {method}; use {' or '.join(methods)}.", HTTPStatus.METHOD_NOT_ALLOWED
            )
        resources = ", ".join(dict.fromkeys(other for _, other in ROUTES))
        raise Problem(f"this daemon has no {resource}; ask for one of {resources}.", HTTPStatus.NOT_FOUND)
    if unknown := request.arguments.keys() - route.arguments:
        raise Problem(f"{resource} has no argument `{min(unknown)}`; it takes {', '.join(route.arguments)}.")
    if request.guard.claims.active and (method == "POST" or resource == "/read"):
        request.guard.claims.touch(request.caller)
    if request.guard.transactions.commands:
        sessions.refuse_live_work(request, resource)
    try:
        if hosts := request.guard.hosts:
            return await hosts.answer(method, resource, request, route.handler)
        return await route.handler(request)
    except Refused as refused:
        raise conflicts.of_refused(refused) from None
    except StoreError as problem:
        message = f"the workspace's state cannot be used ({problem}); run `ccsfs doctor`."
        raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE) from problem
    except OSError as problem:
        subject = request.arguments.get("path") or "the workspace"
        message = f"{subject} cannot be looked at ({problem.strerror}); check the path and its permissions."
        raise Problem(message, _CALLERS_FAULTS.get(problem.errno or 0, HTTPStatus.SERVICE_UNAVAILABLE)) from problem
