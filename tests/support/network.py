"""Hosts and their database, each in a network namespace of its own that reaches nothing else. It takes root."""

import contextlib
import os
import signal
import subprocess
import time

from database import Database
from harness import CCSFS, Workspace, wait_until

from ccsfs.client.connection import locate


class Namespace:
    def __init__(self):
        self._keeper = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        self.pid = self._keeper.pid
        wait_until(lambda: os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net"), 20)
        self.enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def ip(self, command):
        subprocess.run([*self.enter, "ip", *command.split()], check=True)

    def close(self):
        self._keeper.communicate()


class Site(Workspace):
    """One host, with one cable to the database."""

    def __init__(self, root, number, hub):
        self.name, self._hub, self._cable = f"h{number}", hub, f"to{number}"
        (root / self.name).mkdir()
        super().__init__(root / self.name)
        self.environment |= {
            "CCSFS_HOST": self.name,
            "CCSFS_STORE": f"postgresql://ccsfs@192.0.2.{4 * number + 1}/postgres",
        }
        self.namespace = Namespace()
        hub.ip(f"link add {self._cable} type veth peer name out netns {self.namespace.pid}")
        for end, cable, address in (hub, self._cable, 4 * number + 1), (self.namespace, "out", 4 * number + 2):
            end.ip(f"address add 192.0.2.{address}/30 dev {cable}")
            end.ip(f"link set {cable} up")

    def plug(self, is_in):
        self._hub.ip(f"link set {self._cable} {'up' if is_in else 'down'}")

    def start(self):
        command = [*self.namespace.enter, CCSFS, "mount", self.folder, self.mountpoint]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def restart(self):
        """After a kill of the keeper."""
        self.kill_daemons()
        while self.daemon_pids():
            time.sleep(0.02)
        self.start()

    def status(self):
        """This waits for the daemon. The client spares the start of a command."""
        with contextlib.closing(locate(str(self.mountpoint))[0]) as client:
            return client.get("/status", limit="10")

    def crash(self):
        """Kills the daemon alone, and returns when the next one serves."""
        os.kill(pid := self.status()["daemon"]["pid"], signal.SIGKILL)
        wait_until(lambda: not os.path.exists(f"/proc/{pid}"), 60)
        self.status()

    def shared(self):
        return self.status()["shared"]


@contextlib.contextmanager
def network(root, files, count=3):
    """Gives the database, which syncs its disk, and the mounted hosts. The first has imported `files`."""
    with contextlib.ExitStack() as stack:
        hub = stack.enter_context(contextlib.closing(Namespace()))
        sites = []
        for number in range(1, count + 1):
            sites.append(site := Site(root, number, hub))
            stack.callback(site.namespace.close)
            stack.callback(site.close)
        database = stack.enter_context(contextlib.closing(Database((), "0.0.0.0", hub.enter))).start()
        sites[0].put(files)
        for site in sites:
            site.start()
        yield database, sites
