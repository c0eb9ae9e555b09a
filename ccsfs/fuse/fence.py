"""Keeps a transaction's command out of the live tree, where it would see others' changes and land its own at once."""

import errno
import os
from collections.abc import Callable
from typing import Any, Final

from msgspec import Struct

from ccsfs.base.text import printable
from ccsfs.engine.git.records import is_in_git_folder
from ccsfs.engine.refusals import Refused
from ccsfs.features.transactions.registry import Transaction, Transactions
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.nodes import Folder, Node, Nodes
from ccsfs.workspace.processes import Processes
from ccsfs.workspace.settings import LiveSettings

_BY_NAME: Final = "create", "mknod", "mkdir", "symlink", "unlink", "rmdir", "rename"
FENCED: Final = (*_BY_NAME, "open", "opendir", "setattr", "link", "setxattr", "removexattr")
"""The requests that read content or change something. Each ends with its context."""


class Fence(Struct, eq=False):
    _mountpoint: str
    _settings: LiveSettings
    _nodes: Nodes
    _classes: Classifier
    _processes: Processes
    _transactions: Transactions

    def around(self, request: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def fenced(*arguments: Any) -> Any:
            agent = self._processes.agent(arguments[-1].pid)
            if agent and (transaction := self._transactions.of(agent)):
                self._check(transaction, request, arguments, agent.started.pid)
            return method(*arguments)

        return fenced

    def _check(self, transaction: Transaction, request: str, arguments: tuple[Any, ...], pid: int) -> None:
        node = self._nodes.by_id[arguments[0]]
        if request in _BY_NAME and isinstance(node, Folder):
            path = node.path_of(arguments[1])
        else:
            path = next(iter(node.paths()), b"")
            reads = request == "opendir" or (request == "open" and not arguments[1] & (os.O_ACCMODE | os.O_TRUNC))
            if self._is_inherited(transaction, node) or (reads and self._is_tool(node, path)):
                return
        if transaction.shares_git and is_in_git_folder(path):
            return
        root = f"{self._mountpoint}/{transaction.root}"
        line = (
            f"ccsfs: {printable(path) or '.'} was reached in the live workspace from inside a transaction. "
            f"Use a path relative to the current folder, or one under {printable(root)}."
        )
        raise Refused(errno.EACCES, pid, line if self._settings.current.stderr else None)

    def _is_tool(self, node: Node, path: bytes) -> bool:
        """A virtual environment and its packages are found by their absolute paths."""
        folder = path if isinstance(node, Folder) else path.rpartition(b"/")[0]
        return bool(folder) and b".git" not in path.split(b"/") and self._classes.untouched_folder(folder)

    def _is_inherited(self, transaction: Transaction, node: Node) -> bool:
        """As the log is in `ccsfs txn -- CMD > log`, which CMD may open again as /dev/stdout."""
        openers = (self._processes.known(handle.thread) for handle in node.handles if handle.writes)
        return any(opener and transaction.agent.runs_under(opener) for opener in openers)
