"""The request of the handlers that have no typed one yet."""

from dataclasses import dataclass, replace

from ccsfs.base import times
from ccsfs.base.options import REASON_LENGTH_MAX
from ccsfs.base.state_paths import CONTROL_FOLDER
from ccsfs.base.text import printable
from ccsfs.features import requests
from ccsfs.features.guard import Guard
from ccsfs.features.requests import Problem
from ccsfs.protocol.encoding import as_bytes, unpack_content
from coordinator.state.messages import is_message

_LIMIT_DIGITS = 9
_NUMBER_DIGITS = 18


@dataclass(frozen=True, slots=True)
class Request(requests.Request[dict[str, object]]):
    guard: Guard

    def text(self, name: str, default: str | None = None) -> str:
        value = self.arguments.get(name, default)
        if not isinstance(value, str):
            raise Problem(f"`{name}` is missing or not a string; give it as one.")
        return value

    def paths(self, name: str) -> list[bytes]:
        values = self.arguments.get(name, [])
        if not isinstance(values, list):
            raise Problem(f"`{name}` is not a list of paths; give it as one.")
        return [replace(self, arguments={name: value}).path(name=name) for value in values]

    def path(self, default: str | None = None, name: str = "path", of_messages: bool = False) -> bytes:
        """Relative to the workspace's root, which is the empty path. With `of_messages`, it may be theirs too."""
        try:
            path = as_bytes(self.text(name, default))
        except UnicodeEncodeError:
            raise Problem("the path holds a lone surrogate; only U+DC80 to U+DCFF stand for bytes.") from None
        names = [part for part in path.split(b"/") if part not in (b"", b".")]
        if path.startswith(b"/") or b".." in names or b"\0" in path:
            raise Problem("the path must start at the workspace's root; write it without a leading /, .. or NUL.")
        if names[:1] == [CONTROL_FOLDER.encode()] and not (of_messages and is_message(b"/".join(names) + b"/")):
            raise Problem(f"{CONTROL_FOLDER} is virtual and has no versions; name a file of the workspace.")
        return b"/".join(names)

    def content(self) -> bytes:
        """A file's bytes: `text`, or `base64` for any."""
        given = [name for name in ("text", "base64") if name in self.arguments]
        if len(given) != 1:
            raise Problem("the content is missing or given twice; give either `text` or `base64`.")
        try:
            return unpack_content({given[0]: self.text(given[0])})
        except ValueError:
            raise Problem(f"`{given[0]}` is not valid; give Unicode as `text`, or any bytes as `base64`.") from None

    def why(self) -> str | None:
        """The reason that the history keeps with a commit."""
        return printable(self.text("why", ""))[:REASON_LENGTH_MAX] or None

    def flag(self, name: str) -> bool:
        value = self.arguments.get(name, False)
        if value not in (True, False, "true", "false", "1", "0"):
            raise Problem(f"`{name}` is neither true nor false; give one of them.")
        return value in (True, "true", "1")

    def seconds(self, name: str, default: float = 0.0) -> float:
        value = self.arguments.get(name, default)
        try:
            return times.duration(str(int(value) if isinstance(value, bool) else value))
        except ValueError:
            raise Problem(f"`{name}` is not a number of seconds; give one such as 30.") from None

    def number(self, name: str) -> int | None:
        """A whole number that is not negative, or None if it is left out."""
        value = self.arguments.get(name)
        if value is None:
            return None
        digits = str(value) if isinstance(value, str | int) else ""
        if not (digits.isascii() and digits.isdigit() and len(digits) <= _NUMBER_DIGITS):
            raise Problem(f"`{name}` is not a whole number; give one such as 3.")
        return int(digits)

    def limit(self) -> int | None:
        if "limit" not in self.arguments:
            return None
        digits = self.text("limit")
        if not (digits.isascii() and digits.isdigit() and len(digits) <= _LIMIT_DIGITS):
            raise Problem("`limit` is not a number of rows; give one such as 10.")
        return int(digits)
