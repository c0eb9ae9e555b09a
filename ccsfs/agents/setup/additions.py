"""What can be added to a file, for each format. A text is None where there is no file."""

import json
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import yaml

from coordinator.text import jsonc
from coordinator.text.typos import with_cause

MARK = "ccsfs setup"
OWN_FILE = f"Made by `{MARK}`, which overwrites this file."


class BadFile(Exception):
    """The file cannot take the addition, or give it back. The message goes on from the file's name."""


class Addition(Protocol):
    def put(self, text: str | None, newline: str) -> str: ...

    def take(self, text: str) -> str | None: ...


class Entry(NamedTuple):
    path: tuple[str, ...]
    key: str | None  # None for an item of an array.
    value: Any


@dataclass(frozen=True)
class Json:
    entries: list[Entry]
    head: Entry | None = None  # What the agent expects of a new file.

    def put(self, text: str | None, newline: str) -> str:
        root = _parse_json(text or "")
        for entry in self.entries + ([self.head] if self.head and not (root and root.items) else []):
            text = _put_entry(text, entry, newline)
        return text or ""

    def take(self, text: str) -> str | None:
        root = _parse_json(text)
        if self.head and root and len(root.items) > 1 and root.items[-1].key == self.head.key:
            rest = self._without_entries(jsonc.remove(text, [root, root.items[-1]]))
            if not ((left := _parse_json(rest or "")) and left.items):
                return rest
        return self._without_entries(text)

    def _without_entries(self, text: str) -> str | None:
        was_all = text.startswith("{") and text.endswith("\n")
        for entry in reversed(self.entries):
            while (chain := _find(text, entry)) and all(map(_is_ours, _commands(chain[-1].value))):
                text = jsonc.remove(text, chain)
        return None if was_all and text in ("\n", "\r\n") else text


def _parse_json(text: str) -> jsonc.Node | None:
    try:
        return jsonc.parse(text)
    except ValueError as problem:
        raise BadFile(f"is not valid JSON ({with_cause(str(problem), text, 'jsonc')}); correct it") from None


def _descend(text: str, entry: Entry) -> list[jsonc.Node]:
    """The root, and as much of the entry's path as there is."""
    chain, node = [], _parse_json(text)
    while node:
        chain.append(node)
        depth = len(chain) - 1
        is_array = depth == len(entry.path) and entry.key is None
        if not isinstance(node.value, list if is_array else dict):
            where = f"`{'.'.join(entry.path[:depth])}`" if depth else "a top level"
            raise BadFile(f"has {where} that is not an {'array' if is_array else 'object'}; correct it")
        node = node.member(entry.path[depth]) if depth < len(entry.path) else None
    return chain


def _find(text: str, entry: Entry) -> list[jsonc.Node]:
    chain = _descend(text, entry)
    for item in chain[-1].items if len(chain) > len(entry.path) else ():
        is_like = item.value == entry.value or any(map(_is_ours, _commands(item.value)))
        if item.key == entry.key and (entry.key or is_like):
            return [*chain, item]
    return []


def _commands(value: Any) -> list[str]:
    def walk(value: Any) -> Iterator[str]:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key in ("command", "url", "httpUrl", "prompt"):
                words = [*(item if isinstance(item, list) else [item]), *(value.get("args") or [])]
                yield " ".join(map(str, words))
            elif isinstance(item, dict | list):
                yield from walk(item)

    return list(walk(value)) if isinstance(value, dict) else []


def _is_ours(command: str) -> bool:
    return bool(re.fullmatch(r"('?/.*/)?ccsfs'? (mcp|hook [\w-]+ 2>/dev/null \|\| true)", command))


def _program_in(node: jsonc.Node | None) -> jsonc.Node | None:
    """The string that says where ccsfs is."""
    for item in node.items if node else ():
        if item.key == "command":
            return item.items[0] if item.items else item
        if found := _program_in(item):
            return found
    return None


def _put_entry(text: str | None, entry: Entry, newline: str) -> str:
    if text and (found := _find(text, entry)):
        old, new = _program_in(found[-1]), _program_in(_parse_json(json.dumps(entry.value)))
        has_moved = old and new and old.value != new.value and all(map(_is_ours, _commands(found[-1].value)))
        if old and new and has_moved:
            return _put_entry(text[: old.start] + json.dumps(new.value) + text[old.end :], entry, newline)
        is_own_server = entry.key and any(map(_is_ours, _commands(found[-1].value)))
        if is_own_server and "env" in entry.value and "env" not in found[-1].value:  # An older `setup` has made it.
            return jsonc.add(text, found[-1], "env", entry.value["env"], newline)
        return text
    chain = _descend(text or "", entry)
    key, value = entry.key, entry.value
    for name in [None, *entry.path][len(chain) :][::-1]:
        key, value = name, {key: value} if key else [value]
    if text and chain:
        return jsonc.add(text, chain[-1], key, value, newline)
    whole = json.dumps(value, indent=2).replace("\n", newline)
    if text is None:
        return whole + newline
    return text + whole if text.endswith("\n") else whole + text


def _put_block(text: str | None, pattern: str, lines: list[str], newline: str) -> str:
    """At the end, after an empty line. It ends with a newline unless the file did not."""
    block = newline.join(lines)
    if text is None:
        return block + newline
    if found := re.search(pattern, text):
        return text[: found.start()] + block + re.sub(f"(?:\r?\n)?{pattern}", "", text[found.end() :])
    if text.endswith("\n"):
        return text + newline + block + newline
    return (text and text + 2 * newline + block) or block


def _take_block(text: str, pattern: str) -> str | None:
    while found := re.search(pattern, text):
        before, after = text[: found.start()], text[found.end() :]
        newline = "\r\n" if "\r\n" in found[0] or after.startswith("\r\n") else "\n"
        if not before and after == newline:
            return None
        if not before:
            text = after.removeprefix(newline).removeprefix(newline)
        elif not after:
            text = before.removesuffix(newline).removesuffix(newline)
        else:
            has_gap = before.removesuffix(newline).endswith("\n")
            text = (before.removesuffix(newline) if has_gap else before) + after.removeprefix(newline)
    return text


@dataclass(frozen=True)
class Paragraph:
    """In Markdown that is the user's."""

    agent: str
    body: str

    def put(self, text: str | None, newline: str) -> str:
        return _put_block(text, self._pattern(text or ""), [self._begin, *self.body.splitlines(), self._end], newline)

    def take(self, text: str) -> str | None:
        return _take_block(text, self._pattern(text))

    @property
    def _begin(self) -> str:
        return f"<!-- `{MARK} {self.agent}` keeps the text from here ... -->"

    @property
    def _end(self) -> str:
        return f"<!-- ... to here (`{MARK} {self.agent}`) -->"

    def _pattern(self, text: str) -> str:
        begin, end = re.escape(self._begin), re.escape(self._end)
        marks = re.findall(f"{begin}|{end}", text)
        if marks != [self._begin, self._end] * (len(marks) // 2):
            raise BadFile(f"has one of the two `{MARK}` comments without the other; delete it and its paragraph")
        return f"{begin}(?s:.*?){end}"


@dataclass(frozen=True)
class Lines:
    """Settings in TOML or YAML. Each line is marked, since an agent may put settings of its own between them."""

    format: str
    lines: list[str]

    _PATTERN = rf"(?m:^[^\r\n]*  # {MARK}(?=\r?$)(?:\r?\n[^\r\n]*  # {MARK}(?=\r?$))*)"

    def put(self, text: str | None, newline: str) -> str:
        new = _put_block(text, self._PATTERN, [f"{line}  # {MARK}" for line in self.lines], newline)
        self.others(text or "")
        try:
            fits = self.others(new) == self.others(text or "")
        except BadFile:
            fits = False
        if not fits:
            raise BadFile(f"is written in a style that lines cannot be added to; add `{'; '.join(self.lines)}` by hand")
        return new

    def take(self, text: str) -> str | None:
        self.others(text)
        return _take_block(text, self._PATTERN)

    def others(self, text: str) -> dict[str, Any]:
        """The user's own settings, which mean the same with the marked lines as without."""
        whole, rest = self._load(text), self._load(re.sub(self._PATTERN, "", text))
        if not _contains(whole, rest):
            raise BadFile(f"has settings that depend on the lines marked `{MARK}`; delete the marks, or the settings")
        return rest

    def _load(self, text: str) -> dict[str, Any]:
        try:
            data = tomllib.loads(text) if self.format == "TOML" else yaml.safe_load(text)
        except (ValueError, yaml.YAMLError, RecursionError) as problem:
            complaint = with_cause(" ".join(str(problem).split()), text, self.format.lower())
            raise BadFile(f"is not valid {self.format} ({complaint}); correct it") from None
        if not isinstance(data, dict | None):
            raise BadFile("does not hold settings by name; correct it")
        return data or {}


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and _contains(whole[key], value) for key, value in part.items())
    return repr(whole) == repr(part)


@dataclass(frozen=True)
class Whole:
    """A file of ccsfs's own, known by a whole sentence in it: the user's notes may well name the command."""

    body: str

    def put(self, text: str | None, newline: str) -> str:
        if text is not None and OWN_FILE not in text:
            raise BadFile(f"is there already, and not from `{MARK}`; rename it")
        return self.body.replace("\n", newline)

    def take(self, text: str) -> str | None:
        return None if OWN_FILE in text else text
