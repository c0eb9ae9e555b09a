"""Small values that a daemon leaves for the next, in a file of the keeper's."""

import json
import os
from typing import Any


class Notes:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._values: dict[str, Any] = json.loads(os.pread(fd, os.fstat(fd).st_size, 0) or b"{}")

    def get(self, name: str) -> list[Any]:
        return list(self._values.get(name, ()))

    def put(self, name: str, values: list[Any]) -> None:
        """In one write, so that a kill leaves the old notes or the new."""
        self._values[name] = values
        os.pwrite(self._fd, json.dumps(self._values).encode().ljust(os.fstat(self._fd).st_size), 0)
