"""An agent is somebody else's program: it gets no network but loopback, and nothing of the caller's environment."""

import os
import socket
import subprocess
import sys
from pathlib import Path

DUMMY_KEY = "not-a-key"


def is_isolated() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def enter() -> None:
    """Starts this script again in namespaces of its own. When it ends, so do all its processes and mounts."""
    if os.getpid() == 1 and is_isolated():
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        if worker := os.fork():  # Process 1 has to collect the orphans.
            while (ended := os.wait())[0] != worker:
                pass
            os._exit(os.waitstatus_to_exitcode(ended[1]))
        return
    if os.getpid() == 1:
        sys.exit("try-agents: the new network namespace has more than loopback, so no agent was started.")
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--net", "--pid", "--kill-child", "--mount-proc"]
    kept = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
    os.execvpe(unshare[0], [*unshare, sys.executable, *sys.argv], kept | {"LANG": "C.UTF-8"})


def search_path() -> str:
    return f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def environment(home: Path) -> dict[str, str]:
    """All that an agent inherits. There is none to be had outside the namespace."""
    if not is_isolated():
        sys.exit("try-agents: this network namespace has more than loopback, so no agent was started.")
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    (home / ".gitconfig").write_text("[user]\nname = Trial\nemail = trial@example.com\n")
    return {
        "HOME": str(home),
        "TMPDIR": str(home / "tmp"),
        "PATH": search_path(),
        "LANG": "C.UTF-8",
        "SHELL": "/bin/bash",
        "TERM": "dumb",
    }
