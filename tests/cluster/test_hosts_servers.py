"""Servers as people run them: with TLS, with few rights, read-only, and out of room."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest
from database import Database, url_for
from harness import wait_until
from hosts import HASTY, Cluster, draft

CERTIFY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"


@pytest.fixture(scope="module")
def database():
    """One of their own, since these tests change it for all."""
    with contextlib.closing(Database()) as made:
        yield made.start()


def refusal(host, *flags):
    done = host.try_to_mount(*flags)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def test_a_role_needs_only_a_schema_of_its_own(cluster):
    a, database = cluster.host(), cluster.database
    database.sql("DROP SCHEMA IF EXISTS ccsfs CASCADE; CREATE ROLE modest LOGIN")
    flags = "--store", url_for(database.folder, "modest")
    assert "permission denied for database postgres; use a role that owns the schema ccsfs" in refusal(a, *flags)
    database.sql("CREATE SCHEMA ccsfs AUTHORIZATION modest")
    a.mount({"f": "1\n"}, flags=flags).shell().run("cat f; echo 2 > f; ccsfs purge f")
    assert a.shared()["connected"]


def test_a_database_that_turns_read_only_is_one_outage_and_loses_nothing(cluster):
    a, database = cluster.host().join({"f": "1\n"}, patch=HASTY), cluster.database
    a.expect_in_log("cut off")
    alice = a.python("alice")
    alice.run("f = open('f', 'w'); f.write('2')")
    database.setting("default_transaction_read_only", "on")
    try:
        wait_until(lambda: database.sql("SHOW transaction_read_only") == [("on",)])
        assert alice.errno("f.close()") == "EIO" and "(the database is read-only)" in alice.stderr()
        assert alice.write("g", "new") == "EROFS"
        b = cluster.host()
        assert "is read-only; name the primary server" in refusal(b, *b.flags)
    finally:
        database.setting("default_transaction_read_only", "off")
    wait_until(lambda: a.shared()["connected"], 20)
    assert (alice.read("f"), draft(a, "f"), a.log().count("WARNING")) == ("1\n", ("cut off", "2"), 1)


def test_a_full_database_says_so_and_gets_the_rest_when_there_is_room(cluster):
    a, database, small = cluster.host(), cluster.database, cluster.database.folder / "small"
    a.expect_in_log("cut off")
    small.mkdir()
    options = f"size=4m,mode=700,uid={database.folder.stat().st_uid}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", small], check=True)
    try:
        database.sql(f"CREATE TABLESPACE small LOCATION '{small}'")
        database.sql("DROP SCHEMA IF EXISTS ccsfs CASCADE; ALTER ROLE ccsfs SET default_tablespace = small")
        (ballast := small / "ballast").write_bytes(bytes(3 << 20))
        a.put({"f": "1\n", "imported": os.urandom(1 << 20)})
        assert "the database's disk is full; make room" in refusal(a, *a.flags)
        ballast.unlink()
        alice = a.join(patch=HASTY).python("alice")
        with contextlib.suppress(OSError):
            ballast.write_bytes(bytes(4 << 20))
        text = os.urandom(1 << 14).hex()
        assert alice.write("f", text) == "EIO" and "(the database's disk is full)" in alice.stderr()
        assert (a.on_disk("f"), draft(a, "f")) == ("1\n", ("cut off", text))
        a.put({"foreign": (foreign := os.urandom(1 << 16))})
        wait_until(lambda: (shared := a.shared())["undecided"] and not shared["connected"], 20)
        ballast.unlink()
        wait_until(lambda: foreign in cluster.stored(), 20)
        assert (a.disk / "imported").read_bytes() in cluster.stored() and a.log().count("WARNING") <= 2
    finally:
        a.kill_daemons()
        database.sql("ALTER ROLE ccsfs RESET default_tablespace; DROP SCHEMA IF EXISTS ccsfs CASCADE")
        subprocess.run(["umount", "--lazy", small], check=True)


def test_tls_checks_the_server_and_carries_saves_of_many_records(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with contextlib.ExitStack() as stack:
        database = stack.enter_context(contextlib.closing(Database(("ssl=on", f"port={port}"), "127.0.0.1")))
        for name in "server", "other":
            command = f"{CERTIFY} -keyout {name}.key -out {name}.crt".split()
            subprocess.run(command, cwd=database.data, check=True, capture_output=True)
        shutil.chown(database.data / "server.key", database.folder.stat().st_uid)
        (database.data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 trust\n")
        cluster = Cluster(tmp_path.resolve(), database.start())
        a, b = cluster.host(), cluster.host()
        for host in a, b:
            stack.callback(host.wire.close)
            stack.callback(host.close)
        url = f"postgresql://ccsfs@localhost:{port}/postgres?hostaddr=127.0.0.1&sslmode="
        shutil.copy(database.data / "other.crt", a.root / "ca.crt")
        assert "certificate verify failed" in refusal(a, "--store", f"{url}verify-full&sslrootcert=ca.crt")
        shutil.copy(database.data / "server.crt", a.root / "ca.crt")
        assert a.try_to_mount("--store", f"{url}verify-full&sslrootcert=ca.crt").returncode == 0
        b.mount(flags=["--store", f"{url}require"])
        a.shell().run("for size in 1 8K 16K 1M; do head -c $size /dev/urandom > $size; done")
        cluster.assert_agreed()
        assert len(b.tree()) == 4 and not a.surprises_in_log() + b.surprises_in_log()


def test_a_database_in_sql_ascii_works(cluster):
    cluster.database.sql("CREATE DATABASE plain ENCODING 'SQL_ASCII' TEMPLATE template0")
    flags = "--store", cluster.database.url.removesuffix("postgres") + "plain", "--workspace", "größe"
    a, b = cluster.host().mount({"é": "1\n"}, flags=flags), cluster.host().mount(flags=flags)
    a.shell("zoë").run("cat é; echo 2 > é; mv é ü")
    b.gets("ü", "2\n")
    assert "zoë@" in b.shell().run("ccsfs log ü")


def test_a_pooler_is_refused_in_transaction_mode_and_works_in_session_mode(cluster):
    database, a = cluster.database, cluster.host()
    folder, modes = database.folder, ("transaction", "session")
    pools = "".join(f"{mode} = host={folder} dbname=postgres user=ccsfs pool_mode={mode}\n" for mode in modes)
    settings = f"[databases]\n{pools}[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\nauth_type = any\n"
    (folder / "pooler.ini").write_text(settings)
    url = database.url.removesuffix("postgres") + "{}?port=6432"
    with subprocess.Popen([*database.as_user, "/usr/sbin/pgbouncer", "-q", folder / "pooler.ini"]) as pooler:
        try:
            wait_until((folder / ".s.PGSQL.6432").exists, 20)
            for _ in range(2):  # The second time, the pool has idle sessions.
                assert "a pooler in transaction mode" in refusal(a, "--store", url.format("transaction"))
            a.mount({"f": "1\n"}, flags=("--store", url.format("session"), "--workspace", "pooled"))
            a.shell().run("cat f; echo 2 > f")
            assert a.shared()["connected"]
            a.stop()
        finally:
            pooler.terminate()
