"""A connection to PostgreSQL, whose failures are `Unreachable` and never quote a password."""

import contextlib
import errno
import os
import socket
from collections.abc import Iterator
from importlib import resources
from typing import Any, Final

import psycopg
from psycopg.conninfo import conninfo_to_dict

from coordinator.store.interface import Unreachable

FORMAT: Final = 1

UPGRADE: Final = "use the same release of ccsfs on every host"

_SCHEMA = (resources.files("coordinator.store") / "schema" / "postgres.sql").read_bytes()
_SCHEMA_LOCK = 0x6363736673
# What libpq's conventions leave open: a dead peer is noticed within seconds, on both ends.
_DEFAULTS = {
    "fallback_application_name": "ccsfs",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "keepalives_count": "3",
}
_SESSION = """
    SET default_transaction_isolation = 'read committed'; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '8s'; SET idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_POOLER_TRIALS = 3
_POOLED = (
    "a pooler in transaction mode, such as PgBouncer, keeps no notifications or locks for a client; "
    "name the server itself, or a pool in session mode"
)
_CAUSES = {
    "25006": (errno.EROFS, "the database is read-only"),
    "42501": (errno.EACCES, None),
    "53100": (errno.ENOSPC, "the database's disk is full"),
}


class DatabaseAddress:
    def __init__(self, url: str, base: str = "/") -> None:
        try:
            self._parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, UnicodeError):
            self._parts = {"host": "@"}
        # libpq's complaints quote the URL, and an unescaped / or @ turns a piece of the password into a host or port.
        places = [self._parts.get(name, "") for name in ("host", "port", "dbname")]
        if any("@" in place for place in places) or not set(places[1]) <= set("0123456789,"):
            message = "the store's URL cannot be read; write postgresql://USER@HOST/DATABASE, with %40 for @, %2F for /"
            raise Unreachable(message, errno.EINVAL)
        for name in "sslrootcert", "sslcert", "sslkey", "sslcrl", "passfile":  # The daemon leaves its folder.
            if self._parts.get(name, "system") not in ("system", ""):
                self._parts[name] = os.path.join(base, self._parts[name])
        self._keeps_sessions = False  # Once that is known.

    def __repr__(self) -> str:
        user, host, port, database = (self._parts.get(name, "") for name in ("user", "host", "port", "dbname"))
        return f"postgresql://{user and user + '@'}{host.replace('/', '%2F')}{port and ':' + port}/{database}"

    @contextlib.contextmanager
    def failures(self) -> Iterator[None]:
        """Once the URL has been read, no message quotes a password. To blank its letters out would give it away."""
        try:
            yield
        except psycopg.Error as problem:
            message = " ".join((problem.diag.message_primary or str(problem).partition("\n")[0]).split())
            code, cause = _CAUSES.get(problem.sqlstate or "", (errno.EIO, message.removeprefix("connection failed: ")))
            raise Unreachable(cause or message, code) from None

    def connect(self) -> psycopg.Connection[Any]:
        """Makes the schema in a database that has none."""
        with self.failures(), contextlib.ExitStack() as on_failure:
            db = on_failure.enter_context(self._open())
            if not self._keeps_sessions and self._shares_sessions(db):
                raise Unreachable(_POOLED, errno.EPROTO)
            self._keeps_sessions = True
            db.execute(_SESSION, prepare=False)
            if _format(db) is None:
                db.execute("SELECT pg_advisory_lock(%s)", (_SCHEMA_LOCK,))
                if _format(db) is None:
                    db.execute(_SCHEMA, prepare=False)
                db.execute("SELECT pg_advisory_unlock(%s)", (_SCHEMA_LOCK,))
            if (found := _format(db)) != FORMAT:
                raise Unreachable(
                    f"the database has format {found} and this ccsfs knows {FORMAT}; {UPGRADE}", errno.EPROTO
                )
            on_failure.pop_all()
            return db

    def _open(self) -> psycopg.Connection[Any]:
        """In UTF-8 whatever the database has: from one in SQL_ASCII, psycopg would give text as bytes."""
        patience = {} if "PGCONNECT_TIMEOUT" in os.environ else {"connect_timeout": "3"}
        parts: dict[str, Any] = _DEFAULTS | patience | self._parts | {"client_encoding": "UTF8"}
        return psycopg.connect(autocommit=True, prepare_threshold=1, **parts)

    def _shares_sessions(self, db: psycopg.Connection[Any]) -> bool:
        """Does a pooler lend the session to others between transactions? This leaves no trace in the session."""
        if (own := _server_pid(db)) == db.info.backend_pid:  # A pooler makes that number up.
            return False
        with self._open() as other:
            for _ in range(_POOLER_TRIALS):
                with other.transaction():
                    if _server_pid(other) == own or _server_pid(db) != own:
                        return True
        return False


def _server_pid(db: psycopg.Connection[Any]) -> int:
    return int(db.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0])


def _format(db: psycopg.Connection[Any]) -> int | None:
    if not db.execute("SELECT FROM pg_tables WHERE schemaname = 'ccsfs' AND tablename = 'format'").rowcount:
        return None
    return int(db.execute("SELECT coalesce(max(number), 0) FROM ccsfs.format").fetchall()[0][0])


def hang_up(db: psycopg.Connection[Any]) -> None:
    """From any thread. The one that waits for an answer gets an error."""
    with contextlib.suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(db.fileno())) as channel:
        channel.shutdown(socket.SHUT_RDWR)
