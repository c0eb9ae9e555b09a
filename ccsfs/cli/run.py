"""Runs a command under an agent's name, or with force. It needs no workspace: the options travel with the process."""

import _socket  # `socket` takes milliseconds to import.
import argparse
import contextlib
import os

from ccsfs.base import options
from ccsfs.base.errors import EXIT_MISUSE, UserError
from ccsfs.base.linux import proc
from ccsfs.cli.support import programs
from ccsfs.cli.support.programs import Environment


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--as NAME] [--force] [--reason TEXT] [--spec FILE] -- CMD [ARGUMENT ...]"
    parser.add_argument("--as", dest="name", help="keep views under this name, from one command to the next")
    parser.add_argument("--force", action="store_true", help="let stale writes through, and record them as forced")
    parser.add_argument("--reason", metavar="TEXT", help="record this with the command's writes")
    parser.add_argument("--spec", metavar="FILE", help="record this file's present content as what governs them")
    programs.add_command(parser)


def run(arguments: argparse.Namespace) -> int:
    command = programs.command_in(arguments.command, "ccsfs run --as alice -- make")
    layers = programs.variables_in(proc.marker("self")), programs.inherited_environment(), _chosen(arguments)
    environment = layers[0] | layers[1] | layers[2] | _names_within(layers)
    _leave_marker(environment)
    programs.execute(command, environment)


def _chosen(arguments: argparse.Namespace) -> Environment:
    if arguments.name is not None and (fault := options.name_fault(arguments.name)):
        raise UserError(f"the name after --as {fault}; choose a short, plain one such as 'alice'.", EXIT_MISUSE)
    if len(arguments.reason or "") > options.REASON_LENGTH_MAX:
        raise UserError(f"the reason is too long; cut it to {options.REASON_LENGTH_MAX} characters.", EXIT_MISUSE)
    chosen = {
        options.AGENT: arguments.name,
        options.FORCE: "1" if arguments.force else None,
        options.REASON: arguments.reason,
        options.SPEC: None if arguments.spec is None else _carry_spec(arguments.spec),
    }
    return {variable.encode(): os.fsencode(value) for variable, value in chosen.items() if value is not None}


def _carry_spec(path: str) -> str:
    import xxhash

    with contextlib.suppress(OSError), open("/proc/self/comm", "wb") as comm:
        comm.write(options.READING_SPEC)
    try:
        with open(path, "rb") as file:
            data = file.read(options.SPEC_BYTES_MAX + 1)
    except OSError as problem:
        raise UserError(f"cannot read the spec {path}: {problem.strerror}; name a file.", EXIT_MISUSE) from None
    if len(data) > options.SPEC_BYTES_MAX:
        raise UserError(f"the spec {path} is too large; cut it to {options.SPEC_BYTES_MAX >> 20} MiB.", EXIT_MISUSE)
    if proc.link("self", options.SPEC_FD) in ("", options.SPEC_LINK):
        _leave_memfd(options.SPEC_NAME, options.SPEC_FD, data)
    return f"{xxhash.xxh3_128_hexdigest(data)} {os.path.basename(path)}"


def _names_within(layers: tuple[Environment, ...]) -> Environment:
    """A new name does not shed the write scope of an old one."""
    variables = options.WITHIN.encode(), options.AGENT.encode()
    names = [name for layer in layers for variable in variables for name in layer.get(variable, b"").split(b"\n")]
    return {variables[0]: b"\n".join(dict.fromkeys(filter(None, names)))} if any(names) else {}


def _leave_marker(environment: Environment) -> None:
    variables = [variable for variable in map(str.encode, options.VARIABLES) if variable in environment]
    if variables and proc.link("self", options.MARKER_FD) in ("", options.MARKER_LINK):
        data = b"".join(b"%s=%s\0" % (variable, environment[variable]) for variable in variables)
        _leave_memfd(options.MARKER_NAME, options.MARKER_FD, data)
        _leave_address(options.parse(data))


def _leave_address(chosen: options.RunOptions) -> None:
    with contextlib.suppress(OSError):
        is_free = not proc.link("self", options.ADDRESS_FD) or _holds_address()
        if is_free and (chosen.name or chosen.forced):
            holder, pid = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM), os.getpid()
            holder.bind(options.address(pid, proc.stat(pid).tick, chosen))
            os.dup2(holder.fileno(), options.ADDRESS_FD)


def _holds_address() -> bool:
    """Has an outer `ccsfs run` left one? Raises OSError for a descriptor that is no socket."""
    address = _socket.socket(fileno=os.dup(options.ADDRESS_FD)).getsockname()
    return isinstance(address, bytes) and address[1:].startswith(options.MARKER_NAME.encode())


def _leave_memfd(name: str, target_fd: int, data: bytes) -> None:
    from ccsfs.base.linux import syscalls

    # Under a lower descriptor limit, or in a sandbox without memfds, the environment alone carries the options.
    with contextlib.suppress(OSError):
        os.dup2(syscalls.sealed_memory_file(name, data), target_fd)
