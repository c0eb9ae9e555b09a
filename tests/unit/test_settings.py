import os
import re

import pytest

from ccsfs.workspace.backing import Backing
from ccsfs.workspace.settings import MOST_BYTES, LiveSettings, Settings, SettingsError, parse
from coordinator.rules.model import FileClass

SAMPLE = """\
shells = ["xonsh"]
gits = ["jj"]
stderr = false

[[files]]
match = "état/"
class = "derived"

[[files]]
match = "état/*.json"
class = "guarded"
"""


def entry(match, kind="derived"):
    return f"[[files]]\nmatch = '{match}'\nclass = '{kind}'\n".encode()


def test_an_empty_file_gives_the_defaults():
    assert parse(b"") == Settings(files=(), shells=(), gits=(), stderr=True)


@pytest.mark.parametrize("data", [SAMPLE.encode(), SAMPLE.encode("utf-8-sig"), SAMPLE.replace("\n", "\r\n").encode()])
def test_every_key_is_read_and_the_last_match_wins(data):
    settings = parse(data)
    assert (settings.shells, settings.gits, settings.stderr) == (("xonsh",), ("jj",), False)
    assert settings.rule_for("état/a.json".encode(), "kind").kind is FileClass.GUARDED
    assert settings.rule_for("état/a.txt".encode(), "kind").kind is FileClass.DERIVED
    assert settings.rule_for(b"a.json", "kind") is None


@pytest.mark.parametrize(
    ("match", "path", "covered"),
    [
        ("*.log", b"a/b/\xff.log", True),
        ("out", b"a/out/b/c", True),
        ("out/", b"a/out", False),
        ("/out", b"a/out", False),
        ("a/*.json", b"a/b/c.json", False),
        ("a/**/*.json", b"a/b/c.json", True),
        ("*.lock", b".git/index.lock", False),
        ("*", b"sub/.git", False),
        ("state/*.{json,yaml}", b"state/a.yaml", True),
        ("state/*.{json, yaml}", b"state/a.yaml", True),
        ("state/*.{json,yaml}", b"state/a.toml", False),
        ("{a/,b{,.{c,d}}}", b"x/b.d", True),
        ("{{name}}/[{,]a\\,\\{b\\,c}", b"{{name}}/,a,{b,c}", True),
        ("app/\\[id\\]/My Notes", b"app/[id]/My Notes", True),
        (".git/hooks/", b".git/hooks/pre-commit", True),
    ],
)
def test_match_has_gitignore_syntax(match, path, covered):
    assert parse(entry(match)).files[0].covers(path) is covered


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"shell = []", "unknown key `shell`; the keys here are files, shells, gits, agent_programs, stderr, history"),
        (
            entry("a") + entry("b") + b"klass = 1",
            "entry 2: unknown key `klass`; the keys here are match, class, on_stale, ",
        ),
        (entry("a") + b"stderr = false", "stderr belongs above the first [[files]]"),
        (entry("a", "safe"), "entry 1, key class: Invalid class 'safe'; the classes are guarded, derived, untouched."),
        (b"[[files]]\nmatch = 'a'", "entry 1: it sets nothing; add one of class, on_stale, "),
        (entry("a") + b"on_stale = 'ask'", "key on_stale: Invalid value 'ask'; the values are refuse, merge, allow."),
        (b"[files]\nmatch = 'a'", "[[files]], in double brackets"),
        (b"stderr = 'no'", "stderr: it takes true or false, without quotes."),
        (b"shells = 'xonsh'", "shells: it takes a list, in square brackets."),
        (b"[[files]]\nmatch = ['a', 'b']", "key match: it takes one string, in quotes."),
        (entry("a") + b"uses = '20'", "key uses: it takes a whole number, without quotes."),
        (b"shells = ['/bin/xonsh']", "`shells` takes the names of programs"),
        (b"\nstderr = ", "end of document"),
        (b"\nstderr = no\n", "line 2"),
        (entry("a[b"), "the pattern 'a[b' cannot be used: a [ is never closed."),
        (entry("a\\"), "it ends in a backslash"),
        (entry("[[:vowel:]]"), "[:vowel:] is not a class of characters"),
        *((entry(one), "write / between folders") for one in ("state\\*.json", "src\\app", "a\\\\b", "a\tb")),
        *((entry(one), "it is a list") for one in ("*.json, *.yaml", "a,b", "*.a *.b", "a/ b/", "a;b", "a|b", "{a,b")),
        *((entry(one), "an absolute path") for one in ("~/p/a", "C:\\p\\a", "$HOME/a", "${PWD}/a")),
        (entry("a{1..3}"), "no range"),
        (entry("{a,b}" * 9), "limit of 256"),
        (b"[agents.a]\nwrites = ['src/, tests/']", "the pattern 'src/, tests/' cannot be used: it is a list"),
        (b"[agents.a]\nsends_to = ['b, c']", "each name in quotes of its own"),
        (b"shells = ['a,b']", "each name in quotes of its own"),
        (b'[[files]]\nmatch = "state\\*.json"', "a backslash in double quotes"),
        ("stderr =\xa0false".encode(), "column 9): there is a no-break space"),
        (entry(""), "it is empty"),
        (entry("!a"), "add a later entry"),
        (entry("./a"), "from the workspace's root"),
        (SAMPLE.encode("latin-1"), "line 6 is not UTF-8"),
        (SAMPLE.encode("utf-16"), "is not UTF-8"),
        ("stderr = true".encode("utf-16-le"), "is not UTF-8"),
        pytest.param(b"#" * (MOST_BYTES + 1), "the limit of 256 KiB", id="large"),
        pytest.param(b"a = " + b"[" * 5000, "nested", id="deep"),
    ],
)
def test_a_mistake_is_named(data, message):
    with pytest.raises(SettingsError, match=f"^ccsfs.toml: .*{re.escape(message)}"):
        parse(data)


def test_the_last_good_settings_outlast_a_mistake(tmp_path, caplog):
    file = tmp_path / "ccsfs.toml"
    live = LiveSettings(Backing(str(tmp_path)))
    assert (live.current, live.reload()) == (Settings(), False)

    file.write_text("stderr = false")
    assert (live.reload(), live.current.stderr, live.problem) == (True, False, None)

    file.write_text("stder = true")
    assert (live.reload(), live.reload(), live.current.stderr) == (False, False, False)
    assert "stder" in live.problem
    assert len(caplog.records) == 1
    caplog.clear()

    file.write_text("stderr = false")
    assert (live.reload(), live.problem) == (False, None)

    file.unlink()
    assert (live.reload(), live.current) == (True, Settings())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("x = 1"), "unknown key"),
        (lambda path: path.symlink_to("other.toml"), "it is a symlink"),
        (os.mkdir, "not a regular file"),
        (os.mkfifo, "not a regular file"),
    ],
)
def test_a_mistake_at_the_start_is_raised(tmp_path, make, message):
    make(tmp_path / "ccsfs.toml")
    with pytest.raises(SettingsError, match=message):
        LiveSettings(Backing(str(tmp_path)))


@pytest.mark.parametrize("root", [None, "/srv/mounted", "/home/ann/project"])
def test_an_absolute_path_is_named_unless_the_workspace_has_that_folder(tmp_path, root):
    pattern = f"{root or tmp_path}/state/*.json"
    (tmp_path / "ccsfs.toml").write_text(f"[agents.a]\nhides = ['/state/a', '{pattern}']")
    with pytest.raises(SettingsError, match=f"{re.escape(pattern)}' cannot be used: it is an absolute path"):
        LiveSettings(Backing(str(tmp_path)), mountpoint="/srv/mounted")
    (tmp_path / pattern.split("/")[1]).mkdir()
    assert LiveSettings(Backing(str(tmp_path)), mountpoint="/srv/mounted").current.hides_any


def test_the_limits_in_the_settings():
    assert parse(b"").history.limits == (7 * 24 * 3600, 2 << 30)
    assert parse(b'[history]\nkeep = "1.5h"\nsize = "500 MB"').history.limits == (5400, 500_000_000)


@pytest.mark.parametrize(
    "line, complaint",
    [
        ('keep = "7"', "`keep` takes a number above 0 and one of the units s, m, h, d, w, and not '7'"),
        ('keep = "0d"', "above 0"),
        ('size = "-1GiB"', "`size` takes a number"),
        ("keep = 7", 'as strings such as "7d"'),
        ('age = "7d"', "takes keep, size, trash_size, trash_keep"),
        ('trash_size = "10"', "`trash_size` takes a number"),
        ('trash_keep = ""', "`trash_keep` takes a number"),
    ],
)
def test_a_mistake_in_the_limits(line, complaint):
    with pytest.raises(SettingsError, match=r"ccsfs.toml: \[history\]: ") as raised:
        parse(f"[history]\n{line}".encode())
    assert complaint in str(raised.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[messages]\ntask = "t.json"', "not a name with a version"),
        ('[messages]\n"t@1" = 3', "each line reads"),
        ('[messages]\n"t@1" = { schema = "t.json", before = "u@1" }', "each line reads"),
        ('[messages]\n"t@1" = "../t.json"', "a file of the workspace"),
        ('[messages]\n"t@1" = { schema = "t.json", after = "u@1" }', "which is not under"),
        ('[messages]\n"t@1" = { schema = "t.json", after = "t@1" }', "in a circle"),
        ('[agents.a]\nsends_to = "b"', "each takes a list"),
        ('[agents.a]\nwrites = "b"', "agents.NAME]: each agent"),
    ],
)
def test_mistakes_in_the_settings_are_named(text, words):
    with pytest.raises(SettingsError, match=words):
        parse(text.encode())
