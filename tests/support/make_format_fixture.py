"""Writes formats/N.db for the present format, through a mount. A released format's file is never made again."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from harness import Workspace

from ccsfs.workspace.processes import BOOT
from coordinator.store.formats import FORMAT
from coordinator.store.sqlite.database import SqliteStore


def work(workspace):
    alice, bob = workspace.shell("alice"), workspace.shell("bob")
    alice.run("cat plan; seq 200 > plan")
    bob.run("cat plan")
    alice.run("seq 201 > plan; echo one > log; echo two >> log; chmod 755 log; ln -s plan link")
    bob.fails("echo draft > plan.new; mv plan.new plan")
    alice.run("mkdir old; echo moved > old/a; mv old/a old/b; mv old new; echo gone > gone; rm gone")
    alice.run("echo secret > key; echo shared > one; echo shared > two; ccsfs purge key; ccsfs purge one")
    workspace.remount()
    workspace.shell("alice").run("echo raw > last; echo tail >> last")
    workspace.kill()


def main():
    with tempfile.TemporaryDirectory() as root, closing(Workspace(Path(root).resolve())) as workspace:
        work(workspace.mount({"plan": "found\n"}))
        database = workspace.state_folder / "state.db"
        SqliteStore(str(database)).close()
        with closing(sqlite3.connect(database, isolation_level=None)) as db:
            db.execute("UPDATE facts SET value = 'some boot' WHERE name = ?", (BOOT,))
            db.execute("VACUUM")
        assert root.encode() not in database.read_bytes()
        shutil.copyfile(database, Path(__file__).with_name("formats") / f"{FORMAT}.db")


if __name__ == "__main__":
    main()
