"""Counts the FUSE requests of one mount, in a tracefs instance of its own. Needs root, and Linux's FUSE tracepoints."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmark import Failure, call

_BUFFER_KIB_PER_CORE = 64 * 1024


@contextlib.contextmanager
def counting(connection: int, scratch: Path) -> Iterator[Counter]:
    """The counter is filled when the block ends."""
    if os.geteuid():
        raise Failure("--requests reads kernel tracepoints; run it as root.")
    counts, tracefs = Counter(), scratch / "tracefs"
    instance = tracefs / f"instances/ccsfs-bench-{os.getpid()}"
    event = instance / "events/fuse/fuse_request_send"
    with contextlib.ExitStack() as undo:
        tracefs.mkdir(exist_ok=True)
        call("mount", "-t", "tracefs", "nodev", tracefs)
        undo.callback(call, "umount", tracefs)
        instance.mkdir()
        undo.callback(instance.rmdir)
        if not event.exists():
            raise Failure("this kernel has no FUSE tracepoints; leave out --requests.")
        (instance / "buffer_size_kb").write_text(str(_BUFFER_KIB_PER_CORE))
        (event / "filter").write_text(f"connection == {connection}")
        (event / "enable").write_text("1")
        yield counts
        (event / "enable").write_text("0")
        trace = (instance / "trace").read_text(errors="replace")
        kept, written = re.search(r"entries-written: (\d+)/(\d+)", trace).groups()
        if kept != written:
            raise Failure(f"only {kept} of {written} requests fit in the trace buffer.")
        counts.update(name.lower() for name in re.findall(r"\(FUSE_(\w+)\)", trace))
