"""JSON, TOML and YAML as the plain values that a JSON Schema speaks of."""

import datetime
import json
import math
import re
import tomllib
from typing import Any, ClassVar, Final, NoReturn

import yaml

from coordinator.text import decoding, jsonc
from coordinator.text.typos import with_cause

MOST_VALUES: Final = 4_000_000
MOST_DEPTH: Final = 100

_NO_DOCUMENT: Final = object()
_TAG = "tag:yaml.org,2002:"
# YAML 1.2's core schema. By PyYAML's own 1.1, the key `on` is true, 12:30 is 750 and 1e3 is a string.
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


class Unreadable(Exception):
    """Its text is a clause about the document."""


class Tagged:
    """In the place of a YAML value with a tool's own tag, such as `!Ref`. Only that tool knows what it stands for."""


def parse(data: bytes, syntax: str) -> list[Any]:
    """Only YAML can hold several documents, or none."""
    try:
        text = decoding.decode(data, only_utf8=syntax != "yaml")
    except decoding.NotText as problem:
        raise Unreadable(f"is not {problem.encoding} (line {problem.line})") from None
    try:
        if syntax == "yaml":
            documents = _parse_yaml(text)
        elif syntax == "toml":
            documents = [tomllib.loads(text)]
        elif not text.strip():
            raise ValueError("it is empty")
        elif syntax == "jsonc":
            documents = [_jsonc_value(root) if (root := jsonc.parse(text)) else {}]
        else:
            documents = [json.loads(text, object_pairs_hook=_json_object, parse_constant=_no_constant)]
    except yaml.MarkedYAMLError as problem:
        mark = problem.problem_mark
        place = f" (line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        raise Unreadable(with_cause(f"is not valid YAML: {problem.problem}{place}", text, syntax)) from None
    except (ValueError, yaml.YAMLError) as problem:
        complaint = f"is not valid {syntax.upper()}: {str(problem).splitlines()[0]}"
        raise Unreadable(with_cause(complaint, text, syntax)) from None
    except RecursionError:
        raise _too_deep() from None
    return [_plain(document, 0) for document in documents]


def _too_deep() -> Unreadable:
    return Unreadable(f"is nested deeper than the limit of {MOST_DEPTH} levels")


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _no_repeats([key for key, _ in pairs])
    return dict(pairs)


def _jsonc_value(node: jsonc.Node) -> Any:
    if isinstance(node.value, dict):
        return _json_object([(item.key or "", _jsonc_value(item)) for item in node.items])
    if isinstance(node.value, float) and not math.isfinite(node.value):
        _no_constant(json.dumps(node.value))
    return list(map(_jsonc_value, node.items)) if node.items else node.value


def _no_repeats(keys: list[str]) -> None:
    """Parsers disagree on which of two values counts, so one of them would go unchecked."""
    seen = set()
    for key in keys:
        if key in seen:
            raise ValueError(f"the key `{key}` is there twice")
        seen.add(key)


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number in JSON")


def _plain(value: Any, depth: int) -> Any:
    if depth > MOST_DEPTH:
        raise _too_deep()
    if isinstance(value, dict):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, depth + 1) for item in value]
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value


class _Loader(yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):  # type: ignore[misc]
    yaml_implicit_resolvers: ClassVar = {
        None: [(_TAG + name, re.compile(rf"(?:{pattern})\Z")) for name, pattern in _PLAIN_SCALARS.items()]
    }

    def construct_document(self, node: yaml.Node) -> Any:
        """A tag on the whole document only says what it is, and its content is checked."""
        if node.tag.startswith("!"):
            node.tag = self.resolve(type(node), node.value, (True, True))
        return _NO_DOCUMENT if (node.tag, node.value) == (_TAG + "null", "") else super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        """A key is its text, since JSON has no other keys."""
        self.flatten_mapping(node)
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise ValueError("a key is a list or a mapping")
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value, 0 if node.value[1:2] in ("o", "x") else 10))
_Loader.add_constructor(_TAG + "merge", lambda _, node: node.value)
_Loader.add_multi_constructor("!", lambda *_: Tagged())


def _parse_yaml(text: str) -> list[Any]:
    """A document of only comments counts as none. A file that has not even those is one null."""
    _survey(text)
    documents = [one for one in yaml.load_all(text, _Loader) if one is not _NO_DOCUMENT]
    return documents if documents or "#" in text else [None]


def _survey(text: str) -> None:
    """Measures what the aliases stand for, and the depth, before anything is built: libyaml recurses unchecked."""
    count = 0
    sizes: dict[str | None, int] = {}
    open_ones: list[tuple[str | None, int, list[str | None]]] = []
    for event in yaml.parse(text, _Loader):
        if open_ones and isinstance(event, yaml.NodeEvent):
            open_ones[-1][2].append(event.value if isinstance(event, yaml.ScalarEvent) else None)
        if isinstance(event, yaml.CollectionStartEvent):
            open_ones.append((event.anchor, count, []))
            sizes[event.anchor] = MOST_VALUES  # An alias inside of it would have no end.
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start, items = open_ones.pop()
            sizes[anchor] = count - start
            if isinstance(event, yaml.MappingEndEvent):
                _no_repeats([key for key in items[::2] if key not in (None, "<<") and key])
        elif isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            count, sizes[event.anchor] = count + 1, 1
        if len(open_ones) > MOST_DEPTH:
            raise _too_deep()
        if count > MOST_VALUES:
            raise Unreadable(f"has aliases that stand for more than the limit of {MOST_VALUES:,} values")
