"""Which syntax a file has."""

import re

_BY_SUFFIX = {b"json": "json", b"jsonc": "jsonc", b"toml": "toml", b"yaml": "yaml", b"yml": "yaml"}
# Their tools take comments and trailing commas.
_WITH_COMMENTS = re.compile(
    rb"""(?:\A|/) (?: [tj]sconfig (?:[.-][^/]*)? \.json | appsettings (?:\.[^/]*)? \.json
                    | \.(?:vscode|zed)/ [^/]+ \.json | [^/]+ \.code-(?:workspace|snippets)
                    | \.(?:babelrc|eslintrc|jshintrc|oxlintrc|swcrc|devcontainer) (?:\.json)?
                    | (?:api-extractor|deno|devcontainer|launchSettings|opencode|rush|tslint|turbo|typedoc) \.json
                  ) \Z""",
    re.VERBOSE,
)


def by_suffix(path: bytes) -> str | None:
    _, dot, suffix = path.rpartition(b".")
    return _BY_SUFFIX.get(suffix.lower()) if dot else None


def syntax_of(path: bytes) -> str:
    return "jsonc" if _WITH_COMMENTS.search(path) else by_suffix(path) or "json"
