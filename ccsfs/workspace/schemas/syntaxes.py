"""Which syntax a file has."""

_BY_SUFFIX = {b"json": "json", b"toml": "toml", b"yaml": "yaml", b"yml": "yaml"}


def by_suffix(path: bytes) -> str | None:
    _, dot, suffix = path.rpartition(b".")
    return _BY_SUFFIX.get(suffix.lower()) if dot else None


def syntax_of(path: bytes) -> str:
    return by_suffix(path) or "json"
