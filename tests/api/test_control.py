import contextlib
import json
import os
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from seccomp import denying

from ccsfs.base import retry, state_paths
from ccsfs.daemon.assembly import assemble
from ccsfs.engine.refusals import Draft
from ccsfs.fuse.control import ControlTree
from ccsfs.server import http
from ccsfs.server.socket import MOST_CONNECTIONS
from ccsfs.workspace.backing import Backing
from ccsfs.workspace.settings import LiveSettings
from coordinator.rules.model import Act, Reason
from coordinator.store.sqlite.database import SqliteStore


def connect(workspace):
    folder_fd = os.open(workspace.state_folder, os.O_PATH)
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(f"/proc/self/fd/{folder_fd}/{state_paths.SOCKET}")
    os.close(folder_fd)
    return connection


def request(line, body=b"", length=None):
    return b"%s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (line, length or len(body), body)


def ask(workspace, data):
    with connect(workspace) as connection:
        connection.sendall(data)
        answer = b""
        while not answer.endswith(b"}\n"):
            answer += (more := connection.recv(1 << 16))
            assert more
    head, _, body = answer.partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


@pytest.fixture
def alice(workspace):
    """A shell whose save of plan.md has just been refused."""
    shell = workspace.mount({"plan.md": "first\n"}).shell("alice")
    shell.run("cat plan.md")
    workspace.put({"plan.md": "secret\n"})
    shell.fails("echo mine > plan.md")
    return shell


def test_bad_requests_get_an_error_each(workspace):
    workspace.mount({"plan.md": "first\n"})
    (workspace.outside / "file").write_text("outside")
    (workspace.disk / "out").symlink_to(workspace.outside)
    cases = [
        (b"\0\xff nonsense\r\n\r\n", 400),
        (b"GET /" + b"x" * (http.MOST_HEAD_BYTES + 8192), 431),
        (request(b"GET /nothing"), 404),
        (request(b"PUT /status"), 405),
        (request(b"GET /status?colour=red"), 400),
        (request(b"GET /status?limit=-1"), 400),
        (request(b"GET /status?path=" + b"x" * 300), 400),
        (request(b"GET /reacquire"), 400),
        (request(b"GET /reacquire?path=out/file"), 404),
        *((request(b"GET /status?path=" + path), 400) for path in (b"a/../..", b"/etc", b"./.ccsfs/why", b"a%00")),
        *((request(b"POST /reacquire", body), 400) for body in (b"[]", b"{", b"[" * 5000, b'{"path": 1}')),
        (request(b"POST /reacquire", rb'{"path": "\ud800", "digest": ""}'), 400),
        (request(b"POST /reacquire", b'{"path": "plan.md", "digest": "00"}'), 409),
        (request(b"POST /reacquire", length=http.MOST_BODY_BYTES + 1), 413),
    ]
    for data, expected in cases:
        status, answer = ask(workspace, data)
        assert (status, list(answer)) == (expected, ["error"]), data[:80]
    assert ask(workspace, request(b"GET /status"))[0] == 200


def test_clients_that_stall_vanish_or_never_read_hold_up_nobody(workspace):
    workspace.mount({"big.txt": "line\n" * 1_000_000})
    with contextlib.ExitStack() as stack:
        for _ in range(MOST_CONNECTIONS + 10):
            stack.enter_context(connect(workspace)).sendall(b"GET /sta")
        stack.enter_context(connect(workspace)).sendall(request(b"GET /reacquire?path=big.txt"))
        with connect(workspace) as vanishing:
            vanishing.sendall(request(b"GET /status"))
        assert "1 grant" in workspace.shell().run("head -1 big.txt; ccsfs status")
        workspace.stop()


def test_the_socket_is_private_replaced_after_a_crash_and_found_without_environment(workspace):
    workspace.environment["XDG_STATE_HOME"] += "-long" * 30
    workspace.mount().kill()
    workspace.remount()
    [path] = workspace.root.glob(f"state*/ccsfs/*/{state_paths.SOCKET}")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "The whole file" in workspace.shell().run('echo x > ../folder/x; env -i "$(command -v ccsfs)" reacquire x')
    workspace.stop()
    assert not path.exists()


def test_the_folder_is_unlisted_and_read_only(workspace):
    shell = workspace.mount({"a": "a"}).shell()
    assert shell.run("ls -A") == "a\n"
    assert {"inbox", "socket", "status", "status.json", "why", "why.json"} <= set(shell.run("ls -A .ccsfs").split())
    assert "ls:" not in shell.run("ls -la .ccsfs")
    for change in "echo >", "echo >>", "rm", "chmod 777", "mv a", "ln -f a":
        shell.fails(f"{change} .ccsfs/why")
    for change in "touch .ccsfs/new", "mkdir .ccsfs/new", "rmdir .ccsfs", "mv .ccsfs b", "cat .ccsfs/nothing":
        shell.fails(change)


def test_each_opener_reads_its_own_report(workspace, alice):
    assert "Your save of plan.md" in alice.run("cat .ccsfs/why")
    assert "the latest is alice's" in workspace.shell("bob").run("cat .ccsfs/why")
    assert "alice (you)" in alice.run("cat .ccsfs/status")
    assert json.loads(alice.run("cat '.ccsfs/status.json?path=plan.md'"))["file"]["version"] == 2
    assert alice.run("cat '.ccsfs/why?path=..'").startswith("ccsfs: the path must")


def test_commands_fall_back_on_the_files(workspace, alice):
    (workspace.state_folder / state_paths.SOCKET).unlink()
    ccsfs = f"{denying('pipe2')} ccsfs"
    assert "-first\n+secret\n" in alice.run(f"{ccsfs} why plan.md")
    assert "Class: guarded" in alice.run(f"{ccsfs} status plan.md")
    assert alice.attempt(f"{ccsfs} status .ccsfs").code == 2
    assert "out of reach" in alice.fails(f"{ccsfs} reacquire plan.md")


def test_the_commands_import_nothing_heavy():
    code = "import sys, ccsfs.cli.status, ccsfs.cli.why, ccsfs.cli.reacquire; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"trio", "pyfuse3", "h11", "rich", "msgspec", "coordinator"} & set(modules)


def test_the_commands_of_every_step_do_without_typing():
    names = ["status", "why", "run", "hook", "claim", "release", "gate", "txn", "support.parser"]
    code = f"import sys, ccsfs.base.unguarded, {', '.join(f'ccsfs.cli.{name}' for name in names)}; print(*sys.modules)"
    command, root = [sys.executable, "-S", "-c", code], Path(__file__).parents[2]  # A .pth file may import it.
    assert "typing" not in subprocess.check_output(command, cwd=root, text=True).split()


async def test_other_users_get_no_content(tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    (folder / "plan.md").write_text("secret one\n")
    store = SqliteStore(str(tmp_path / "state.db"))
    backing = Backing(str(folder))
    with socket.socket(socket.AF_UNIX) as listener:
        router = assemble(
            backing,
            LiveSettings(backing),
            store,
            str(tmp_path / "mount"),
            str(tmp_path),
            listener,
        ).router
    parts = router.endpoints["POST", "/hook"].handler.__self__
    writer = parts._coordinator.agents.named("alice")
    parts._processes.agent = lambda _: writer
    writer.command = "echo secret"
    file = await retry.run(lambda: parts._inspector.inspect(b"plan.md"))
    parts._coordinator.views.read(writer, file, file.version, time.time())
    (folder / "plan.md").write_text("secret number two\n")
    (folder / "ccsfs.toml").write_text("secret = 1\n")
    await retry.run(lambda: parts._inspector.inspect(b"plan.md"))
    parts._judge._refusals.refuse(writer, file, Act.OVERWRITE, Reason.STALE, draft=Draft(b"secret draft"))
    tree = ControlTree(router, parts._processes, None, str(tmp_path), 0, None)

    async def read(name, user):
        context = SimpleNamespace(pid=1, uid=user)
        node_id = tree.lookup(0, name, context).st_ino
        return tree.read((await retry.run(lambda: tree.open(node_id, os.O_RDONLY, context))).fh, 0, 1 << 20)

    for name in b"why", b"why.json", b"status", b"status.json", b"status.json?path=plan.md":
        assert b"secret" in await read(name, os.geteuid())
        theirs = await read(name, os.geteuid() + 1)
        assert b"plan.md" in theirs and b"secret" not in theirs
    store.close()
    backing.close()
