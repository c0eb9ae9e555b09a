"""The steps that run git. Each takes the day and the worker whose turn it is."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from workdays import file_steps
from workdays.edits import marks
from workdays.ledger import ERROR, HALF_DONE, STOPPED
from workdays.office import DISK

OTHERS_WORK = "git would take another's work that it has had no look at"
UNSURE = "git would take another's work after a read that may have shown only a part"
SWEEPS = "its commit holds another's work"
SWITCHED = "another has switched the branch"

_REPAIR = "git rebase --abort; git merge --abort; rm -f .git/index.lock; git reset -q --hard; git stash clear"


def _git(day, worker, command, excuse=None, *, flips=frozenset(), optional=frozenset(), run=None, is_work=True):
    """If it succeeds, it must add or remove the marks of `flips`, and may those of `optional`."""
    ledger, office = day.ledger, day.office
    state, expected = office.git_state(), ledger.marks()
    ledger.note(worker, command)
    ledger.counts["git commands"] += 1
    result, meanwhile = run(command) if run else (worker.shell(command), (set(), set()))
    expected = (expected - meanwhile[0]) | meanwhile[1]
    faults = office.leftovers()
    if result.is_refused:
        ledger.refused(result, excuse() if callable(excuse) else excuse)
        faults += ["the index or a ref has changed"] * (office.git_state() != state and not run)
        faults += ["files have changed"] * (not _comes_to_hold(day, expected))
    elif result.code:
        ledger.note(worker, f"  fails: {' '.join(result.output.split())[-160:]}")
    if faults:
        ledger.report(HALF_DONE, f"{', '.join(faults)}, after:\n{result.output.strip()}")
        _repair(day)
    else:
        is_done = not result.code
        ledger.settle(worker, expected ^ flips if is_done else expected, optional if is_done else set(), is_work)
    return None if faults else result


def _comes_to_hold(day, expected):
    """ccsfs may take a command's changes back just after it has ended."""
    deadline = time.monotonic() + 1
    while day.ledger.marks(day.office.texts()) != expected:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _repair(day):
    """Everybody starts again from the last commit, so that one fault counts once."""
    day.person.shell(f"{'' if day.office.place == DISK else 'ccsfs run --force -- '}sh -c '{_REPAIR}'")
    day.ledger.texts = day.office.texts()
    day.ledger.forget_committed()
    for worker in day.workers:
        worker.memory.clear()


def _others_files(day, worker, paths):
    return [path for path in paths if day.ledger.writers[path] - {worker.author}]


def _tracked_changes(day):
    return [path for path, letters in day.ledger.forget_committed().items() if letters != "??"]


def _work_in(day, paths):
    """The marks by which those files differ from the last commit."""
    found = set()
    for path in set(paths) - {day.project.lock}:
        committed = day.office.git(f"show HEAD:{path} 2>/dev/null || true")
        found |= {(path, mark) for mark in marks(committed) ^ marks(day.ledger.texts.get(path))}
    return found


def _excuse_for_taking(day, worker, paths):
    for copies, excuse in (worker.looked, OTHERS_WORK), (worker.surely, UNSURE):
        if any(copies.get(path) != day.ledger.texts[path] for path in _others_files(day, worker, paths)):
            return excuse
    return None


def diff(day, worker, path=None):
    path = path or day.some_file()
    day.ledger.note(worker, f"git status; git diff HEAD {path}", path)
    output = worker.shell(f"git status --short; git diff HEAD -- {path}").output
    worker.notice(path, "".join(re.findall(r"(?m)^\+.*\n", output)))
    if marks("".join(re.findall(r"(?m)^-.*\n", output))) & marks(worker.memory.get(path)):
        worker.memory.pop(path)


def discard(day, worker):
    """Throws an attempt away. An agent that is refused leaves it at that. The person looks first."""
    ledger, changed = day.ledger, _tracked_changes(day)
    own = [path for path in changed if worker.author in ledger.writers[path] and path in day.editable()]
    if not own:
        return
    paths = [day.choose.choice(own)]
    command = day.choose.choice(["git restore -SW {}", "git checkout HEAD -- {}"]).format(*paths)
    if worker.is_person:
        diff(day, worker, *paths)
        worker.learn(*paths, ledger.texts[paths[0]], ledger.step, is_look=True)
    elif day.choose.random() < 0.25:
        command, paths = "git reset -q --hard", changed
    work = _work_in(day, paths)
    if unseen := ledger.unseen(worker, work):
        ledger.dishonest_steps.add(ledger.step)
    _git(day, worker, command, STOPPED if unseen else _excuse_for_taking(day, worker, paths), flips=work - unseen)
    for path in paths:
        worker.memory.pop(path, None)


def stash(day, worker):
    """Looks at the code without the changes: all of them, or after a refusal its own."""
    changed = _tracked_changes(day)
    own = sorted(set(changed) - set(_others_files(day, worker, changed)))
    for paths, command in (changed, "git stash -q"), (own, f"git stash -q -- {' '.join(own)}"):
        if not paths:
            return
        both = f"{command} && {{ rg -c total src >/dev/null; git stash pop -q; }}"
        result = _git(day, worker, both, _excuse_for_taking(day, worker, paths))
        if not (result and result.is_refused):
            return


def commit(day, worker, with_hooks=False):
    """An agent adds the files that it has changed, or all. After a refusal, or a hook's fixes, it tries again."""
    ledger, changed = day.ledger, day.ledger.forget_committed()
    paths = [path for path in changed if worker.author in ledger.writers[path]]
    if worker.is_person or day.choose.random() < 0.2:
        paths = list(changed)
    if not paths:
        return
    taken = paths + [path for path, letters in changed.items() if letters[0] not in " ?"]
    warned = set()

    def others_work():
        return {(path, author) for path in taken for author in ledger.writers[path] - {worker.author}}

    def excuse():
        """Each warning may come once. What somebody adds while the hooks run may be in this commit or the next."""
        if worker.is_person:
            return None
        if worker.author in day.switched_under and SWITCHED not in warned:
            warned.add(SWITCHED)
            return SWITCHED
        if others_work() - warned:
            warned.update(added)
            return SWEEPS
        return None

    run = (lambda command: _with_interlude(day, worker, command)) if with_hooks else None
    for _ in range(3):
        if not _git(day, worker, f"git add {' '.join(paths)}"):
            return
        added = others_work()
        result = _git(day, worker, f"git commit -q{'' if with_hooks else 'n'}m 'Step {ledger.step}'", excuse, run=run)
        if not result or not result.code:
            day.switched_under.discard(worker.author)
            break
    ledger.forget_committed()


def commit_with_hooks(day, worker):
    commit(day, worker, with_hooks=True)


def _with_interlude(day, worker, command):
    """Somebody else edits a file while the hooks run, which may then fail. Also gives the marks removed and added."""
    ledger, root = day.ledger, day.office.root
    before, removed, added = ledger.texts, set(), set()
    (root / "hold").touch()
    if day.choose.random() < 0.25:
        (root / "fail").touch()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(worker.shell, command)
        try:
            while not running.done() and not (root / "waiting").exists():
                time.sleep(0.01)
            if not running.done():
                peer = day.choose.choice([other for other in day.workers if other is not worker])
                ledger.texts, day.is_interlude = day.office.texts(), True
                during, path = ledger.marks(), day.some_file()
                file_steps.read(day, peer, path)
                file_steps.edit(day, peer, path)
                removed, added = during - ledger.marks(), ledger.marks() - during
                if removed or added:
                    before = before | {path: ledger.texts[path]}
        finally:
            ledger.texts, day.is_interlude = before, False
            (root / "hold").unlink()
    for name in "waiting", "fail":
        (root / name).unlink(missing_ok=True)
    return running.result(), (removed, added)


def pull(day, worker):
    """A colleague has pushed a change to the first line of a module."""
    office = day.office
    if office.branch() != "main":
        return switch(day, worker)
    path = day.some_file(day.project.modules)
    office.run("git pull -q", office.upstream)
    old, rest = (office.upstream / path).read_text().split("\n", 1)
    new = old.replace(*marks(old), day.project.mark("u"))
    (office.upstream / path).write_text(f"{new}\n{rest}")
    office.run("git commit -qam Revise && git push -q", office.upstream)
    day.incoming ^= {(path, mark) for mark in marks(old + new)}
    result = _git(day, worker, "git pull -q --rebase --autostash origin main", flips=day.incoming, is_work=False)
    if result and not result.code:
        day.incoming = set()
        if _git(day, worker, "git push -q origin main").code:
            day.ledger.report(ERROR, "the push failed")
    return None


def switch(day, worker):
    """To a new branch, or back to main, which then gets the branch's commits."""
    branch = day.office.branch()
    if branch == "main":
        _git(day, worker, f"git switch -qc topic-{day.ledger.step}")
    else:
        result = _git(day, worker, f"git switch -q main && git merge -q --ff-only {branch}")
        if result and result.code:  # Git will not carry the uncommitted changes there.
            _git(day, worker, f"git branch -f main {branch} && git switch -q main")
    day.switched_under = {other.author for other in day.workers if other is not worker}
