"""Carries work that is measured against HEAD over to another branch."""

from ccsfs.base.errors import UserError
from ccsfs.base.text import listed
from ccsfs.cli.support.git import Collides, Entries, Entry, Git

TRAILER = "Agent"


def onto(git: Git, head: str, tip: str, entries: Entries, agents: list[str], scopes: list[str]) -> Entries:
    """What the branch must get to hold these agents' work as it now stands, and none of HEAD's later commits.

    `entries` are HEAD's files with that work. `scopes` are the paths that the commit keeps to, if any.
    """
    fork = git.maybe("merge-base", head, tip)
    if fork is None:
        raise UserError("the branch has no history in common with HEAD; name another.")
    in_head, in_branch = git.differences("diff-tree", fork, head), git.differences("diff-tree", fork, tip)
    own, result, colliding = _only_by(git, f"{fork}..{tip}", agents), dict[str, Entry | None](), []
    for path in (own & in_branch.keys()) - in_head.keys():
        if not scopes or any(scope == "." or f"{path}/".startswith(f"{scope}/") for scope in scopes):
            result[path] = in_branch[path][0]  # Unless it is among `entries`, the agents have taken this back.
    for path, entry in entries.items():
        try:
            if path in in_head and in_head[path] == in_branch.get(path):  # The branch was squashed into HEAD.
                result[path] = entry
                continue
            result[path] = git.merged(in_head[path][1], in_head[path][0], entry) if path in in_head else entry
            if path in in_branch and path not in own:
                result[path] = git.merged(*in_branch[path], result[path])
        except Collides:
            colliding.append(path)
    if colliding:
        remedy = "bring the branch up to date with HEAD, or name a new one"
        raise UserError(
            f"this work collides with commits that only one of the two has, in {listed(colliding)}; {remedy}."
        )
    return result


def _only_by(git: Git, commits: str, agents: list[str]) -> set[str]:
    """The paths that no commit has changed but those of these agents."""
    own, others, names = set[str](), set[str](), f"%(trailers:key={TRAILER},valueonly,separator=%x01)"
    for line in git.text("rev-list", "--no-commit-header", f"--format=%H {names}", commits).splitlines():
        commit, _, makers = line.partition(" ")
        paths = git.differences("diff-tree", "-m", "--root", "--no-commit-id", commit)
        (own if set(makers.split("\x01")) <= set(agents) else others).update(paths)
    return own - others
