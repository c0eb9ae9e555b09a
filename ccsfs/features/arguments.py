"""Checks a request's arguments against its type in `ccsfs.protocol`, whether they came as a query or as JSON."""

import functools
import types
import typing
from collections.abc import Callable
from http import HTTPStatus
from typing import Annotated, Any, Literal
from urllib.parse import unquote_to_bytes

import msgspec

from ccsfs.features.requests import Problem
from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.fields import AtMost, Field, Invalid

Check = Callable[[str, Any], Any]
"""Takes the argument's name and its value. Returns the normalized value, or raises `Problem`."""

_FAULTS: dict[object, str] = {
    str: "is not a string; give it as one.",
    bool: "is neither true nor false; give one of them.",
    int: "is not a whole number; give one such as 3.",
    float: "is not a number; give one such as 1.5.",
}


def parse_query(query: bytes) -> dict[str, object]:
    def decoded(part: bytes) -> str:
        return as_text(unquote_to_bytes(part.replace(b"+", b" ")))

    pairs = (pair.partition(b"=") for pair in query.split(b"&") if pair)
    return {decoded(name): decoded(value) for name, _, value in pairs}


@functools.cache
def check_for(kind: Any) -> Check:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        return _object(kind)
    if origin in (typing.Required, typing.NotRequired):
        return check_for(parts[0])
    if origin in (typing.Union, types.UnionType):
        [check] = [check_for(part) for part in parts if part is not types.NoneType]
        return lambda name, value: None if value is None else check(name, value)
    if origin is list:
        return _list(parts[0], None)
    if origin is Annotated and isinstance(parts[1], AtMost):
        return _list(typing.get_args(parts[0])[0], parts[1])
    if origin is Annotated:
        return _value(parts[1].given_as or parts[0], parts[1])
    if origin is Literal:
        return _value(kind, Field(f"is not known; give one of {', '.join(parts)}."))
    return (lambda name, value: value) if kind is object else _value(kind, Field(_FAULTS[kind]))


def _value(kind: Any, field: Field) -> Check:
    def check(name: str, given: object) -> object:
        try:
            value = msgspec.convert(given, kind, strict=False)  # In a query, every value is a string.
            return field.normalize(value) if field.normalize else value
        except (msgspec.ValidationError, ValueError):
            raise Problem(f"`{name}` {field.fault}") from None
        except Invalid as invalid:
            raise Problem(str(invalid)) from None

    return check


def _list(item: Any, most: AtMost | None) -> Check:
    check_item = check_for(item)

    def check(name: str, given: object) -> list[object]:
        if not isinstance(given, list):
            raise Problem(f"`{name}` is not a list; give it as one.")
        if most and len(given) > most.items:
            message = f"`{name}` has more than {most.items:,} items; {most.remedy}."
            raise Problem(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return [check_item(f"{name}[{index}]", value) for index, value in enumerate(given)]

    return check


def _object(kind: Any) -> Check:
    checks = {key: check_for(hint) for key, hint in typing.get_type_hints(kind, include_extras=True).items()}
    takes = ", ".join(checks) or "none"

    def check(name: str, given: object) -> dict[str, object]:
        if not isinstance(given, dict):
            raise Problem(f"`{name}` is not an object; give one with {takes}.")
        if unknown := given.keys() - checks.keys():
            raise Problem(f"{name} has no argument `{min(unknown)}`; it takes {takes}.")
        if missing := kind.__required_keys__ - given.keys():
            raise Problem(f"`{min(missing)}` is missing from {name}; give it.")
        return {key: checks[key](key, value) for key, value in given.items()}

    return check
