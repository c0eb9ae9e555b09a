"""Tells shells and git from other programs, by name and arguments."""

import os

from ccsfs.base.linux.proc import Facts
from ccsfs.workspace.settings import Settings
from coordinator.rules.agents import Role

SHELLS = frozenset({"sh", "bash", "dash", "ash", "zsh", "fish", "ksh", "mksh", "csh", "tcsh", "nu", "elvish", "pwsh"})
GITS = frozenset({"git"})

_COMM_LENGTH = 15
_SHELL_OPTIONS_WITH_VALUE = frozenset({b"-o", b"-O", b"--rcfile", b"--init-file", b"--init-command"})
_GIT_OPTIONS_WITH_VALUE = frozenset({b"-C", b"-c", b"--git-dir", b"--work-tree", b"--namespace", b"--config-env"})
_PATCH_OPTIONS = frozenset({b"-p", b"-u", b"--patch", b"--binary", b"--patch-with-stat", b"--patch-with-raw"})
_SUMMARY_OPTIONS = (
    *(b"--stat", b"--numstat", b"--shortstat", b"--dirstat", b"--summary", b"--compact-summary"),
    *(b"--name-only", b"--name-status", b"--raw", b"--check"),
)
_SILENT_OPTIONS = frozenset({b"--quiet", b"-s", b"--no-patch", b"--cached", b"--staged"})


def role_of(facts: Facts, settings: Settings) -> Role:
    program = os.fsdecode(facts.stat.program)
    # A script's process bears the script's name, and has its interpreter as the first argument.
    first = os.path.basename(os.fsdecode(facts.arguments[0])).lstrip("-")
    if program in SHELLS or first in SHELLS or _listed(program, first, settings.shells):
        return Role.PROMPT if not facts.stat.forked and _reads_commands(facts.arguments[1:]) else Role.SHELL
    if facts.pid == 1 or program == "systemd":
        return Role.INIT
    if program in GITS or _listed(program, first, settings.gits):
        return Role.GIT_PATCH if _shows_patch(facts.arguments[1:]) else Role.GIT
    return Role.PROGRAM


def _listed(program: str, first: str, names: "tuple[str, ...] | list[str]") -> bool:
    return any(name == first or name[:_COMM_LENGTH] == program for name in names)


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
