"""What a schema says of a document, and the settings that name schemas and scopes."""

import json

import pytest

from ccsfs.workspace import settings
from ccsfs.workspace.schemas.schema import Broken, Schema
from ccsfs.workspace.schemas.syntaxes import syntax_of


def objection(schema, data, syntax="json", **others):
    files = {b"s/main.json": schema, **{name.encode(): other for name, other in others.items()}}
    try:
        found = Schema(b"s/main.json", lambda path: json.dumps(files[path]).encode() if path in files else "is absent")
    except Broken as problem:
        return str(problem)
    return found.objection(data if isinstance(data, bytes) else data.encode(), syntax)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{i}: &a{i} {{<<: [*a{i - 1}, *a{i - 1}]}}\n" for i in range(1, 60))


@pytest.mark.parametrize(
    ("data", "syntax", "words"),
    [
        ("", "json", "is not valid JSON: it is empty"),
        ('{"a": 1,\n}', "json", "line 2 column 1"),
        ('{"a": NaN}', "json", "NaN is not a number"),
        ('{"a": 1, "a": 2}', "json", "the key `a` is there twice"),
        ("a: 1\nb: [a]\na: 2", "yaml", "the key `a` is there twice"),
        ("a = ", "toml", "is not valid TOML"),
        ("a: [1\n", "yaml", "is not valid YAML"),
        ("a: !!python/name:os.system", "yaml", "is not valid YAML"),
        ('{"a": "//"} // no', "json", "take no comments"),
        ("```json\n{}\n```", "json", "Markdown fence"),
        ("{\u201ca\u201d: 1}", "json", "curly quote"),
        ("a = 1\rb = 2\r", "toml", "CR alone"),
        ("a:\xa01\nb: 2\n", "yaml", "no-break space"),
        ("a:\n\t- 1\n", "yaml", "with a tab"),
        ("[1,\n]", "json", "comma"),
        ('{"a": 1, /**/ "a": 2}', "jsonc", "the key `a` is there twice"),
        ("[NaN,]", "jsonc", "NaN is not a number"),
        ("{} /* open", "jsonc", "is not valid JSONC"),
        ("{}".encode("utf-16"), "json", "is not UTF-8"),
        ('\n"é"'.encode("latin-1"), "json", "is not UTF-8 (line 2)"),
        pytest.param("[" * 200_000, "json", "nested deeper", id="deep json"),
        pytest.param("[" * 500, "yaml", "nested deeper", id="deep yaml"),
        pytest.param("a = " + "[" * 200_000, "toml", "nested deeper", id="deep toml"),
        pytest.param(LAUGHS, "yaml", "aliases that stand for more", id="aliases"),
        pytest.param(MERGES, "yaml", "aliases that stand for more", id="merges"),
        ("&a [*a]", "yaml", "aliases that stand for more"),
    ],
)
def test_a_document_that_cannot_be_read(data, syntax, words):
    assert words in objection(True, data, syntax)


@pytest.mark.parametrize(
    ("data", "syntax", "value"),
    [
        ('\ufeff{\r\n"a": 1}', "json", {"a": 1}),
        ("\ufeffa = 2024-01-02\r\n", "toml", {"a": "2024-01-02"}),
        ("\ufeffon: no\r\n1: 12:30\r\nd: 2024-01-02", "yaml", {"on": "no", "1": "12:30", "d": "2024-01-02"}),
        ('// a\n{"a": ["//", /* b */ 1,],}', "jsonc", {"a": ["//", 1]}),
        ("// only this", "jsonc", {}),
        ("--- !Config\na: é".encode("utf-16"), "yaml", {"a": "é"}),
        ("[1e3, 010, 0x1f, ~, True, '1', -.5]", "yaml", [1000, 10, 31, None, True, "1", -0.5]),
        (
            "a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}\nc:",
            "yaml",
            {"a": {"x": 1, "y": 1}, "b": {"x": 1, "y": 2}, "c": None},
        ),
    ],
)
def test_the_value_of_a_document(data, syntax, value):
    assert objection({"const": value}, data, syntax) is None
    assert objection({"not": {"const": value}}, data, syntax)


@pytest.mark.parametrize(
    ("schema", "data", "words"),
    [
        ({"items": {"properties": {"s": {"enum": ["a"]}}}}, '[{}, {"s": "secret"}]', "`[1].s` is not one of ['a']"),
        ({"properties": {"a": {"required": ["b", "c"]}}}, '{"a": {"b": "secret"}}', "`a.c` is missing"),
        ({"additionalProperties": False}, '{"x": "secret"}', "'x' was unexpected"),
        ({"properties": {"v": {"const": 1}}}, '{"v": "secret"}', "`v` is not 1"),
        ({"const": "café"}, '"secret"', 'is not "café"'),
        ({"type": "array"}, '"secret"', "the top level is not of type 'array'"),
    ],
)
def test_the_field_is_named_and_its_value_is_not(schema, data, words):
    assert words in objection(schema, data) and "secret" not in objection(schema, data)


def test_comments_are_allowed_where_the_files_tool_takes_them():
    names = "tsconfig.json a/tsconfig.build.json a.jsonc .vscode/tasks.json .devcontainer/devcontainer.json .eslintrc"
    assert {syntax_of(name.encode()) for name in names.split()} == {"jsonc"}
    assert {syntax_of(name) for name in (b"package.json", b"mytsconfig.json", b"tsconfig.d/a.json")} == {"json"}


def test_a_tagged_value_may_stand_for_anything_and_the_rest_is_checked():
    steps = {"type": "array", "items": {"type": "string"}}
    schema = {"properties": {"port": {"type": "integer"}, "run": {"anyOf": [{"type": "string"}, steps]}, "old": False}}
    assert objection(schema, "port: !Ref Port\nrun: [a, !reference [.setup, script]]", "yaml") is None
    assert "`run[0]` is not of type" in objection(schema, "run: [1, !Sub {a: !Ref b}]", "yaml")
    assert "is not allowed" in objection(schema, "old: !Ref a", "yaml")


def test_a_yaml_document_of_only_comments_is_none():
    schema = {"type": "object"}
    for text in "# a: 1\n", "---\n# Source: x\n---\na: 1\n---\n":
        assert objection(schema, text, "yaml") is None
    for text in "", "---\n", "~ # none":
        assert "not of type 'object'" in objection(schema, text, "yaml")


def test_each_yaml_document_is_checked():
    assert "in document 2, `a` is missing" in objection({"required": ["a"]}, "a: 1\n---\nb: 1\n", "yaml")


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "../lib/n.json"},
        {"$id": "https://example.invalid/main.json", "$ref": "../lib/n.json"},
        {"$id": "urn:main", "$ref": "urn:main#/$defs/n", "$defs": {"n": {"type": "integer"}}},
        {"$ref": "#/components/n", "components": {"n": {"$ref": "../lib/n.json"}}},
        {"$ref": "#n", "$defs": {"n": {"$anchor": "n", "type": "integer"}}},
        {
            "$schema": "http://json-schema.org/draft-04/schema#",
            "maximum": 2,
            "exclusiveMaximum": True,
            "type": "number",
        },
    ],
)
def test_references_and_drafts(schema):
    others = {"lib/n.json": {"type": "integer"}}
    assert objection(schema, "1", **others) is None
    assert "is not of type" in objection(schema, '"x"', **others)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"$ref": "https://example.invalid/x.json"}, "only files of the workspace are read"),
        ({"items": {"$ref": "../../x.json"}}, "only files of the workspace are read"),
        ({"$ref": "%2e%2e/%2e%2e/x.json"}, "only files of the workspace are read"),
        ({"$ref": "file:///nowhere/x.json"}, "only files of the workspace are read"),
        ({"$ref": "x.json"}, "the schema s/x.json is absent"),
        ({"$ref": "#/$defs/x"}, "refers to #/$defs/x, which is not there"),
        ({"properties": {"a": {"type": "text"}}}, "is not a valid JSON Schema: `properties.a.type`"),
        ({"pattern": "("}, "is not a valid JSON Schema: `pattern`"),
        ({"$schema": "mine"}, "none of JSON Schema's drafts"),
        ([], "is not a valid JSON Schema"),
    ],
)
def test_a_broken_schema(schema, words):
    assert words in objection(schema, "1")


@pytest.mark.parametrize(
    ("match", "path", "is_checked"),
    [
        ("state/", "state/deep/a.YML", True),
        ("state/**", "state/sedAbc123", False),
        ("state/*", "state/.a.json.swp", False),
        ("state/*.json", "state/.#a.json", False),
        ("*.geojson", "maps/a.geojson", True),
        (".eslintrc", ".eslintrc", True),
        ("*.json", "s.json", False),
        ("*.toml", "ccsfs.toml", False),
        ("*.json", "free/a.json", False),
    ],
)
def test_which_files_a_schema_is_for(match, path, is_checked):
    text = f'[[files]]\nmatch = "{match}"\nschema = "./s.json"\n[[files]]\nmatch = "free/"\nschema = ""\n'
    assert settings.parse(text.encode()).schema_for(path.encode()) == (b"s.json" if is_checked else None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[files]]\nmatch = "a"\nschema = "https://example.invalid/s"', "a schema is a file of the workspace"),
        ('[[files]]\nmatch = "a"\nschema = "../s"', "a schema is a file of the workspace"),
        ('[[files]]\nmatch = "a"\nschema = "s"\nclass = "derived"', "a file with a schema is guarded"),
        ('[agents.a]\nwrites = "docs/"', 'as in writes = ["docs/"]'),
        ('[agents.a]\nwrite = ["docs/"]', "with the keys writes"),
        ('[agents.a]\nwrites = ["!docs/"]', "takes no exceptions"),
        ("[agents.foreign]\nwrites = []", "is reserved"),
    ],
)
def test_mistakes_in_the_settings(text, words):
    with pytest.raises(settings.SettingsError) as mistake:
        settings.parse(text.encode())
    assert words in str(mistake.value)
