"""Which files are secrets: those that `secret` in ccsfs.toml says, else those known by name, and copies of either."""

from collections.abc import Iterable

from ccsfs.workspace.globs import Glob
from coordinator.text.secret_names import is_secret_name, originals


class SecretFiles:
    def __init__(self, rules: Iterable[tuple[str, bool]] = ()) -> None:
        """`rules` has the pattern and the value of each entry that sets `secret`. The last that fits decides."""
        self.rules = list(rules)
        self._globs = [(Glob(pattern), is_secret) for pattern, is_secret in reversed(self.rules)]

    def covers(self, path: bytes) -> bool:
        name = path.rpartition(b"/")[2]
        folder = path.removesuffix(name)
        for one in name, *originals(name):
            setting = next((is_secret for glob, is_secret in self._globs if glob.covers(folder + one)), None)
            if setting is not None or is_secret_name(one):
                return setting is not False
        return False
