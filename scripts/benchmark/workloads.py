"""The timed work. Each function runs in a process of its own that stands in the system's root.

It returns {"seconds": …} and whatever else is worth reporting. Checks are not timed, and the large ones read the
backing folder, so that they cost the daemon nothing.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace as Job

from benchmark import SCRIPTS, Failure, call, inputs
from benchmark.access import Files, access, library
from benchmark.figures import percentile

GUARDED = ("ccsfs", "agent-coherence")

_LOAD_MODULES = """
for (const folder of ["lodash", "lodash/fp"])
  for (const name of fs.readdirSync(`node_modules/${folder}`))
    if (name.endsWith(".js")) require(`${folder}/${name}`);
require("ramda");
Promise.all([import("lodash-es"), import("ramda")]).then(([lodash, ramda]) =>
  console.log(Object.keys(require.cache).length, lodash.sum([1, 2]), ramda.sum([3, 4])));
"""

clock = time.monotonic  # The same in every process.


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what}: expected {wanted!r:.200}, found {found!r:.200}")


def timed(*command, **settings) -> tuple[float, str]:
    started = clock()
    output = call(*command, **settings)
    return clock() - started, output


def on_disk(job: Job, name: str = "") -> Path:
    return Path(job.backing, job.folder, name)


def count_files(folder: Path) -> int:
    """Less the marks that fuse-overlayfs leaves in its upper layer."""
    return sum(not name.startswith(".wh.") for _, _, names in os.walk(folder) for name in names)


def small_read(job: Job) -> dict:
    read, path, text = Files().read, f"{job.folder}/small.py", inputs.small_text()
    started = clock()
    right = sum(read(path) == text for _ in range(job.count))
    seconds = clock() - started
    expect("right reads", right, job.count)
    return {"seconds": seconds / job.count}


def rewrite(job: Job) -> dict:
    files, path, text = access(job.system, job.root), f"{job.folder}/small.py", inputs.small_text()
    save = files.replace if job.by_rename else files.write
    started = clock()
    for edition in range(1, job.count + 1):
        expect("what was read", files.read(path), text)
        text = b"# %010d" % edition + text[12:]
        save(path, text)
    seconds = clock() - started
    expect("the file on disk", on_disk(job, "small.py").read_bytes(), inputs.small_text(job.count))
    return {"seconds": seconds / job.count}


def api_read(job: Job) -> dict:
    read, path, text = library(job.system, job.root).read, f"{job.folder}/small.py", inputs.small_text()
    read(path)  # It connects.
    started = clock()
    right = sum(read(path) == text for _ in range(job.count))
    seconds = clock() - started
    expect("right reads", right, job.count)
    return {"seconds": seconds / job.count}


def api_write_cas(job: Job) -> dict:
    files, path = library(job.system, job.root), f"{job.folder}/small.py"
    files.read(path)
    started = clock()
    for _ in range(job.count):
        files.write_cas(path, lambda text: b"# %010d" % (int(text[2:12]) + 1) + text[12:])
    seconds = clock() - started
    expect("the file on disk", on_disk(job, "small.py").read_bytes(), inputs.small_text(job.count))
    return {"seconds": seconds / job.count}


def api_publish(job: Job) -> dict:
    files, names, rest = library(job.system, job.root), ("a.py", "b.py", "c.py"), inputs.small_text()[12:]
    paths = [f"{job.folder}/{name}" for name in names]
    versions = {path: files.read_with_version(path)[1] for path in paths}
    started = clock()
    for edition in range(job.count):
        writes = {path: b"# %010d" % (3 * edition + place) + rest for place, path in enumerate(paths, 1)}
        versions = files.publish(writes, versions)
    seconds = clock() - started
    expect("the files on disk", [on_disk(job, name).read_bytes() for name in names], list(writes.values()))
    return {"seconds": seconds / job.count}


def coordinate(job: Job) -> dict:
    """A shell repeats `body`. It has read small.py, and a save under it adds one to counter.txt."""
    seconds, output = _shell_loop(job, job.body, "cat small.py >/dev/null")
    expect("the counter", on_disk(job, "counter.txt").read_text(), f"{job.count * job.adds}\n")
    expect("how often it was printed", output.count(inputs.small_text().decode()), job.count * job.prints)
    expect("claims left", json.loads(call("ccsfs", "status", "--json"))["claims"], [])
    return {"seconds": seconds}


def _counter(job: Job, content: bytes) -> int:
    """Without a guard, a reader may find the file empty or torn. That counts as 0."""
    if content.endswith(b"\n") and content[:-1].isdigit():
        return int(content)
    if job.system in GUARDED:
        raise Failure(f"a reader found the counter torn: {content!r}")
    return 0


def increment(job: Job) -> dict:
    """One of the workers of `contention`."""
    files, attempts = access(job.system, job.root), 0

    def add_one(content: bytes) -> bytes:
        nonlocal attempts
        attempts += 1
        return b"%d\n" % (_counter(job, content) + 1)

    print("ready", flush=True)
    sys.stdin.read()
    for _ in range(job.count):
        while not files.update(f"{job.folder}/counter.txt", add_one):
            pass
    return {"finished": clock(), "retries": attempts - job.count}


def contention(job: Job) -> dict:
    command = [sys.executable, "-m", "benchmark.workloads", json.dumps(vars(job) | {"work": "increment"})]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen(command, cwd=SCRIPTS, **pipes) for _ in range(job.workers)]
    for worker in workers:
        expect("a worker's greeting", worker.stdout.readline(), "ready\n")
    started = clock()
    for worker in workers:
        worker.stdin.close()
    expect("the workers' exit codes", {worker.wait() for worker in workers}, {0})
    ends = [json.load(worker.stdout) for worker in workers]
    commits = job.workers * job.count
    lost = commits - _counter(job, on_disk(job, "counter.txt").read_bytes())
    if job.system == "ccsfs":
        expect("increments lost", lost, 0)
    facts = {"commits": commits, "lost": lost}
    if job.system not in GUARDED:
        return facts
    times = [end["finished"] - started for end in ends]
    return facts | {"seconds": max(times), "first_seconds": min(times), "retries": max(end["retries"] for end in ends)}


def git_status(job: Job) -> dict:
    seconds, output = timed("git", "status", "--porcelain")
    expect("changes", output, "")
    return {"seconds": seconds}


def git_status_after_setup(job: Job) -> dict:
    if job.system == "ccsfs" and job.folder == "round-warm":
        call("ccsfs", "setup", "git")
    return {"seconds": sum(git_status(job)["seconds"] for _ in range(job.count)) / job.count}


def git_checkout(job: Job) -> dict:
    branch = "main" if call("git", "branch", "--show-current") == "other\n" else "other"
    seconds, _ = timed("git", "checkout", "-q", branch)
    expect("changes", call("git", "--no-optional-locks", "diff", "--name-only", branch, cwd=job.backing), "")
    return {"seconds": seconds}


def search(job: Job) -> dict:
    seconds, output = timed("rg", "--no-config", "-l", inputs.NEEDLE, ".")
    expect("files that match", len(output.splitlines()), len(range(0, job.files, inputs.NEEDLE_EVERY)))
    return {"seconds": seconds}


def find(job: Job) -> dict:
    seconds, output = timed("find", "src", "-type", "f")
    expect("files found", len(output.splitlines()), job.files)
    return {"seconds": seconds}


def untar(job: Job) -> dict:
    seconds, _ = timed("tar", "xf", job.source, "-C", job.folder)
    expect("files unpacked", count_files(on_disk(job, "src")), job.files)
    return {"seconds": seconds}


def remove(job: Job) -> dict:
    seconds, _ = timed("rm", "-rf", f"{job.folder}/{job.name}")
    expect("the folder is left", on_disk(job, job.name).is_dir(), False)
    return {"seconds": seconds}


def untar_and_remove(job: Job) -> dict:
    unpacking, removing = untar(job)["seconds"], remove(Job(**vars(job), name="src"))["seconds"]
    return {"seconds": unpacking + removing, "untar_seconds": unpacking, "rm_seconds": removing}


def _read_blocks(path: str | Path, mebibytes: int) -> float:
    block, buffer, right, seconds = inputs.large_block(), bytearray(1 << 20), 0, 0.0
    started = clock()
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            seconds += clock() - started
            right += size == len(block) and buffer == block
            started = clock()
    seconds += clock() - started
    expect("right blocks", right, mebibytes)
    return seconds


def large_write(job: Job) -> dict:
    block = inputs.large_block()
    started = clock()
    with open(f"{job.folder}/large.bin", "wb", buffering=0) as file:
        for _ in range(job.mebibytes):
            file.write(block)
    seconds = clock() - started
    _read_blocks(on_disk(job, "large.bin"), job.mebibytes)
    return {"seconds": seconds}


def large_read(job: Job) -> dict:
    return {"seconds": _read_blocks("large.bin", job.mebibytes)}


def _shell_loop(job: Job, body: str, first: str = "") -> tuple[float, str]:
    loop = f"for ((i = 1; i <= {job.count}; i++)); do {body}; done"
    script = f"set -e\n{first}\nstarted=$EPOCHREALTIME; {loop}; printf '\\n%s %s' $started $EPOCHREALTIME"
    output, _, times = call("bash", "-c", script, "bash", on_disk(job), cwd=job.folder).rpartition("\n")
    started, ended = map(float, times.split())
    return (ended - started) / job.count, output


def cat_loop(job: Job) -> dict:
    seconds, output = _shell_loop(job, "cat small.py")
    expect("the output", output, inputs.small_text().decode() * job.count)
    return {"seconds": seconds}


def sed_loop(job: Job) -> dict:
    seconds, _ = _shell_loop(job, """printf -v line '# %010d' $i; sed -i "1s/.*/$line/" small.py""")
    expect("the file on disk", on_disk(job, "small.py").read_bytes(), inputs.small_text(job.count))
    return {"seconds": seconds}


def command(job: Job) -> dict:
    """The shell is refused first, so that there is something to tell."""
    refusal = 'cat small.py >/dev/null; echo theirs >"$1/small.py"; if echo mine >small.py; then exit 9; fi'
    seconds, output = _shell_loop(job, f"ccsfs {job.words}", refusal if job.mentions else "")
    if job.mentions not in output:
        raise Failure(f"`ccsfs {job.words}` does not mention {job.mentions}: {output[:200]}")
    return {"seconds": seconds}


def hook(job: Job) -> dict:
    """Before and after a read, in turn. Then an edit of the file, which has changed since, must be denied."""

    def tell(event: str, tool: str) -> tuple[float, str]:
        given = {"file_path": os.path.abspath(f"{job.folder}/small.py")}
        message = {"hook_event_name": event, "session_id": job.folder, "tool_name": tool, "tool_input": given}
        command, started = ["ccsfs", "hook", "claude-code"], clock()
        done = subprocess.run(command, input=json.dumps(message), capture_output=True, text=True, check=True)
        return clock() - started, done.stdout

    Files().read(f"{job.folder}/small.py")
    seconds = sum(tell(("PreToolUse", "PostToolUse")[number % 2], "Read")[0] for number in range(job.count))
    on_disk(job, "small.py").write_bytes(inputs.small_text(1))
    expect("a stale write is denied", '"deny"' in tell("PreToolUse", "Write")[1], True)
    return {"seconds": seconds / job.count}


def edit(job: Job) -> dict:
    """Commits the last round's work. Then signs every tenth line of long.py, and adds a line to other files."""
    call("git", "commit", "--allow-empty", "-am", "Earlier", cwd=job.backing, env=os.environ | inputs.GIT_IDENTITY)
    files, mark = Files(), f"# {job.author}".encode()
    lines = files.read("long.py").splitlines()
    lines[::10] = [line.partition(b"  #")[0] + b"  " + mark for line in lines[::10]]
    files.write("long.py", b"\n".join([*lines, b""]))
    for path in inputs.tracked_sources(Path(job.backing, "src"))[: job.changed - 1]:
        name = str(path.relative_to(job.backing))
        files.write(name, mark + b"\n" + files.read(name))
    return {}


def own_work(job: Job) -> dict:
    """One command, on what `edit` has done."""
    agent, mark = ("--agent", job.author), f"# {job.author}"
    arguments, printed = {
        "status": ((), job.author),
        "diff": (agent, f"+value_0 = 0  {mark}"),
        "commit": ((*agent, "-m", "Work"), ""),
        "try": ((*agent, "--", "head", "-1", "long.py"), mark),
        "blame": (("long.py",), "value_1 = 1"),
        "undo": (agent, ""),
    }[job.verb]
    seconds, output = timed("ccsfs", job.verb, *arguments, env=os.environ | inputs.GIT_IDENTITY)
    expect(f"it prints {printed}", printed in output, True)
    changed = call("git", "--no-optional-locks", "diff", "--name-only", "HEAD", cwd=job.backing).splitlines()
    expect("uncommitted files", len(changed), 0 if job.verb in ("commit", "undo") else job.changed)
    expect("the work is there", mark in Path(job.backing, "long.py").read_text(), job.verb != "undo")
    return {"seconds": seconds}


def npm_ci(job: Job) -> dict:
    options = "--offline", "--ignore-scripts", "--no-audit", "--no-update-notifier", "--cache", f"{job.npm}/cache"
    seconds, _ = timed("npm", "ci", *options, cwd=job.folder)
    files = count_files(Path(job.npm, "project/node_modules"))
    expect("files installed", count_files(on_disk(job, "node_modules")), files)
    return {"seconds": seconds, "files": files}


def tsc(job: Job) -> dict:
    seconds, _ = timed("node_modules/.bin/tsc", "--outDir", f"dist/{job.folder}")
    expect("files compiled", count_files(Path(job.backing, "dist", job.folder)), count_files(Path(job.backing, "src")))
    return {"seconds": seconds}


def node_import(job: Job) -> dict:
    seconds, output = timed("node", "-e", _LOAD_MODULES)
    expect("the number of CommonJS modules, and two sums", output, "1404 3 7\n")
    return {"seconds": seconds}


def python_suite(job: Job) -> dict:
    # unittest fails when it cannot load what it is given.
    return {"seconds": timed(job.python, "-m", "unittest", "-q", job.tests, cwd=job.folder)[0]}


def c_build(job: Job) -> dict:
    seconds, _ = timed("make", "-j2", f"CFLAGS={job.flags} -fPIC", cwd=job.folder)
    expect("the library is whole", "LZ4_compress_HC" in call("nm", "-D", on_disk(job, "liblz4.so")), True)
    return {"seconds": seconds}


def pip_install(job: Job) -> dict:
    options = ("--no-index", "--no-deps", "--no-compile", "--ignore-installed", "--disable-pip-version-check")
    seconds, _ = timed(job.python, "-m", "pip", "install", *options, "--prefix", f"{job.folder}/.venv", *job.wheels)
    packages = next(on_disk(job, ".venv").glob("lib/*/site-packages"))
    names = [name for wheel in job.wheels for name in zipfile.ZipFile(wheel).namelist() if ".data/" not in name]
    expect("files missing", [name for name in names if not (packages / name).exists()], [])
    return {"seconds": seconds, "files": len(names)}


def git_clone(job: Job) -> dict:
    seconds, _ = timed("git", "clone", "-q", "--no-local", job.source, f"{job.folder}/clone")
    expect("changes", call("git", "--no-optional-locks", "status", "-s", "-uno", cwd=on_disk(job, "clone")), "")
    tracked = job.files - len(range(1, job.files, inputs.IGNORED_EVERY))
    expect("files checked out", count_files(on_disk(job, "clone/src")), tracked)
    return {"seconds": seconds}


def reads_under_load(job: Job) -> dict:
    """The other agent repeats its command until the time is over, and is then ended."""
    step = f"cp -r src {job.folder}/copy$((++i))" if job.copying else f"rg --no-config -l {inputs.NEEDLE} src"
    script = f"trap 'kill $!; wait; exit 0' TERM; echo; while true; do {step} >/dev/null & wait $! || exit; done"
    read, path, text, waits = Files().read, f"{job.folder}/small.py", inputs.small_text(), []
    with subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        ending = threading.Timer(job.seconds, other.send_signal, [signal.SIGTERM])
        ending.daemon = True
        ending.start()
        while ending.is_alive():
            started = clock()
            content = read(path)
            waits.append(clock() - started)
            expect("what was read", content, text)
            time.sleep(0.001)
    expect("the other agent's exit code", other.returncode, 0)
    return {"seconds": percentile(waits, 99), "reads": len(waits), "longest_seconds": max(waits)}


def first_read(job: Job) -> dict:
    started = clock()
    expect(".gitignore", Files().read(".gitignore").decode(), inputs.GITIGNORE)
    return {"seconds": job.mount_seconds + clock() - started}


def main(functions: dict) -> None:
    given = Job(**json.loads(sys.argv[1]))
    os.chdir(given.root)
    try:
        print(json.dumps(functions[given.work](given)))
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main(globals())
