"""Real processes: threads, forks, execs, pipelines, names and scans."""

import shutil

from harness import PYTHON

SOAK = f'{PYTHON} -c \'import sys; text = sys.stdin.read(); open("notes", "w").write(text)\''


def test_threads_share_their_process_s_view(workspace):
    workspace.mount({"notes": "old\n"})
    program = workspace.python()
    program.run("t = threading.Thread(target=Path('notes').read_text); t.start(); t.join()")
    workspace.shell().run("echo new > notes; cat notes")
    workspace.shell().run("cat notes")
    assert program.write("notes", "ours\n") == "EAGAIN"
    assert "changed since you read it" in program.stderr()


def test_a_pipeline_s_last_command_has_what_a_lingering_first_one_read(workspace):
    workspace.mount({"notes": "old\n"})
    ours = workspace.shell()
    ours.run("cat notes")
    workspace.shell().run("echo new > notes")
    lingers = "import os, time; os.write(1, open('notes', 'rb').read().upper()); os.close(1); time.sleep(0.5)"
    ours.run(f'{PYTHON} -c "{lingers}" | {SOAK}')
    assert workspace.on_disk("notes") == "NEW\n"


def test_commands_in_quick_succession_see_what_the_last_one_wrote(workspace):
    workspace.mount({"notes": "0\n"})
    workspace.shell().run("for n in $(seq 100); do /bin/echo $n > notes || exit; done")
    assert workspace.on_disk("notes") == "100\n"


def test_a_worker_s_later_child_is_kept_apart_from_a_finished_worker(workspace):
    workspace.mount({"notes": "old\n"})
    boss = workspace.shell()
    boss.run(f"cat notes; mkfifo {workspace.outside}/go")
    boss.run(f"(read < {workspace.outside}/go; /bin/echo two > notes; exit $?) & slow=$!")
    boss.run("/bin/echo one > notes")
    assert "changed after this command started" in boss.fails(f"echo > {workspace.outside}/go; wait $slow")
    assert workspace.on_disk("notes") == "one\n"


def test_a_child_may_write_where_it_has_replaced_the_folder_of_its_parent_s_file(workspace):
    workspace.mount({"a/x": "found\n", "b/x": "old\n"})
    program = workspace.python()
    assert program.write("b/x", "the parent's\n") is None
    child = "import os; os.unlink('b/x'); os.rename('a', 'b'); open('b/x', 'w').write('new')"
    assert program.run(f"__import__('subprocess').run([{PYTHON!r}, '-c', {child!r}]).returncode") == 0
    assert workspace.on_disk("b/x") == "new"


def test_a_search_shows_nobody_anything(workspace):
    workspace.mount({f"{n}.txt": "old\n" for n in range(25)})
    ours = workspace.shell()
    workspace.shell().run("echo theirs > 7.txt")
    ours.run("grep -r theirs .")
    ours.fails("rm 7.txt")
    ours.run("grep theirs 7.txt; rm 7.txt")


def test_git_shows_a_file_only_in_a_patch(workspace):
    workspace.mount({"notes": "old\n"}, git=True)
    ours = workspace.shell()
    workspace.shell().run("echo theirs > notes")
    ours.run("git status; git diff --stat; git diff --name-only; ! git -C . diff --quiet")
    assert "holds uncommitted work" in ours.fails("echo old > notes")
    ours.run("git -C . diff -- notes; echo old > notes")


def test_a_checkout_puts_nothing_in_mind_that_a_later_one_could_make_stale(workspace):
    workspace.mount({"unread": "old\n", "read": "old\n", "edited": "old\n"}, git=True)
    ours, theirs = workspace.shell(), workspace.shell()
    theirs.run("git checkout -qb side; sed -i s/old/new/ *; git commit -qam new")
    ours.run("git checkout -q main; cat read")
    theirs.run("git checkout -q side; echo more >> edited")
    ours.run("rm unread")
    ours.fails("rm read")
    ours.fails("rm edited")


def test_a_name_outlasts_an_emptied_environment_and_an_exec(workspace):
    workspace.mount({"notes": "old\n", "other": ""})
    shell = workspace.shell()
    shell.run("CCSFS_AGENT=bot sh -c 'env -i /bin/cat notes; true' < other")
    shell.run("echo new > notes")
    assert "changed since you read it" in shell.fails("ccsfs run --as bot -- env -i /bin/rm notes")


def test_one_may_replace_the_work_of_a_named_agent_that_one_launched(workspace):
    workspace.mount()
    launcher, other = workspace.shell(), workspace.shell()
    launcher.run("ccsfs run --as bot -- sh -c 'echo made > one; echo made > two'")
    other.fails("echo mine > one")
    launcher.run("echo mine > two")


def test_a_program_owns_what_its_long_lived_shell_wrote_on_top(workspace):
    workspace.mount({"notes": "old\n"})
    agent = workspace.python()
    agent.read("notes")
    agent.run("shell = subprocess.Popen('bash', stdin=-1, stdout=-1, bufsize=0)")
    agent.run("shell.stdin.write(b'sed -i s/old/new/ notes; echo\\n'); shell.stdout.readline()")
    assert agent.write("notes", "newer\n") is None


def test_settings_can_name_a_further_git(workspace):
    workspace.mount({"notes": "old\n", "ccsfs.toml": 'gits = ["vcs"]\n'})
    for name in "vcs", "viewer":
        shutil.copy(shutil.which("cat"), workspace.outside / name)
    ours = workspace.shell()
    workspace.shell().run("echo theirs > notes")
    ours.fails(f"{workspace.outside}/vcs notes; rm notes")
    ours.run(f"{workspace.outside}/viewer notes; rm notes")


def test_a_derived_file_refuses_only_its_own_reader_and_only_once(workspace):
    workspace.mount({".gitignore": "*.out\n*.js\n", "a.out": "old\n", "node_modules/x.js": "old\n"}, git=True)
    program, builder = workspace.python(), workspace.shell()
    assert program.read("a.out") == program.read("node_modules/x.js")
    builder.run("echo new | tee a.out b.out node_modules/x.js")
    assert [program.write(name, "ours\n") for name in ("a.out", "a.out", "b.out")] == ["EAGAIN", None, None]
    assert program.write("node_modules/x.js", "ours\n") is None
    builder.run("echo again > a.out")


def test_what_was_built_stays_nobody_s_work_when_its_gitignore_goes(workspace):
    workspace.mount({".gitignore": "build/\n"}, git=True)
    shell = workspace.shell()
    shell.run("mkdir build; echo made > build/out.txt; rm .gitignore; rm -r build")


def test_build_records_that_git_does_not_ignore_are_nobody_s_work(workspace):
    workspace.mount()
    for shell in workspace.shell(), workspace.shell():
        shell.run("mkdir -p app.egg-info; echo $$ | tee app.egg-info/PKG-INFO .coverage")


def test_a_program_is_derived_by_its_magic_number(workspace):
    workspace.mount({"main.c": "int main() { return 0; }\n"})
    workspace.shell().run("cc main.c -o app")
    workspace.shell().run("cc -O2 main.c -o app && ./app && rm app")


def test_what_parallel_workers_appended_is_their_parent_s_once_they_have_ended(workspace):
    workspace.mount()
    ours, theirs = workspace.shell(), workspace.shell()
    workers = "for i in 1 2 3; do (sleep 0.1; echo $i >> log) & done; wait"
    ours.run(f"{workers}; rm log; {workers}; echo afresh > log")
    theirs.run("echo theirs >> log")
    ours.run(workers)
    assert "changed since you read it" in ours.fails("rm log")
    ours.run("cat log")
    theirs.run("cat log; echo theirs > log")
    theirs.end()
    ours.run(workers)
    assert "changed since you read it" in ours.fails("rm log")


def test_an_orphan_is_still_its_terminal_s(workspace):
    workspace.mount()
    shell, done = workspace.shell(), workspace.outside / "done"
    shell.run(f"echo first > out; mkfifo {done}")
    assert shell.run(f"( (sleep 0.1; echo second > out; echo $? > {done}) & ); cat {done}") == "0\n"
