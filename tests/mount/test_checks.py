"""Files with a schema, on a real mount."""

import json
import random
from pathlib import Path

import pytest
from harness import PYTHON

SCHEMA = {
    "type": "object",
    "required": ["n"],
    "properties": {"n": {"type": "integer", "maximum": 99}, "name": {"type": "string", "pattern": "^(a+)+$"}},
}
GOOD, BETTER, BAD = '{"n": 1}\n', '{"n": 2}\n', '{"n": "x"}\n'
FIELD = "does not conform to task.schema.json: `n` is not of type 'integer'"
FILES = {
    "ccsfs.toml": '[[files]]\nmatch = "state/"\nschema = "task.schema.json"\n',
    "task.schema.json": json.dumps(SCHEMA),
    "state/a.json": GOOD,
    "state/b.yaml": "n: 1\n",
    "state/c.toml": "n = 1\n",
}


@pytest.fixture
def checked(workspace):
    return workspace.mount(FILES)


def status(shell, path=""):
    return json.loads(shell.run(f"ccsfs status --json {path}"))


SAVES = {
    "in place": "Path(path).write_text(text)",
    "update": "with open(path, 'r+') as f: f.read(); f.seek(0); f.write(text); f.truncate()",
    "fsync": "with open(path, 'w') as f: f.write(text); f.flush(); os.fsync(f.fileno())",
    "rename": "Path('t').write_text(text); os.rename('t', path)",
    "rename away, create": "os.rename(path, path + '~'); Path(path).write_text(text)",
    "unlink, create": "os.unlink(path)\nwith open(path, 'x') as f: f.write(text)",
    "rename away, rename": "Path('t').write_text(text); os.rename(path, path + '~'); os.rename('t', path)",
    "unlink, link": "Path('t').write_text(text); os.unlink(path); os.link('t', path)",
    "through a hard link": "os.path.exists('h') or os.link(path, 'h'); Path('h').write_text(text)",
    "through a symlink": "os.path.exists('s') or os.symlink(path, 's'); Path('s').write_text(text)",
}


def test_every_way_to_save_is_checked(checked):
    python, shell = checked.python("alice"), checked.shell("alice")
    for number, (way, code) in enumerate(SAVES.items(), 10):
        before = python.read("state/a.json")
        python.run(f"path, text = 'state/a.json', {BAD + ' ' * number!r}")
        assert python.errno(code) == "EINVAL", way
        assert (checked.on_disk("state/a.json"), python.read("state/a.json")) == (before, before), way
        python.run(f"Path('t').unlink(missing_ok=True); text = '{{\"n\": {number}}}'")
        assert python.errno(code) is None, way
        assert checked.on_disk("state/a.json") == f'{{"n": {number}}}', way
        python.run("Path('t').unlink(missing_ok=True)")
    assert f"state/a.json was not saved: the new content {FIELD}." in python.stderr()
    assert shell.run("ccsfs why --draft state/a.json") == BAD + " " * number
    checked.remount()
    assert FIELD in checked.shell("alice").run("ccsfs why")


def test_a_refused_new_file_is_not_left_behind(checked):
    python, shell = checked.python(), checked.shell()
    assert python.write("state/new.json", BAD) == "EINVAL"
    assert python.run("os.path.exists('state/new.json'), sorted(os.listdir('state'))[-1]") == [False, "c.toml"]
    assert json.loads(shell.run("ccsfs why --json"))["refusal"]["resolved"] is False
    assert "new.json" not in shell.run("ccsfs log") + shell.run("ccsfs log state/new.json")
    assert python.write("state/new.json", GOOD) is None
    assert [one["action"] for one in json.loads(shell.run("ccsfs log --json"))["versions"]] == ["created"]
    assert checked.on_disk("state/new.json") == GOOD
    shell.run("touch state/empty.json")
    checked.assert_on_disk("state/empty.json", None)
    shell.run("for i in 1 2 3 4 5; do touch state/$i.json; echo '{\"n\": 1}' > state/$i.json; done")
    assert [checked.on_disk(f"state/{i}.json") for i in range(1, 6)] == [GOOD] * 5
    shell.run("echo notes > state/README.md")
    assert checked.on_disk("state/README.md") == "notes\n"


def test_the_daemons_death_leaves_no_empty_file(checked):
    python = checked.python("alice")
    checked.shell("bob").run("rm state/c.toml")
    python.run("Path('state/b.yaml').read_text(); os.unlink('state/b.yaml')")
    python.run("files = [open(f'state/{name}', 'w') for name in ('b.yaml', 'c.toml', 'new.json')]")
    checked.kill()
    checked.end_actors()
    checked.remount()
    assert [checked.on_disk(f"state/{name}") for name in ("b.yaml", "c.toml", "new.json")] == ["n: 1\n", None, None]
    assert checked.python("alice").write("state/new.json", GOOD) is None


@pytest.mark.parametrize("first", ["reader", "writer"])
def test_an_open_reader_sees_nothing_of_an_update_that_is_not_judged(checked, first):
    writer, reader = checked.python("writer"), checked.python("reader")
    steps = [(reader, "f = open('state/a.json', 'rb', 0); f.read()"), (writer, "f = open('state/a.json', 'r+b', 0)")]
    for python, code in steps if first == "reader" else steps[::-1]:
        python.run(code)
    assert writer.run(f"f.read(); f.seek(0); f.write({BAD.encode()}); f.seek(0); f.read().decode()") == BAD
    assert reader.run("f.seek(0); f.read().decode()") == GOOD
    writer.run(f"f.seek(0); f.write({BETTER.encode()}); f.truncate(); f.close()")
    assert reader.run("f.seek(0); f.read().decode()") == BETTER


def test_a_shell_writes_in_parts(checked):
    shell = checked.shell()
    assert shell.run("""{ echo -n '{"n"'; /bin/echo -n ': '; echo 2 | tr -d '\\n'; echo '}'; } > state/a.json""") == ""
    assert checked.on_disk("state/a.json") == BETTER
    assert "`name` is not of type" in shell.attempt("{ /bin/echo 'n: 5'; echo 'name: 3'; } > state/b.yaml").output
    assert shell.run("cat state/b.yaml") == checked.on_disk("state/b.yaml") == "n: 1\n"
    assert FIELD in shell.fails(f"echo '{BAD}' | cat > state/a.json")
    assert "`n` is missing" in shell.attempt(f"{PYTHON} -c 'print({{}})' > state/a.json").output
    assert shell.run("for i in $(seq 20); do : > state/a.json; cat state/a.json; done").count(BETTER) == 20
    assert checked.on_disk("state/a.json") == BETTER


def test_a_child_may_finish_what_its_parent_has_closed(checked):
    python = checked.python()
    python.run("f = open('state/a.json', 'w'); f.write('{\"n\"'); f.flush()")
    python.run("child = subprocess.Popen(['cat'], stdin=subprocess.PIPE, stdout=f); f.close()")
    assert python.run("child.communicate(b': 2}\\n'); child.returncode") == 0
    checked.assert_on_disk("state/a.json", BETTER)


def test_a_save_under_a_lock_on_the_file_itself_is_read_back(checked):
    save = """for i in 3 4 5; do echo "{\\"n\\": $i}" > state/a.json; read line < state/a.json; echo "$line"; done"""
    output = checked.shell().run(f"(flock 9; {save}) 9>> state/a.json")
    assert output == '{"n": 3}\n{"n": 4}\n{"n": 5}\n'


def test_readers_never_see_a_slow_save_before_its_end(checked):
    writer, reader = checked.python("writer"), checked.python("reader")
    writer.run("f = open('state/a.json', 'w'); f.write('{ '); f.flush()")
    assert reader.read("state/a.json") == GOOD
    writer.run("f.write('\"n\": 2' + ' ' * 9000); f.flush()")
    assert reader.read("state/a.json") == checked.on_disk("state/a.json") == GOOD
    writer.run("f.write('}'); f.close()")
    assert reader.run("Path('state/a.json').read_text().split()") == ["{", '"n":', "2", "}"]


def test_appends_truncations_and_mappings(checked):
    python, shell = checked.python(), checked.shell()
    assert python.errno("with open('state/c.toml', 'a') as f: f.write('name = 3')") == "EINVAL"
    assert python.errno("with open('state/c.toml', 'a') as f: f.write('name = \"a\"\\n')") is None
    assert checked.on_disk("state/c.toml") == 'n = 1\nname = "a"\n'
    shell.run("for i in 1 2 3 4 5 6; do echo k$i: 1 >> state/b.yaml & done; wait")
    assert sorted(checked.on_disk("state/b.yaml").splitlines()) == [*(f"k{i}: 1" for i in range(1, 7)), "n: 1"]
    assert python.errno("os.truncate('state/a.json', 3)") == "EINVAL"
    assert python.errno("os.truncate('state/a.json', 20 << 20)") == "EINVAL"
    python.run("f = open('state/a.json', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[6:7] = b'x'")
    assert python.errno("m.flush()") == "EINVAL"
    assert checked.on_disk("state/a.json") == GOOD
    python.run("m[6:7] = b'2'; m.close(); f.close()")
    checked.assert_on_disk("state/a.json", BETTER)


def test_a_file_that_is_open_as_it_arrives_is_checked_from_then_on(checked):
    python = checked.python()
    for move in "os.rename('d/x.json', 'state/x.json')", "os.rename('d', 'state/d')":
        python.run(f"os.makedirs('d', exist_ok=True); f = open('d/x.json', 'w'); f.write({GOOD!r}); f.flush(); {move}")
        assert python.errno("f.write('junk'); f.close()") == "EINVAL"
    assert checked.on_disk("state/x.json") == checked.on_disk("state/d/x.json") == GOOD


def test_a_refused_save_stays_refused_and_lets_its_file_move_under_a_schema(checked):
    checked.put({"t": GOOD})
    writer = checked.python()
    writer.run(f"Path('t').read_text(); fd = os.open('t', os.O_WRONLY | os.O_TRUNC); os.write(fd, {BAD.encode()})")
    checked.put({"t": BETTER})
    assert writer.read("t") == BETTER  # The save is refused here, and its handle has yet to hear of that.
    assert writer.errno("os.rename('t', 'state/new.json')") is None
    assert writer.errno(f"os.pwrite(fd, {GOOD.encode()}, 0)") == "ESTALE"
    assert checked.on_disk("state/new.json") == BETTER


@pytest.mark.parametrize("removal", ["os.unlink(path)", "os.rename(path, 'backup')"])
def test_an_invalid_ending_leaves_what_was_synced_and_not_the_file_that_the_save_replaced(checked, removal):
    writer = checked.python()
    writer.run(f"path = 'state/a.json'; Path(path).read_text(); {removal}")
    writer.run(f"fd = os.open(path, os.O_WRONLY | os.O_CREAT); os.write(fd, {BETTER.encode()}); os.fsync(fd)")
    assert writer.errno("os.write(fd, b'more'); os.close(fd)") == "EINVAL"
    assert writer.read("state/a.json") == BETTER


def test_a_temporary_file_may_be_renamed_before_it_is_closed(checked):
    python, reader = checked.python(), checked.python()
    save = "f = open('state/t.json', 'w'); f.write({!r}); f.flush()"
    python.run(save.format(BETTER))
    assert reader.read("state/t.json") == ""
    python.run("os.rename('state/t.json', 'state/a.json'); f.close()")
    python.run(save.format(BAD))
    assert python.errno("os.rename('state/t.json', 'state/a.json')") == "EINVAL"
    assert FIELD in python.stderr()
    assert checked.on_disk("state/a.json") == BETTER


def test_the_api_and_transactions_are_checked(checked):
    python = checked.python()
    python.run("import ccsfs, pytest; ws = ccsfs.Workspace(); ws.read('state/a.json')")
    for code in (
        f"ws.write('state/a.json', {BAD!r})",
        f"ws.atomic_publish({{'other': 'x', 'state/a.json': {BAD!r}}})",
        f"with ws.transaction() as t: t.write('other', 'x'); t.write('state/a.json', {BAD!r})",
    ):
        assert FIELD in python.run(f"with pytest.raises(ccsfs.Rejected) as caught:\n {code}\nstr(caught.value)")
        assert (checked.on_disk("other"), checked.on_disk("state/a.json")) == (None, GOOD)
    assert checked.shell().run("ccsfs why --draft state/a.json") == BAD


def test_a_commit_is_held_to_the_schema_that_it_leaves(checked):
    shell, text = checked.shell("lead"), '{"m": 1}\n'
    checked.put({"new.json": '{"required": ["m"]}', "m": text, "n": BETTER, "none.toml": ""})
    change = "ccsfs txn -- sh -c 'cp {} {}; cp {} state/a.json'".format
    code, output = shell.attempt(change("new.json", "task.schema.json", "n"))
    assert (code, "`m` is missing" in output) == (1, True), output
    for rules in ("new.json", "task.schema.json"), ("none.toml", "ccsfs.toml"):
        shell.run(change(*rules, "m"))
        assert checked.on_disk("state/a.json") == text
        shell.run("ccsfs undo --agent lead")
        assert checked.on_disk("state/a.json") == GOOD


def test_a_symlink_cannot_stand_in_for_the_folder(workspace):
    workspace.mount({"ccsfs.toml": '[[files]]\nmatch = "state/*.json"\nschema = "s.json"\n', "s.json": "{}"})
    python = workspace.python()
    assert (python.errno("os.symlink('x', 'state')"), python.errno("os.symlink('x', 'other')")) == ("EINVAL", None)


def test_folders_symlinks_and_nodes(checked):
    checked.put({"in/deep/x.json": BAD, "in/y.json": GOOD})
    python = checked.python()
    assert python.errno("os.rename('in', 'state/in')") == "EINVAL"
    assert f"state/in/deep/x.json was not saved: the new content {FIELD}" in python.stderr()
    python.run("os.unlink('in/deep/x.json') if Path('in/deep/x.json').read_text() else 0; os.rename('in', 'state/in')")
    for code in "os.symlink('../t', 'state/l.json')", "os.mkfifo('state/l.json')", "os.mknod('state/l.json')":
        assert python.errno(code) == "EINVAL"
    assert python.errno("os.symlink('x', 'l'); os.rename('l', 'state/a.json')") == "EINVAL"
    assert checked.on_disk("state/a.json") == GOOD


def test_editors_leave_the_file_whole(checked):
    shell = checked.shell()
    vim = "vim -es -u NONE -i NONE -c 'set backupskip= writebackup backupcopy={}' -c '%s/[0-9]/{}/' -c w -c q! "
    for editor in vim.format("yes", "{}"), vim.format("no", "{}"), "sed -i 's/[0-9]/{}/' ":
        before = checked.on_disk("state/a.json")
        shell.fails(editor.format("true") + "state/a.json")
        checked.assert_on_disk("state/a.json", before)
        shell.run(editor.format(json.loads(before)["n"] + 1) + "state/a.json")
    assert checked.on_disk("state/a.json") == '{"n": 4}\n'


def test_an_ignored_file_is_checked_even_by_force(workspace):
    workspace.mount(FILES | {".gitignore": "state/\n"}, git=True)
    assert FIELD in workspace.shell().fails(f"echo '{BAD}' | ccsfs run --force -- tee state/a.json")
    assert workspace.on_disk("state/a.json") == GOOD


def test_foreign_edits_are_flagged_and_cannot_be_restored(checked):
    shell = checked.shell()
    shell.run("cat state/a.json")
    assert status(shell)["invalid_files"] == []
    checked.put({"state/a.json": BAD})
    row = {"path": "state/a.json", "schema": "task.schema.json", "foreign": True, "problem": FIELD}
    assert status(shell)["invalid_files"] == status(shell, "state/a.json")["invalid_files"] == [row]
    assert f"the foreign edit {FIELD}" in shell.run("ccsfs status")
    shell.run("ccsfs restore state/a.json@1")
    assert status(shell)["invalid_files"] == []
    code, output = shell.attempt("ccsfs restore state/a.json@2")
    assert (code, FIELD in output, checked.on_disk("state/a.json")) == (1, True, GOOD)


@pytest.mark.parametrize("save", ["write", "replace"])
def test_a_merge_of_two_valid_saves_must_be_valid(workspace, save):
    base = "a: 1\nb: 1\nc: 1\nd: 1\n"
    rule = '[[files]]\nmatch = "s.yaml"\nschema = "s.json"\non_stale = "merge"\n'
    workspace.mount({"ccsfs.toml": rule, "s.json": '{"maxProperties": 5}', "s.yaml": base})
    alice, bob = workspace.python("alice"), workspace.python("bob")
    assert alice.read("s.yaml") == bob.read("s.yaml")
    assert bob.write("s.yaml", "x: 1\n" + base) is None
    assert getattr(alice, save)("s.yaml", base + "y: 1\n") == "EINVAL"
    assert "the result does not conform to s.json: the top level has too many" in alice.stderr()
    assert "does not conform" in workspace.shell("alice").fails("ccsfs merge s.yaml")
    assert workspace.on_disk("s.yaml") == "x: 1\n" + base
    assert getattr(alice, save)("s.yaml", base.replace("d: 1", "d: 2")) is None
    assert workspace.on_disk("s.yaml") == "x: 1\n" + base.replace("d: 1", "d: 2")


def test_a_missing_schema_refuses_until_it_is_there(checked):
    python, shell = checked.python(), checked.shell()
    shell.run("""echo '{"$ref": "defs/task.json"}' > task.schema.json""")
    assert python.write("state/a.json", BETTER) == "EINVAL"
    assert "cannot be checked, because the schema defs/task.json does not exist" in python.stderr()
    assert "Saves are refused while the schema defs/task.json does not exist." in shell.run("ccsfs status")
    checked.put({"defs/task.json": json.dumps(SCHEMA)})
    assert (python.write("state/a.json", BAD), python.write("state/a.json", BETTER)) == ("EINVAL", None)


def test_a_slow_pattern_holds_up_nobody_else(checked):
    slow, other = checked.python("slow"), checked.python("other")
    slow.send(f"Path('state/a.json').write_text({json.dumps({'n': 1, 'name': 'a' * 80 + 'b'})!r})")
    assert other.write("plain.txt", "served") is None
    assert slow.receive() == (None, "EINVAL")
    assert "takes longer than the limit of 2 s" in slow.stderr()
    assert slow.write("state/a.json", BETTER) is None


def test_the_validator_runs_only_when_needed_and_comes_back(checked):
    def validators():
        pid = checked.daemon.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [int(one) for one in children if b"schemas.worker" in Path(f"/proc/{one}/cmdline").read_bytes()]

    python = checked.python()
    assert (python.write("plain.txt", "x"), validators()) == (None, [])
    assert python.write("state/a.json", BETTER) is None
    assert "rpds" not in Path(f"/proc/{checked.daemon.pid}/maps").read_text()
    python.run(f"os.kill({validators()[0]}, 9)")
    assert python.write("state/a.json", GOOD) is None


def test_random_saves_leave_the_last_valid_one(checked):
    chance, python, expected = random.Random(9), checked.python(), GOOD
    for _ in range(80):
        number = chance.randrange(200)
        text = f'{{"n": {number}}}' + " " * chance.choice([0, 1, 5000, 200_000])
        python.run(f"path, text = 'state/a.json', {text!r}; [Path(one).unlink(missing_ok=True) for one in 'th']")
        expected = text if number <= 99 else expected
        assert python.errno(chance.choice(list(SAVES.values()))) == (None if number <= 99 else "EINVAL")
        assert python.read("state/a.json") == checked.on_disk("state/a.json") == expected
