"""`/borrow` and `/lend`: a tool server keeps its views in step with its host's (`coordinator.state.delegates`)."""

import time

from ccsfs.base import retry
from ccsfs.features.claims import holders
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report
from coordinator.rules.model import FileClass
from coordinator.state import delegates


async def borrow(request: Request) -> Report:
    guard, save = request.guard, None if request.flag("delete") else request.content()
    if host := holders.host_of(request):
        path = guard.symlinks.resolve(request.path(), follow_last=save is not None)
        if file := await retry.run(lambda: guard.inspector.inspect(path)):
            delegates.borrow(guard.coordinator, request.caller, host, file, save, time.time())
    return {}


async def lend(request: Request) -> Report:
    guard = request.guard
    if host := holders.host_of(request):
        for path in request.paths("paths"):
            if (file := guard.coordinator.files.peek(path)) and file.kind is not FileClass.UNTOUCHED:
                delegates.lend(guard.coordinator, request.caller, host, file, time.time())
    return {}
