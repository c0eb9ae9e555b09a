import json
import os
import random
import subprocess
import tomllib

import pytest
import yaml
from harness import CCSFS

from ccsfs import cli
from ccsfs.agents.setup.additions import Entry, Json, Paragraph
from ccsfs.agents.setup.recipes import RECIPES
from coordinator.text import jsonc

SETTINGS = """{
    // mine
    "theme": "dark", /* and, this } */
    "url": "http://x//y",
    "hooks": {
        "PostToolUse": [{"hooks": [{"type": "command", "command": "fmt"}]}], // keep
        "AfterTool": [],
    },
    "mcpServers": {}
}
"""
OWN_FILES = {
    **dict.fromkeys([".claude/settings.json", ".mcp.json", ".gemini/settings.json", ".codex/hooks.json"], SETTINGS),
    **dict.fromkeys([".cursor/hooks.json", ".cursor/mcp.json", "opencode.jsonc"], SETTINGS),
    **dict.fromkeys(["AGENTS.md", "GEMINI.md"], "# Café\n\nUse tabs.\n"),
    ".codex/config.toml": '# mine\nmodel = "x"\n\n[mcp_servers.other]\ncommand = "y"  # this\n',
    ".aider.conf.yml": "# mine\nmodel: x\nfile:\n  - a.py\n",
}
SAVINGS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no last newline": lambda text: text.rstrip().encode(),
    "empty lines": lambda text: f"\n{text}\n\n".encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "empty": lambda text: b"",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{os.path.dirname(CCSFS)}:{os.environ['PATH']}")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    (tmp_path / "project/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def put(project, files):
    for name, content in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def snapshot(project):
    return {str(path.relative_to(project)): path.is_file() and path.read_bytes() for path in project.rglob("*")}


def setup(*words):
    assert cli.main(["setup", *words]) == 0


def load(path):
    return jsonc.parse(path.read_text("utf-8-sig")).value


@pytest.mark.parametrize("saving", [None, *SAVINGS])
def test_setup_is_idempotent_and_removal_gives_back_every_byte(project, saving):
    put(project, {name: SAVINGS[saving](text) for name, text in OWN_FILES.items()} if saving else {})
    before = snapshot(project)
    for agent in RECIPES:
        without = snapshot(project)
        setup(agent)
        once = snapshot(project)
        setup(agent)
        assert without != once == snapshot(project)
    for name, data in snapshot(project).items():
        if saving == "crlf" and name in OWN_FILES:
            assert data.count(b"\n") == data.count(b"\r\n")
        if data and name in OWN_FILES:
            assert data.startswith(b"\xef\xbb\xbf") == (saving == "bom") and b"ccsfs" in data
    for agent in RECIPES:
        setup(agent, "--remove")
    assert snapshot(project) == before


def test_the_settings_hold_the_users_and_ours(project):
    put(project, OWN_FILES)
    for agent in RECIPES:
        setup(agent)
    server = {"command": "ccsfs", "args": ["mcp"]}
    claude, gemini = load(project / ".claude/settings.json"), load(project / ".gemini/settings.json")
    assert [group["hooks"][0]["command"] for group in claude["hooks"]["PostToolUse"]] == [
        "fmt",
        "ccsfs hook claude-code 2>/dev/null || true",
    ]
    assert {"PreToolUse", "PostToolUseFailure"} < claude["hooks"].keys() and claude["url"] == "http://x//y"
    assert gemini["hooks"]["AfterTool"][0]["hooks"][0]["timeout"] == 10_000
    assert gemini["mcpServers"] == load(project / ".mcp.json")["mcpServers"] == {"ccsfs": server}
    codex = tomllib.loads((project / ".codex/config.toml").read_text())
    assert codex == {"model": "x", "mcp_servers": {"other": {"command": "y"}, "ccsfs": server}}
    assert load(project / "opencode.jsonc")["mcp"] == {"ccsfs": {"type": "local", "command": ["ccsfs", "mcp"]}}
    assert load(project / ".cursor/hooks.json")["hooks"]["postToolUse"][0]["command"].startswith("ccsfs hook cursor")
    aider = yaml.safe_load((project / ".aider.conf.yml").read_text())
    assert (aider["file"], aider["auto-test"]) == (["a.py"], True) and (project / aider["read"]).is_file()
    assert all(note in (project / ".claude/settings.json").read_text() for note in ("// mine", "} */", "// keep"))


def test_with_no_name_the_agents_of_the_project_and_the_machine_are_set_up(project, monkeypatch, capsys):
    (programs := project.parent / "bin").mkdir()
    monkeypatch.setenv("PATH", str(programs))
    assert cli.main(["setup"]) == 1 and "found no agent" in capsys.readouterr().err
    assert cli.main(["setup", "clod"]) == 2 and "name one of claude-code" in capsys.readouterr().err
    (programs / "codex").touch(0o755)
    (project.parent / ".vscode-server/extensions/github.copilot-chat-1.0").mkdir(parents=True)
    put(project, {"AGENTS.md": "Use tabs.\n", ".clinerules": "Use tabs.\n"})
    (project / "GEMINI.md").symlink_to("AGENTS.md")
    before = snapshot(project)
    setup(str(project), "--json")
    assert json.loads(capsys.readouterr().out)["agents"] == ["codex", "gemini", "copilot", "cline"]
    assert (project / "AGENTS.md").read_text().count("Other agents work") == 2
    assert os.access(project / ".cline/hooks/PostToolUse", os.X_OK)
    setup("--remove")
    assert snapshot(project) == before


def test_an_editors_server_is_told_the_project_and_a_users_hook_script_stays(project, capsys):
    server, script = {"command": "ccsfs", "args": ["mcp"]}, "#!/bin/sh\nfmt\n"
    (project / ".clinerules").mkdir()
    put(
        project,
        {".cursor/mcp.json": json.dumps({"mcpServers": {"ccsfs": server}}), ".clinerules/hooks/PostToolUse": script},
    )
    for agent in "cursor", "copilot", "cline":
        setup(agent)
    told = {"ccsfs": server | {"env": {"CCSFS_PROJECT": "${workspaceFolder}"}}}
    assert load(project / ".cursor/mcp.json")["mcpServers"] == load(project / ".vscode/mcp.json")["servers"] == told
    assert (project / ".clinerules/hooks/PostToolUse").read_text() == script
    assert "Your .clinerules/hooks/PostToolUse stays" in capsys.readouterr().out


def test_a_dry_run_shows_a_patch_that_makes_the_same_changes(project, capsys):
    put(project, OWN_FILES)
    before = snapshot(project)
    setup("gemini", "--dry-run")
    assert snapshot(project) == before
    subprocess.run(["git", "--git-dir=none", "apply"], input=capsys.readouterr().out, text=True, check=True)
    setup("gemini", "--json")
    assert json.loads(capsys.readouterr().out)["files"] == []


def test_removal_keeps_what_was_added_since(project):
    setup("codex")
    settings, hooks = project / ".codex/config.toml", project / ".codex/hooks.json"
    settings.write_text(f'model = "x"\n\n{settings.read_text()}\n[other]\nkey = 1\n')
    data = load(hooks)
    data["hooks"]["PostToolUse"].append({"hooks": [{"command": "fmt"}]})
    hooks.write_text(json.dumps(data, indent=4))
    with (project / "AGENTS.md").open("a") as file:
        file.write("\nUse tabs.\n")
    setup("codex", "--remove")
    assert settings.read_text() == 'model = "x"\n\n[other]\nkey = 1\n'
    assert load(hooks) == {"hooks": {"PostToolUse": [{"hooks": [{"command": "fmt"}]}]}}
    assert (project / "AGENTS.md").read_text() == "Use tabs.\n"


def test_removal_never_moves_a_users_key_to_another_table(project, capsys):
    setup("codex")
    with (project / ".codex/config.toml").open("a") as file:
        file.write("enabled = false\n")
    before = snapshot(project)
    assert cli.main(["setup", "codex", "--remove"]) == 1
    assert "depend on the lines marked" in capsys.readouterr().err and snapshot(project) == before


def test_removal_leaves_no_settings_for_a_server_without_a_command(project, capsys):
    setup("codex")
    settings = project / ".codex/config.toml"
    settings.write_text(
        text := settings.read_text() + '\n[mcp_servers.ccsfs.tools.swg_write]\napproval_mode = "approve"\n'
    )
    setup("codex", "--remove")
    assert "the server stays" in capsys.readouterr().out
    assert snapshot(project) == {".git": False, ".codex": False, ".codex/config.toml": text.encode()}


def test_an_empty_git_folder_above_is_no_project(project, monkeypatch):
    (project / "own").mkdir()
    monkeypatch.chdir(project / "own")
    setup("gemini")
    assert (project / "own/GEMINI.md").exists() and not (project / "GEMINI.md").exists()
    (project / ".git/HEAD").write_text("ref: refs/heads/main\n")
    setup("gemini")
    assert (project / "GEMINI.md").exists()


def test_notes_that_name_the_command_are_the_users(project):
    put(project, {".opencode/ccsfs.md": "Run `ccsfs setup opencode` after cloning.\n"})
    before = snapshot(project)
    assert cli.main(["setup", "opencode"]) == 1
    setup("opencode", "--remove")
    assert snapshot(project) == before


def test_the_users_own_server_and_test_command_stay(project, capsys):
    own = {
        ".mcp.json": '{"mcpServers": {"ccsfs": {"command": "uvx", "args": ["ccsfs", "mcp"]}}}',
        ".codex/config.toml": '[mcp_servers.ccsfs]\ncommand = "uvx"\n',
        ".aider.conf.yml": "read: [A.md]\n",
    }
    put(project, own | {"../.aider.conf.yml": "test-cmd: pytest\n"})
    for flags in [], ["--remove"]:
        for agent in "claude-code", "codex", "aider":
            setup(agent, *flags)
        assert {name: (project / name).read_text() for name in own} == own
    assert "before your test-cmd" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("agent", "name", "content", "cause"),
    [
        ("claude-code", ".mcp.json", '{"a": 1 "b": 2}', "not valid JSON (Expecting ',' or '}': line 1 column 9"),
        ("claude-code", ".mcp.json", '{"mcpServers": []}', "`mcpServers` that is not an object"),
        ("claude-code", ".mcp.json", "[" * 5000, "Nested more than"),
        ("claude-code", ".claude/rules/ccsfs.md", "mine", "is there already"),
        ("gemini", "GEMINI.md", "text".encode("utf-16"), "save it as UTF-8"),
        ("codex", ".codex/config.toml", "a = ", "not valid TOML"),
        ("codex", ".codex/config.toml", "mcp_servers = {}", "by hand"),
        ("codex", "AGENTS.md", "<!-- ... to here (`ccsfs setup codex`) -->", "without the other"),
        ("aider", ".aider.conf.yml", "{model: x}", "by hand"),
        ("aider", ".aider.conf.yml", "- a", "settings by name"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_take_it_changes_nothing(project, capsys, agent, name, content, cause):
    (project / name).parent.mkdir(parents=True, exist_ok=True)
    put(project, {name: content})
    before = snapshot(project)
    assert cli.main(["setup", agent]) == 1
    complaint = capsys.readouterr().err
    assert name in complaint and cause in complaint and snapshot(project) == before


def test_links_and_modes_stay_and_nothing_outside_is_touched(project, capsys):
    put(project, {"AGENTS.md": "Mine.\n", "../elsewhere.json": "{}"})
    (project / "AGENTS.md").chmod(0o600)
    (project / "GEMINI.md").symlink_to("AGENTS.md")
    (project / ".mcp.json").symlink_to("../elsewhere.json")
    for agent in "gemini", "claude-code":
        setup(agent)
    assert (project / "GEMINI.md").is_symlink() and "ccsfs" in (project / "AGENTS.md").read_text()
    assert (project / "AGENTS.md").stat().st_mode & 0o777 == 0o600
    assert (project / ".mcp.json").read_text() == "{}" and "leads out of the project" in capsys.readouterr().out


def test_without_the_extra_no_server_is_registered(project, monkeypatch, capsys):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    for agent in RECIPES:
        setup(agent)
    assert not any(b'"mcp"' in data for data in snapshot(project).values() if data)
    assert "ccsfs[mcp]" in capsys.readouterr().out


def test_the_hook_is_found_off_the_path_and_is_harmless_where_ccsfs_is_missing(project, monkeypatch):
    def command():
        [group] = load(project / ".claude/settings.json")["hooks"]["PreToolUse"]
        return group["hooks"][0]["command"]

    setup("claude-code")
    done = subprocess.run(["/bin/sh", "-c", command()], env={"PATH": "/nowhere"}, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    server = project / ".mcp.json"
    server.write_text(server.read_text().replace('"args"', '"env": {"A": "b"}, "args"'))
    monkeypatch.setenv("PATH", "/nowhere")
    setup("claude-code")
    assert load(server)["mcpServers"]["ccsfs"] == {"command": CCSFS, "env": {"A": "b"}, "args": ["mcp"]}
    assert command().startswith(f"{CCSFS} hook")


def test_setup_finds_the_root_from_a_folder_below_and_works_in_a_mount(workspace):
    workspace.mount({"src/a.py": "", "AGENTS.md": "Mine.\n"})
    shell = workspace.shell()
    assert "Changed .codex/hooks.json" in shell.run("cd src; ccsfs setup codex")
    assert "ccsfs why" in workspace.on_disk("AGENTS.md")
    shell.run("ccsfs setup codex --remove")
    assert workspace.on_disk("AGENTS.md") == "Mine.\n" and not (workspace.disk / ".codex").exists()


def scribble(dice, depth=0):
    """JSON with comments, laid out at random."""

    def gap():
        return "".join(dice.choices(["", "", " ", "\n", "\r\n", "\t", "// ] ,\n", '/* " \n */'], k=2))

    if depth > 2:
        return dice.choice(["1", '"//"', "null", "[]", "{}"])
    names = dice.sample(["hooks", "a", "b"], dice.randint(0, 3)) if depth < 2 else [None] * dice.randint(0, 2)
    items = [(f'{gap()}"{name}"{gap()}:' if name else "") + gap() + scribble(dice, depth + 1) + gap() for name in names]
    inside = ",".join(items) + (dice.choice(["", ","]) if items else "") + gap()
    return f"[{inside}]" if depth == 2 else f"{{{inside}}}"


def test_any_layout_takes_the_entries_and_gives_them_back():
    dice = random.Random(1)
    hook = {"command": "ccsfs hook x 2>/dev/null || true"}
    ours = Json([Entry(("hooks", "a"), None, hook), Entry(("hooks", "c"), None, hook)], Entry((), "version", 1))
    for _ in range(1500):
        text = dice.choice(["", "// c\n"]) + scribble(dice) + dice.choice(["", "\n", " // c"])
        old, new = jsonc.parse(text).value, ours.put(text, dice.choice(["\n", "\r\n"]))
        hooks = old.get("hooks", {})
        hooks = hooks | {"a": [*hooks.get("a", []), hook], "c": [hook]}
        assert jsonc.parse(new).value == (old or {"version": 1}) | {"hooks": hooks}
        assert ours.take(new) == text


def test_paragraphs_come_out_of_any_text_in_any_order():
    dice, paragraphs = random.Random(2), [Paragraph("a", "x\n"), Paragraph("b", "y\n")]
    for _ in range(1000):
        newline = dice.choice(["\n", "\r\n"])
        text = original = dice.choice([None, "".join(dice.choices(["w", " ", newline], k=dice.randint(1, 5)))])
        for paragraph in paragraphs:
            text = paragraph.put(text, newline)
        for paragraph in dice.sample(paragraphs, 2):
            text = paragraph.take(text)
        assert text == original


def test_only_a_project_that_is_not_mounted_is_told_to_be(workspace):
    shell = workspace.mount().shell()
    assert "ccsfs mount" not in shell.run("ccsfs setup aider")
    assert f"until you run `ccsfs mount {workspace.outside}`" in shell.run(f"ccsfs setup aider {workspace.outside}")


def test_the_patch_is_shown_in_an_ascii_locale(project):
    put(project, OWN_FILES)
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    assert "# Café".encode() in subprocess.check_output([CCSFS, "setup", "codex"], env=environment)
