import random

from coordinator.rules.transactions import Lease, Precondition, State, Use, conflicts


def state(files, path):
    if path == b"":
        return State(2, names=frozenset(files))
    return State(1, files[path]) if path in files else State()


def program(seed, files):
    """Changes `files` in a way that depends on all that it uses. Returns its premises and its writes."""
    chance, premises, seen = random.Random(seed), [], []
    for path in chance.sample([b"", b"a", b"b", b"c"], 2):
        use = Use.LISTED if not path else chance.choice([Use.READ, Use.FOUND]) if path in files else Use.MISSING
        premises.append(Precondition(path, use))
        seen.append(sorted(files) if not path else files[path] if use is Use.READ else use)
    target = chance.choice([b"a", b"b", b"c"])
    value = random.Random(repr(seen)).choice([None, b"1", b"2", b"3"])
    return [*premises, Precondition(target, Use.WROTE)], target, value


def test_whatever_commits_could_have_run_at_its_commit():
    chance, files, running, outcomes = random.Random(7), {}, [], set()
    for seed in range(3000):
        running.append((seed, dict(files)))
        if len(running) > 3:
            seed, cut = running.pop(chance.randrange(4))
            premises, target, value = program(seed, cut)
            failed = conflicts(premises, lambda one, cut=cut: (state(cut, one.path), state(files, one.path)))
            outcomes |= {one.use for one in failed} or {None}
            assert not failed or cut != files
            if not failed:
                assert program(seed, files)[1:] == (target, value)
                files.pop(target, None)
                files.update({target: value} if value else {})
    assert outcomes == {None, Use.READ, Use.WROTE, Use.LISTED, Use.FOUND, Use.MISSING}


def test_a_lapsed_lease_stays_lapsed():
    lease = Lease(10, now=0)
    assert [lease.renew(now) for now in (9, 18, 29, 30)] == [True, True, False, False]
