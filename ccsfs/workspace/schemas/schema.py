"""One schema with all that it refers to, and what it has against a document."""

import json
import os
from collections.abc import Callable, Iterable
from typing import Any, Final
from urllib.parse import quote, unquote_to_bytes, urldefrag, urljoin

import referencing.exceptions
import referencing.jsonschema
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema_specifications import REGISTRY as META_SCHEMAS  # type: ignore[import-untyped]
from referencing import Registry, Resource

from ccsfs.workspace.schemas import documents
from ccsfs.workspace.schemas.syntaxes import syntax_of

MOST_FILES: Final = 200

_ROOT = "file:///workspace/"  # Never opened. A folder of its own shows up a reference that climbs out of it.
_MOST_CHARACTERS = 300
_MOST_ERRORS = 100


class Broken(Exception):
    """Its text is a clause that says what is wrong with the schema."""


class Schema:
    def __init__(self, path: bytes, read: Callable[[bytes], bytes | str]) -> None:
        """`read` gives a workspace file's bytes, or a clause that says why not. Nothing else is ever opened."""
        self._name = os.fsdecode(path)
        self._read = read
        self._registry: Registry[Any] = META_SCHEMAS
        self._kind: Any = Draft202012Validator
        self._references: list[tuple[str, str, str]] = []
        self._collected: set[int] = set()
        self._files = 0
        address = _ROOT + quote(path)
        self._load(address)
        for name, base, reference in self._references:  # It grows on the way.
            self._follow(name, base, reference)
        self._validator = self._kind({"$ref": address}, registry=self._registry)

    def _load(self, address: str) -> None:
        path = unquote_to_bytes(address.removeprefix(_ROOT))
        name, self._files = os.fsdecode(path), self._files + 1
        if self._files > MOST_FILES:
            raise Broken(f"the schema {self._name} refers to more than the limit of {MOST_FILES} files")
        data = self._read(path)
        if isinstance(data, str):
            raise Broken(f"the schema {name} {data}")
        try:
            contents = next(iter(documents.parse(data, syntax_of(path))), None)
        except documents.Unreadable as problem:
            raise Broken(f"the schema {name} {problem}") from None
        kind = self._kind_of(name, contents)
        self._kind = kind if self._files == 1 else self._kind
        if isinstance(contents, dict):  # An id of its own would send its relative references to the network.
            own_id = kind.ID_OF(contents)
            contents.pop("$id" if "$id" in kind.META_SCHEMA else "id", None)
        resource = referencing.jsonschema.specification_with(kind.ID_OF(kind.META_SCHEMA)).create_resource(contents)
        self._registry = self._registry.with_resource(address, resource).crawl()
        if isinstance(contents, dict) and own_id:
            self._registry = self._registry.with_resource(urljoin(address, own_id), resource).crawl()
        self._collect(name, address, resource)

    def _kind_of(self, name: str, contents: Any) -> Any:
        kind = self._kind
        if isinstance(contents, dict) and "$schema" in contents:
            kind = validators.validator_for(contents, None) if isinstance(contents["$schema"], str) else None  # type: ignore[arg-type]
            if kind is None:
                raise Broken(f"the schema {name} has a `$schema` that is none of JSON Schema's drafts")
        try:
            kind.check_schema(contents)
        except SchemaError as error:
            raise Broken(f"the schema {name} is not a valid JSON Schema: {_describe(error)}") from None
        return kind

    def _collect(self, name: str, base: str, resource: Resource[Any]) -> None:
        if id(resource.contents) in self._collected:
            return
        self._collected.add(id(resource.contents))
        base = urljoin(base, resource.id() or "")
        if isinstance(resource.contents, dict):
            references = resource.contents.get("$ref"), resource.contents.get("$dynamicRef")
            self._references += [(name, base, one) for one in references if isinstance(one, str)]
        for inner in resource.subresources():
            self._collect(name, base, inner)

    def _follow(self, name: str, base: str, reference: str) -> None:
        address = base if reference.startswith("#") else urldefrag(urljoin(base, reference)).url
        if address not in self._registry:
            if not address.startswith(_ROOT) or b".." in unquote_to_bytes(address).split(b"/"):
                raise Broken(f"the schema {name} refers to {reference}, and only files of the workspace are read")
            self._load(address)
        try:
            target = self._registry.resolver(base).lookup(reference).contents
        except (referencing.exceptions.Unresolvable, ValueError, TypeError):
            raise Broken(f"the schema {name} refers to {reference}, which is not there") from None
        if isinstance(target, dict) and address.startswith(_ROOT):
            # A pointer may lead to where no keyword does, as to OpenAPI's `components`.
            self._collect(name, address, referencing.jsonschema.DRAFT202012.create_resource(target))

    def objection(self, data: bytes, syntax: str) -> str | None:
        """A clause about the document."""
        try:
            found = documents.parse(data, syntax)
        except documents.Unreadable as problem:
            return _short(str(problem))
        for number, document in enumerate(found, 1):
            errors = zip(range(_MOST_ERRORS), filter(_stands, self._validator.iter_errors(document)), strict=False)
            if error := best_match(error for _, error in errors):
                place = f"in document {number}, " if len(found) > 1 else ""
                return f"does not conform to {self._name}: {place}{_describe(error)}"
        return None


def _stands(error: ValidationError) -> bool:
    """Not if all that is wrong is a tagged value, which may stand for anything."""
    if isinstance(error.instance, documents.Tagged):
        return error.validator is None  # Nothing at all is allowed there.
    branches: dict[object, bool] = {}
    for inner in error.context:
        branch = inner.relative_schema_path[0] if inner.relative_schema_path else id(inner)
        branches[branch] = branches.get(branch) or _stands(inner)
    return all(branches.values())


def _describe(error: ValidationError | SchemaError) -> str:
    """Names the field and quotes no value: that may be long, or a secret, and others can read of a refusal."""
    path, value, wanted = list(error.absolute_path), error.instance, error.validator_value
    if error.validator == "required" and isinstance(wanted, list) and isinstance(value, dict):
        return f"{_field([*path, next(key for key in wanted if key not in value)])} is missing"
    if error.validator == "const":
        complaint = f"is not {json.dumps(wanted, default=str, ensure_ascii=False)}"
    elif error.validator is None:
        complaint = "is not allowed"
    elif error.message.startswith(repr(value)):
        complaint = error.message.removeprefix(repr(value)).strip()
    elif error.validator in ("additionalProperties", "unevaluatedProperties", "dependentRequired", "dependencies"):
        complaint = f"breaks a rule: {error.message}"
    else:
        complaint = f"breaks the rule `{error.validator}`"
    if "propertyNames" in error.absolute_schema_path and isinstance(value, str):
        return f"the name of {_field([*path, value])} {_short(complaint)}"
    return f"{_field(path)} {_short(complaint)}"


def _field(path: Iterable[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    text = "".join(steps).removeprefix(".")
    return f"`{_short(text)}`" if text else "the top level"


def _short(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
