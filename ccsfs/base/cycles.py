"""Frees large trees at once. The daemon seldom looks for cycles among old objects, since that stalls the mount."""

import weakref
from typing import Any


def free_with(owner: object, *roots: Any) -> None:
    """Once `owner` is gone, empties the `children` of every node, each of which also refers to its parent."""
    weakref.finalize(owner, _take_apart, list(roots)).atexit = False


def _take_apart(nodes: list[Any]) -> None:
    while nodes:
        if children := nodes.pop().children:
            nodes += filter(None, children.values())
            children.clear()
