"""Who a process is: the person, a known agent, a name, a job of one's own; and what a command shows."""

import json
import os
import shutil

import pytest
from harness import CCSFS, PYTHON, wait_until
from users import become_ordinary

RECORD_READERS = """
import json
from coordinator.rules.view_updates import Views
read = Views.read
def recorded(self, agent, file, *rest):
    traits = [one for one in ("is_person", "is_editor", "is_top", "shows", "only_replaces") if getattr(agent, one)]
    found = {"traits": traits, "label": agent.label, "feeds": len(agent.feeds), "depth": len(list(agent.lineage()))}
    with open(%r, "a") as log:
        print(json.dumps({"path": file.path.decode(), **found}), file=log)
    return read(self, agent, file, *rest)
Views.read = recorded
"""


@pytest.fixture
def reader_of(workspace):
    """Mounts the files 0 to 29, and gives what the daemon made of the last reader of each."""
    log = workspace.outside / "readers"
    log.touch()
    with workspace.patched_daemon(RECORD_READERS % str(log)):
        workspace.mount({str(n): "text\n" for n in range(30)}, git=True)

    def find(path):
        def found():
            return [one for one in map(json.loads, log.read_text().splitlines()) if one["path"] == str(path)]

        wait_until(found)
        return found()[-1]

    return find


def test_cat_shows_a_file_only_if_its_output_reaches_whoever_ran_it(workspace, reader_of):
    commands = {
        "cat {}": True,
        "x=$(nl {})": True,
        "(cat {}; true)": True,
        "cat {} | head -1": False,
        "cat {} | true": False,
        "(cat {}; true) | head -1": False,
        "echo {} | xargs cat | head -1": False,
        "cat {} > /dev/null": False,
        "cat {} > ../outside/copy 2>&1": False,
        "grep . {}": False,
    }
    shell = workspace.shell()
    for n, command in enumerate(commands):
        shell.attempt(command.format(n))
    assert {command: "shows" in reader_of(n)["traits"] for n, command in enumerate(commands)} == commands


def test_a_file_that_captures_a_whole_command_is_shown(workspace, reader_of):
    script = "cat 0; cat 1 > ../outside/own; cat 2 | head -1; true"
    workspace.python().run(
        f"subprocess.call(['bash', '-c', {script!r}], stdout=open('../outside/all', 'w'), stderr=-2)"
    )
    assert ["shows" in reader_of(n)["traits"] for n in range(3)] == [True, False, False]


def test_a_command_feeds_all_later_ones_of_its_pipeline(workspace, reader_of):
    workspace.shell().run("cat 0 | sort | uniq; (cat 1 | sort; true) | uniq; cat 2; rsync 3 ../outside/copy")
    assert [reader_of(n)["feeds"] for n in range(3)] == [2, 2, 0]
    assert reader_of(3)["traits"] == ["only_replaces"]


def test_the_person_is_a_terminal_s_shell_and_the_plain_tools_typed_there(workspace, reader_of, type_in):
    (workspace.outside / "script").write_text("cat 5; true\n")
    workspace.shell().run("echo more >> 7")
    type_in(
        "read x < 0; grep . 1; vim -u NONE -i NONE -n 2 -c q; cp 3 ../outside/copy; "
        f"{PYTHON} -c 'import os; os.system(\"cat 4; true\")'; bash ../outside/script; git -c core.pager=nl diff 7"
    )
    type_in("cat 6", "-e", "CLAUDECODE=1")
    assert reader_of(0)["depth"] == 1
    wait_until(lambda: "is_person" in reader_of(7)["traits"])
    assert [reader_of(n)["traits"] for n in range(8)] == [
        ["is_person"],
        ["is_person", "is_top", "shows"],
        ["is_person", "is_editor", "is_top"],
        ["is_person", "is_top"],
        ["shows"],
        ["shows"],
        ["is_top", "shows"],
        ["is_person", "shows"],
    ]


def test_a_terminal_that_a_program_in_the_workspace_makes_is_not_the_person_s(workspace, reader_of):
    agent = workspace.python()
    agent.run("import pty\npid, fd = pty.fork()\nif not pid: os.execlp('bash', 'bash', '--norc')")
    agent.run("os.write(fd, b'read x < 0; exit\\n')")
    assert reader_of(0)["traits"] == []


def test_a_known_agent_goes_by_its_product_and_is_one_with_its_wrapper(workspace, reader_of):
    (workspace.outside / "bin").mkdir()
    shutil.copy(shutil.which("cat"), workspace.outside / "bin/codex")
    wrapper = "import os; print(os.getpid(), flush=True); os.spawnl(os.P_WAIT, '../outside/bin/codex', 'codex', '0')"
    (workspace.outside / "codex.js").write_text(wrapper)
    pid = workspace.shell().run(f"{PYTHON} ../outside/codex.js").split()[0]
    assert reader_of(0) == {"path": "0", "traits": ["is_top"], "label": f"codex:{pid}", "feeds": 0, "depth": 2}


@pytest.mark.parametrize("program", ["aider", "ours"])
def test_what_a_known_agent_has_read_does_not_pass_to_its_shell(workspace, program):
    workspace.mount({"notes": "old\n", "ccsfs.toml": 'agent_programs = ["ours"]\n'})
    shutil.copy(shutil.which("cat"), workspace.outside / program)
    shell = workspace.shell()
    shell.run("cat notes")
    workspace.shell().run("echo new > notes")
    shell.run(f"../outside/{program} notes 2> errors")
    assert "changed since you read it" in shell.fails("echo stale > notes")


@pytest.mark.parametrize("first, outcome", [("", "refused"), ("tini", "landed")])
def test_a_container_s_first_process_has_views_unless_it_is_an_init(workspace, first, outcome):
    workspace.put({"notes": "old\n"})
    (workspace.outside / "first.py").write_text(
        f"import os\nif {first!r}: open('/proc/self/comm', 'w').write({first!r})\n"
        "os.system('cd folder; cat notes')\n"
        "os.system('cd folder; git init -q; ccsfs run --as bob sed -i s/old/new/ notes; git add .; git commit -qm x')\n"
        "print('refused' if os.system('cd folder; echo stale > notes') else 'landed')\n"
        "os.system('ccsfs unmount folder')\n"
    )
    entry = f"{CCSFS} mount folder && exec {PYTHON} outside/first.py"
    assert outcome in workspace.shell(cwd=workspace.root).run(f"unshare -mpf --mount-proc sh -c '{entry}'").split()


@pytest.mark.parametrize("naming", ["ccsfs run --as carol --", "env CCSFS_AGENT=carol"])
def test_a_name_outlasts_an_exec_of_the_same_program(workspace, naming):
    shell = workspace.mount({"notes": "old\n"}).shell()
    shell.run(f"bash -c \"read x < notes; exec {naming} bash -c 'echo made > new'\"")
    program = "import os; open('notes'); os.execlp('sh', 'sh', '-c', os.environ['NEXT'])"
    shell.run(f'NEXT="exec {naming} {PYTHON} -c \'open(\\"other\\", \\"x\\")\'" {PYTHON} -c "{program}"')
    assert all("carol" in shell.run(f"ccsfs log {path}") for path in ("new", "other"))


def test_a_non_dumpable_program_keeps_its_name_under_an_ordinary_user(workspace):
    shell = workspace.shell(cwd=workspace.root)
    if os.getuid() == 0:
        become_ordinary(shell, workspace)
    program = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); open('made', 'w').write('text')"
    shell.run(f'ccsfs mount folder; cd folder; ccsfs run --as outer ccsfs run --as "the bot" {PYTHON} -c "{program}"')
    assert "the bot" in shell.run("ccsfs log made; cd ..; ccsfs unmount folder")


@pytest.mark.parametrize(
    "commands",
    [
        "cat notes; echo mine > notes",
        "ccsfs reacquire notes; echo mine > notes",
        "! echo blind > notes && sed -n p notes && echo mine > notes",
        "cat notes; sed -i s/t/T/ notes; echo mine > notes",
        "cat notes; echo mine > notes; cp /etc/passwd notes",
        "echo mine > new; rm new",
        "cat > new <<< mine; rm new",
    ],
)
def test_a_shell_works_on_after_it_has_exported_a_name(workspace, commands):
    workspace.mount().shell().run("export CCSFS_AGENT=alice; echo theirs > notes")
    assert workspace.shell().attempt(f"export CCSFS_AGENT=bob; {commands.replace(';', ' &&')}").code == 0


@pytest.mark.parametrize("read", ["cat notes", "CCSFS_AGENT=bot cat notes; cat notes", "ccsfs run --as bot cat notes"])
def test_an_edit_under_a_name_still_makes_its_shell_stale(workspace, read):
    shell = workspace.mount({"notes": "old\n"}).shell()
    shell.run(f"cat notes; {read}; CCSFS_AGENT=bot sed -i s/old/new/ notes")
    assert "changed since you read it" in shell.fails("echo stale > notes")


JOBS = [
    "(echo x > d/f; sleep 20) &",
    "(echo x; exec sleep 20) > d/f &",
    "(while echo x; do sleep 0.05; done) >> d/f &",
    f"{PYTHON} -c \"import time; open('d/f', 'w').write('x'); time.sleep(20)\" &",
]


@pytest.mark.parametrize("job", JOBS)
def test_what_a_background_job_has_written_is_for_its_own_shell_to_remove(workspace, job):
    shell, other = workspace.mount().shell(), workspace.shell()
    for remover, command in (shell, "rm -rf d"), (other, "ccsfs run --force rm -rf d"):
        shell.run(f"mkdir d; {job} until test -s d/f; do sleep 0.01; done")
        other.fails("rm -rf d")
        remover.run(command)


def test_an_agent_may_remove_what_its_earlier_command_still_writes(workspace):
    agent = workspace.mount().python()
    agent.run("subprocess.Popen(['bash', '-c', 'mkdir d; echo x > d/f; sleep 20; true'], stdout=-3).pid")
    wait_until(lambda: workspace.on_disk("d/f"))
    assert agent.run("subprocess.call(['bash', '-c', 'rm -rf d; exit'])") == 0


def test_what_a_tool_s_daemon_has_written_may_be_removed(workspace):
    shell = workspace.mount().shell()
    daemon = "open('/proc/self/comm', 'w').write('gpg-agent'); time.sleep(0.2); open('d/key', 'w').write('x')"
    waits = "[time.sleep(0.1) for _ in range(100) if os.path.exists('d')]"
    shell.run(f'mkdir d; setsid -f {PYTHON} -c "import os, time; {daemon}; {waits}" 2> /dev/null')
    wait_until(lambda: workspace.on_disk("d/key"))
    shell.run("rm -rf d")
    assert workspace.on_disk("d/key") is None
