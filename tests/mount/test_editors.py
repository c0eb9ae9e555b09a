"""Editors and save tools that hold an old buffer, or try other ways when one is refused."""

import pytest
from harness import wait_until

START = "".join(f"line {n}\n" for n in range(12))
THEIRS = START.replace("line 3\n", "line 3, as they want it\n")
OLD_BUFFER = START.replace("line 9\n", "line 9, as we want it\n")
REDONE = THEIRS.replace("line 9\n", "line 9, as we want it\n")

VIM = (
    "vim -u NONE -i NONE -n -es -c 'set nocp backupskip= backupcopy={copy} wb' -c '10s/$/, as we want it/' "
    "-c '!touch {out}/ready; until [ -e {out}/go ]; do sleep 0.01; done' -c 'silent! w!' -c 'sleep 1100m' "
    "-c 'silent! w!' -c 'q!' text"
)
EMACS = (
    "emacs -Q --batch text --eval '(progn (setq backup-by-copying {copy} create-lockfiles nil backup-inhibited nil)"
    '(search-forward "line 9") (insert ", as we want it") (write-region "" nil "{out}/ready")'
    '(while (not (file-exists-p "{out}/go")) (sleep-for 0.01)) (set-visited-file-modtime) (save-buffer))\''
)


@pytest.fixture
def behind(workspace):
    workspace.mount({"text": START})
    (workspace.disk / "text").chmod(0o750)
    (workspace.outside / "old").write_text(OLD_BUFFER)
    (workspace.outside / "redone").write_text(REDONE)
    shell = workspace.shell()
    shell.run(f"out={workspace.outside}; cat text")
    assert workspace.python().write("text", THEIRS) is None
    return shell


@pytest.mark.parametrize(("editor", "copy"), [(VIM, "yes"), (VIM, "no"), (EMACS, "t"), (EMACS, "nil")], ids=range(4))
@pytest.mark.parametrize("stale", [True, False])
def test_an_editor_saves_only_what_it_loaded_last(workspace, editor, copy, stale):
    workspace.mount({"text": START})
    person = workspace.shell()
    person.send(editor.format(out=workspace.outside, copy=copy))
    wait_until((workspace.outside / "ready").exists, 20)
    if stale:
        workspace.shell().run("t=$(stat -c %y text); sed -i '4s/$/, as they want it/' text; touch -d \"$t\" text")
    (workspace.outside / "go").touch()
    person.receive()
    workspace.assert_on_disk("text", THEIRS if stale else OLD_BUFFER)


@pytest.mark.parametrize(
    "save",
    [
        'while IFS= read -r line; do echo "$line" || exit; done < {new} > text',
        "{{ head -2 {new} && tail -n +3 {new}; }} > text",
        "cat text && rm text && cp {new} text",
        "mv text text.old && cp {new} text",
        "cp {new} draft && mv text text.old && mv draft text",
        "cp {new} draft && mv draft text",
    ],
)
def test_an_old_buffer_is_refused_and_the_file_is_as_it_was(workspace, behind, save):
    assert "saved from an older copy" in behind.fails(f"cp text $out/backup && ({save.format(new='$out/old')})")
    workspace.assert_on_disk("text", THEIRS)
    assert behind.run("stat -c '%a %s' text") == f"750 {len(THEIRS)}\n"
    behind.fails("rm text")
    behind.run(f"cat text; ({save.format(new='$out/redone')})")
    workspace.assert_on_disk("text", REDONE)


def test_an_old_buffer_is_caught_after_a_foreign_edit(workspace):
    workspace.mount({"text": START})
    program = workspace.python()
    program.read("text")
    workspace.put({"text": THEIRS})
    assert program.read("text") == THEIRS
    assert program.write("text", OLD_BUFFER) == "ESTALE"
    assert program.read("text") == THEIRS


def test_a_loop_that_moves_the_file_away_gets_through_in_the_end(workspace):
    workspace.mount({"text": START})
    program = workspace.python()
    program.read("text")
    workspace.shell().run("echo more >> text")
    errors = []
    for _ in range(3):
        errors.append(program.errno("os.rename('text', 'moved')"))
        program.errno("Path('text').read_text()")
    assert errors == ["EAGAIN", "EAGAIN", None]
