"""The options of `ccsfs run`, which travel with a process.

They are environment variables. To outlast `env -i`, they are also in the marker: a memfd named MARKER_NAME at
descriptor MARKER_FD, in the format of /proc/PID/environ. A non-dumpable program hides both from an ordinary user, so
its name and its force are also in the abstract address of a socket at ADDRESS_FD, which nobody can connect to.
"""

from binascii import crc32
from collections import namedtuple

from ccsfs.base.text import printable

AGENT = "CCSFS_AGENT"
FORCE = "CCSFS_FORCE"
REASON = "CCSFS_REASON"
WITHIN = "CCSFS_WITHIN"  # Each name that `ccsfs run` has given or met, a line each: an exec leaves no parent to ask.
SPEC = "CCSFS_SPEC"  # The digest of its content in hexadecimal, a space, and its name.
VARIABLES = (AGENT, FORCE, REASON, WITHIN, SPEC)

MARKER_FD = 913
MARKER_NAME = "ccsfs-run"
MARKER_LINK = f"/memfd:{MARKER_NAME} (deleted)"  # What /proc/PID/fd shows for it.

ADDRESS_FD = 915

SPEC_FD = 914  # A memfd with the spec's content. The daemon needs only one process above a writer to have it still.
SPEC_NAME = "ccsfs-spec"
SPEC_LINK = f"/memfd:{SPEC_NAME} (deleted)"
SPEC_BYTES_MAX = 1 << 20
READING_SPEC = b"ccsfs run"  # The program's name while it reads the spec, which shows that to nobody.

# Agents set these for the commands that they run.
_AGENT_MARKS = (
    *(b"CLAUDECODE=", b"CODEX_SANDBOX", b"CODEX_THREAD_ID=", b"CODEX_CI=", b"GEMINI_CLI=", b"OPENCODE=", b"QWEN_CODE="),
    *(b"CURSOR_AGENT=", b"COPILOT_CLI=", b"COPILOT_AGENT=", b"CLINE_ACTIVE=", b"GOOSE_TERMINAL=", b"AI_AGENT="),
)

RESERVED_NAME = "foreign"
NAME_LENGTH_MAX = 64
REASON_LENGTH_MAX = 500


class RunOptions(namedtuple("RunOptions", "name forced reason spec", defaults=(None, False, None, None))):
    __slots__ = ()
    name: str | None
    forced: bool
    reason: str | None
    spec: str | None


def parse(environ: bytes) -> RunOptions:
    """Takes any bytes at all, and gives short, printable text. Of two settings of one variable, the first counts."""
    if b"CCSFS_" not in environ:
        return RunOptions()
    entries = b"\0" + environ
    reason = printable(_value(entries, REASON))[:REASON_LENGTH_MAX]
    spec = printable(_value(entries, SPEC))[:REASON_LENGTH_MAX]
    name, forced = _harmless_name(_value(entries, AGENT)), _value(entries, FORCE) == b"1"
    return RunOptions(name, forced, reason or None, spec or None)


def address(pid: int, tick: int, chosen: RunOptions) -> bytes:
    """For the process with that pid and start."""
    return b"\0%s%d %s" % (_address_prefix(pid, tick), chosen.forced, (chosen.name or "").encode())


def parse_address(sockets: bytes, pid: int, tick: int) -> RunOptions:
    """Takes the text of /proc/net/unix."""
    found = sockets.partition(b" @" + _address_prefix(pid, tick))[2].partition(b"\n")[0]
    return RunOptions(_harmless_name(found[2:]), found.startswith(b"1"))


def _address_prefix(pid: int, tick: int) -> bytes:
    return b"%s/%d/%d/" % (MARKER_NAME.encode(), pid, tick)


def names_within(environ: bytes) -> frozenset[str]:
    return frozenset(filter(None, map(_harmless_name, _value(b"\0" + environ, WITHIN).split(b"\n"))))


def has_agents_mark(environ: bytes) -> bool:
    return any(entry.startswith(_AGENT_MARKS) for entry in environ.split(b"\0"))


def name_fault(name: str) -> str | None:
    """Why `name` cannot name an agent as it stands, if it cannot."""
    if not name.strip():
        return "is empty"
    if len(name) > NAME_LENGTH_MAX:
        return f"is longer than {NAME_LENGTH_MAX} characters"
    if printable(name) != name:
        return "holds a control character or bytes that are not UTF-8"
    if name == RESERVED_NAME:
        return "is reserved for edits made behind the mount"
    return None


def _value(entries: bytes, variable: str) -> bytes:
    return entries.partition(b"\0%s=" % variable.encode())[2].partition(b"\0")[0]


def _harmless_name(raw: bytes) -> str | None:
    name = raw.decode(errors="surrogateescape")
    if not name.strip():
        return None
    if not name_fault(name):
        return name
    # The checksum keeps two agents apart whose names differ only in what is cut or escaped.
    suffix = f"~{crc32(raw):08x}"
    return printable(name)[: NAME_LENGTH_MAX - len(suffix)] + suffix
