"""The facts as one HTML file, which loads nothing and can send nothing.

No text of the workspace is ever markup: the facts go in compressed and in base64, and the script only makes text nodes.
"""

import base64
import functools
import gzip
import hashlib
from importlib import resources
from string import Template
from typing import Final

import msgspec

from ccsfs.base.errors import UserError
from ccsfs.base.text import printable
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.lineage import GAPS

MOST_BYTES: Final = 50 << 20
_CONTAINERS: Final = dict, list
_SCRIPTS: Final = (
    "parts.js",
    "marks.js",
    "timeline.js",
    "painting.js",
    "graph.js",
    "details.js",
    "filter.js",
    "work.js",
    "main.js",
)


def render(facts: Report) -> bytes:
    style, script = _source("page.css"), "\n".join(map(_source, _SCRIPTS))
    packed = gzip.compress(msgspec.json.encode(_visible(facts | {"gap_texts": GAPS})), 4, mtime=0)
    page = Template(_source("page.html")).substitute(
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
        facts=base64.b64encode(packed).decode(),
    )
    if len(page) > MOST_BYTES:
        raise UserError(f"the report would be over {MOST_BYTES >> 20} MiB; narrow it with --since or a path.")
    return page.encode()


def _source(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


_line = functools.lru_cache(1 << 16)(printable)


def _visible(value: object) -> object:
    """With escapes for what would hide or reorder text."""
    if isinstance(value, dict):
        shown = value.copy()
        for key, one in value.items():
            if isinstance(one, str):
                shown[key] = printable(one, "\n\t") if key == "text" else _line(one)
            elif isinstance(one, _CONTAINERS):
                shown[key] = _visible(one)
        return shown
    if isinstance(value, list):
        return list(map(_visible, value))
    return _line(value) if isinstance(value, str) else value
