"""Where a process's standard output goes: to whoever ran it, to later commands of a pipeline, or elsewhere."""

import functools
from typing import NamedTuple

import trio

from ccsfs.base import retry
from ccsfs.base.linux import pipelines
from ccsfs.base.linux.proc import Facts


class Output(NamedTuple):
    target: str = ""  # As /proc names it.
    is_shown: bool = False  # It reaches whoever ran the command.
    consumers: frozenset[str] = frozenset()  # The keys of the later commands of the process's own pipeline.
    feeds: frozenset[str] = frozenset()  # With those of the pipelines around it.


def output_of(facts: Facts, parent: Output, is_shells_child: bool, inside: str) -> Output:
    """`inside` is how the paths in the workspace begin. This may raise `Retry`."""
    target = facts.output
    if target == parent.target:
        return parent._replace(consumers=frozenset()) if parent.consumers else parent
    if facts.prints_to_pipe() and is_shells_child and not pipelines.is_substitution(facts.stat.parent, facts.pid):
        find = functools.partial(pipelines.consumers, facts.stat.parent, facts.pid, target)
        found = retry.answer(("consumers", facts.pid), lambda: trio.to_thread.run_sync(find))
        if found is not None:
            consumers = frozenset(f"{pid}:{tick}" for pid, tick in found)
            return Output(target, False, consumers, consumers | parent.feeds)
    if facts.prints_to_file():
        # An agent may capture all that a command prints in a file.
        return Output(target, not is_shells_child and facts.is_captured and not target.startswith(inside))
    return Output(target, facts.prints_to_pipe() or facts.prints_to_terminal())
