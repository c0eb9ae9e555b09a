"""Programs that are known by name. One that is in no list may be an agent, and is guarded as one."""

import os
import re
from collections.abc import Iterable
from typing import Final

from ccsfs.base.linux.proc import Facts

_COMM_LENGTH: Final = 15


def _names(text: str) -> frozenset[str]:
    """Each also as the kernel cuts it short."""
    return frozenset(name[:length] for name in text.split() for length in (_COMM_LENGTH, None))


SHELLS: Final = _names("sh bash dash ash zsh fish ksh mksh csh tcsh nu elvish pwsh")
EDITORS: Final = _names(
    "vi vim vim.basic vim.tiny vim.nox vim.gtk3 vimdiff view ex nvi nvim nano pico emacs emacs-nox emacs-gtk hx helix"
    " kak micro joe jed mg ne mcedit vis editor sensible-editor"
)
PAGERS: Final = _names("cat less more most bat batcat nl pager sensible-pager moar ov delta")
FILTERS: Final = _names("head tail sed grep egrep fgrep rg awk gawk mawk diff cut sort uniq tac jq xxd od hexdump")
REPLACERS: Final = _names("rsync install rclone unison scp sftp-server")
FILE_TOOLS: Final = _names(
    "ccsfs rm rmdir unlink cp mv ln mkdir touch chmod truncate tee dd tr wc cmp ls find xargs patch sponge sudo doas"
)
TERMINAL_HOSTS: Final = _names(
    "tmux screen SCREEN zellij dtach abduco sshd sshd-session dropbear mosh-server login agetty su script ttyd xterm"
    " urxvt urxvtd st foot kitty alacritty wezterm-gui wezterm-mux-server ghostty konsole yakuake tilix terminator"
    " guake gnome-terminal-server kgx ptyxis-agent xfce4-terminal mate-terminal lxterminal qterminal"
    " code code-insiders codium code-server cursor windsurf"
)
DAEMONS: Final = _names("gpg-agent dirmngr keyboxd scdaemon ssh-agent watchman sccache")
"""A tool starts each of these in the background, detached so that nothing tells whose it is."""
INITS: Final = _names(
    "init systemd tini tini-static docker-init podman-init dumb-init catatonit my_init s6-svscan runit runsvdir"
    " supervisord openrc-init bwrap pause sleep tail"
)

_AGENTS: Final = {
    **{name: name for name in _names("claude codex gemini opencode aider copilot cline goose amp qwen crush droid")},
    "cursor-agent": "cursor",
    "kiro-cli": "kiro",
    ".opencode": "opencode",
}
_AGENT_PACKAGES: Final = {
    b"/@anthropic-ai/claude-code/cli.js": "claude",
    b"/@google/gemini-cli/": "gemini",
    b"/@github/copilot/": "copilot",
    b"/@qwen-code/qwen-code/": "qwen",
    b"/cursor-agent/versions/": "cursor",
    b"/node_modules/cline/": "cline",
}
_AGENT_AS_TOOL: Final = b"--ripgrep", b"--codex-run-as-"  # An agent runs its own program for these jobs.
_INTERPRETER: Final = re.compile(r"(node|nodejs|bun|deno|python|pypy)[0-9.]*")
_OPTIONS_WITH_VALUE: Final = frozenset({b"-W", b"-X", b"-r", b"--require", b"--import"})
_CODE_OPTIONS: Final = frozenset({b"-c", b"-e", b"--eval"})


def names_of(facts: Facts) -> tuple[str, str]:
    """The kernel's name for a process, and its first argument. A script has its own name, and its interpreter's."""
    first = os.fsdecode(facts.arguments[0].rpartition(b"/")[2]).lstrip("-")
    return os.fsdecode(facts.stat.program), first


def is_listed(names: tuple[str, str], listed: Iterable[str]) -> bool:
    return any(name == names[1] or name[:_COMM_LENGTH] == names[0] for name in listed)


def is_terminal_host(facts: Facts, names: tuple[str, str]) -> bool:
    """Servers rename themselves, as in `tmux: server`. VS Code's is a script of node."""
    return names[0].partition(":")[0] in TERMINAL_HOSTS or b"--type=ptyHost" in facts.arguments


def script_of(facts: Facts, names: tuple[str, str]) -> bytes:
    """The script or module that node or python runs."""
    if _INTERPRETER.fullmatch(names[1]):
        for before, argument in zip(facts.arguments, facts.arguments[1:], strict=False):
            if argument in _CODE_OPTIONS:
                break
            if not argument.startswith(b"-") and before not in _OPTIONS_WITH_VALUE:
                return argument
    return b""


def product_of(facts: Facts, names: tuple[str, str], further: tuple[str, ...], within: str | None) -> str | None:
    """The known agent that a process is. `within` is the one that it runs under."""
    if len(facts.arguments) > 1 and facts.arguments[1].startswith(_AGENT_AS_TOOL):
        return None
    script = script_of(facts, names)
    for name in names[1], os.fsdecode(script.rpartition(b"/")[2]).removesuffix(".js"), names[0]:
        if product := _AGENTS.get(name.removesuffix(".exe")) or (name in further and name):
            # Under another first argument, an agent's own program is one of its tools, such as `rg`.
            return None if product == within and name != names[1] and not script else product
    return next((product for part, product in _AGENT_PACKAGES.items() if part in script), None) if script else None
