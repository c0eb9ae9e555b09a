"""The handlers that do not declare their own routes yet."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from ccsfs.features.claims import claims, gates
from ccsfs.features.files import merge, reacquire, writing
from ccsfs.features.guard import Guard
from ccsfs.features.hooks import delegates, hook
from ccsfs.features.inbox import inbox, sending
from ccsfs.features.lineage import lineage
from ccsfs.features.requests import Problem, Route
from ccsfs.features.router import Endpoint, Router
from ccsfs.features.status import status, why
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
    ("GET", "/reacquire"): Old(reacquire.show, ("path",)),
    ("POST", "/reacquire"): Old(reacquire.confirm, ("path", "digest")),
    ("POST", "/write"): Old(writing.write, (*writing.WRITE, "why", "no_draft")),
    ("POST", "/publish"): Old(writing.publish, ("writes", "reads", "why", "no_draft")),
    ("POST", "/hook"): Old(hook.hear, ("event", "conversation", "subagent", "call", "files", "command")),
    ("POST", "/borrow"): Old(delegates.borrow, ("path", "text", "base64", "delete")),
    ("POST", "/lend"): Old(delegates.lend, ("paths",)),
    ("POST", "/merge"): Old(merge.merge, ("path",)),
    ("POST", "/claim"): Old(claims.claim, ("globs", "reason", "ttl", "wait", "holder"), waits=True),
    ("POST", "/release"): Old(claims.release, ("globs", "to", "break")),
    ("POST", "/gate"): Old(gates.begin, ("paths", "reason", "ttl", "holder")),
    ("POST", "/gate/end"): Old(gates.end, ("epoch",)),
    ("GET", "/lineage"): Old(lineage.report, ("path", "version", "forward", "depth", "limit")),
    ("GET", "/spec"): Old(lineage.spec, ("digest",)),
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
