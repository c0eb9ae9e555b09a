"""Who a process is, from what it runs and who started it: an agent, a command of one, or the person."""

from typing import NamedTuple

from ccsfs.base.linux.proc import Facts
from ccsfs.workspace.processes import programs, roles
from ccsfs.workspace.settings import Settings
from coordinator.rules.agents import GITS, SHELLS, Agent, Role

FILE_TOOLS = programs.EDITORS | programs.PAGERS | programs.FILTERS | programs.REPLACERS | programs.FILE_TOOLS


class Identity(NamedTuple):
    role: Role
    label: str  # Unless it has a name.
    leads: bool = False  # It is at the top of a piece of work, or below it: its children go by its label.
    product: str | None = None  # The known agent that it is, or runs under.
    is_product: bool = False
    in_agent: bool = False  # It is, or runs under, an agent or a program that may be one.
    is_person: bool = False
    is_top: bool = False
    starts_tree: bool = False  # It shares no views with whoever started it.


_NOBODY = Identity(Role.INIT, "")


def identify(facts: Facts, above: Identity | None, settings: Settings, works_here: bool) -> Identity:
    """`above` is that of its parent. `works_here` tells whether its folder is in the workspace."""
    above = above or _NOBODY
    names, stat = programs.names_of(facts), facts.stat
    role = roles.role_of(facts, settings)
    may_be_agent = role in (Role.PROGRAM, Role.INIT) and not stat.forked
    if may_be_agent and (product := programs.product_of(facts, names, settings.agent_programs, above.product)):
        is_wrapped = above.is_product and above.product == product
        label = above.label if is_wrapped else f"{product}:{facts.pid}"
        return Identity(Role.PROGRAM, label, True, product, True, True, is_top=True, starts_tree=not is_wrapped)

    in_agent = above.in_agent or facts.has_agents_mark or facts.options.name is not None
    label = f"{stat.program.decode(errors='replace').partition(': ')[0]}:{facts.pid}"  # Not "tmux: server".
    if role is Role.INIT or (role is Role.PROGRAM and not above.product and programs.is_terminal_host(facts, names)):
        return Identity(role, label, in_agent=in_agent)

    # Each command that is typed at a terminal's shell is a piece of work of its own.
    is_seat = role is Role.PROMPT and stat.has_terminal and not above.product
    follows = not is_seat and above is not _NOBODY and (above.leads or (stat.forked and role in SHELLS))
    leads = (works_here and not is_seat) or (follows and above.leads)
    if above.is_person:
        is_person = not in_agent and _acts_for_person(facts, names, role, above)
    else:
        is_interactive = stat.has_terminal and (stat.session == facts.pid or facts.prints_to_terminal())
        is_person = not in_agent and is_interactive and (role is Role.PROMPT or names[0] in programs.EDITORS)
    starts_tree = is_person and not above.is_person
    follows = follows and not starts_tree
    in_agent = in_agent or (not is_person and (above.is_person or (role is Role.PROGRAM and works_here)))
    is_top = role is Role.PROGRAM and not follows
    label = above.label if follows else label
    return Identity(role, label, leads, above.product, False, in_agent, is_person, is_top, starts_tree)


def _acts_for_person(facts: Facts, names: tuple[str, str], role: Role, above: Identity) -> bool:
    """A script may be an agent, like any program that is not known. Git's own scripts and hooks are part of git."""
    if role is Role.SHELL and (facts.stat.forked or above.role in GITS or roles.runs_a_command(facts.arguments[1:])):
        return True
    if role is Role.PROMPT or role in GITS or names[0] in FILE_TOOLS:
        return True
    return programs.script_of(facts, names).rpartition(b"/")[2] == b"ccsfs"


def set_traits(agent: Agent, facts: Facts, identity: Identity, is_shown: bool, is_piped: bool) -> None:
    """`is_shown` tells whether its output reaches whoever ran it, and `is_piped` whether a later command gets it."""
    program = programs.names_of(facts)[0]
    agent.is_person = identity.is_person and agent.name is None
    starts_name = agent.parent is not None and agent.parent.role is Role.NAME
    agent.is_top = identity.is_top or (starts_name and identity.role is Role.PROGRAM)
    agent.product = identity.product if identity.is_product else None
    agent.is_editor = program in programs.EDITORS
    agent.only_replaces = program in programs.REPLACERS
    if program in programs.PAGERS:
        agent.shows = is_shown
    elif identity.role is Role.GIT_PATCH:  # A pipe that leads to no later command leads to its pager.
        is_paged = facts.prints_to_pipe() and not is_piped
        agent.shows = agent.is_person and (facts.prints_to_terminal() or is_paged) and roles.prints_patch(facts)
    else:
        prints = program in programs.FILTERS and not (program == "sed" and _edits_in_place(facts.arguments[1:]))
        agent.shows = agent.is_person and prints and facts.prints_to_terminal()


def _edits_in_place(arguments: list[bytes]) -> bool:
    return any(
        one.startswith(b"--in-place") or (one[:1] == b"-" and one[1:].lstrip(b"nrEsuz")[:1] == b"i")
        for one in arguments
    )
