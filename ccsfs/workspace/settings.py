"""ccsfs.toml: what it may say, and reading it again when it changes."""

import contextlib
import errno
import fnmatch
import functools
import logging
import os
import re
import stat
import tomllib
from collections.abc import Iterable

import msgspec

from ccsfs.base import times
from ccsfs.base.errors import UserError
from ccsfs.base.options import name_fault
from ccsfs.workspace.backing import Backing, read_range
from ccsfs.workspace.globs import Glob
from ccsfs.workspace.schemas.syntaxes import by_suffix
from ccsfs.workspace.secret_files import SecretFiles
from coordinator.rules import strategies
from coordinator.rules.model import FileClass, OnStale
from coordinator.rules.strategies import Policy, Strategy
from coordinator.store.interface import Limits
from coordinator.text import decoding
from coordinator.text.secret_names import originals
from coordinator.text.typos import with_cause

log = logging.getLogger(__name__)

SETTINGS_FILE = b"ccsfs.toml"
MOST_BYTES = 256 << 10

_HOMES = "/home/", "/root/", "/Users/", "/mnt/", "/workspaces/"  # Where another machine may have the project.
_BYTES = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40, "MB": 10**6, "GB": 10**9}


class SettingsError(UserError):
    def __init__(self, mistake: str) -> None:
        super().__init__(f"{SETTINGS_FILE.decode()}: {mistake}")


class FileRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """One `[[files]]` entry. A key that an entry may leave out has the default None."""

    match: str
    kind: FileClass | None = msgspec.field(name="class", default=None)
    on_stale: OnStale | None = None
    strategy: Strategy | None = None
    lease: str | None = None
    uses: int | None = None
    schema: str | None = None  # Empty for none.
    share: bool | None = None  # With other hosts.
    secret: bool | None = None

    def __post_init__(self) -> None:
        try:
            _ = self.glob
        except ValueError as problem:
            raise ValueError(f"the pattern {self.match!r} cannot be used: {problem}") from None
        _ = self.policy
        if self.schema:
            schema_path(self.schema)
            if self.kind not in (None, FileClass.GUARDED):
                raise ValueError("a file with a schema is guarded; leave out `class`")
        if all(getattr(self, field) is None for field in self.__struct_fields__[1:]):
            raise ValueError(f"it sets nothing; add one of {', '.join(self.__struct_encode_fields__[1:])}")

    def covers(self, path: bytes) -> bool:
        return self.glob.covers(path)

    @functools.cached_property
    def policy(self) -> Policy:
        for key, value, strategy in ("lease", self.lease, Strategy.LEASE), ("uses", self.uses, Strategy.ACCESS_COUNT):
            if value is not None and self.strategy is not strategy:
                raise ValueError(f'`{key}` goes with strategy = "{strategy}"; add that to this entry')
        if self.uses is not None and self.uses < 1:
            raise ValueError(f"`uses` takes a number above 0, and not {self.uses}")
        default = strategies.DEFAULT
        seconds = default.lease_seconds if self.lease is None else _seconds("lease", self.lease)
        return Policy(self.strategy or default.strategy, seconds, self.uses or default.uses)

    @functools.cached_property
    def glob(self) -> Glob:
        return Glob(self.match)


def schema_path(text: str) -> bytes:
    """Raises ValueError for one that is not a file of the workspace."""
    names = [name for name in text.split("/") if name != "."]
    if not names or "" in names or ".." in names or "\0" in text:
        raise ValueError(f"a schema is a file of the workspace; write its path from the root, and not {text!r}")
    return "/".join(names).encode()


class AgentRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """One `[agents.NAME]` table. A folder's path ends with a slash."""

    writes: tuple[str, ...] | None = None
    sends_to: tuple[str, ...] | None = None
    hides: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for text in *(self.writes or ()), *self.hides:
            try:
                Glob(text)
            except ValueError as problem:
                key, listed = ("hides", "hidden") if text in self.hides else ("writes", "allowed")
                cause = f"`{key}` takes no exceptions; list what is {listed}" if text.startswith("!") else problem
                raise ValueError(f"the pattern {text!r} cannot be used: {cause}") from None

        _check_names("sends_to", self.sends_to or ())

    def covers(self, path: bytes) -> bool:
        """A folder is covered if whatever it may hold is."""
        return self.writes is None or any(glob.covers(_any_file(path)) for glob in self._globs)

    def conceals(self, path: bytes) -> bool:
        """A backup or an editor's copy is hidden with its file."""
        return any(glob.covers(one) for glob in self._hidden for one in (_any_file(path), *originals(path)))

    def may_send_to(self, name: str) -> bool:
        return self.sends_to is None or any(name == one or fnmatch.fnmatchcase(name, one) for one in self.sends_to)

    def reaches_into(self, folder: bytes) -> bool:
        return any(glob.reaches_into(folder) for glob in self._globs)

    def holds_files_in(self, folder: bytes) -> bool:
        return any(glob.holds_files_in(folder) for glob in self._globs)

    @functools.cached_property
    def _globs(self) -> list[Glob]:
        return [Glob(text) for text in self.writes or ()]

    @functools.cached_property
    def _hidden(self) -> list[Glob]:
        return [Glob(text) for text in self.hides]


def _check_names(key: str, names: Iterable[str]) -> None:
    for name in names:
        if "," in name:
            raise ValueError(
                f'the list `{key}` takes each name in quotes of its own, as in ["a", "b"], and not {name!r}'
            )


def _any_file(path: bytes) -> bytes:
    return path + b"\0" if path.endswith(b"/") or not path else path


class MessageType(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The long form of one key of `[messages]`."""

    schema: str
    after: str | tuple[str, ...] = ()

    @property
    def earlier(self) -> tuple[str, ...]:
        """One of these must have come before it in its conversation."""
        return (self.after,) if isinstance(self.after, str) else self.after


def _check_message_types(types: dict[str, MessageType]) -> None:
    for name, rule in types.items():
        if not re.fullmatch(r"\w[\w.-]{0,63}@\w[\w.-]{0,15}", name, re.ASCII):
            raise ValueError(f'the type {name!r} under [messages] is not a name with a version, such as "task@1"')
        schema_path(rule.schema)
        if unknown := [one for one in rule.earlier if one not in types]:
            raise ValueError(f"{name} comes after {unknown[0]!r}, which is not under [messages]; add it there")
    blocked = set(types)
    while free := {one for one in blocked if not types[one].earlier or not blocked.issuperset(types[one].earlier)}:
        blocked -= free
    if blocked:
        raise ValueError(f"{min(blocked)} could never be sent, since `after` goes in a circle; let one type begin")


class History(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    keep: str = "7d"
    size: str = "2GiB"
    trash_size: str = "10GiB"
    trash_keep: str | None = None

    def __post_init__(self) -> None:
        _ = self.trash_limits

    @functools.cached_property
    def trash_limits(self) -> Limits:
        """Nothing in the trash is of use once its entry in the journal has expired."""
        seconds = self.limits.keep_seconds
        if self.trash_keep is not None:
            seconds = min(seconds, _seconds("trash_keep", self.trash_keep))
        return Limits(seconds, 0 if self.trash_size == "0" else _bytes("trash_size", self.trash_size))

    @functools.cached_property
    def limits(self) -> Limits:
        return Limits(_seconds("keep", self.keep), _bytes("size", self.size))


def _seconds(key: str, text: str) -> float:
    """The unit is required: `keep = "7"` must not prune all but seven seconds of the history."""
    with contextlib.suppress(ValueError):
        if seconds := times.with_units(text):
            return seconds
    raise _no_amount(key, text, "smhdw")


def _bytes(key: str, text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([A-Za-z]+)", text)
    if not found or found[2] not in _BYTES or not float(found[1]):
        raise _no_amount(key, text, _BYTES)
    return int(float(found[1]) * _BYTES[found[2]])


def _no_amount(key: str, text: str, units: Iterable[str]) -> ValueError:
    return ValueError(f"`{key}` takes a number above 0 and one of the units {', '.join(units)}, and not {text!r}")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    files: tuple[FileRule, ...] = ()
    shells: tuple[str, ...] = ()
    gits: tuple[str, ...] = ()
    agent_programs: tuple[str, ...] = ()
    stderr: bool = True
    history: History = History()
    agents: dict[str, AgentRule] = {}
    messages: dict[str, str | MessageType] = {}

    def __post_init__(self) -> None:
        for key, names in (("shells", self.shells), ("gits", self.gits), ("agent_programs", self.agent_programs)):
            _check_names(key, names)
            for name in names:
                if not name or "/" in name:
                    raise ValueError(f"`{key}` takes the names of programs, without a folder, and not {name!r}")
        for name in self.agents:
            if fault := name_fault(name):
                raise ValueError(f"the name {name!r} under [agents] {fault}")
        _check_message_types(self.message_types)

    @functools.cached_property
    def message_types(self) -> dict[str, MessageType]:
        return {name: MessageType(rule) if isinstance(rule, str) else rule for name, rule in self.messages.items()}

    @functools.cached_property
    def scopes(self) -> dict[str, AgentRule]:
        return {name: rule for name, rule in self.agents.items() if rule.writes is not None or rule.hides}

    @functools.cached_property
    def hides_any(self) -> bool:
        return any(rule.hides for rule in self.agents.values())

    @functools.cached_property
    def checked(self) -> list[FileRule]:
        return [rule for rule in self.files if rule.schema]

    @functools.cached_property
    def secrets(self) -> SecretFiles:
        return SecretFiles((rule.match, rule.secret) for rule in self.files if rule.secret is not None)

    def patterns(self) -> list[str]:
        of_agents = (text for rule in self.agents.values() for text in (*(rule.writes or ()), *rule.hides))
        return [*(rule.match for rule in self.files), *of_agents]

    def schemas(self) -> set[bytes]:
        """All that the settings name."""
        of_files = {schema_path(rule.schema) for rule in self.checked if rule.schema}
        return of_files | {schema_path(rule.schema) for rule in self.message_types.values()}

    def schema_for(self, path: bytes) -> bytes | None:
        """Beside checked files lie notes, backups and temporary files, which a pattern for the folder does not mean."""
        rule = self.rule_for(path, "schema") if self.checked else None
        if rule is None or not rule.schema or path == SETTINGS_FILE or path in self.schemas():
            return None
        name = path.rpartition(b"/")[2]
        is_meant = (by_suffix(name) or rule.glob.spells_out(path)) and not name.startswith(
            b".#"
        )  # That is Emacs's lock.
        return schema_path(rule.schema) if is_meant else None

    def rule_for(self, path: bytes, field: str) -> FileRule | None:
        """The last `[[files]]` entry that covers `path` and sets this field of `FileRule`."""
        for rule in reversed(self.files):
            if getattr(rule, field) is not None and rule.covers(path):
                return rule
        return None

    def policy_for(self, path: bytes) -> Policy:
        rule = self.rule_for(path, "strategy")
        return rule.policy if rule else strategies.DEFAULT


def parse(data: bytes) -> Settings:
    if len(data) > MOST_BYTES:
        raise SettingsError(f"it is larger than the limit of {MOST_BYTES >> 10} KiB.")
    try:
        return msgspec.convert(tomllib.loads(text := decoding.decode(data, only_utf8=True)), Settings)
    except decoding.NotText as problem:
        raise SettingsError(f"{problem}. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as problem:
        raise SettingsError(f"{with_cause(str(problem), text, 'toml')}.") from None
    except RecursionError:
        raise SettingsError("its values are nested too deeply.") from None
    except ValueError as problem:
        raise SettingsError(_explain(str(problem))) from None


_KINDS = {
    "bool": "true or false, without quotes",
    "int": "a whole number, without quotes",
    "str": "one string, in quotes",
    "array": "a list, in square brackets",
}


def _explain(complaint: str) -> str:
    """Turns msgspec's "... - at `$.files[0].class`" into the file's own terms."""
    mistake, _, place = complaint.removesuffix("`").rpartition(" - at `$.")
    mistake, place = (mistake, place) if mistake else (complaint, "")
    if place.startswith("history"):
        place = "[history]"
        if not mistake.startswith(tuple(f"`{key}`" for key in History.__struct_fields__)):
            known = ", ".join(History.__struct_fields__)
            mistake = f'this table takes {known}, as strings such as "7d" and "2GiB"; other keys go above it'
    elif place.startswith("agents"):
        place = "[agents.NAME]"
        if not mistake.startswith("the "):
            known = ", ".join(AgentRule.__struct_encode_fields__)
            mistake = f'each agent has a table with the keys {known}; each takes a list, as in writes = ["docs/"]'
    elif place.startswith("messages"):
        place = "[messages]"
        mistake = 'each line reads "task@1" = "task.json", or "result@1" = { schema = "r.json", after = "task@1" }'
    elif mistake.startswith("Object contains unknown field"):
        key, keys = mistake.split("`")[1], (FileRule if place else Settings).__struct_encode_fields__
        mistake = f"unknown key `{key}`; the keys here are {', '.join(keys)}"
        if key in Settings.__struct_encode_fields__:
            mistake = f"{key} belongs above the first [[files]]"
    elif place.endswith(".class"):
        mistake = f"{mistake.replace('enum value', 'class')}; the classes are {', '.join(FileClass)}"
    elif place.endswith(".on_stale"):
        mistake = f"{mistake.replace('enum value', 'value')}; the values are {', '.join(OnStale)}"
    elif place.endswith(".strategy"):
        mistake = f"{mistake.replace('enum value', 'strategy')}; the strategies are {', '.join(Strategy)}"
    elif place.endswith(".lease"):
        mistake = 'it takes a string such as "5m"'
    elif wanted := re.match(r"Expected `(\w+)( \| null)?`, got ", mistake):
        mistake = f"it takes {_KINDS[wanted[1]]}" if wanted[1] in _KINDS else mistake
    if place == "files":
        mistake = "start each entry with [[files]], in double brackets"
    mistake = mistake.replace("Object missing required field", "missing key")
    if entry := re.match(r"files\[(\d+)\]", place):
        place = f"[[files]] entry {int(entry[1]) + 1}{place[entry.end() :].replace('.', ', key ')}"
    return f"{place}: {mistake}." if place else f"{mistake}."


class LiveSettings:
    """The workspace's last good settings. A mistake raises `SettingsError` only when they are first read.

    They are kept in the file `last_good`, if there is one. With `resumes`, an earlier daemon has put them there.
    """

    def __init__(
        self, backing: Backing, last_good: int | None = None, resumes: bool = False, mountpoint: str = ""
    ) -> None:
        self._backing = backing
        self._places = (*_HOMES, *(f"{root}/" for root in (backing.folder, mountpoint) if root))
        self._last_good = last_good
        self.problem: str | None = None
        if resumes and last_good is not None:
            self._data = _read_file(last_good).rstrip(b"\0")
            self.current = parse(self._data)
        else:
            self._take(self._read())
        if resumes:
            self.reload()

    def _take(self, data: bytes) -> None:
        settings = parse(data)
        for pattern in settings.patterns():
            if any(map(self._is_absolute, Glob(pattern).texts)):
                cause = "it is an absolute path; write it from the workspace's root, with no / at its start"
                raise SettingsError(f"the pattern {pattern!r} cannot be used: {cause}.")
        self.current, self._data = settings, data
        if self._last_good is not None:  # In one write, so that a kill leaves the old settings or the new.
            os.pwrite(self._last_good, data.ljust(os.fstat(self._last_good).st_size, b"\0"), 0)

    def _is_absolute(self, pattern: str) -> bool:
        """A first slash stands for the workspace's root, which may well have a folder named `app` or `home`."""
        is_long = pattern.rstrip("/").count("/") > 1
        return (
            is_long
            and f"{pattern}/".startswith(self._places)
            and not self._backing.probe(pattern.split("/")[1].encode())
        )

    def reload(self) -> bool:
        """Says whether `current` changed."""
        before = self.current
        try:
            if (data := self._read()) != self._data:
                self._take(data)
            self.problem = None
        except SettingsError as mistake:
            if self.problem != str(mistake):
                log.warning("%s The last good settings stay.", mistake)
            self.problem = str(mistake)
        return self.current != before

    def _read(self) -> bytes:
        try:
            return self._backing.using(SETTINGS_FILE, _read_file, os.O_RDONLY | os.O_NONBLOCK)
        except FileNotFoundError:
            return b""
        except OSError as problem:
            if problem.errno == errno.ELOOP:
                raise SettingsError("it is a symlink. Put a copy of the file in its place.") from None
            raise SettingsError(f"it cannot be read: {problem.strerror}.") from None


def _read_file(fd: int) -> bytes:
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        raise SettingsError("it is not a regular file.")
    return read_range(fd, 0, min(status.st_size, MOST_BYTES + 1))
