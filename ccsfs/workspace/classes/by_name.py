"""What a name says about a file or a folder."""

import re

from coordinator.rules.model import DATABASE_LOGS
from coordinator.text.secret_names import is_secret_name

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
    rb""".*\.(?:md|markdown|org|cfg|ini|conf|local)
    | (?:notes?|todos?|plans?|scratch)(?:[._-].*\.txt|\.txt|\.rst)?
    | \.env.* | \.yarnrc | \.?(?:credentials|secrets?)(?:\.\w+)?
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
_DATABASE = re.compile(rb".*\.(?:db3?|sqlite3?|duckdb|mdb)", re.DOTALL)

# The rest count only where git ignores the file or the folder.
_COMPILED_SUFFIXES = frozenset(b"js mjs cjs jsx css html c cpp s i".split())
_OUTPUT_SUFFIXES = frozenset(
    b"""d obj lib la lai pdb ilk exp idb dwo su mod smod cmd elf hex bin out test hi beam elc cmi cmo cmx mo qm map
    jar war ear aar apk aab ipa whl egg gem nupkg deb rpm vsix zip tar tgz gz bz2 xz zst 7z iso
    aux bbl bcf blg dvi fdb_latexmk fls idx ilg ind lof lot nav snm toc vrb xdv pdf
    cover gcov lcov lprof prof profraw profdata cpuprofile heapsnapshot trace dmp stackdump tfplan
    tmp temp bak orig rej part cache rdb aof ldb sock""".split()
)
_OUTPUT_NAMES = frozenset(
    b""".DS_Store Thumbs.db tags TAGS GTAGS GRTAGS GPATH core MANIFEST .dirstamp .depend .ninja_deps .ninja_log
    build.ninja compile_commands.json CMakeCache.txt cmake_install.cmake CTestTestfile.cmake install_manifest.txt
    Makefile Makefile.in aclocal.m4 configure config.status config.h.in config.guess config.sub libtool ltmain.sh
    stamp-h1 Module.symvers modules.order lcov.info .dmypy.json .testmondata next-env.d.ts _version.py
    package-lock.json pnpm-lock.yaml .pnp.cjs .pnp.loader.mjs celerybeat-schedule lex.yy.c""".split()
)
_OTHER_OUTPUT = re.compile(
    rb""".*\.(?:d\.[cm]?ts | (?:min|bundle)\.(?:js|css) | (?:pb|tab|mod|g|gen|generated|freezed)\.\w+ | run\.xml)
    | .*_(?:pb2(?:_grpc)?\.pyi? | (?:gen|generated)\.\w+) | .*\.log[.-].* | \..*cache | core\.\d+
    | \.coverage\..* | (?:coverage|junit|nosetests|report|test-results?|TEST-)[\w.-]*\.(?:xml|json|html|txt|info)""",
    re.DOTALL | re.VERBOSE,
)
_OTHER_OUTPUT_FOLDER = re.compile(
    rb"""(?:cmake-)?build[-_.].* | .*[-_]build | builddir | bazel-.* | out | bin | _?site | coverage | vendor | _?deps
    | gen | _*generated_* | Pods | DerivedData | storybook-static | test-results | playwright-report
    | \.(?:angular|astro|dart_tool|docusaurus|eggs|expo|serverless|stack-work|terraform|vercel|yarn)""",
    re.DOTALL | re.VERBOSE,
)


def untouched_folder(name: bytes) -> str | None:
    """What a folder holds, if its name says that nobody writes there by hand."""
    return "a build's own records" if name.endswith((b".egg-info", b"CMakeFiles")) else _UNTOUCHED_FOLDERS.get(name)


def is_cache_folder(name: bytes) -> bool:
    return _UNTOUCHED_FOLDERS.get(name) == "a cache" or name.startswith(b"pytest-cache-files-")


def is_side_file(path: bytes) -> bool:
    """Whether a database keeps this file beside its main one."""
    return path.endswith(_SIDE_SUFFIXES) or _OTHER_SIDE_FILE.search(path) is not None


def database_of(path: bytes) -> bytes | None:
    """The main file, if this is a log that may hold what was committed to it."""
    if not (path.endswith(DATABASE_LOGS) and is_side_file(path)):
        return None
    return next(path.removesuffix(end) for end in DATABASE_LOGS if path.endswith(end))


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


def is_database_name(name: bytes) -> bool:
    return _DATABASE.fullmatch(name) is not None


def is_output(name: bytes, pattern: bytes) -> bool:
    """Whether a file that git ignores by that pattern is a tool's. All `*.js` are, but not `config.js`."""
    _, dot, suffix = name.rpartition(b".")
    if suffix in _COMPILED_SUFFIXES and pattern.rpartition(b"/")[2] == b"*." + suffix:
        return True
    if (dot and suffix.lower() in _OUTPUT_SUFFIXES) or name in _OUTPUT_NAMES or _OTHER_OUTPUT.fullmatch(name):
        return True
    return is_product_name(name) or is_log_or_lock(name) or is_database_name(name)


def is_output_folder(name: bytes) -> bool:
    """Whether tools fill an ignored folder of that name, down to its notes and settings."""
    return name in _BUILD_FOLDERS or _OTHER_OUTPUT_FOLDER.fullmatch(name) is not None


def is_note_or_setting(path: bytes) -> bool:
    """Whether people write this file by hand, although git often does not track it."""
    name = path.rpartition(b"/")[2]
    if name not in _SETTINGS and not (_NOTE_OR_SETTING.fullmatch(name) or is_secret_name(name)):
        return False
    return not (name in _REGENERATED_SETTINGS or is_remade(path) or is_log_or_lock(name) or is_database_name(name))


def is_agents_folder(name: bytes) -> bool:
    return name in _AGENTS_FOLDERS or name.startswith(b".aider")


def is_log_or_lock(name: bytes) -> bool:
    return _LOG_OR_LOCK.fullmatch(name) is not None
