"""Who has seen what. `view_updates` changes the views, and these functions ask them.

1. A process is judged by its own view; without one, by its nearest ancestor's, unless a farther ancestor has since
   written the file in person.
2. When a process ends, its views pass to its parent, and last a day there. Init keeps none.
3. A scan passes up only what it wrote, and the time of its reads. What any other child read is a glance for its parent,
   unless the child showed it whole.
4. A child's view does not replace that of a parent that holds the file in a buffer, unless the child wrote on top of
   that very version or the parent was refused. If an editor runs a formatter on a newer version, it has not seen that.
5. A version written after a command began is unseen to it, if the ancestor's view of it comes only from a sibling.
6. A name is the root of a tree of its own (see `Agents.start`).
7. A known agent may have resumed the conversation of a run that has ended, and save from what that one saw last.
"""

from coordinator import tuning
from coordinator.rules import ages, view_history
from coordinator.rules.agents import GITS, Agent, Role
from coordinator.rules.model import ABSENT, HELD, EndedRun, File, Refusal, Version, View


def held(agent: Agent, file: File) -> list[tuple[Agent, View]]:
    """The views of `agent` and of its running ancestors, the nearest first, each with its holder."""
    found: list[tuple[Agent, View]] = []
    holder: Agent | None = agent
    while holder and len(found) < len(file.views):  # Mostly there is none, or only its own.
        if holder in file.views and not holder.ended:
            found.append((holder, file.views[holder]))
        holder = holder.parent
    return found


def judged_by(agent: Agent, file: File, now: float) -> tuple[Agent, View] | None:
    """The view that counts for `agent`, and who holds it (rule 1)."""
    found: tuple[Agent, View] | None = None
    for holder, view in held(agent, file):
        if has_expired(view, now):
            continue
        if holder is agent and agent.role is not Role.PROMPT:
            return holder, view
        if holder.role is Role.CONVERSATION:  # What its process has written since may be another's work.
            return found if found and found[1].number >= view.number else (holder, view)
        if found is None or (view.in_person and view.base and view.number > found[1].number):
            found = holder, view
    return found


def is_of_temporary(view: View) -> bool:
    """Did its holder make the file, and remove it again?"""
    return view.digest == ABSENT and view.base is not None and view.base[0] == ABSENT


def has_expired(view: View, now: float) -> bool:
    if view.digest == ABSENT and is_of_temporary(view):  # There is no end to the names of those.
        return ages.is_older(view.at, now, tuning.TEMPORARY_SECONDS)
    return not view.in_person and not view.buffer and ages.is_older(view.at, now, tuning.PASSED_UP_SECONDS)


def is_siblings_view(agent: Agent, file: File, holder: Agent, view: View) -> bool:
    """Is this fresh view the work of a parallel worker, which `agent` cannot have known (rule 5)?"""
    version = file.version
    if holder is agent or view.number != version.number or version.moment.precedes(agent.command_start(holder)):
        return False
    return not any(other.in_person and other.digest == version.digest for _, other in held(agent, file))


def lacks_only_own_appends(agent: Agent, file: File, holder: Agent, view: View) -> bool:
    """Parallel workers that append do not see each other's lines, but once they have ended all are `holder`'s."""
    version, growth = file.version, file.version.growth
    if growth is None or not (growth.base_digest in (None, view.digest) or view.number > growth.base_number):
        return False
    if holder is not agent and not version.moment.precedes(agent.command_start(holder)):
        return False
    return all(number < view.number or (by and by.heir() is holder) for by, number in growth.last_by.items())


def was_ever_shown(agent: Agent, file: File) -> bool:
    """Could `agent` know any of the file's content? It has not read a file just because git or a formatter wrote it."""
    return any(view.shown for _, view in held(agent, file)) or may_have_forgotten(agent, file)


def is_dispensable(file: File) -> bool:
    """Was none of its views' holders ever shown it? Then the rule on current work guards it nearly as well."""
    return not any(view.shown or view.in_person or view.older for view in file.views.values())


def may_have_forgotten(agent: Agent, file: File) -> bool:
    """Could a view that was dropped for want of room be of an older version than the present one?"""
    for holder in agent.lineage():
        if holder in file.views:
            break
        if holder.forgot_since and holder.forgot_since <= file.version.time:
            return True
    return False


def last_refusal(agent: Agent, file: File) -> Refusal | None:
    for holder in agent.lineage() if file.was_refused else ():
        if refusal := holder.refusals.get(file):
            return refusal
    return None


def refusal_to_answer(agent: Agent, file: File) -> Refusal | None:
    """Its last, if that asks it to read the file and redo an edit. A git command has no edit to redo."""
    refusal = last_refusal(agent, file)
    return None if refusal is None or refusal.reason in HELD or refusal.agent.role in GITS else refusal


def possible_bases(file: File, holder: Agent, view: View, now: float) -> tuple[bytes, ...]:
    """The earlier versions that a save may have been made from; none if it has the change itself."""
    if view_history.has_the_change(view, now):
        return ()
    older = view.older
    if not view.buffer and holder.parent and (above := held(holder.parent, file)):
        farther = above[0][1]
        if farther.digest != view.digest and not view_history.builds_on(view, farther):
            older = view_history.digests_seen(farther, now) + older
        elif not view_history.has_the_change(farther, now):
            older = farther.older + older
        elif holder.role is not Role.CONVERSATION:
            return ()
    return view_history.trimmed(tuple(digest for digest in older if digest != view.digest))


def all_seen(file: File, holder: Agent, view: View, now: float) -> tuple[bytes, ...]:
    return tuple(digest for digest in (*possible_bases(file, holder, view, now), view.digest) if digest != ABSENT)


def last_look(agent: Agent, file: File, now: float, only_sure: bool = False) -> bytes | None:
    """The latest content of which `agent` has had more than a glance. A model has not seen what its process has."""
    looks = []
    for holder in agent.lineage():
        if (view := file.views.get(holder)) and not has_expired(view, now):
            own = None if only_sure and holder.product else view_history.own_look(view, now)
            if look := own or (view.sure_look if only_sure else view.look):
                looks.append((view.number, look))
        if holder.role is Role.CONVERSATION:
            break
    present = file.version.digest
    return present if any(look == present for _, look in looks) else max(looks)[1] if looks else None


def answers_refusal(agent: Agent, file: File, version: Version) -> bool:
    """Is this a read of the version that stood in the way, or the first read since?

    A known agent's own read does not answer for its command: Copilot reads each file that a command redirects into.
    """
    refusal = refusal_to_answer(agent, file)
    if refusal is None or (agent.product and refusal.agent is not agent):
        return False
    if refusal.version.digest == version.digest:
        return True
    return all(view.at <= refusal.time for _, view in held(agent, file))


def ended_runs(file: File, now: float) -> list[EndedRun]:
    """Those that may still be resumed (rule 7)."""
    return [run for run in file.ended_runs if not ages.is_older(run.at, now, tuning.PASSED_UP_SECONDS)]
