"""The report's page in a real browser, at its file:// address."""

import json
import os
from pathlib import Path

import large_run
import pytest
from browser import browser
from test_api import agents
from test_report import conversation, refused

from ccsfs.base import state_paths

pytestmark = pytest.mark.time_limit(240)

MARKUP = "</script><img src=x onerror=alert(1)>$style&amp;"
PLACE = """(({lane, position, kind}, view = page.timeline, box = view.canvas.getBoundingClientRect()) =>
    [box.x + view.x(position), box.y + view.y(lane, kind)])(%s)"""
COLOUR = """(({lane, position, kind}, view = page.timeline) =>
    [...view.canvas.getContext("2d").getImageData(view.x(position), view.y(lane, kind), 1, 1).data.slice(0, 3)])(%s)"""


@pytest.fixture(scope="module")
def shared_tab():
    with browser() as tab:
        yield tab


@pytest.fixture
def tab(shared_tab):
    yield shared_tab
    assert shared_tab.complaints() == []
    assert [one["request"]["url"][:7] for one in shared_tab.heard("Network.requestWillBeSent")] == ["file://"]


def written(workspace, *arguments):
    path = workspace.outside / "report.html"
    done = workspace.ccsfs("report", "-o", path, *arguments, cwd=workspace.mountpoint)
    assert done.returncode == 0, done.stderr
    return path


def figures(tab):
    return tab.value("[...document.querySelectorAll('#figures .value')].map((one) => one.textContent)")


def test_five_events_by_mouse_and_by_keyboard(workspace, tab):
    alice, bob = agents(workspace.mount({"plan.md": "one\n"}), "alice", "bob")
    alice.read("plan.md"), bob.read("plan.md")
    alice.write("plan.md", "two\n", why="a better plan")
    refused(bob.write, "plan.md", "three\n")
    bob.write("notes.md", "later\n")
    page = written(workspace)
    tab.open(page)
    assert tab.text("#summary").startswith("2 agents · 2 steps · 2 reads · 0 messages · 1 refusal · ")
    assert figures(tab) == ["1", "\N{EN DASH}", "0", "100%"]
    assert tab.text("#contended tr + tr").split() == ["plan.md", "1", "0", "2"]
    assert tab.value("['g', 'path'].map((tag) => document.querySelectorAll(`#graph ${tag}`).length)") == [3, 2]
    assert "plan.md changed since bob read it (v1 to v2, by alice" in tab.text("#details")

    tab.click("#even")
    commit, refusal = "page.facts.events[2]", "page.facts.events[3]"
    assert (tab.value(COLOUR % commit), tab.value(COLOUR % refusal)) == ([0x25, 0x63, 0xEB], [0xDC, 0x26, 0x26])
    tab.drag(*[tab.value(PLACE % commit)] * 2)
    assert (tab.text("#details .removed"), tab.text("#details .added")) == ("-one", "+two")
    assert "a better plan" in tab.text("#details")
    for keys, heading in {
        ("End",): "notes.md@1",
        ("ArrowUp",): "plan.md@2",
        ("ArrowLeft",): "plan.md@1",
        ("n",): "plan.md",
        ("ArrowRight", "ArrowRight"): "notes.md@1",
    }.items():
        tab.press(*keys)
        assert tab.text("#details h2") == heading
    assert tab.text("#details .added") == "+later"

    view = "[page.timeline.start, page.timeline.span]"
    tab.press("+")
    assert tab.value(view) == [2, 2]
    (x, y), (right, _) = tab.value(PLACE % commit), tab.value(PLACE % refusal)
    tab.drag((x, y), (right, y))
    assert tab.value(view) == pytest.approx([1, 2], abs=0.01)
    tab.mouse("Wheel", x, y, deltaX=0, deltaY=-50, modifiers=2)
    assert tab.value(view)[1] < 2
    tab.press("0")
    assert tab.value(view) == [0, 4]

    tab.click("#graph g")
    assert tab.text("#details h2") == "plan.md@1"
    tab.click("#kinds .read")
    tab.click("#contended button")
    assert tab.value("page.timeline.shown.map((one) => one.kind)") == ["commit", "refusal"]
    assert tab.complaints() == []

    tab.open(page, dark=True, width=400)
    assert tab.value(COLOUR % refusal) == [0xFF, 0x6B, 0x6B]
    assert tab.value("document.documentElement.scrollWidth <= innerWidth")
    tab.open(written(workspace, "--since", "now"))
    assert (tab.text("#details"), figures(tab)[3]) == ("Nothing happened in this time.", "\N{EN DASH}")


def test_three_agents_from_their_work_to_each_event(workspace, tab):
    settings = {"ccsfs.toml": '[messages]\n"say@1" = "any.json"\n', "any.json": "{}"}
    workspace.mount({"plan.md": "one\n\n\n\ntwo\n", **settings}, git=True)
    alice, (bob, carol) = conversation(workspace, "alice"), agents(workspace, "bob", "carol")
    carol.read("plan.md")
    alice.prompt("Shout <b>")
    alice.use("Bash", command="cat plan.md; sed -i s/one/ONE/ plan.md")
    bob.write("plan.md", bob.read("plan.md").text.replace("two", "TWO"))
    refused(carol.write, "plan.md", "mine\n")
    carol.send("bob", "say@1", "hello")
    bob.inbox()
    bob.atomic_publish({f"part{number}": "text\n" for number in range(3)})
    page = written(workspace)
    tab.open(page)
    shown, heading = "page.timeline.shown.map((one) => `${one.agent} ${one.kind}`)", "#details h2"

    def filtered(text):
        tab.value("byId('filter').select()")
        tab.call("Input.insertText", text=text)
        return tab.value(shown)

    assert tab.text("#owners article:has(h4) h4") == "Turn 1 Shout <b>"
    assert tab.text("#owners article:has(h4) .added") == "+ONE"
    tab.click("#owners h4 button")
    assert (tab.text(heading), tab.value("page.timeline.lanes.length")) == ("plan.md@2", 1)
    tab.click("#by-turn")
    assert tab.value("['h4', '.added'].map((tag) => byId('owners').querySelectorAll(tag).length)") == [0, 4]

    tab.click("#figures .value button")
    assert tab.value(shown) == ["carol refusal"]
    assert "Missed\nplan.md@2 by alice\nplan.md@3 by bob\n" in tab.text("#details dl")
    tab.click("#details dd button")
    assert (tab.text(heading), "hides this event" in tab.text("#details")) == ("plan.md@2", True)

    assert filtered("  BOB   plan.md@3 ") == ["bob commit"]
    assert filtered("plan.md@1 carol bob") == ["carol read"]
    assert filtered("say@1") == ["carol sent", "bob taken"]
    assert filtered("part0 part2") == ["bob commit"] * 2
    assert tab.complaints() == []
    tab.leave_and_go_back()
    assert tab.value(f"[byId('filter').value, {shown}]") == ["part0 part2", ["bob commit"] * 2]

    assert len(filtered(" ")) == len(tab.value("page.facts.events.map(() => 0)"))
    reached = []
    for _ in range(3):
        tab.value("byId('timeline').scrollIntoView()")
        tab.drag(*[tab.value(PLACE % "page.timeline.markOf(page.facts.events.at(-1)).top")] * 2)
        reached.append(tab.text(heading))
    assert (sorted(reached), "of 3 in this mark" in tab.text("#pager")) == (["part0@1", "part1@1", "part2@1"], True)
    tab.click("#pager button + button")
    assert tab.text(heading) == reached[0]
    assert "say@1 from carol to bob" in tab.text("#details dl")

    tab.open(page, width=400, height=600)
    tab.value("byId('lanes').focus()")
    for key in "Home", "ArrowDown", "ArrowDown":
        tab.press(key)
        top, bottom = (tab.value(f"byId('details').getBoundingClientRect().{side}") for side in ("top", "bottom"))
        assert 0 < tab.value(PLACE % "page.timeline.chosen")[1] < top < bottom <= 600
    assert tab.value("document.documentElement.scrollWidth <= innerWidth")


def test_what_users_wrote_stays_text(workspace, tab):
    workspace.mount({"ccsfs.toml": '[messages]\n"say@1" = "any.json"\n', "any.json": "{}"})
    name, path = "<b>__proto__<b>", f"{MARKUP}\n\u202e{os.fsdecode(b'%c' % 0xFF)}"
    writer, other = agents(workspace, name, "constructor")
    writer.send("constructor", "say@1", MARKUP)
    other.inbox()
    writer.write(path, MARKUP.encode() + b"\r\ncaf\xe9\n", why=MARKUP)
    refused(other.write, path, MARKUP)
    tab.open(written(workspace))
    assert tab.text("#contended button") == rf"{MARKUP}\n\u202e\xff"
    assert tab.value("page.timeline.lanes.map((lane) => lane.name)") == [name, "constructor"]
    tab.value("byId('lanes').focus()")
    tab.press("Home", "ArrowRight")
    assert json.loads(tab.text("#details pre")) == MARKUP
    tab.press("ArrowRight")
    assert tab.text("#details pre").splitlines()[1:] == [rf"+{MARKUP}\r", r"+caf\xe9"]
    assert tab.text("#details dl").splitlines()[4:6] == ["Reason", MARKUP]
    assert tab.value("document.querySelectorAll('img, b').length") == 0
    assert tab.complaints() == []
    assert tab.value("fetch('data:,').then(() => 'allowed', () => 'blocked')") == "blocked"
    assert "Content Security Policy" in str(tab.complaints())
    tab.open(workspace.outside / "report.html")


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


def test_a_hundred_thousand_events_by_two_hundred_agents(workspace, tab):
    workspace.mount().stop()
    collisions = large_run.record(workspace.state_folder / state_paths.DATABASE, agents=200, steps=24_400)
    with workspace.patched_daemon("from ccsfs.daemon import upkeep; upkeep.LULL_SECONDS = 3600"):
        workspace.remount()
    before, children = cpu_ticks(workspace.daemon.pid), os.times().children_user
    page = written(workspace)
    assert (
        cpu_ticks(workspace.daemon.pid) - before < (os.times().children_user - children) * os.sysconf("SC_CLK_TCK") / 5
    )
    assert page.stat().st_size < 5 << 20

    tab.open(page)
    assert tab.value("[page.timeline.shown.length, page.timeline.lanes.length]") == [100_040, 200]
    assert figures(tab) == ["2,440", f"{large_run.RECOVERY_SECONDS * 1000:.0f} ms", "0", "100%"]
    assert tab.text("#contended tr + tr").split()[:2] == [str(one) for one in collisions.most_common(1)[0]]
    tab.value("byId('lanes').focus()")
    tab.press("Home", "End", *"+" * 12)
    assert tab.text("#details .added:last-child") == "+    return 24399"
    assert tab.value(COLOUR % "page.timeline.chosen") == [0x25, 0x63, 0xEB]
    tab.press("Home", "n")
    assert "no room" in tab.text("#details")
    assert 0 < tab.value("document.querySelectorAll('#graph g').length") <= 40
