"""Takes secret values out of a command line, or another line of text.

A value is known by its name (`--token x`, `API_KEY=x`, `"password": "x"`), by its place (in a URL, after `Bearer`), or
by its issuer's prefix. A command that names a secret file may spell out its content, as `echo x > .env` does, so only
its program, its options and that name stay.
"""

import functools
import itertools
import re
from collections.abc import Container
from typing import Final

from coordinator.text.secret_names import is_secret_name

MASK: Final = "***"

_NAME: Final = r"""(?i:token|secrets?|passw(?:or)?d|passphrase|credentials?|authorization|cookie|signature
    | (?:api|access|secret|private|license)key | (?<![a-z])(?:key|pass|pwd|auth|pat|dsn|sig) | secret_key_base)"""
_VALUE: Final = r"""(?: \*{3} | \\?"[^"\0]*"? | '[^'\0]*'? | [^\s\0"';&|]+ )"""
_SCHEME: Final = r"(?i:bearer|basic|token)[ ]+"
_IN_NAMES: Final = "token secret pass credential auth cookie sig key pwd pat dsn"
_PREFIXES: Final = """ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xoxb- xoxp- xapp- sk_live_ sk_test_ rk_live_ whsec_
    sk- pypi-AgE AIza ya29. SG. dop_v1_ hvs. eyJ"""
_ISSUED: Final = rf"""(?:{"|".join(map(re.escape, _PREFIXES.split()))}) (?=[\w.-]*[\dA-Z]) [\w.-]{{16,}}"""
# Each pattern keeps its first group, and masks the rest of its match. Since every new process's command comes here, it
# is compiled and tried only for a text that holds one of its words. A NUL separates two arguments.
_PATTERNS: Final = [
    (words.lower().split(), pattern)
    for words, pattern in (
        ("://", r"""(://[^:/@\s\0]*:) [^\s\0]*(?=@)"""),
        (_IN_NAMES, rf"""(\0-[\w-]*?{_NAME}[=\0]) (?!--)[^\0]+"""),
        (_IN_NAMES, rf"""((?<![\w-])-[\w-]*?{_NAME}[ ]+) (?!-){_VALUE}"""),
        (_IN_NAMES, rf"""({_NAME} (?:\\?["']?[ ]?=(?!=)[ ]? | \\?["']:[ ]* | :[ ]+) (?:{_SCHEME})?) {_VALUE}"""),
        ("bearer basic", r"""(\bBearer[ ]+ | :Basic[ ]+) [\w.~+/=-]{8,}"""),
        ("curl", r"""(\bcurl\b.*?[ \0](?:-u|--user)[ \0=]?["']?[^\s\0:]*:) [^\s\0"']+"""),
        ("mysql mariadb", rf"""(\b(?:mysql|mariadb)[^;&|]*?[ \0]-p) {_VALUE}"""),
        ("sshpass login", rf"""(\b(?:sshpass|login)\b[^;&|]*?[ \0]-p[ \0]?) {_VALUE}"""),
        (_PREFIXES, rf"""() (?<![A-Za-z0-9]) {_ISSUED}"""),
        ("npm_ hf_ AKIA ASIA", r"""() \b (?: (?:npm|hf)_[A-Za-z0-9]{30,} | (?:AKIA|ASIA)[0-9A-Z]{16} )"""),
        ("-----BEGIN", r"""(-----BEGIN[ A-Z]*PRIVATE[ ]KEY-----) [^\0]+"""),
    )
]
_WORD: Final = re.compile(r"""[^\s\0"'`=<>|;&(),]+""")
_LONG_WORD: Final = re.compile(r"[\w+~-]{8,}")
_ASSIGNED_OR_NOT: Final = re.compile(rf"""(=["']?)?({_LONG_WORD.pattern})""")
_OPTION: Final = re.compile(r"-[A-Za-z]{1,3}|--[a-z-]+")
_TAKES_ONLY_NAMES: Final = re.compile(r"git|jj|rm|cp|mv|ln|cat|chmod|touch|rsync|tar|n?vim?|nano|emacs")
_INTERPRETER: Final = re.compile(r"python[\d.]*|node|ruby|(?:ba|da|z)?sh")
_NO_FILES: Final = frozenset({"process.env", "import.meta.env", "Deno.env", "Bun.env"})
_ONLY_LOADS: Final = frozenset({"--env-file", "--env_file", "-var-file", "source", "."})


def mask(text: str) -> str:
    """`text` with `***` for each secret value. Masking twice changes nothing more."""
    lower = text.lower()
    for words, pattern in _PATTERNS:
        if any(map(lower.__contains__, words)):
            text = re.sub(pattern, rf"\1{MASK}", text, flags=re.VERBOSE)
    return text


@functools.lru_cache(maxsize=1024)
def mask_command(command: str) -> str:
    """Where a NUL separates its arguments, an option's value is masked whole, also if it has spaces."""
    command = mask(command)
    words = _WORD.findall(command)
    named = {word for before, word in itertools.pairwise(words) if before not in _ONLY_LOADS and _names_secret(word)}
    program = words[0].rpartition("/")[2] if words else ""
    if not named or _TAKES_ONLY_NAMES.fullmatch(program):
        return command
    if _INTERPRETER.fullmatch(program) and not words[1].startswith("-"):
        named.add(words[1])  # Its script.
    kept = [word if word in named or _OPTION.fullmatch(word) else MASK for word in words[1:]]
    return " ".join([words[0], *(word for word, after in itertools.pairwise([*kept, ""]) if word != after)])


def values_in(data: bytes) -> set[str]:
    """What may be a secret value in a file: a long word that has a digit, or is assigned."""
    words = _ASSIGNED_OR_NOT.findall(data.decode(errors="replace"))
    return {word for sign, word in words if sign or any(map(str.isdigit, word))}


def mask_values(command: str, values: Container[str]) -> str:
    """As `mask_command`, and those of `values_in` too."""
    return mask_command(_LONG_WORD.sub(lambda word: MASK if word[0] in values else word[0], command))


def _names_secret(word: str) -> bool:
    name = word.rpartition("/")[2]
    if name in _NO_FILES:
        return False
    return ("." in name or name.startswith("id_")) and is_secret_name(name.encode(errors="replace"))
