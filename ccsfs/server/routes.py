"""The handlers that do not declare their own routes yet."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from ccsfs.features.claims import claims, gates
from ccsfs.features.files import merge, reacquire, writing
from ccsfs.features.guard import Guard
from ccsfs.features.history.routes import check, log, purge, replay, reverting, store, versions, watch
from ccsfs.features.hooks import delegates, hook
from ccsfs.features.inbox import inbox, sending
from ccsfs.features.lineage import lineage
from ccsfs.features.requests import Problem, Route
from ccsfs.features.router import Endpoint, Router
from ccsfs.features.status import status, why
from ccsfs.features.transactions.routes import checkpoints, session_files, sessions
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report


class Old(NamedTuple):
    handler: Callable[[Request], Awaitable[Report]]
    arguments: tuple[str, ...]
    waits: bool = False


ROUTES = {
    ("GET", "/status"): Old(status.report, ("path", "limit")),
    ("GET", "/why"): Old(why.report, ("path",)),
    ("GET", "/inbox"): Old(inbox.peek, ("wait", "refusals", "limit", "session"), waits=True),
    ("POST", "/inbox"): Old(inbox.take, ("wait", "refusals", "limit", "session"), waits=True),
    ("POST", "/send"): Old(sending.send, ("to", "type", "content", "text", "base64", "conversation", "why", "session")),
    ("GET", "/purge"): Old(purge.preview, ("path",)),
    ("POST", "/purge"): Old(purge.carry_out, ("path",)),
    ("GET", "/reacquire"): Old(reacquire.show, ("path",)),
    ("POST", "/reacquire"): Old(reacquire.confirm, ("path", "digest")),
    ("POST", "/write"): Old(writing.write, (*writing.WRITE, "why", "no_draft")),
    ("POST", "/publish"): Old(writing.publish, ("writes", "reads", "why", "no_draft")),
    ("GET", "/watch"): Old(watch.watch, ("after", "path", "wait"), waits=True),
    ("POST", "/hook"): Old(hook.hear, ("event", "conversation", "subagent", "call", "files", "command")),
    ("POST", "/borrow"): Old(delegates.borrow, ("path", "text", "base64", "delete")),
    ("POST", "/lend"): Old(delegates.lend, ("paths",)),
    ("POST", "/merge"): Old(merge.merge, ("path",)),
    ("POST", "/claim"): Old(claims.claim, ("globs", "reason", "ttl", "wait", "holder"), waits=True),
    ("POST", "/release"): Old(claims.release, ("globs", "to", "break")),
    ("POST", "/gate"): Old(gates.begin, ("paths", "reason", "ttl", "holder")),
    ("POST", "/gate/end"): Old(gates.end, ("epoch",)),
    ("GET", "/log"): Old(log.report, ("path", "agent", "commit", "since", "until", "limit")),
    ("GET", "/lineage"): Old(lineage.report, ("path", "version", "forward", "depth", "limit")),
    ("GET", "/spec"): Old(lineage.spec, ("digest",)),
    ("GET", "/store"): Old(store.locate, ("path",)),
    ("GET", "/check"): Old(check.report, ()),
    ("GET", "/replay"): Old(replay.report, ("step",)),
    ("POST", "/replay/content"): Old(replay.content, ("files", "offset")),
    ("GET", "/show"): Old(versions.show, ("path", "version")),
    ("GET", "/diff"): Old(versions.diff, ("path", "version", "to_path", "to_version")),
    ("GET", "/changes"): Old(versions.changes, ("agent", "commit", "since", "path")),
    ("POST", "/restore"): Old(reverting.restore, ("path", "version", "at", "dry_run")),
    ("POST", "/session/begin"): Old(sessions.begin, ("read_only", "paths", "ttl", "runs_command")),
    ("GET", "/session/read"): Old(session_files.read, ("session", "path", "follow")),
    ("POST", "/session/read"): Old(session_files.read, ("session", "path", "follow")),
    ("GET", "/session/list"): Old(session_files.list_folder, ("session", "path", "follow")),
    ("POST", "/session/list"): Old(session_files.list_folder, ("session", "path", "follow")),
    ("GET", "/session/cut"): Old(session_files.list_cut, ("session", "path")),
    ("POST", "/session/cut"): Old(session_files.list_cut, ("session", "path")),
    ("POST", "/session/write"): Old(
        session_files.write, ("session", "path", "text", "base64", "delete", "mode", "follow")
    ),
    ("POST", "/session/commit"): Old(sessions.commit, ("session", "writes", "why", "will_retry")),
    ("POST", "/session/heartbeat"): Old(sessions.heartbeat, ("session",)),
    ("POST", "/session/abort"): Old(sessions.abort, ("session", "keep_drafts")),
    ("GET", "/sessions"): Old(sessions.listing, ()),
    ("GET", "/checkpoints"): Old(checkpoints.listing, ()),
    ("GET", "/checkpoint/files"): Old(checkpoints.files, ("name",)),
    ("POST", "/checkpoint/keep"): Old(checkpoints.keep, ("name",), waits=True),
    ("POST", "/checkpoint/restore"): Old(checkpoints.restore, ("name", "path", "dry_run")),
    ("POST", "/checkpoint/drop"): Old(checkpoints.drop, ("name",)),
    ("POST", "/undo"): Old(reverting.undo, ("agent", "commit", "since", "except", "dry_run")),
}

_LIVE = "/write", "/publish", "/reacquire", "/merge", "/restore", "/undo", "/checkpoint/restore"


def add_unconverted(router: Router, guard: Guard) -> None:
    def add(method: Any, resource: str, old: Old) -> None:
        def check(name: str, given: Report) -> Report:
            if unknown := given.keys() - old.arguments:
                raise Problem(f"{name} has no argument `{min(unknown)}`; it takes {', '.join(old.arguments)}.")
            return given

        route = Route(
            method,
            resource,
            old.waits,
            live=resource in _LIVE,
            from_history=resource in ("/undo", "/restore", "/merge"),
            changes_claims=resource in ("/claim", "/release", "/gate", "/gate/end"),
        )
        router.endpoints[method, resource] = Endpoint(
            route, check, lambda new: old.handler(Request(new.caller, new.from_owner, new.arguments, guard))
        )

    for (method, resource), old in ROUTES.items():
        add(method, resource, old)
