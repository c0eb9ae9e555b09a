"""Hands each request to the tree that it belongs to, and turns whatever goes wrong into an errno."""

import errno
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import pyfuse3

from ccsfs.base import retry
from ccsfs.engine.refusals import Refused
from ccsfs.fuse.fence import FENCED, Fence
from ccsfs.fuse.loop import RequestLoop
from ccsfs.fuse.reply_flags import Flagged
from ccsfs.workspace.nodes import TREE_SHIFT
from coordinator.store.interface import StoreError

log = logging.getLogger(__name__)

REQUESTS = (
    *("lookup", "getattr", "setattr", "readlink", "mknod", "mkdir", "unlink", "rmdir", "symlink", "rename", "link"),
    *("open", "create", "read", "write", "flush", "fsync", "release", "opendir", "readdir", "fsyncdir", "releasedir"),
    *("setxattr", "getxattr", "listxattr", "removexattr"),
)
_THROUGH_HANDLE = "write", "flush", "fsync"
_WITHOUT_CONTEXT = *_THROUGH_HANDLE, "read", "release", "readdir", "fsyncdir", "releasedir"


class Tree:
    """A tree of files in the mount, with node ids and handle numbers of its own.

    It has a plain, synchronous method for each request that it serves, with the arguments of `pyfuse3.Operations`. That
    may raise `Retry` or `OSError`. A request for which it has none is not permitted.
    """

    def forget(self, node_id: int, lookups: int) -> None:
        pass

    def write_failed(self, number: int) -> None:
        """The kernel had put the bytes into its pages before it asked, and recent kernels leave them there."""


def _not_permitted(*_: object) -> None:
    raise OSError(errno.EPERM, "not in this tree")


def _for_owner(handler: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    owner = os.geteuid()

    def handle(*arguments: Any) -> Awaitable[Any]:
        if (user := arguments[-1].uid) != owner and user != 0:
            raise pyfuse3.FUSEError(errno.EACCES)
        return handler(*arguments)

    return handle


class Operations(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(
        self,
        trees: Sequence[Tree],
        loop: RequestLoop,
        statfs: Callable[[], pyfuse3.StatvfsData],
        allow_other: bool = False,
    ) -> None:
        self.enable_acl = allow_other  # Else the kernel would take an access list's mask for the group's rights.
        self._trees = trees
        self._loop = loop
        self._methods = {name: [getattr(tree, name, _not_permitted) for tree in trees] for name in REQUESTS}
        for name, methods in self._methods.items():
            setattr(self, name, self._handler(name, methods))
        whole_mount = self._handler("statfs", [lambda _: statfs()])
        setattr(self, "statfs", lambda _: whole_mount(0))  # noqa: B010

    def set_fence(self, fence: Fence | None) -> None:
        """Around the live tree. Without one, a request pays nothing for it."""
        for name in FENCED:
            method = getattr(self._trees[0], name)
            self._methods[name][0] = fence.around(name, method) if fence else method

    def refuse_other_users(self) -> None:
        """All but root. libfuse's `allow_root` would also fail the `close` of a file that was handed to one."""
        for name in {*REQUESTS, "statfs"}.difference(_WITHOUT_CONTEXT):
            setattr(self, name, _for_owner(getattr(self, name)))

    def _handler(self, name: str, methods: list[Callable[..., Any]]) -> Callable[..., Awaitable[Any]]:
        follow_ups = retry.follow_ups.get

        async def handle(*arguments: Any) -> Any:
            method = methods[arguments[0] >> TREE_SHIFT]
            try:
                try:
                    answer = method(*arguments)
                except retry.Retry as wait:
                    with self._loop.handing_over():
                        answer = await retry.finish(wait, lambda: method(*arguments))
                if follow_ups():
                    with self._loop.handing_over():
                        await retry.await_follow_ups()
                if type(answer) is Flagged:
                    self._loop.reply_flags.add(answer.flags)
                    return answer.answer
                return answer
            except Refused as refused:
                if refused.line:
                    with self._loop.handing_over():
                        await refused.tell()
                # git would spin on EAGAIN from a write.
                code = errno.ESTALE if refused.errno == errno.EAGAIN and name in _THROUGH_HANDLE else refused.errno
            except OSError as problem:
                code = problem.errno
            except StoreError as problem:
                log.error("%s failed: %s", name, problem)
                code = problem.errno
            except Exception:
                log.exception("%s failed", name)
                code = errno.EIO
            retry.follow_ups.set(())
            if name == "write":
                self._trees[arguments[0] >> TREE_SHIFT].write_failed(arguments[0])
            raise pyfuse3.FUSEError(code or errno.EIO)

        return handle

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for node_id, lookups in inode_list:
            try:
                self._trees[node_id >> TREE_SHIFT].forget(node_id, lookups)
            except Exception:
                log.exception("forget failed")
