"""`undo`, case by case."""

import os
import time

import pytest
from trees import ask, numbered, snapshot
from users import become_ordinary


@pytest.fixture
def agents(workspace):
    workspace.mount({"a": numbered(20), "b": "b\n", "d/c": "c\n"})
    workspace.environment["CCSFS_FORCE"] = "1"
    return workspace.shell("ann"), workspace.shell("bob")


def test_others_edits_stay_and_the_undo_can_be_undone(workspace, agents):
    ann, bob = agents
    ann.run("sed -i s/^3$/ann/ a; rm b; echo new > new")
    bob.run("sed -i s/^10$/bob/ a; mv a moved")
    ann.run("sed -i s/^17$/ann/ moved")
    before = snapshot(workspace.disk)
    report = ask(bob, "undo --agent ann --dry-run")
    assert [(one["path"], one["action"]) for one in report["changes"]] == [
        *(("b", "create"), ("moved", "rewrite"), ("new", "remove"))
    ]
    assert snapshot(workspace.disk) == before
    way_back = bob.run("ccsfs undo --agent ann").splitlines()[-1].partition(": ")[2]
    assert bob.run("cat moved b; ls") == numbered(20, l10="bob") + "b\nb\nd\nmoved\n"
    assert "Nothing needs to change" in bob.run("ccsfs undo --agent ann")
    bob.run(way_back)
    assert snapshot(workspace.disk) == before


def test_an_undo_is_undone_by_its_callers_name(workspace, agents):
    ann, _ = agents
    ann.run("echo ann > b; ccsfs run --as fixer -- ccsfs undo --agent ann; ccsfs undo --agent fixer")
    assert workspace.on_disk("b") == "ann\n"


def test_an_agent_undoes_itself_again_and_again(workspace, agents):
    ann, bob = agents
    for turn in range(3):
        ann.run(f"sed -i s/^3$/one{turn}/ a")
        bob.run(f"sed -i s/^1{turn}$/bob/ a")
        ann.run(f"sed -i s/^one{turn}$/two/ a; ccsfs undo --agent ann")
    assert workspace.on_disk("a") == numbered(20, l10="bob", l11="bob", l12="bob")


@pytest.mark.parametrize(
    ("first", "then", "path", "says"),
    [
        ("sed -i s/^3$/ann/ a", "sed -i s/ann/bob/ a", "a", "by bob since, and the changes collide at line 3"),
        ("echo ann > new", "echo bob > new", "new", "would take the later changes with it"),
        ("rm a", "echo bob > a", "a", "another file has taken its place"),
        ("mv a moved", "echo bob > a", "moved", "cannot go back to a"),
        (r"printf '\0ann' > a", r"printf '\0bob' > a", "a", "no lines to merge"),
    ],
)
def test_a_conflict_is_named_and_changes_nothing(workspace, agents, first, then, path, says):
    ann, bob = agents
    ann.run(f"echo ann > b; {first}")
    bob.run(then)
    before = snapshot(workspace.disk)
    code, output = bob.attempt("ccsfs undo --agent ann")
    assert (code, snapshot(workspace.disk)) == (75, before)
    assert f"  {path} " in output
    assert says in output
    bob.run(f"ccsfs undo --agent ann --except {path}")
    assert snapshot(workspace.disk) == before | {"b": (before["b"][0], b"b\n")}
    bob.run("ccsfs undo --agent bob; ccsfs undo --agent ann")
    assert (workspace.on_disk("a"), set(snapshot(workspace.disk))) == (numbered(20), {"a", "b", "d", "d/c"})


def test_since_keeps_earlier_changes(workspace, agents):
    ann, bob = agents
    ann.run("echo early > b")
    then = time.time()
    ann.run("echo late > b")
    bob.run(f"ccsfs undo --agent ann --since {then}")
    assert workspace.on_disk("b") == "early\n"
    assert "no changes by cy; the latest are by bob, ann" in bob.fails("ccsfs undo --agent cy")


def test_appended_lines_come_out_from_between_others(workspace, agents):
    ann, bob = agents
    for turn in range(2):
        ann.run(f"echo ann{turn} | tee -a b >> log")
        bob.run(f"echo bob{turn} | tee -a b >> log")
    bob.run("ccsfs undo --agent ann")
    assert (workspace.on_disk("b"), workspace.on_disk("log")) == ("b\nbob0\nbob1\n", "bob0\nbob1\n")


def test_a_folder_moves_back_with_all_that_is_in_it(workspace, agents):
    ann, bob = agents
    workspace.put({"d/big": b"x" * (17 << 20), "d/node_modules/m": "m\n"})
    inode = (workspace.disk / "d/big").stat().st_ino
    ann.run("mv d e; mkdir -p made/empty made/used")
    bob.run("echo bob > e/bobs; echo bob > made/used/bobs; ccsfs undo --agent ann")
    in_d = {"d/c", "d/big", "d/bobs", "d/node_modules", "d/node_modules/m"}
    assert set(snapshot(workspace.disk)) == {"a", "b", "d", "made", "made/used", "made/used/bobs"} | in_d
    assert (workspace.disk / "d/big").stat().st_ino == inode


@pytest.mark.parametrize(
    "script",
    [
        "mv a t; mv b a; mv t b",
        "mv b a",
        "rm -r d; echo file > d; rm a; mkdir a; echo x > a/x",
        "mkdir e; echo e > e/c; rm -r d; mv e d",
        "rm b; ln -s a b; ln a hard; chmod 700 d a",
        "mkdir -p x/y; mv d x/y/; mv a x/y/d/; mv x z",
    ],
)
def test_one_agent_alone_is_undone_exactly_and_back(workspace, agents, script):
    ann, bob = agents
    before = snapshot(workspace.disk)
    ann.run(script)
    after = snapshot(workspace.disk)
    commit = ask(bob, "undo --agent ann")["commit"]
    assert snapshot(workspace.disk) == before
    bob.run(f"ccsfs undo --commit {commit}")
    assert snapshot(workspace.disk) == after


def test_an_edit_behind_the_mount_is_kept(workspace, agents):
    ann, bob = agents
    ann.run("sed -i s/^3$/ann/ a")
    workspace.put({"a": numbered(20, l3="ann", l15="foreign")})
    bob.run("ccsfs undo --agent ann")
    assert workspace.on_disk("a") == numbered(20, l15="foreign")


def test_an_unnamed_agent_is_undone_by_its_label(workspace):
    workspace.mount({"notes": "one\n"}).python().write("notes", "two\n")
    shell = workspace.shell("bob")
    shell.run(f"ccsfs undo --agent {ask(shell, 'log')['versions'][0]['agent']}")
    assert workspace.on_disk("notes") == "one\n"


def test_a_spared_folder_can_be_moved_back_later(workspace, agents):
    ann, bob = agents
    before = snapshot(workspace.disk)
    ann.run("mv d e; echo ann > b")
    bob.run("ccsfs undo --agent ann --except e")
    assert (workspace.on_disk("b"), workspace.on_disk("e/c")) == ("b\n", "c\n")
    bob.run("ccsfs undo --agent ann")
    assert snapshot(workspace.disk) == before


def test_an_ordinary_user_undoes_changes_in_folders_that_were_then_closed(workspace):
    workspace.put({"kept/old": "old\n", "shut/inside": "inside\n"})
    (workspace.disk / "shut").chmod(0o555)
    before, shell = snapshot(workspace.disk), workspace.shell(cwd=workspace.root)
    if os.getuid() == 0:
        become_ordinary(shell, workspace)
    script = "rm kept/old; mkdir made; echo new | tee kept/new > made/new; chmod 555 kept made; mv shut moved"
    shell.run(f"ccsfs mount folder; cd folder; ccsfs run --as ann sh -c '{script}'")
    after = snapshot(workspace.disk)
    commit = ask(shell, "undo --agent ann")["commit"]
    assert snapshot(workspace.disk) == before
    shell.run(f"ccsfs undo --commit {commit}; cd ..; ccsfs unmount folder")
    assert snapshot(workspace.disk) == after


@pytest.mark.parametrize("save", ["cp {draft} a.tmp; mv a.tmp a", "cp {draft} a"])
def test_a_save_that_was_merged_is_an_edit_like_any_other(workspace, save):
    workspace.mount({"ccsfs.toml": '[[files]]\nmatch = "a"\non_stale = "merge"', "a": numbered(20)})
    ann, bob, draft = workspace.shell("ann"), workspace.shell("bob"), workspace.outside / "draft"
    draft.write_text(numbered(20, l3="ann"))
    ann.run("cat a")
    bob.run("sed -i s/^10$/bob/ a")
    assert "merged" in ann.run(save.format(draft=draft))
    bob.run("cat a; sed -i s/^17$/bob/ a")
    patch = bob.run("ccsfs diff --agent ann").splitlines()
    assert [line for line in patch if line[0] in "+-"] == ["--- a/a", "+++ b/a", "-3", "+ann"]
    bob.run("ccsfs undo --agent ann")
    assert workspace.on_disk("a") == numbered(20, l10="bob", l17="bob")


def test_an_ignored_file_that_was_renamed_goes_back(workspace):
    workspace.mount({".gitignore": "*.out\n*.tmp\n", "data.out": "the only copy\n"}, git=True)
    script = "mv data.out data.txt; echo more >> data.txt; echo new > new.tmp; mv new.tmp new"
    workspace.shell("ann").run(script)
    bob = workspace.shell("bob")
    commit = ask(bob, "undo --agent ann")["commit"]
    assert bob.run("ls; cat data.out") == "data.out\nthe only copy\n"
    assert bob.run(f"ccsfs undo --commit {commit} > /dev/null; ls; tail -1 data.txt") == "data.txt\nnew\nmore\n"


@pytest.mark.parametrize(
    "save",
    [
        "cat b > t; chmod 755 t; mv t b",
        "cat b > {outside}; chmod 755 {outside}; install {outside} b",
        "cat b > {outside}; chmod 755 {outside}; rm b; cp {outside} b",
        "cat b > {outside}; chmod 755 {outside}; cp -p {outside} b",
        "mv b b~; cat b~ > b; chmod 755 b; rm b~",
        "echo other > t; cat b > t; chmod 755 t; mv t b",
    ],
)
def test_a_save_of_the_same_bytes_with_another_mode_is_undone(workspace, save):
    workspace.mount({"b": "b\n"})
    ann, before = workspace.shell("ann"), snapshot(workspace.disk)
    ann.run(save.format(outside=workspace.outside / "copy"))
    assert ann.run("stat -c %a b") == "755\n"
    ann.run("ccsfs undo --agent ann")
    assert (ann.run("stat -c %a b"), snapshot(workspace.disk)) == ("644\n", before)


def test_a_rename_that_changes_only_the_mode_makes_nobody_stale(workspace):
    workspace.mount({"b": "b\n"})
    ann, bob = workspace.shell("ann"), workspace.shell("bob")
    bob.run("cat b")
    ann.run("cat b > t; chmod 755 t; mv t b")
    assert "mode changed" in bob.run("ccsfs log b")
    bob.run("echo bob > b")


def test_a_symlink_that_replaces_a_file_holding_its_target_is_undone(workspace):
    workspace.mount({"b": "target"})
    workspace.shell("ann").run("cat b; ln -s target t; mv t b; ccsfs undo --agent ann; test ! -L b")
    assert workspace.on_disk("b") == "target"


def test_a_formatter_and_a_neighbouring_line_are_no_conflict(workspace, agents):
    ann, bob = agents
    ann.run("sed -i 's/^3$/call(one,  two)/' a")
    bob.run(r"sed -i 's/^call.*/call(\n    one,\n    two,\n)/' a")
    workspace.shell("cy").run("sed -i s/^4$/cy/ a")
    ann.run("sed -i s/two/three/ a; mv a moved")
    bob.run("ccsfs undo --agent ann")
    assert workspace.on_disk("a") == numbered(20, l4="cy")


def test_paths_limit_it_and_the_rest_can_follow(workspace, agents):
    ann, bob = agents
    before = snapshot(workspace.disk)
    ann.run("echo ann | tee a d/c > d/new; mv b moved")
    bob.run("ccsfs undo --agent ann d b")
    assert snapshot(workspace.disk) == before | {"a": (before["a"][0], b"ann\n")}
    bob.run("ccsfs undo --agent ann")
    assert snapshot(workspace.disk) == before


def test_a_formatter_keeps_neither_a_new_nor_a_deleted_file_from_an_undo(workspace):
    workspace.mount(dict.fromkeys(["deleted.py", "restored.py"], "a = 1\n"))
    before, ann, bob = snapshot(workspace.disk), workspace.shell("ann"), workspace.shell("bob")
    ann.run("cat *.py; echo 'a=f( 2 )' | tee new.py built_on.py deleted.py restored.py")
    bob.run("ruff format -qn; rm restored.py; ccsfs restore restored.py; echo 'b = 3' >> built_on.py")
    ann.run("cat deleted.py; rm deleted.py")
    assert ann.fails("ccsfs undo --agent ann").count(".py was changed") == 1
    ann.run("ccsfs undo --agent ann --except built_on.py; cat built_on.py; rm built_on.py")
    assert snapshot(workspace.disk) == before


@pytest.fixture
def in_git(workspace):
    workspace.mount({"a": numbered(20), "b": "b\n", "d/c": "c\n", "e/f": "f\n", "g": "g\n", "empty": ""}, git=True)
    workspace.environment["CCSFS_FORCE"] = "1"
    return workspace.shell("ann"), workspace.shell("bob")


def test_what_git_has_committed_stays_unless_a_time_is_given(workspace, in_git):
    ann, bob = in_git
    start = snapshot(workspace.disk)
    ann.run("sed -i s/^3$/ann/ a; mv b b2; mv d d2; rm -r e; chmod +x g; echo 1 > t; mv t new; git add -A")
    ann.run("git commit -qm one")
    committed = snapshot(workspace.disk)
    assert "The committed changes to 5 files stay" in bob.run("ccsfs undo --agent ann")
    assert snapshot(workspace.disk) == committed
    ann.run("sed -i s/^9$/more/ a; mv b2 b3; mv d2 d3; rm g; echo 2 >> new; echo 3 > newer")
    bob.run("ccsfs undo --agent ann")
    assert snapshot(workspace.disk) == committed
    bob.run("ccsfs undo --agent ann --since 1h")
    assert snapshot(workspace.disk) == start


def test_of_a_shared_file_only_the_uncommitted_lines_go(workspace, in_git):
    ann, bob = in_git
    bob.run("sed -i s/^10$/bob/ a")
    ann.run("sed -i s/^3$/ann/ a; ccsfs commit -m one; sed -i s/^17$/later/ a; mv a moved")
    bob.run("sed -i s/^later$/bobs/ moved")
    assert "line 17" in bob.run("ccsfs undo --agent ann || true")
    bob.run("sed -i s/^bobs$/later/ moved; ccsfs undo --agent ann; ccsfs undo --agent ann")
    assert bob.run("cat a; git status --porcelain") == numbered(20, l3="ann", l10="bob") + " M a\n"


def test_commits_count_through_renames_and_moves_of_folders(workspace, in_git):
    ann, bob = in_git
    ann.run("sed -i s/^3$/ann/ a; echo one >> d/c")
    bob.run("mv a renamed; ccsfs commit -m rename; mv d d2; git add d d2; git commit -qm move; mv d2 d3")
    ann.run("echo two >> d3/c")
    bob.run("ccsfs undo --agent ann")
    assert bob.run("cat renamed d3/c") == numbered(20) + "c\none\n"


def test_discarded_work_comes_back_but_neither_a_committed_revert_nor_a_checkout_is_undone(workspace, in_git):
    ann, bob = in_git
    bob.run("echo bob > g; git commit -qam g; git checkout -qb other")
    bob.run("echo bob > e/f; git commit -qam f; git checkout -q -")
    ann.run("echo g > g; rm a; git commit -qam back")
    ann.run("git checkout -q other; git checkout -q -; git merge -q --no-edit other")
    bob.run("echo bob > b; mkdir his; touch his/empty")
    before = snapshot(workspace.disk)
    ann.run("git reset -q --hard; git clean -qfd")
    bob.run("ccsfs undo --agent ann")
    assert snapshot(workspace.disk) == before


def test_a_deletion_after_a_rename_and_a_folders_name_stay_only_if_committed(workspace, in_git):
    ann, bob = in_git
    ann.run("mv e d/e; git add -A; git commit -qm one; mv d/e d/e2; mv d d2")
    bob.run("mv b b2; mv b2 b3")
    ann.run("mv a a2; rm a2 b3; git add -A; git commit -qm two")
    bob.run("mv d2/e2 d2/e3; mv g untracked; echo bob >> untracked; git commit -qm three --date '1 hour ago' g")
    ann.run("rm untracked; ccsfs undo --agent ann")
    assert ann.run("ls; cat untracked") == "d2\nempty\nuntracked\ng\nbob\n"
    assert bob.run("ccsfs undo --agent bob d2 > /dev/null; ls d2") == "c\ne2\n"


def test_lines_modes_and_deletions_keep_their_owners_around_a_partial_commit(workspace, in_git):
    ann, bob = in_git
    lead = workspace.shell("lead")
    ann.run("rm d/c")
    bob.run("sed -i s/^10$/bob/ a; chmod +x b g; mv d d2; mv e e2")
    ann.run("sed -i s/^3$/ann/ a; mv b b~; echo ann > b; chmod --reference b~ b; rm b~ e2/f; echo ann > g")
    ann.run("ccsfs commit -m one; sed -i s/^17$/later/ a; mv a moved; mv g g2")
    assert ann.run("git show --format= --name-status") == "M\ta\nM\tb\nD\td/c\nD\te/f\nM\tg\n"
    bob.run("rm moved")
    lead.run("ccsfs undo --agent ann")
    assert lead.run("git status --porcelain") == " D a\n M b\n M g\n"
    assert lead.run("ccsfs undo --agent bob > /dev/null; git status --porcelain") == ""


def test_partly_committed_files_are_followed_after_their_folder_has_been_moved_back(workspace, in_git):
    ann, bob = in_git
    lead = workspace.shell("lead")
    ann.run("echo ann | tee -a a >> d/c")
    bob.run("mv a d/a; sed -i 1ibob d/c; ccsfs commit -m one; sed -i s/^3$/bob/ d/a; rm d/c")
    lead.run("ccsfs run --as cy mv d d2; for one in cy bob ann; do ccsfs undo --agent $one; done")
    assert lead.run("git status --porcelain") == ""


@pytest.mark.parametrize(
    "save",
    [
        "os.unlink('a'); Path('a').write_text(text)",
        "Path('a').write_text(''); open('a', 'a').write(text[:9]); open('a', 'a').write(text[9:])",
    ],
)
def test_saves_that_begin_with_an_empty_file_are_edits_like_any_other(workspace, agents, save):
    workspace.python("ann").run(f"text = {numbered(20, l3='ann')!r}; {save}")
    workspace.python("bob").run(f"text = {numbered(20, l3='ann', l4='bob')!r}; {save}")
    agents[1].run("ccsfs undo --agent ann")
    assert workspace.on_disk("a") == numbered(20, l4="bob")


def test_an_undo_that_was_taken_back_can_be_made_again(workspace, in_git):
    ann, bob = in_git
    lead = workspace.shell("lead")
    ann.run("sed -i s/^3$/ann/ a; echo ann | tee -a b >> g; chmod +x b; mv d d2")
    bob.run("sed -i s/^4$/bob/ a; sed -i 1ibob b g; ccsfs commit -m one b g")
    ann.run("rm g")
    commit = ask(lead, "undo --agent ann")["commit"]
    undone = snapshot(workspace.disk)
    lead.run(f"ccsfs undo --commit {commit}; ccsfs undo --agent ann")
    assert snapshot(workspace.disk) == undone
    assert lead.run("git status --porcelain; cat a") == " M a\n" + numbered(20, l4="bob")


def test_a_new_file_keeps_its_owner_when_it_comes_back_after_its_folder(workspace, agents):
    ann, bob = agents
    lead, before = workspace.shell("lead"), snapshot(workspace.disk)
    ann.run("echo ann > d/new; mkdir e; mv e f")
    bob.run("mv d d2")
    lead.run("ccsfs run --as cy sh -c 'mv d2/new d2/old; rm d2/old'")
    lead.run("for one in bob cy ann; do ccsfs undo --agent $one; done")
    assert snapshot(workspace.disk) == before
