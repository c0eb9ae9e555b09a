"""Plays each page's `console` examples in order, on a real mount, and compares what they print.

A page begins in a mounted repository that holds `APP_CONF`, except for the quickstart, which makes that itself. The
prompt `alice$` is a shell with that name. A `toml` block that begins with `# ccsfs.toml` is saved. `...` is any text.
"""

import doctest
import re

import pytest
from checkout import CHECKOUT

APP_CONF = "host = localhost\nport = 80\ndebug = off\nworkers = 1\n"
PAGES = [
    page
    for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md")))
    if "```console" in page.read_text()
]
PLACEHOLDERS = {
    r"\d+ (s|min)(?= ago| now)": "AGE",
    r"(?<=\[main )[0-9a-f]{7}": "COMMIT",
    r"(?<=--step )\d+": "STEP",
    r"(?<=bash: )line \d+: ": "",  # A shell without a terminal adds this.
}


def with_placeholders(text):
    for pattern, placeholder in PLACEHOLDERS.items():
        text = re.sub(pattern, placeholder, text)
    lines = text.splitlines(keepends=True)  # On a slow machine, the daemon's line may follow the program's own.
    return "".join(sorted(lines, key=lambda line: not line.startswith("ccsfs: ")))


def steps(page):
    """Who types, what, and the output."""
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text()):
        if language == "toml" and block.startswith("# ccsfs.toml\n"):
            yield "", f"cat > ccsfs.toml <<'END'\n{block}END", ""
        elif language == "console":
            before, *parts = re.split(r"(?m)^(\w*)\$ (.*)\n", block)
            assert parts and not before, block
            yield from zip(parts[::3], parts[1::3], parts[2::3], strict=True)


@pytest.mark.time_limit(180)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_console_examples(workspace, page):
    home = workspace.outside
    workspace.environment["HOME"] = str(home)
    if page.stem == "quickstart":
        shells, folder = {"": workspace.shell(cwd=home)}, home / "demo"
    else:
        shells, folder = {}, workspace.mount({"app.conf": APP_CONF}, in_place=True, git=True).mountpoint
    for name, command, expected in steps(page):
        if "ccsfs unmount" in command:  # The reader is told to close the agents' terminals.
            for other in shells.keys() - {name}:
                shells.pop(other).end()
        if name not in shells:
            shells[name] = workspace.shell(name, folder)
        output = with_placeholders(shells[name].attempt(command).output.replace(str(home), "/home/me"))
        matches = doctest.OutputChecker().check_output(with_placeholders(expected), output, doctest.ELLIPSIS)
        assert matches, f"{name}$ {command}\n{output}"
    assert page.stem != "quickstart" or workspace.mounts() == []
