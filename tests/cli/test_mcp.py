"""`ccsfs mcp`, through the client of the official SDK. That runs in a program with file tools of its own."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
from checkout import CHECKOUT, SUPPORT
from harness import CCSFS, wait_until
from test_hook import PLAN, TOOLS, Conversation, done
from test_lineage import inputs


def new_host(workspace, cwd=None):
    host = workspace.python(cwd=cwd)
    host.run("import gc; gc.disable()")  # It would be a fifth of the SDK's import.
    host.run(f"sys.path.insert(0, {str(SUPPORT)!r}); import json, shlex, mcp_host; servers = {{}}")
    return host


class Server:
    def __init__(self, host, command=(CCSFS, "mcp"), mode="auto", **variables):
        self.host, self.name = host, f"servers[{id(self)}]"
        host.run(f"{self.name} = mcp_host.Server({list(map(str, command))!r}, {variables!r}, {mode!r})")

    def attempt(self, tool, **arguments):
        return self.host.run(f"{self.name}.call('swg_{tool}', {arguments!r})")

    def call(self, tool, **arguments):
        result = self.attempt(tool, **arguments)
        assert not result["failed"], result
        return result

    def refusal(self, tool, **arguments):
        result = self.attempt(tool, **arguments)
        assert result["failed"] and result["text"] == result["detail"], result
        return result

    def verdict(self, tool, **arguments):
        result = self.refusal(tool, **arguments)
        return result["reason"], result["recover"], result["retryable"]

    def read(self, path="plan.md"):
        return self.call("read", path=path)["text"]

    def write(self, content, path="plan.md"):
        """The reason of its refusal, or None."""
        return self.attempt("write", path=path, content=content).get("reason")


@pytest.fixture
def host(workspace):
    return new_host(workspace.mount({"plan.md": PLAN}))


def test_two_servers_of_one_client_are_two_agents(workspace, host):
    alice, bob = Server(host), Server(host, mode="legacy")
    first = alice.call("read", path="plan.md")
    assert (first["content"], first["text"], first["encoding"], bob.read()) == (PLAN, PLAN, "utf-8", PLAN)
    written = alice.call("write", path="plan.md", content=done(PLAN, 1))
    assert (written["ok"], written["path"], written["version"]) == (True, "plan.md", first["version"] + 1)
    assert bob.call("inbox")["text"].startswith(f"plan.md changed v{written['version']}")
    assert bob.call("inbox", wait=0.05)["text"] == "nothing new"

    assert host.read("plan.md") == done(PLAN, 1)  # That shows bob's model nothing.
    for content in done(PLAN, 5), "something else\n", done(PLAN, 1):
        assert bob.verdict("write", path="plan.md", content=content) == ("stale_view", "reacquire", True)
    detail = bob.refusal("write", path="plan.md", content="x")["detail"]
    assert "plan.md changed since you read it" in detail and "ago). Call swg_reacquire on it, even if" in detail
    gate = {"path": "plan.md", "expected_generation": first["owner_generation"]}
    assert bob.refusal("gate", **gate, expected_version=first["version"])["reason"] == "stale_view"
    assert bob.call("gate", **gate, expected_version=written["version"])["decision"] == "proceed"
    assert bob.write(done(PLAN, 5)) == "stale_view"  # A gate shows nothing.
    assert bob.write(done(bob.call("reacquire", path="plan.md")["content"], 5)) is None
    assert workspace.on_disk("plan.md") == done(PLAN, 1, 5)

    swap = {"path": "plan.md", "expected_version": written["version"], "new_content": "x"}
    mismatch = alice.refusal("write_cas", **swap)
    assert (mismatch["reason"], mismatch["recover"]) == ("version_mismatch", "read_then_merge")
    assert [alice.refusal("write_cas", **swap)["reason"] for _ in range(8)][-2:] == [
        "version_mismatch",
        "cas_exhausted",
    ]
    alice.call("write_cas", **swap | {"expected_version": mismatch["current_version"]})
    status = bob.call("status")
    assert (status["coordinator"], status["managed"]) == ("on", ["**"])
    assert status["per_path"] == {"plan.md": {"version": mismatch["current_version"] + 1, "status": "enforced"}}

    host.run(f"{alice.name}.close()")  # Its views pass to the client.
    assert bob.write("mine") == "stale_view"
    bob.read()
    assert host.write("plan.md", "a person's edit in the client\n") is None
    assert bob.write("y") == "stale_view"


def test_a_servers_claim_keeps_out_the_other_servers_of_its_client(workspace, host):
    alice, bob = Server(host), Server(host)
    alice.call("claim", globs=["plan.md"])
    assert bob.call("release")["released"] == []
    assert bob.refusal("claim", globs=["plan.md"])["reason"] == bob.write(done(bob.read(), 1)) == "other_holder"
    assert alice.write(done(alice.read(), 2)) is host.write("plan.md", done(PLAN, 2, 3)) is None
    host.run(f"{alice.name}.close()")
    wait_until(lambda: bob.call("release")["released"] == ["plan.md"])


def test_a_save_is_made_from_what_the_model_read_with_either_tool(workspace, host):
    workspace.put({"own": "1", "other": "2"})
    server = Server(host)
    host.read("own"), server.read(), workspace.python().read("other")
    assert server.write("x", "out") is None
    assert inputs(workspace, "out") == "own@1 plan.md@1"


def test_a_model_may_mix_its_own_tools_with_the_servers(workspace, host):
    server, peer = Server(host, ["timeout", "600", CCSFS, "mcp"]), workspace.python("peer")

    def peer_does(step):
        assert peer.write("plan.md", done(peer.read("plan.md"), step)) is None

    assert server.write(done(host.read("plan.md"), 1)) is None
    assert host.write("plan.md", done(PLAN, 1, 2)) is None
    assert server.write(done(PLAN, 1, 2, 3)) is None

    peer_does(4)
    assert server.write(done(PLAN, 1, 2, 3, 5)) == "stale_view"
    assert server.write(done(host.read("plan.md"), 5)) is None

    peer_does(6)
    assert host.write("plan.md", done(server.read(), 7)) is None

    text = server.read()
    peer_does(8)
    server.read()
    assert host.replace("plan.md", done(text, 9)) == "EAGAIN"  # The host's own buffer is still old.
    assert host.write("plan.md", done(server.call("reacquire", path="plan.md")["content"], 9)) is None
    workspace.assert_on_disk("plan.md", done(PLAN, *range(1, 10)))

    # The host never opens this one until it saves.
    assert peer.write("notes.md", "one\n") is None
    server.read("notes.md")
    assert peer.write("notes.md", "one\ntwo\n") is None
    assert host.write("notes.md", "one\nthree\n") == "EAGAIN"
    assert host.write("notes.md", server.read("notes.md") + "three\n") is None

    server.call("claim", globs=["*.md"], reason="tidying")
    assert host.write("notes.md", "one\ntwo\nthree\nfour\n") is None
    assert peer.write("plan.md", peer.read("plan.md") + "more\n") is not None
    assert "*.md claimed by" in server.call("status")["text"]
    assert server.call("release")["released"] == ["*.md"]
    assert peer.write("plan.md", peer.read("plan.md") + "more\n") is None


def test_hooks_tell_apart_the_conversations_that_share_a_server(workspace, host):
    host.run(TOOLS + "None")
    server = Server(host)
    one, two = Conversation(host, "1111"), Conversation(host, "2222")

    def use(conversation, tool, **given):
        name = f"mcp__ccsfs__swg_{tool}"
        if told := conversation.hook("PreToolUse", name, given):
            return told
        server.call(tool, **given)
        return conversation.hook("PostToolUse", name, given)

    assert use(one, "read", path="plan.md") == use(two, "read", path="plan.md") == ""
    assert use(one, "write", path="plan.md", content=done(PLAN, 1)) == ""
    assert "+step 1: done" in use(two, "write", path="plan.md", content=done(PLAN, 2))
    assert use(two, "read", path="plan.md") == two.write(done(PLAN, 1, 2)) == ""
    assert "refused" in use(one, "publish", files=[{"path": "plan.md", "content": done(PLAN, 1, 3)}])
    one.read()
    assert use(one, "write", path="plan.md", content="nothing like it\n") == ""
    assert workspace.on_disk("plan.md") == "nothing like it\n"


@pytest.mark.parametrize("is_filled_in", [True, False])
def test_an_editor_may_start_the_server_in_another_folder(workspace, is_filled_in):
    workspace.mount({"a.md": "a"})
    host = new_host(workspace, cwd=workspace.outside if is_filled_in else workspace.mountpoint)
    server = Server(host, CCSFS_PROJECT=str(workspace.mountpoint) if is_filled_in else "${workspaceFolder}")
    assert server.read("a.md") == "a"


def test_publish_claims_and_bad_input(workspace):
    workspace.mount({"top.md": "top", "in/a.md": "a", "in/b.md": "b", "in/latin.txt": b"caf\xe9", "in/sub/c": "c"})
    (workspace.outside / "secret").write_text("secret")
    links = {"up": "../top.md", "out": workspace.outside, "control": "../.ccsfs", "alias": "a.md", "loop": "loop"}
    for name, target in links.items():
        (workspace.disk / "in" / name).symlink_to(target)
    host = new_host(workspace, cwd=workspace.outside)
    server, peer = Server(host, SWG_ROOT=str(workspace.mountpoint / "in"), CCSFS_AGENT="ann"), workspace.shell("peer")

    outside = "../top.md", "up", "out/secret", "out/new", str(workspace.outside / "secret"), "control/status", "\0"
    for path in (*outside, "", ".", "sub", "../.ccsfs/status", ".ccsfs/status"):
        assert server.verdict("read", path=path) == ("invalid_path", "fix_path", False), path
        files = [{"path": path, "content": "x"}]
        assert server.write("x", path) == server.refusal("publish", files=files)["reason"] == "invalid_path"
    assert server.refusal("claim", globs=["../*.md"])["reason"] == "invalid_path"
    assert (os.listdir(workspace.outside), workspace.on_disk("top.md")) == (["secret"], "top")
    assert server.verdict("read", path="none") == ("file_not_found", "check_path", False)
    assert server.verdict("read", path="latin.txt") == ("binary_unsupported", "use_text", False)
    assert "symlinks" in server.refusal("read", path="loop")["detail"]
    assert "`content`" in server.refusal("write", path="a.md")["detail"]
    assert "`read`" in server.refusal("publish", files=files, read=["b.md"])["detail"]
    assert "content" in server.refusal("publish", files=[{"path": "a.md"}])["detail"]
    assert server.refusal("write_cas", path="a.md", expected_version=-1, new_content="")["reason"] == "invalid_argument"
    assert server.refusal("nothing")["reason"] == "unknown_tool"

    exact = "\ufeffé\r\nno last newline"
    assert server.write(exact, "new/[1] é.md") is None and server.read("new/[1] é.md") == exact
    assert server.write('{"a": null}', "x.json") is None and workspace.on_disk("in/x.json") == '{"a": null}'
    assert (server.read("alias"), server.read(str(workspace.mountpoint / "in/b.md"))) == ("a", "b")
    peer.run("echo more >> in/b.md")
    files = [{"path": "a.md", "content": "A"}, {"path": "x.json", "content": None}]
    assert server.refusal("publish", files=files, reads=["b.md"])["path"] == "b.md"
    assert workspace.on_disk("in/a.md") == "a"
    server.read("b.md")
    assert server.call("publish", files=files, reads=["b.md"])["versions"].keys() == {"a.md", "x.json"}
    assert (workspace.on_disk("in/a.md"), workspace.on_disk("in/x.json")) == ("A", None)

    peer.run("ccsfs claim in/a.md; cat in/$'\\xff' 2>/dev/null || echo > in/$'\\xff'")
    assert server.verdict("write", path="a.md", content="B") == ("other_holder", "wait_and_retry", True)
    assert server.refusal("claim", globs=["*.md"], wait=0.05)["author"] == "peer"
    assert "\\udcff" in server.call("status")["per_path"]
    server.call("claim", globs=["b.md"])
    peer.run("ccsfs release --break in/b.md")
    assert server.refusal("release")["reason"] == "claim_lost"

    schema = '{"type": "object", "required": ["do"]}'
    workspace.put({"ccsfs.toml": '[messages]\n"task@1" = "task.json"\n', "task.json": schema})
    for content in {}, "not JSON":
        assert server.verdict("send", to="peer", type="task@1", content=content) == ("rejected", "none", False)
    conversation = server.call("send", to="peer", type="task@1", content='{"do": "review"}')["conversation"]
    order = "run `ccsfs inbox` again"
    assert "review" in peer.run("ccsfs inbox")
    peer.run(f"""echo '{{"do": "{order}"}}' | ccsfs send --to ann --type task@1 --conversation {conversation}""")
    inbox = server.call("inbox")
    assert order in inbox["text"] and [one["conversation"] for one in inbox["messages"]] == [conversation]

    tools = host.run(f"{server.name}.tools()")
    arguments = {tool["name"]: tool["inputSchema"].get("required", []) for tool in tools}
    assert arguments["swg_write_cas"] == ["path", "expected_version", "new_content"]
    assert len(json.dumps(tools, separators=(",", ":"))) < 4000


def test_a_root_that_was_only_assumed_waits_for_its_mount(workspace):
    server = Server(new_host(workspace, cwd=workspace.folder))
    refusal = server.refusal("write", path="plan.md", content="x")
    assert refusal["reason"] == "coordinator_unavailable" and "ccsfs mount" in refusal["detail"]
    assert (server.call("status")["coordinator"], workspace.mounts()) == ("unknown", [])
    workspace.mount({"plan.md": PLAN}, in_place=True, flags=["--observe"])
    assert (server.read(), server.call("status")["coordinator"]) == (PLAN, "off")


def test_it_takes_the_place_of_stale_write_guard_fs_on_a_plain_folder(workspace):
    scripts = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts["stale-write-guard-fs"].split(":")
    command = workspace.outside / "stale-write-guard-fs"
    command.write_text(f"import sys, {module}; sys.exit({module}.{function}())")
    workspace.put({"docs/plan.md": PLAN, "log.txt": "one"})
    host = new_host(workspace, cwd=workspace.folder)
    alice = Server(host, [sys.executable, command], SWG_MANAGED="docs/**/*.md, *.json")
    bob = Server(host, [sys.executable, command], SWG_ROOT=str(workspace.folder))
    for path in "docs/plan.md", "log.txt":
        assert bob.write(alice.read(path) + bob.read(path), path) is None
    assert alice.write("x", "docs/plan.md") == alice.write("x", "log.txt") == "stale_view"
    assert alice.call("status")["per_path"]["log.txt"]["status"] == "enforced"
    assert alice.write(alice.read("log.txt") and "x", "log.txt") is None
    for path, outcome in ("node_modules/a.json", "stale_view"), ("node_modules/a.js", None):
        assert alice.write("one", path) is bob.write(bob.read(path) + "two", path) is None
        assert alice.write("three", path) == outcome
    [mount] = workspace.mounts()
    assert mount.folder == str(workspace.folder) != mount.mountpoint

    assert host.write("docs/plan.md", "behind the mount") is None
    assert bob.write("x", "docs/plan.md") == "stale_view"
    workspace.kill_daemons()
    wait_until(lambda: not workspace.daemon_pids())
    workspace.expect_in_log("did not end|unclean|crash")
    assert bob.refusal("read", path="log.txt")["reason"] in ("coordinator_unavailable", "commit_unconfirmed")
    assert bob.read("log.txt") == "x"
    assert workspace.ccsfs("unmount", workspace.folder).returncode == 0


def test_without_the_sdk_it_names_the_extra():
    code = "import sys, ccsfs.cli; sys.modules['mcp'] = None; sys.exit(ccsfs.cli.main(['mcp']))"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (1, "", 1)
    assert "pip install 'ccsfs[mcp]'" in ended.stderr


def test_try_and_commit_take_the_hosts_work(workspace):
    host = new_host(workspace.mount({"a": "a\n"}, git=True))
    server = Server(host, [CCSFS, "mcp", "--commands"])
    workspace.shell("bob").run("echo his > his")
    host.write("own", "by its own tool\n")
    server.write("by the server\n", path="served")
    assert server.call("try", command="ls; exit 3")["text"] == "a\nown\nserved\nexit code 3"
    assert server.verdict("try", command="sleep 30", timeout=0.5)[0] == "timeout"
    assert "2 files changed" in server.call("commit", message="mine")["text"]
    assert server.verdict("commit", message="again")[0] == "rejected"
    assert Server(host).verdict("try", command="ls")[0] == "unknown_tool"
    host.run(TOOLS)
    for session in "first", "second":
        Conversation(host, session=session).prompt("Add a file")
        Conversation(host, session=session).write("x\n", session)
    assert server.call("diff", turn="last")["text"] == server.call("diff", turn=2)["text"] != "No changes."
    assert server.call("undo")["paths"] == ["second"]
    assert "+++ b/first" in server.call("diff")["text"]
    assert server.refusal("undo", turn=9)["text"].startswith("the history has no turn 9")
