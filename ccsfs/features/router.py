"""Finds a request's handler, checks its arguments, and turns what the handler raises into a `Problem`."""

import errno
import functools
import typing
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, NamedTuple

from msgspec import Struct, field

from ccsfs.engine.claims import LiveClaims
from ccsfs.engine.refusals import Refused
from ccsfs.engine.scopes import Scopes
from ccsfs.features.arguments import Check, check_for
from ccsfs.features.files import conflicts
from ccsfs.features.requests import Handler, Problem, Reply, Request, Route
from ccsfs.features.transactions.registry import Transactions
from ccsfs.protocol.encoding import as_bytes
from coordinator.store.interface import StoreError

Around = Callable[[Route, Request[Any], Handler], Awaitable[Reply]]

_CALLERS_FAULTS = {errno.EACCES: HTTPStatus.FORBIDDEN, errno.ENAMETOOLONG: HTTPStatus.BAD_REQUEST}


class Endpoint(NamedTuple):
    route: Route
    function: Callable[..., object]  # The handler's, unbound.
    handler: Handler


@functools.cache
def _check_of(function: Callable[..., object]) -> Check:
    """Built at a route's first request, since most mounts use few routes and all would wait for them."""
    [arguments] = typing.get_args(typing.get_type_hints(function)["request"])
    return check_for(arguments)


class Router(Struct, eq=False):
    claims: LiveClaims
    transactions: Transactions
    scopes: Scopes
    around: Around | None = None  # Calls each handler, when several hosts share the workspace.
    endpoints: dict[tuple[str, str], Endpoint] = field(default_factory=dict)

    def add(self, *features: object) -> None:
        """Serves each method that is decorated with a `Route`."""
        for feature in features:
            for name, function in vars(type(feature)).items():
                for route in getattr(function, "routes", ()):
                    self.endpoints[route.method, route.resource] = Endpoint(route, function, getattr(feature, name))

    def may_wait(self, method: str, resource: str) -> bool:
        endpoint = self.endpoints.get((method, resource))
        return endpoint is not None and endpoint.route.waits

    async def answer(self, method: str, resource: str, given: Request[dict[str, object]]) -> Reply:
        route, function, handler = self.endpoints.get((method, resource)) or self._no_route(method, resource)
        request = Request(given.caller, given.from_owner, _check_of(function)(resource, given.arguments))
        if self.claims.active and (method == "POST" or route.renews_claims):
            self.claims.touch(request.caller)
        if route.live and self.transactions.commands and self.transactions.of(request.caller):
            cause = f"{resource[1:]} works on the live workspace, and this process runs in a transaction"
            raise Problem(f"{cause}; do it outside.", reason="in a transaction")
        try:
            if route.reads_all:
                self.scopes.check_read_of_all(request.caller)
            named = filter(None, map(request.arguments.get, ("path", "to_path")))
            self.scopes.check_read(request.caller, map(as_bytes, named))
            return await (self.around(route, request, handler) if self.around else handler(request))
        except Refused as refused:
            raise conflicts.of_refused(refused) from None
        except StoreError as problem:
            message = f"the workspace's state cannot be used ({problem}); run `ccsfs doctor`."
            raise Problem(message, HTTPStatus.SERVICE_UNAVAILABLE) from problem
        except OSError as problem:
            subject = request.arguments.get("path") or "the workspace"
            message = f"{subject} cannot be looked at ({problem.strerror}); check the path and its permissions."
            raise Problem(message, _CALLERS_FAULTS.get(problem.errno or 0, HTTPStatus.SERVICE_UNAVAILABLE)) from problem

    def _no_route(self, method: str, resource: str) -> typing.NoReturn:
        if methods := sorted(known for known, other in self.endpoints if other == resource):
            message = f"{resource} does not take {method}; use {' or '.join(methods)}."
            raise Problem(message, HTTPStatus.METHOD_NOT_ALLOWED)
        resources = ", ".join(sorted({other for _, other in self.endpoints}))
        raise Problem(f"this daemon has no {resource}; ask for one of {resources}.", HTTPStatus.NOT_FOUND)
