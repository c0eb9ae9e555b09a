"""Whose content is kept from whom: a secret's from every explanation, and a hidden file's from some agents.

A name or a setting makes a file a secret. Its content also passes through other names, as in `sed -i .env`, `mv .env x`
or `grep -v OLD .env > t`. Such a path is noted as a copy:

1. a file that is renamed or linked from a secret, or to one
2. a file that is filled with the lines of a secret that has been read or written since the mount
3. a file that was just written, and whose bytes a secret gets or is refused
4. a file that gains one of a secret's keys or passwords, as by `cat .env >> notes`

A template such as `.env.example` is like its secret by design, so 2 needs an exact copy, and 3 leaves it out.

It holds the secret until it is removed or filled with other lines. Its history does for as long as that is kept.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Final, NamedTuple

import msgspec

from coordinator.rules import scopes
from coordinator.rules.agents import GITS, Agent
from coordinator.rules.model import ABSENT, Cause, File, Refusal, Version
from coordinator.state.contents import Contents
from coordinator.state.journal import Change, Commit
from coordinator.store.interface import Batch, Store
from coordinator.text.secret_lines import SecretLines
from coordinator.text.secret_names import is_template

_KIND: Final = "secret copy"
_FOLLOWED: Final = "secret copies followed"
_TEMPORARY_SECONDS: Final = 60.0


class Copy(NamedTuple):
    origin: bytes
    is_present: bool  # Else only its history holds the content.
    is_quote: bool = False  # It has a key among lines of its own.


class Secrets:
    def __init__(self, store: Store, contents: Contents) -> None:
        self._store = store
        self._contents = contents
        self._lines = SecretLines()
        self._copies = {path: msgspec.msgpack.decode(record, type=Copy) for path, record in store.records(_KIND)}
        self.declared: Callable[[bytes], bool | None] = lambda _: None
        """What a path's name or a setting says, if anything."""
        self.scopes: Callable[[], Mapping[str, scopes.Scope]] = dict

    def origin_of(self, path: bytes) -> bytes | None:
        """The secret that the file is, or is a copy of."""
        if (declared := self.declared(path)) is not None:
            return path if declared else None
        copy = self._copies.get(path)
        return copy.origin if copy and copy.is_present and self.declared(copy.origin) else None

    def only_quotes(self, path: bytes) -> bool:
        """Has the file a secret's key among lines of its own?"""
        return path in self._copies and self._copies[path].is_quote

    def has_held(self, path: bytes) -> bool:
        """Is any of its versions a secret?"""
        return any(map(self.declared, self.names_of(path)))

    def withholds(self, agent: Agent, *paths: bytes, named: bytes | None = None) -> bool:
        """Must an answer to the agent leave out content that has had these paths? `named` is the one it asked for."""
        is_secret = named not in paths and any(map(self.has_held, paths))
        return is_secret or any(self.hidden_from(agent, path) for path in paths)

    def hidden_from(self, agent: Agent, path: bytes) -> str | None:
        """The one of the agent's names that it is hidden from."""
        return scopes.hidden_from(agent, self.names_of(path), self.scopes())

    def hides_any(self, agent: Agent) -> bool:
        rules = self.scopes()
        return any(rules[name].hides for name in scopes.names_of(agent) if name in rules)

    def names_of(self, path: bytes) -> list[bytes]:
        """The path, and that of which it is or was a copy."""
        copy = self._copies.get(path)
        return [path, copy.origin] if copy and self.declared(path) is not False else [path]

    def copies(self) -> list[bytes]:
        return list(filter(self.has_held, list(self._copies)))

    def resembled(self, data: bytes) -> bytes | None:
        """The secret of which this is a copy by its lines, or has a key or a password."""
        return self._lines.origin_of(data) or self._lines.quoted_in(data)

    def knows_keys(self) -> bool:
        return self._lines.knows_keys()

    def adds_nothing(self, old_digest: bytes, data: bytes) -> bool:
        """Had a file's old content all that these bytes have of a secret? The secret may have been made from it."""
        return self._lines.adds_nothing(self._contents.get(old_digest) or b"", data)

    def learn(self, path: bytes, data: bytes) -> None:
        """The file holds this."""
        if origin := self.origin_of(path):
            is_quote = origin != path and self.only_quotes(path)
            (self._lines.learn_quote if is_quote else self._lines.learn)(origin, data)

    def follow(self, commit: Commit, recent: Iterable[tuple[File, Version]]) -> None:
        """Before the commit is stored, which is when it leaves for other hosts."""
        found = [one for change in commit.changes for one in self._copies_by(commit, change, recent)]
        if found:
            self._note(found)

    def follow_draft(self, refusal: Refusal, recent: Iterable[tuple[File, Version]]) -> None:
        if refusal.draft and self.declared(refusal.path):
            self._note(_just_written(refusal.path, refusal.draft, recent, refusal.time))

    def move_folder(self, source: bytes, target: bytes) -> None:
        inside = [path for path in self._copies if path.startswith(source + b"/")]
        self._note([(target + path[len(source) :], self._copies[path]) for path in inside])

    def start(self) -> None:
        """Finds the renames that an older release has not followed, and forgets copies whose history has expired."""
        if not self._store.fact(_FOLLOWED):
            with self._store.history() as history:
                moves = [row for row in history.rows(0, None) if row.other_path and self.declared(row.other_path)]
            self._note((row.path, Copy(row.other_path or b"", row.exists)) for row in moves)
            self._store.write(Batch(facts={_FOLLOWED: "1"}))
        gone = [path for path, copy in self._copies.items() if not (copy.is_present or self._store.latest(path))]
        if gone:
            self._store.write(Batch(records=[(_KIND, path, None) for path in gone]))
            for path in gone:
                del self._copies[path]

    def _copies_by(
        self, commit: Commit, change: Change, recent: Iterable[tuple[File, Version]]
    ) -> Iterator[tuple[bytes, Copy]]:
        path, content, other, old = change.file.path, change.content, change.other_path, change.file.version
        since, known = commit.now.time - _TEMPORARY_SECONDS, self._copies.get(path)
        if content.digest == ABSENT:
            is_temporary = old.time > since and old.cause is Cause.WRITE
            if other and (self.declared(other) or (is_temporary and self._is_hidden(other))):
                yield path, Copy(other, False)
            elif known:
                yield path, known._replace(is_present=False)
        elif self.declared(path):
            self.learn(path, content.data or self._contents.get(content.digest) or b"")  # A rename brings no bytes.
            if content.size and not other:
                yield from _just_written(path, content.digest, recent, commit.now.time)
        elif other and self.declared(other):
            yield path, Copy(other, True)
        elif other or (content.size and content.digest != old.digest):
            origin = self.origin_of(other) if other else None
            # A rename and a restore bring no bytes along.
            data = content.data or (self._contents.get(content.digest) if origin or known else None) or b""
            if origin is None and commit.agent.role in GITS:
                return
            is_append = bool(content.base and old.size and not other)
            if origin is None or _is_template(path):
                origin = self._lines.quoted_in(data, whole=bool(origin or known))
                origin = origin or (None if is_append else self._copied(path, data))
                if origin and self.hidden_from(commit.agent, origin):
                    origin = None
            if origin and not self.adds_nothing(old.digest, data):
                is_quote = is_append or bool(self._lines.quoted_in(data, whole=True) and not self._copied(path, data))
                yield path, Copy(origin, True, is_quote)
            elif known and not (origin or is_append):
                yield path, known._replace(is_present=False)

    def _copied(self, path: bytes, data: bytes) -> bytes | None:
        origin = self._lines.origin_of(data)
        return None if origin and _is_template(path) and not self._lines.is_exact(data) else origin

    def _is_hidden(self, path: bytes) -> bool:
        return any(scope.conceals(path) for scope in self.scopes().values())

    def _note(self, copies: Iterable[tuple[bytes, Copy]]) -> None:
        undeclared = {path: copy for path, copy in copies if self.declared(path) is None}
        if new := {path: copy for path, copy in undeclared.items() if self._copies.get(path) != copy}:
            self._store.write(Batch(records=[(_KIND, path, msgspec.msgpack.encode(one)) for path, one in new.items()]))
            self._copies |= new


def _is_template(path: bytes) -> bool:
    return is_template(path.rpartition(b"/")[2])


def _just_written(
    secret: bytes, digest: bytes, recent: Iterable[tuple[File, Version]], now: float
) -> Iterator[tuple[bytes, Copy]]:
    for file, version in recent:
        if version.digest == digest and now - version.time < _TEMPORARY_SECONDS and not _is_template(file.path):
            yield file.path, Copy(secret, file.version is version)
