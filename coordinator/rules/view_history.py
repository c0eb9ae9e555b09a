"""What a view keeps of its holder's earlier ones: its looks, its run of writes, and the versions it may save from."""

from coordinator import tuning
from coordinator.rules.model import ABSENT, LONG_AGO, NEVER, View


def has_the_change(view: View, now: float) -> bool:
    return now - view.looked >= tuning.REAL_LOOK_SECONDS


def own_look(view: View, now: float) -> bytes | None:
    return view.digest if now >= view.look_due else view.own_look


def builds_on(view: View, earlier: View) -> bool:
    """Did `view` come of writes on top of the very version of `earlier`?"""
    return view.base is not None and (view.base[0] == earlier.digest or view.base[1] < earlier.number <= view.number)


def digests_seen(view: View, now: float) -> tuple[bytes, ...]:
    own = (view.digest,) if view.digest != ABSENT else ()
    return own if has_the_change(view, now) else trimmed(view.older + own)


def trimmed(digests: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """Keeps the first, which it knew best, and the latest."""
    digests = tuple(dict.fromkeys(digests))
    return digests if len(digests) <= tuning.OLDER_VERSIONS else digests[:1] + digests[1 - tuning.OLDER_VERSIONS :]


def succeed(view: View, earlier: View) -> None:
    """Lets `view` take the place of its holder's earlier one."""
    view.shown = view.shown or earlier.shown
    view.known = view.known or earlier.known
    view.sure_look = view.sure_look or earlier.sure_look
    view.reacquired_at = max(view.reacquired_at, earlier.reacquired_at)
    earlier.own_look = own_look(earlier, view.at)
    if earlier.digest == view.digest:
        _renew(view, earlier)
    else:
        _follow(view, earlier)
    if view.digest not in (view.look, view.own_look):
        view.look, view.own_look = earlier.look or view.look, earlier.own_look or view.own_look
    elif view.look is None:
        view.look = earlier.look


def _renew(view: View, earlier: View) -> None:
    """Both are of the same content."""
    view.look_due = min(view.look_due, earlier.look_due)
    view.base = _joined_base(view, earlier) if view.number >= earlier.number else earlier.base
    view.number, view.at = max(view.number, earlier.number), max(view.at, earlier.at)
    view.looked = min(view.looked, earlier.looked)
    view.in_person = view.in_person or earlier.in_person
    view.buffer = view.buffer or earlier.buffer
    view.older = earlier.older or view.older
    if not view.in_person or not view.is_read:
        view.second_buffer = view.second_buffer or earlier.second_buffer
    view.is_read_twice = view.is_read and earlier.is_read and earlier.is_read_twice


def _follow(view: View, earlier: View) -> None:
    """They are of different contents, so `view` remembers what the holder may still save from."""
    view.buffer = view.buffer or earlier.buffer
    if builds_on(view, earlier):
        view.base, is_unread = _joined_base(view, earlier), view.by_git and earlier.shown and not view.reacquired
        view.by_git = view.by_git or (earlier.by_git and earlier.digest not in (earlier.look, earlier.own_look))
        if not view.by_git:  # Its own writes on top of what it has looked at leave nothing unread.
            view.look = view.digest if earlier.look == earlier.digest else view.look
            view.own_look = view.digest if earlier.own_look == earlier.digest else view.own_look
        if is_unread:  # Git may have brought a change from elsewhere.
            view.looked, view.older = NEVER, trimmed(digests_seen(earlier, view.at) + view.older)
        elif has_the_change(earlier, view.at):
            view.looked, view.older = LONG_AGO, ()
        else:
            view.older = trimmed(earlier.older + view.older)
            if view.older and view.base and not view.reacquired:
                view.looked = NEVER  # An edit tool has changed a part, and the rest is as unseen as it was.
    elif not view.reacquired:
        view.older = trimmed(digests_seen(earlier, view.at) + view.older)


def _joined_base(view: View, earlier: View) -> tuple[bytes, int] | None:
    """The start of a run of writes that `view` continues. Its numbers leave out what others wrote and reverted."""
    if earlier.base is None:
        return view.base
    resumed = view.base[1] if view.base else view.number
    return earlier.base if resumed <= earlier.number else (earlier.base[0], resumed)
