"""Tells shells, git and init from other programs, by name and arguments."""

from ccsfs.base.linux import proc
from ccsfs.base.linux.proc import Facts
from ccsfs.workspace.processes import programs
from ccsfs.workspace.settings import Settings
from coordinator.rules.agents import Role

_JJ = "jj"
_SHELL_OPTIONS_WITH_VALUE = frozenset({b"-o", b"-O", b"--rcfile", b"--init-file", b"--init-command"})
_GIT_OPTIONS_WITH_VALUE = frozenset({b"-C", b"-c", b"--git-dir", b"--work-tree", b"--namespace", b"--config-env"})
_PATCH_OPTIONS = frozenset({b"-p", b"-u", b"--patch", b"--binary", b"--patch-with-stat", b"--patch-with-raw"})
_SUMMARY_OPTIONS = (
    *(b"--stat", b"--numstat", b"--shortstat", b"--dirstat", b"--summary", b"--compact-summary"),
    *(b"--name-only", b"--name-status", b"--raw", b"--check"),
)
_SILENT_OPTIONS = frozenset({b"--quiet", b"-s", b"--no-patch", b"--cached", b"--staged"})


def role_of(facts: Facts, settings: Settings) -> Role:
    names = programs.names_of(facts)
    if not programs.SHELLS.isdisjoint(names) or programs.is_listed(names, settings.shells):
        return Role.PROMPT if not facts.stat.forked and _reads_commands(facts.arguments[1:]) else Role.SHELL
    # A container's first process may be an agent.
    if names[0] == "systemd" or (facts.pid == 1 and (names[0] in programs.INITS or proc.sees_all_processes())):
        return Role.INIT
    if names[0] == _JJ:  # It reads files only to take a snapshot, whatever it prints.
        return Role.GIT
    if names[0] == "git" or programs.is_listed(names, settings.gits):
        return Role.GIT_PATCH if _shows_patch(facts.arguments[1:]) else Role.GIT
    return Role.PROGRAM


def is_jj(facts: Facts) -> bool:
    return programs.names_of(facts)[0] == _JJ


def prints_patch(git: Facts) -> bool:
    """Of a git that handles a patch: does it print one, and not apply it?"""
    return git_subcommand(git).startswith(b"diff")


def git_subcommand(git: Facts) -> bytes:
    """An alias of a built-in command runs as a child under that command's name."""
    return b"".join(_operands(git.arguments[1:], _GIT_OPTIONS_WITH_VALUE)[:1])


def runs_a_command(arguments: list[bytes]) -> bool:
    """Is it `sh -c COMMAND`, and not a script, which may have a -c of its own?"""
    for before, argument in zip([b"", *arguments], arguments, strict=False):
        if argument == b"--command" or (argument[:1] == b"-" and argument[1:].isalpha() and b"c" in argument):
            return True
        if not argument.startswith((b"-", b"+")) and not before.endswith((b"o", b"O", b"file")):
            break
    return False


def _operands(arguments: list[bytes], with_value: frozenset[bytes]) -> list[bytes]:
    """What follows the leading options."""
    at = 0
    while at < len(arguments) and arguments[at].startswith(b"-"):
        at += 2 if arguments[at] in with_value else 1
    return arguments[at:]


def _reads_commands(arguments: list[bytes]) -> bool:
    """Neither a script nor `-c COMMAND` is given."""
    return not _operands(arguments, _SHELL_OPTIONS_WITH_VALUE)


def _shows_patch(arguments: list[bytes]) -> bool:
    command, *rest = _operands(arguments, _GIT_OPTIONS_WITH_VALUE) or [b""]
    if command in (b"apply", b"am"):
        return True
    given = set(rest[: rest.index(b"--")] if b"--" in rest else rest)
    if command not in (b"diff", b"diff-files", b"diff-index") or given & _SILENT_OPTIONS:
        return False
    if given & _PATCH_OPTIONS:
        return True
    return command == b"diff" and not any(option.startswith(_SUMMARY_OPTIONS) for option in given)
