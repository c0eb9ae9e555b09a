"""JSON with comments and trailing commas, edited as text so that all else stays as it is.

An object or array that is made here has its first item on a new line. One that was there, empty, gets its first item
right after the bracket. That is how `remove` knows which of them to take away with their last item.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

_GAP = re.compile(r"(?:[ \t\r\n]+|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_SPACE = " \t\r\n"
_CLOSERS = {"{": "}", "[": "]"}
_DEEPEST = 100


@dataclass(slots=True)
class Node:
    lead: int  # Where its key starts, if it has one.
    start: int
    end: int = 0
    value: Any = None
    key: str | None = None
    comma: int | None = None  # The one that follows it.
    items: list["Node"] = field(default_factory=list)

    def member(self, key: str) -> "Node | None":
        return next((item for item in reversed(self.items) if item.key == key), None)


def parse(text: str) -> Node | None:
    """None if there are only comments and space. Raises `json.JSONDecodeError`."""
    if (start := _skip(text, 0)) == len(text):
        return None
    root = _node(text, start, 0)
    if (end := _skip(text, root.end)) < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return root


def add(text: str, parent: Node, key: str | None, value: Any, newline: str) -> str:
    """Makes `value` the last item of `parent`."""
    step = found[1] if (found := re.search(r'^([ \t]+)"', text, re.MULTILINE)) else "  "
    last = parent.items[-1] if parent.items else None
    indent = _indent(text, last.lead if last else parent.start)
    if last and "\n" not in text[parent.start : last.lead]:
        indent = _indent(text, parent.start) + step
    item = (f"{json.dumps(key)}: " if key else "") + json.dumps(value, indent=step).replace("\n", newline + indent)
    if last is None:
        return text[: parent.start + 1] + item + text[parent.start + 1 :]
    at = len(text[: parent.end - 1].rstrip(_SPACE))
    if last.comma is not None:
        return f"{text[:at]}{newline}{indent}{item},{text[at:]}"
    return f"{text[: last.end]},{text[last.end : at]}{newline}{indent}{item}{text[at:]}"


def remove(text: str, chain: list[Node]) -> str:
    """Takes out the last of `chain`, which starts at the root, and whatever was made only to hold it."""
    *above, node = chain
    if not above:
        return text[: node.start] + text[node.end :]
    parent = above[-1]
    before, after = text[parent.start + 1 : node.lead], text[node.end : parent.end - 1]
    if "\n" in before and not (before + after).strip(_SPACE):
        return remove(text, above)
    rest = text[node.end :] if node.comma is None else text[node.end : node.comma] + text[node.comma + 1 :]
    is_last_on_line = rest.lstrip(" \t").startswith(("\r", "\n"))
    opener = max([parent.start, *(one.comma or 0 for one in parent.items if one.end <= node.lead)])
    follows_comment = bool(_GAP.fullmatch(text[opener + 1 : node.lead].rstrip(_SPACE) + "x"))
    head = text[: node.lead] if follows_comment and not is_last_on_line else text[: node.lead].rstrip(_SPACE)
    if node.comma is None and len(parent.items) > 1 and (comma := parent.items[-2].comma) is not None:
        head = head[:comma] + head[comma + 1 :]
    return head + rest


def _skip(text: str, at: int) -> int:
    found = _GAP.match(text, at)
    return found.end() if found else at


def _indent(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _node(text: str, start: int, depth: int) -> Node:
    node, closer = Node(start, start), _CLOSERS.get(text[start : start + 1])
    if closer is None:
        node.value, node.end = json.JSONDecoder().raw_decode(text, start)
        return node
    if depth > _DEEPEST:
        raise json.JSONDecodeError(f"Nested more than {_DEEPEST} deep", text, start)
    at = _skip(text, start + 1)
    while not text.startswith(closer, at):
        if node.items and node.items[-1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, at)
        lead, key = at, None
        if closer == "}":
            if not text.startswith('"', at):
                raise json.JSONDecodeError("Expecting a name in double quotes", text, at)
            key, at = json.JSONDecoder().raw_decode(text, at)
            if not text.startswith(":", at := _skip(text, at)):
                raise json.JSONDecodeError("Expecting ':'", text, at)
            at = _skip(text, at + 1)
        item = _node(text, at, depth + 1)
        item.lead, item.key, at = lead, key, _skip(text, item.end)
        if text.startswith(",", at):
            item.comma, at = at, _skip(text, at + 1)
        node.items.append(item)
    node.end = at + 1
    node.value = {one.key: one.value for one in node.items} if closer == "}" else [one.value for one in node.items]
    return node
