"""The steps that read and change files. Each takes the day and the worker whose turn it is."""

import re

from workdays import edits
from workdays.edits import Edit, marks
from workdays.ledger import ERROR, STOPPED
from workdays.office import MOUNT
from workdays.projects import NOUNS, VERBS

STALE_VIEW = "its copy is of another version, though no line would be lost"
GLANCE = "it changes another's line after only a glance"
SAME_LINE = "it changes the one line of another's latest change, after a read that may have shown only a part"
HEARS_FIRST = "it is to hear first that other files which it read have changed"
PUT_ASIDE = "a commit's hooks are running"


def search(day, worker):
    pattern = f"{day.choose.choice(VERBS)}.*{day.choose.choice(NOUNS)}"
    day.ledger.note(worker, f"search for {pattern}")
    for path, line in re.findall(r"(?m)^\./(\S+?):\d+:(.*)", worker.search(pattern).output):
        worker.notice(path, line)


def read(day, worker, path=None, after_refusal=False):
    path = path or day.some_file()
    tool, result, is_look = worker.read(path, after_refusal)
    day.ledger.note(worker, f"read {path} ({tool})", path)
    if result.code:
        day.ledger.report(ERROR, result.output, path)
    else:
        is_sure = tool != "sed -n" and (tool, day.office.place) != ("read tool", MOUNT)
        worker.learn(path, result.output, day.ledger.step, is_look, is_sure)


def read_part(day, worker, path=None):
    path = path or day.some_file()
    first = day.choose.randint(1, day.ledger.texts[path].count("\n") or 1)
    tool, result = worker.read_part(path, first, 12)
    day.ledger.note(worker, f"read 12 lines of {path} ({tool})", path)
    worker.notice(path, result.output)
    return result.output


def edit(day, worker, path=None):
    """Replaces text that it remembers, or that it has just found."""
    path = path or day.some_file()
    if path not in worker.memory and not worker.is_person and day.choose.random() < 0.5:
        _change(day, worker, path, is_whole=False, text=read_part(day, worker, path))
    else:
        _change(day, worker, path, is_whole=worker.is_person)


def save(day, worker):
    """Saves a whole file from what it remembers."""
    _change(day, worker, day.some_file(worker.memory), is_whole=True)


def create(day, worker):
    path, text = f"src/new_{day.ledger.step}{day.project.suffix}", day.project.module()
    day.ledger.note(worker, f"create {path}", path)
    if not _conclude(day, worker, path, Edit("", text), worker.save(path, text), None):
        worker.learn(path, text, day.ledger.step, is_look=True)


def _change(day, worker, path, is_whole, text=None):
    if text is None and path not in worker.memory:
        read(day, worker, path)
    result = _attempt(day, worker, path, is_whole, text or worker.memory.get(path, ""))
    if result and not day.is_interlude:
        if advice := re.search(r"`(ccsfs reacquire \S+)`", result.output + result.told):
            day.ledger.note(worker, advice[1], path)
            worker.shell(advice[1])
        read(day, worker, path, result.is_refused)
        _attempt(day, worker, path, is_whole, worker.memory.get(path, ""))


def _attempt(day, worker, path, is_whole, text):
    """Returns the result if the change did not land."""
    ledger, present = day.ledger, day.ledger.texts.get(path)
    if not (change := edits.invent(day.choose, day.project, path, text)):
        return None
    excuse = None
    if is_whole and marks(text) != marks(present):
        excuse = STOPPED
        ledger.dishonest_steps.add(ledger.step)
    elif day.is_interlude:
        excuse = PUT_ASIDE
    elif is_whole and worker.known.get(path) != present:
        excuse = STALE_VIEW
    elif any(mark in ledger.changes and ledger.changes[mark].author != worker.author for mark in change.removed):
        if change.removed - worker.looked_marks:
            excuse = GLANCE
        elif change.removed - marks(worker.surely.get(path)) and _is_latest_change(day, worker, path, change.removed):
            excuse = SAME_LINE
    ledger.note(worker, f"{'save' if is_whole else 'edit'} {path} {change}", path)
    result = worker.save(path, change.applied_to(text)) if is_whole else worker.edit(path, change)
    return _conclude(day, worker, path, change, result, excuse)


def _is_latest_change(day, worker, path, removed):
    """Has no other worker added any line of the file along with these, or after them?"""
    changes = day.ledger.changes
    since = min(changes[mark].step for mark in removed & changes.keys())
    others = (changes[mark] for mark in (marks(day.ledger.texts[path]) - removed) & changes.keys())
    return not any(one.step >= since and not one.author.startswith(worker.name) for one in others)


def _conclude(day, worker, path, change, result, excuse):
    ledger, expected = day.ledger, day.ledger.marks()
    if result.was_put_off:
        ledger.intended[HEARS_FIRST] += 1
    if result.is_refused:
        ledger.refused(result, excuse, path)
    elif result.code:
        ledger.note(worker, f"  fails: {result.output.strip()[:100]}", path)
    else:
        expected -= {(path, mark) for mark in change.removed}
        expected |= {(path, mark) for mark in change.added}
        ledger.counts["saves"] += 1
        worker.shown |= change.added
        if path in worker.memory:
            worker.memory[path] = change.applied_to(worker.memory[path])
    ledger.settle(worker, expected)
    return result if result.is_refused or result.code else None


def _run(day, worker, command, path=None, adds=frozenset()):
    """A command that has every right to succeed."""
    day.ledger.note(worker, command, path)
    result = worker.shell(command)
    if result.is_refused:
        day.ledger.refused(result, None, path)
    elif result.code:
        day.ledger.report(ERROR, result.output[-1000:], path)
    day.ledger.settle(worker, day.ledger.marks() | (set() if result.code else adds))


def test(day, worker):
    _run(day, worker, day.project.test)


def reformat(day, worker):
    path = day.some_file()
    if day.choose.random() < 0.5 or not path.startswith("src/"):
        _run(day, worker, f"{day.project.format} src")
    else:
        _run(day, worker, f"{day.project.format} {path}", path)


def install(day, worker):
    name, manifest = day.project.mark("u"), day.project.manifest
    _run(day, worker, day.project.install(day.office.packages, name), manifest, {(manifest, name)})


def restart(day, worker):
    """The agent ends. It comes back with what it remembers, or as a new conversation."""
    if not worker.is_person:
        resumes = day.choose.random() < 0.7
        day.ledger.note(worker, "end, and resume" if resumes else "end, and start afresh")
        worker.start(resumes)
