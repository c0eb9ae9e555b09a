"""`/borrow` and `/lend`: a tool server keeps its views in step with its host's (`coordinator.state.delegates`)."""

import time

from msgspec import Struct

from ccsfs.base import retry
from ccsfs.features import requests
from ccsfs.features.claims import holders
from ccsfs.features.files.symlinks import Symlinks
from ccsfs.features.requests import Request, Route
from ccsfs.protocol.encoding import as_bytes
from ccsfs.protocol.fields import Nothing, normal_path
from ccsfs.protocol.files import Save
from ccsfs.protocol.hooks import Lend
from ccsfs.workspace.foreign_edits import Inspector
from ccsfs.workspace.processes import Processes
from coordinator.rules.model import FileClass
from coordinator.state import delegates
from coordinator.state.coordinator import Coordinator


class Delegates(Struct, eq=False):
    _coordinator: Coordinator
    _processes: Processes
    _inspector: Inspector
    _symlinks: Symlinks

    @Route("POST", "/borrow")
    async def borrow(self, request: Request[Save]) -> Nothing:
        save = None if request.arguments.get("delete") else requests.content(request.arguments)
        if host := holders.host_of(self._processes, request.caller):
            path = self._symlinks.resolve(
                as_bytes(normal_path(request.arguments["path"])), follow_last=save is not None
            )
            if file := await retry.run(lambda: self._inspector.inspect(path)):
                delegates.borrow(self._coordinator, request.caller, host, file, save, time.time())
        return {}

    @Route("POST", "/lend")
    async def lend(self, request: Request[Lend]) -> Nothing:
        if host := holders.host_of(self._processes, request.caller):
            for path in map(as_bytes, request.arguments["paths"]):
                if (file := self._coordinator.files.peek(path)) and file.kind is not FileClass.UNTOUCHED:
                    delegates.lend(self._coordinator, request.caller, host, file, time.time())
        return {}
