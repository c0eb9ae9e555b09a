"""A PostgreSQL server of the test's own, and the wire between it and one host."""

import contextlib
import os
import pwd
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import quote

import psycopg

from coordinator.store.postgres.database import PostgresClient
from coordinator.store.postgres.queries import run_blocking

SOCKET = ".s.PGSQL.5432"


def programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = found[-1] if found else shutil.which("initdb")
    assert initdb, "PostgreSQL's server is missing; install the package postgresql"
    return Path(initdb).parent


def url_for(folder, user="ccsfs"):
    return f"postgresql://{user}@{quote(str(folder), safe='')}/postgres"


class Database:
    """It listens on a socket in its own folder, and on `addresses`. It refuses root, so root runs it as nobody."""

    def __init__(self, settings=("fsync=off",), addresses="", prefix=()):
        self.folder = Path(tempfile.mkdtemp(prefix="ccsfs-pg-"))
        self.data, self.url = self.folder / "data", url_for(self.folder)
        self._prefix, self._server = list(prefix), None
        self._settings = [*settings, f"listen_addresses={addresses}", f"unix_socket_directories={self.folder}"]
        self.as_user = []
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(self.folder, user.pw_uid, user.pw_gid)
            self.as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        self._run("initdb", "-U", "ccsfs", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync", self.data)
        rules = "local all guarded scram-sha-256\nlocal all all trust\nhost all all samenet trust\n"
        (self.data / "pg_hba.conf").write_text(rules)

    def _run(self, program, *arguments):
        command = [*self._prefix, *self.as_user, programs() / program, *arguments]
        done = subprocess.run(command, cwd="/", capture_output=True, text=True, env={"PATH": os.defpath})
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        options = " ".join(f"-c {setting}" for setting in self._settings)
        self._run("pg_ctl", "start", "-D", self.data, "-l", self.folder / "log", "-o", options)
        return self

    def stop(self, mode="immediate"):
        """An immediate stop is a crash."""
        if (self.data / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-D", self.data, "-m", mode)

    def setting(self, name, value):
        """For the sessions that are open too."""
        self.sql(f"ALTER SYSTEM SET {name} = {value}")
        self.sql("SELECT pg_reload_conf()")

    def sql(self, query, *parameters):
        with psycopg.connect(self.url, autocommit=True) as db:
            cursor = db.execute(query, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)


class BlockingClient(PostgresClient):
    def exchange(self, *arguments):
        return run_blocking(self.db, super().exchange(*arguments))

    def next_page(self, seen):
        return run_blocking(self.db, self.page(seen))


class Wire:
    """Passes bytes between a socket of its own and the database's, or loses them as a network would."""

    def __init__(self, database):
        self._folder, self._target = Path(tempfile.mkdtemp(prefix="ccsfs-wire-")), str(database.folder / SOCKET)
        self.url = url_for(self._folder)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._folder / SOCKET))
        self._listener.listen()
        self._ends = []
        self._is_cut = False
        self.loses = lambda data, is_request: False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                host = self._listener.accept()[0]
                threading.Thread(target=self._pass, args=[host], daemon=True).start()

    def _pass(self, host):
        with host, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError, ValueError):
            self._ends.append(host)
            if not self._is_cut:
                server.connect(self._target)
                while data := (source := select.select([host, server], [], [])[0][0]).recv(1 << 20):
                    if not self.loses(data, source is host):
                        (server if source is host else host).sendall(data)

    def cut(self):
        """Connections end, and new ones fail at once."""
        self._is_cut = True
        while self._ends:
            with contextlib.suppress(OSError):
                self._ends.pop().shutdown(socket.SHUT_RDWR)

    def reopen(self):
        self._is_cut = False

    def mend(self):
        self.cut()
        self._is_cut, self.loses = False, lambda data, is_request: False

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        shutil.rmtree(self._folder)
