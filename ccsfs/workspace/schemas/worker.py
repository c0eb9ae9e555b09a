"""The child process that validates. A pattern can hold an interpreter for years, so this cannot be a thread.

It opens no file of the workspace. Each question is a marshalled (schema, files, data, syntax), and each answer is
(path, None) to ask for another file, or (None, objection).
"""

import gc
import marshal
import resource
import signal
import sys
from typing import Final

from ccsfs.workspace.schemas.schema import Broken, Schema

SECONDS: Final = 2.0
SECONDS_PER_MIB: Final = 10.0
_MEMORY_BYTES = 2 << 30
_SCHEMAS_KEPT = 64
_COLLECT_AFTER = 200_000  # A large document is millions of objects, and no garbage.

Files = dict[bytes, bytes | str]


class _Needs(BaseException):
    pass


class _OutOfTime(BaseException):
    pass


def _out_of_time(*_: object) -> None:
    raise _OutOfTime


class _Worker:
    def __init__(self) -> None:
        self._schemas: dict[bytes, tuple[Files, Schema]] = {}

    def answer(self, path: bytes, files: Files, data: bytes | None, syntax: str) -> tuple[bytes | None, str | None]:
        """Without data, only the schema is looked at."""
        seconds = SECONDS + SECONDS_PER_MIB * (len(data or b"") + sum(map(len, files.values()))) / (1 << 20)
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)  # Its own time, which a busy machine does not use up.
            try:
                schema = self._schema(path, files)
                return None, None if data is None else schema.objection(data, syntax)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except _Needs as needs:
            return needs.args[0], None
        except Broken as problem:
            cause = str(problem)
        except _OutOfTime:
            cause = f"that takes longer than the limit of {seconds:.0f} s; look for a slow `pattern` in the schema"
        except RecursionError:
            cause = "the schema refers to itself without end"
        except MemoryError:
            cause = f"that takes more than the limit of {_MEMORY_BYTES >> 30} GiB of memory"
        except Exception as problem:
            cause = f"the validator failed on it ({type(problem).__name__})"
        return None, f"cannot be checked, because {cause}"

    def _schema(self, path: bytes, files: Files) -> Schema:
        def read(wanted: bytes) -> bytes | str:
            if wanted not in files:
                raise _Needs(wanted)
            return files[wanted]

        if path not in self._schemas or self._schemas[path][0] != files:
            if len(self._schemas) >= _SCHEMAS_KEPT:
                self._schemas.clear()
            self._schemas[path] = files, Schema(path, read)
        return self._schemas[path][1]


def main() -> None:
    """Ends when the daemon does."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    if hard_limit == resource.RLIM_INFINITY or hard_limit > _MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, hard_limit))
    signal.signal(signal.SIGPROF, _out_of_time)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    gc.set_threshold(_COLLECT_AFTER)
    sys.setrecursionlimit(3000)
    worker = _Worker()
    while size := int.from_bytes(sys.stdin.buffer.read(4)):
        answer = marshal.dumps(worker.answer(*marshal.loads(sys.stdin.buffer.read(size))))
        sys.stdout.buffer.write(len(answer).to_bytes(4) + answer)
        sys.stdout.buffer.flush()
