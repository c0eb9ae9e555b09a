"""Which files are secrets: those that `secret` in ccsfs.toml says, else those known by name, and copies of either."""

import functools
from collections.abc import Iterable

from ccsfs.protocol.encoding import as_bytes
from ccsfs.workspace.globs import Glob
from ccsfs.workspace.repositories import place_of
from coordinator.text.secret_names import is_secret_name, originals


class SecretFiles:
    def __init__(self, rules: Iterable[tuple[str, bool]] = (), copies: Iterable[str] = ()) -> None:
        """`rules` has the pattern and the value of each entry that sets `secret`. The last that fits decides.

        `copies` is for another process than the daemon, which knows them (`coordinator.state.secrets`).
        """
        self.rules = list(rules)
        self._globs = [(Glob(pattern), is_secret) for pattern, is_secret in reversed(self.rules)]
        self._copies = set(map(as_bytes, copies))
        self.declared = functools.lru_cache(1024)(self._declared)

    def covers(self, path: bytes) -> bool:
        return path in self._copies or bool(self.declared(path))

    def _declared(self, path: bytes) -> bool | None:
        for one in path, *originals(path):
            for glob, is_secret in self._globs:
                if glob.covers(one):
                    return is_secret
            if is_secret_name(one.rpartition(b"/")[2]) or ((place := place_of(one)) and place.is_settings()):
                return True
        return None
