"""What a name says about a file or a folder."""

import re

_UNTOUCHED_FOLDERS = {
    **dict.fromkeys(b"node_modules bower_components site-packages __pypackages__ .pnpm-store".split(), "packages"),
    **dict.fromkeys(b".venv .tox .nox".split(), "a virtual environment"),
    **dict.fromkeys(b".hg .jj .svn".split(), "a version control system's own files"),
    **dict.fromkeys(
        b"""__pycache__ .cache .ccache .eslintcache .gradle .hypothesis .mypy_cache .npm .parcel-cache .pytest_cache
        .ruff_cache .sass-cache .turbo .zig-cache .aider.tags.cache.v3 .aider.tags.cache.v4""".split(),
        "a cache",
    ),
}

_AGENTS_FOLDERS = frozenset(
    b".agents .claude .cline .codex .continue .cursor .gemini .kiro .opencode .qwen .roo .windsurf".split()
)
_BUILD_FOLDERS = frozenset(
    b"build _build .build dist dist-newstyle target obj zig-out htmlcov .next .nuxt .output .svelte-kit".split()
)
_SETTINGS = frozenset(b"ccsfs.toml .mcp.json .cursorrules .clinerules .windsurfrules opencode.json".split())
_NOTE_OR_SETTING = re.compile(
    rb""".*\.(?:md|markdown|org|cfg|ini|conf|env|local|tfvars|tfvars\.json|pem|key|p12|pfx|jks|keystore|ovpn)
    | (?:notes?|todos?|plans?|scratch)(?:[._-].*\.txt|\.txt|\.rst)?
    | \.env.* | \.flaskenv | \.dev\.vars | \.(?:npm|yarn|net|pypi)rc | \.(?:pgpass|htpasswd)
    | id_(?:rsa|dsa|ecdsa|ed25519)
    | \.?(?:credentials|secrets?)(?:\.\w+)?
    | (?:local[._-](?:settings|config)|(?:settings|config)[_-]local|.*\.(?:local|override))\.\w+""",
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)
_REGENERATED_SETTINGS = frozenset(b"pyvenv.cfg coverage.md code-coverage-results.md".split())
_PRODUCT_SUFFIXES = frozenset(b"o a so ko lo pyc pyo class rlib rmeta gch pch gcda gcno dylib dll exe wasm".split())
_SIDE_SUFFIXES = (b"-journal", b"-wal", b"-shm", b".db.wal", b".duckdb.wal", b".mdb-lock", b".laccdb")
_OTHER_SIDE_FILE = re.compile(rb"-mj[0-9A-F]{9}\Z")
_OTHER_PRODUCT = re.compile(rb"a\.out|\.coverage|.*\.tsbuildinfo|lib.*\.so(?:\.\d+)+", re.DOTALL)
# Vim's swap files, its probe of a folder, emacs's locks and auto-saves, Kate's swap files, and everybody's backups.
_EDITORS_FILE = re.compile(rb"\..*\.sw[a-px]|4913|\.#.*|#.*#|\..*\.kate-swp|.*~", re.DOTALL)
_LOG_OR_LOCK = re.compile(rb".*\.(?:log(?:\.\d+)?|lock|pid)|lock|LOCK", re.DOTALL)


def untouched_folder(name: bytes) -> str | None:
    """What a folder holds, if its name says that nobody writes there by hand."""
    return "a build's own records" if name.endswith((b".egg-info", b"CMakeFiles")) else _UNTOUCHED_FOLDERS.get(name)


def is_cache_folder(name: bytes) -> bool:
    return _UNTOUCHED_FOLDERS.get(name) == "a cache" or name.startswith(b"pytest-cache-files-")


def is_side_file(path: bytes) -> bool:
    """Whether a database keeps this file beside its main one."""
    return path.endswith(_SIDE_SUFFIXES) or _OTHER_SIDE_FILE.search(path) is not None


def is_editors_file(name: bytes) -> bool:
    return _EDITORS_FILE.fullmatch(name) is not None


def is_product_name(name: bytes) -> bool:
    stem, _, suffix = name.rpartition(b".")
    return (bool(stem) and suffix in _PRODUCT_SUFFIXES) or _OTHER_PRODUCT.fullmatch(name) is not None


def is_remade(path: bytes) -> bool:
    """Whether a derived file is known to be a tool's output, so that nobody will miss it."""
    *folders, name = path.split(b"/")
    is_by_a_tool = is_product_name(name) or is_side_file(name) or is_editors_file(name)
    return is_by_a_tool or not _BUILD_FOLDERS.isdisjoint(folders)


def is_note(name: bytes) -> bool:
    """Notes and settings: often ignored by git, yet written by hand."""
    return name[-3:].lower() == b".md" or name.startswith((b".env", b".aider")) or name in _SETTINGS


def is_note_or_setting(path: bytes) -> bool:
    """Whether people write this file by hand, although git often does not track it."""
    name = path.rpartition(b"/")[2]
    if name not in _SETTINGS and not _NOTE_OR_SETTING.fullmatch(name):
        return False
    return not (name in _REGENERATED_SETTINGS or is_remade(path) or is_log_or_lock(name))


def is_agents_folder(name: bytes) -> bool:
    return name in _AGENTS_FOLDERS or name.startswith(b".aider")


def is_log_or_lock(name: bytes) -> bool:
    return _LOG_OR_LOCK.fullmatch(name) is not None
