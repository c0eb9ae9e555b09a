"""`on_stale`: stale saves that land merged, and files where the last writer wins."""

import json

import pytest
from harness import PYTHON, wait_until


def text(*edits, lines=20):
    """A file of numbered lines, with these (number, word) edits."""
    words = dict(edits)
    return "".join(f"line {n}{', ' + words[n] if n in words else ''}\n" for n in range(lines))


def settings(value):
    return f"[[files]]\nmatch = '*'\non_stale = '{value}'\n[[files]]\nmatch = 'strict'\non_stale = 'refuse'\n"


THEIRS, OURS, AGAIN, CLASH = (12, "theirs"), (3, "ours"), (3, "ours again"), (12, "ours")
UPDATE = "f = open('{file}', 'r+'); f.write(open('{new}').read()); f.truncate(); f.close()"
SAVES = {
    "cp": "cp {new} {file}",
    "cat": "cat {new} > {file}",
    "in parts": "{{ head -2 {new} && sed -n 3,15p {new} && tail -n +16 {new}; }} > {file}",
    "by line": 'while IFS= read -r line; do echo "$line" || exit; done < {new} > {file}',
    "rename": "cp {new} draft && mv draft {file}",
    "no O_TRUNC": f'{PYTHON} -c "{UPDATE}"',
}
TWO_STEPS = {
    "unlink": "rm {file} && cp {new} {file}",
    "rename away": "cp {new} draft && mv {file} {file}.old && mv draft {file}",
}


def behind(workspace, value, names=("text",), start=text(), theirs=text(THEIRS)):  # noqa: B008
    """A shell that read the files before bob changed them."""
    workspace.mount({"ccsfs.toml": settings(value)} | dict.fromkeys(names, start))
    shell, bob = workspace.shell("alice"), workspace.python("bob")
    for name in names:
        shell.run(f"cat {name} > /dev/null")
        assert bob.write(name, theirs) is None
    return shell


def save(workspace, shell, way, content, file="text"):
    (workspace.outside / "new").write_text(content)
    return shell.attempt(f"({way.format(new=workspace.outside / 'new', file=file)})")


def report(shell, command):
    return json.loads(shell.run(f"ccsfs {command} --json"))


@pytest.mark.parametrize("reads_first", [False, True], ids=["stale", "old buffer"])
def test_saves_land_merged_again_and_again_until_edits_touch(workspace, reads_first):
    ways = list((SAVES | TWO_STEPS if reads_first else SAVES).values())
    shell = behind(workspace, "merge", [f"f{n}" for n in range(len(ways))])
    for n, way in enumerate(ways):
        file, way = f"f{n}", "cat {file} && " * reads_first + way
        for edits in [OURS], [AGAIN], [AGAIN], [(6, "only this")]:
            code, output = save(workspace, shell, way, text(*edits), file)
            assert (code, workspace.on_disk(file)) == (0, text(*edits, THEIRS)), (way, output)
            assert output.count("your save was merged") == 1, way
            assert shell.run(f"stat -c %s {file}") == f"{len(text(*edits, THEIRS))}\n"
            assert (workspace.mountpoint / file).read_text() == text(*edits, THEIRS)
        output = save(workspace, shell, way, text((6, "only this"), CLASH), file).output
        if not reads_first:
            assert output.count("not merged, because the edits touch at line 13") == 1, way
            workspace.assert_on_disk(file, text((6, "only this"), THEIRS))
            assert shell.run(f"ccsfs why --draft {file}") == text((6, "only this"), CLASH)


@pytest.mark.parametrize("way", ["cat", "rename", "unlink", "rename away"])
def test_an_old_buffer_that_conflicts_leaves_the_file_as_it_was(workspace, way):
    shell = behind(workspace, "merge")
    code, output = save(workspace, shell, "cat text && " + (SAVES | TWO_STEPS)[way], text((11, "ours")))
    assert code != 0
    assert "the edits touch" in output
    workspace.assert_on_disk("text", text(THEIRS))


def test_a_merge_is_told_and_recorded_and_the_view_stays_stale(workspace):
    shell = behind(workspace, "merge")
    assert "(v2, by bob" in save(workspace, shell, SAVES["cp"], text(OURS)).output
    status = report(shell, "status text")
    assert [status["file"][key] for key in ("version", "cause", "authors")] == [3, "merge", ["bob", "alice"]]
    assert {grant["mode"] for grant in status["grants"]} == {"INVALID"}
    why = shell.run("ccsfs why")
    assert "Your save of text was merged" in why
    assert "+line 12, theirs" in why
    assert "(v3, by bob" in save(workspace, shell, SAVES["cp"], text(AGAIN)).output
    assert "changed since you read it" in shell.fails("rm text")
    shell.run("ccsfs reacquire text")
    assert save(workspace, shell, SAVES["cp"], text(OURS, CLASH)) == (0, "")


def test_the_base_of_the_next_save_survives_a_remount(workspace):
    save(workspace, behind(workspace, "merge"), SAVES["cp"], text(OURS))
    workspace.remount()
    assert save(workspace, workspace.shell("alice"), SAVES["cp"], text(AGAIN)).code == 0
    assert workspace.on_disk("text") == text(AGAIN, THEIRS)


@pytest.mark.parametrize(("copy", "line"), [("yes", 12), ("no", 12), ("yes", 4), ("no", 4)])
def test_vim_saves_twice_from_one_buffer(workspace, copy, line):
    workspace.mount({"ccsfs.toml": settings("merge"), "text": text()})
    person, out = workspace.shell(), workspace.outside
    person.send(
        f"vim -u NONE -i NONE -n -es -c 'set nocp backupskip= backupcopy={copy} wb' -c '4s/$/, ours/' "
        f"-c '!touch {out}/ready; until [ -e {out}/go ]; do sleep 0.01; done' "
        f"-c 'silent! w!' -c 'sleep {1 if line == 12 else 1100}m | 4s/$/ again/' -c 'silent! w!' -c 'q!' text"
    )
    wait_until((out / "ready").exists, 20)
    workspace.shell().run(f"t=$(stat -c %y text); sed -i '{line + 1}s/$/, theirs/' text; touch -d \"$t\" text")
    (out / "go").touch()
    person.receive()
    workspace.assert_on_disk("text", text(AGAIN, THEIRS) if line == 12 else text((line, "theirs")))
    assert person.run("ccsfs why --draft text") == text(AGAIN)


def stale_program(workspace, theirs=THEIRS):
    workspace.mount({"ccsfs.toml": settings("merge"), "text": text()})
    program = workspace.python()
    program.read("text")
    workspace.put({"text": text(theirs)})
    return program


@pytest.mark.parametrize("edit", [(15, "ours"), (1, "ours")])
def test_writes_after_an_fsync_go_on_from_the_writers_own_bytes(workspace, edit):
    program, start = stale_program(workspace, (1, "theirs")), text(lines=10)
    program.run(f"f = open('text', 'w'); f.write({start!r}); f.flush(); os.fsync(f.fileno())")
    assert program.read("text") == text((1, "theirs"), lines=10)
    if edit[0] == 1:
        assert program.errno(f"f.seek(0); f.write({text(edit)!r}); f.close()") == "ESTALE"
        workspace.assert_on_disk("text", text((1, "theirs")))
    else:
        program.run(f"f.write({text(edit)[len(start) :]!r}); f.close()")
        assert program.read("text") == text((1, "theirs"), edit)


def test_writes_after_a_merge_do_not_replace_an_edit_that_has_come_since(workspace):
    program, later = stale_program(workspace), text(OURS, THEIRS, (17, "later"))
    program.run(f"fd = os.open('text', os.O_WRONLY | os.O_TRUNC); os.write(fd, {text(OURS).encode()}); os.fsync(fd)")
    workspace.put({"text": later})
    assert workspace.python().read("text") == later
    assert program.errno("os.write(fd, b'more\\n'); os.fsync(fd)") == "ESTALE"
    assert workspace.on_disk("text") == later


def test_a_handle_that_reads_and_writes_sees_the_result(workspace):
    workspace.mount({"ccsfs.toml": settings("merge"), "text": text()})
    program = workspace.python()
    program.run("f = open('text', 'r+b', buffering=0); f.read()")
    workspace.put({"text": text((1, "theirs"))})
    program.run(f"os.pwrite(f.fileno(), b'LINE', {text().index('line 9')}); os.fsync(f.fileno())")
    assert program.run("f.seek(0); f.read().decode()") == text((1, "theirs")).replace("line 9", "LINE 9")


def test_a_slow_save_waits_to_be_whole(workspace):
    program = stale_program(workspace, (1, "theirs"))
    program.run(f"f = open('text', 'w'); f.write({text(lines=10)!r}); f.flush(); time.sleep(1.7)")
    assert workspace.on_disk("text") == text((1, "theirs"))
    program.run(f"f.write({text((15, 'ours'))[len(text(lines=10)) :]!r}); f.close()")
    assert workspace.on_disk("text") == text((1, "theirs"), (15, "ours"))


def test_a_reader_gets_the_file_and_not_half_a_stale_save(workspace):
    program = stale_program(workspace, (1, "theirs"))
    program.run(f"f = open('text', 'w'); f.write({text(lines=10)!r}); f.flush()")
    assert program.read("text") == text((1, "theirs"))
    assert program.errno("f.close()") == "ESTALE"
    assert "needed before the save had ended" in program.stderr()


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGTERM"])
def test_half_a_save_by_a_killed_writer_is_not_merged(workspace, signal):
    shell = behind(workspace, "merge", theirs=text((1, "theirs")))
    half = f"f = open('text', 'w'); f.write({text(lines=10)!r}); f.flush(); os.kill(os.getpid(), signal.{signal})"
    shell.fails(f'{PYTHON} -c "import os, signal; {half}"')
    assert shell.run("cat text") == text((1, "theirs"))
    assert "only a part" in shell.fails("ccsfs merge text")


def test_parallel_workers_do_not_take_each_others_draft_for_a_base(workspace):
    shell, out = behind(workspace, "merge"), workspace.outside
    (out / "one").write_text(text(OURS))
    (out / "two").write_text(text((7, "other")))
    shell.attempt(f"mkfifo {out}/go; (read < {out}/go; cp {out}/two text) & cp {out}/one text; echo > {out}/go; wait")
    assert "line 3, ours\n" in workspace.on_disk("text")


@pytest.mark.parametrize(
    ("name", "start", "ours", "theirs", "complaint"),
    [
        ("a.toml", "a = 1\nb = 2\n", "x = 1\na = 1\nb = 2\n", "a = 1\nb = 2\nx = 2\n", "valid TOML"),
        ("a.json", "[\n1,\n2\n]\n", "[[\n1,\n2\n]\n", "[\n1,\n2\n,3]\n", "valid JSON"),
        (".rc", '{\n"a":1,\n"b":2\n}', '{"x":1,\n"a":1,\n"b":2\n}', '{\n"a":1,\n"b":2\n,"x":2}', "key twice"),
        ("a.py", "f(\na=1,\nb=2,\n)\n", "f(\nx=1,\na=1,\nb=2,\n)\n", "f(\na=1,\nb=2,\nx=2,\n)\n", "valid Python"),
        ("counter", "1\n", "2\n", "2\n", "changed since you read it"),
        ("strict", text(), text(OURS), text(THEIRS), "changed since you read it"),
        ("binary", "\0" + text(), "\0" + text(OURS), "\0" + text(THEIRS), "changed since you read it"),
    ],
    ids=["toml", "json", "json key", "python", "counter", "exception", "binary"],
)
def test_what_must_not_be_merged(workspace, name, start, ours, theirs, complaint):
    shell = behind(workspace, "merge", [name], start, theirs)
    for way in "cp", "rename":
        code, output = save(workspace, shell, SAVES[way], ours, name)
        assert code != 0
        assert complaint in output
        workspace.assert_on_disk(name, theirs)


def test_removals_and_writers_without_a_view_are_judged_as_ever(workspace):
    shell = behind(workspace, "merge")
    for command in "rm text", "mv text other", "truncate -s 0 text":
        shell.attempt(command)
        assert workspace.on_disk("text") == text(THEIRS)
    assert "you have not read" in save(workspace, workspace.shell("carol"), SAVES["cp"], text(OURS)).output


def test_a_big_file_merges(workspace):
    big = {"lines": 400_000}
    shell = behind(workspace, "merge", start=text(**big), theirs=text((399_000, "theirs"), **big))
    assert save(workspace, shell, SAVES["cat"], text(OURS, **big)).code == 0
    assert (workspace.mountpoint / "text").read_text() == text(OURS, (399_000, "theirs"), **big)


@pytest.mark.parametrize("reads_first", [False, True], ids=["stale", "old buffer"])
def test_under_allow_the_last_writer_wins_and_the_loser_is_told(workspace, reads_first):
    ways = list((SAVES | TWO_STEPS).values())
    names = [f"f{n}" for n in range(len(ways))]
    shell = behind(workspace, "allow", names)
    for name, way in zip(names, ways, strict=True):
        assert save(workspace, shell, "cp {file} /dev/null && " * reads_first + way, text(OURS), name) == (0, "")
        workspace.assert_on_disk(name, text(OURS))
    lost = [(one["path"], one["version"], one["replaced_by"]) for one in report(shell, "status")["replacements"]]
    assert sorted(lost) == [(name, 2, "alice") for name in names]
    assert "Your work in f0 (v2) was replaced unseen by alice" in workspace.shell("bob").run("ccsfs why")
    assert "forced" in shell.run("ccsfs log f0")
    assert shell.run("ccsfs show f0@2") == text(THEIRS)


def test_under_allow_writers_still_take_turns(workspace):
    shell, bob = behind(workspace, "allow"), workspace.python("bob")
    bob.run("f = open('text', 'w'); f.write('half'); f.flush()")
    assert "is being written by bob" in save(workspace, shell, SAVES["rename"], text(OURS)).output
