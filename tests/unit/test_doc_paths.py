"""The source files that the docs name exist."""

import re

import pytest
from checkout import CHECKOUT

FOLDERS = "ccsfs", "coordinator", "examples", "formal", "scripts", "systemd", "tests"
PAGES = sorted(
    [
        CHECKOUT / "README.md",
        *CHECKOUT.glob("docs/*.md"),
        CHECKOUT / "formal/README.md",
        CHECKOUT / "examples/README.md",
    ]
)
ABOUT_THE_SOURCE = CHECKOUT / "docs/architecture.md", CHECKOUT / "formal/README.md"  # These may give only a path's end.


def quoted(page, pattern):
    """Whatever begins a piece in backticks, so that a script's options are left out."""
    return set(re.findall(rf"`({pattern})[` ]", page.read_text()))


def test_every_path_from_the_root_exists():
    pattern = rf"(?:{'|'.join(FOLDERS)})/[\w./@-]*"
    named = {(page.name, path) for page in PAGES for path in quoted(page, pattern)}
    missing = {(page, path) for page, path in named if not any(CHECKOUT.glob(re.sub(r"\bN\b", "*", path)))}
    assert named and missing == set()


@pytest.mark.parametrize("page", ABOUT_THE_SOURCE, ids=lambda page: page.parent.name)
def test_every_file_and_folder_that_is_named_by_its_end_exists(page):
    paths = [
        f"/{path.relative_to(CHECKOUT)}"
        for folder in FOLDERS
        for path in (CHECKOUT / folder, *(CHECKOUT / folder).rglob("*"))
    ]
    named = quoted(page, r"\w[\w/]*(?:\.py|\.sql|/)") - {"build/"}
    assert named and {end for end in named if not any(path.endswith("/" + end.rstrip("/")) for path in paths)} == set()
