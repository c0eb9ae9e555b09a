"""Trees on a disk as plain data, and the commands about history as JSON."""

import json
import os
import stat


def snapshot(root):
    """{path: (mode, bytes)} for all but git's own files. A folder has None, and a symlink its target."""
    found, waiting = {}, [""]
    while waiting:
        folder = waiting.pop()
        for name in set(os.listdir(root / folder)) - {".git"}:
            path = os.path.join(folder, name)
            mode = os.lstat(root / path).st_mode
            if stat.S_ISDIR(mode):
                found[path] = mode, None
                waiting.append(path)
            elif stat.S_ISLNK(mode):
                found[path] = mode, os.fsencode(os.readlink(root / path))
            else:
                found[path] = mode, (root / path).read_bytes()
    return found


def numbered(count, **replaced):
    """Lines "1" to "count"; `l3="x"` puts "x" in the place of the third."""
    return "".join(f"{replaced.get(f'l{line}', line)}\n" for line in range(1, count + 1))


def ask(shell, command):
    return json.loads(shell.run(f"ccsfs {command} --json"))


def story(shell, arguments=""):
    """The log as (path, agent, action), oldest first."""
    versions = reversed(ask(shell, f"log {arguments}")["versions"])
    return [(version["path"], version["agent"], version["action"]) for version in versions]
