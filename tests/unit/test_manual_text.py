"""The manual's links and paths lead somewhere, and it stays short."""

import re

import pytest
from checkout import CHECKOUT

FOLDERS = "ccsfs", "coordinator", "examples", "formal", "scripts", "systemd", "tests"
MANUAL = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
PAGES = [*MANUAL, CHECKOUT / "formal/README.md", CHECKOUT / "examples/README.md"]
# These may give only a path's end.
ABOUT_THE_SOURCE = CHECKOUT / "docs/internals/architecture.md", CHECKOUT / "formal/README.md"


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


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_has_one():
    broken, reached = [], set()
    for page in *PAGES, CHECKOUT / "CHANGELOG.md":
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            reached |= {target} - {page}
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(CHECKOUT)}: {path}#{anchor}")
    assert broken == []
    assert set(MANUAL[1:]) - reached == set()


def test_every_page_that_the_source_names_exists():
    files = [*(CHECKOUT / "scripts").iterdir()]
    for folder in "ccsfs", "coordinator", "scripts":
        files += [path for ending in ("py", "sql") for path in (CHECKOUT / folder).rglob(f"*.{ending}")]
    named = {name for path in files if path.is_file() for name in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert named and {name for name in named if not (CHECKOUT / name).exists()} == set()


def test_all_but_the_reference_fits_in_15000_words():
    text = " ".join(page.read_text() for page in MANUAL if page.parent.name != "reference")
    assert 5_000 < sum(any(map(str.isalnum, word)) for word in text.split()) <= 15_000


def test_the_size_of_a_large_file_stands_once():
    assert [page.name for page in MANUAL if re.search(r"\b16 MiB", page.read_text())] == ["README.md", "limits.md"]
