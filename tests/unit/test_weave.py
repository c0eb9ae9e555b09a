"""The weave against a model: three owners change statements, a formatter wraps them, and each commits or undoes."""

import random
import re

import pytest

from coordinator.text import weave

OWNERS = "ann", "bob", "cy"


def formatted(text):
    def wrapped(found):
        words = re.findall(r"\w+", found[2])
        inside = ", ".join(words) if len(words) < 3 else "\n" + "".join(f"    {word},\n" for word in words)
        return f"{found[1]} = call({inside})"

    return re.sub(r"(\w+) += call\(([^)]*)\)", wrapped, text)


def plain(text):
    return re.sub(r"[\s,]", "", text)


class Model:
    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0
        self.order = [self.new("v") for _ in range(8)]
        self.committed = {name: self.statement(name) for name in self.order}
        self.work, self.since = {owner: {} for owner in OWNERS}, dict.fromkeys(OWNERS, 0)
        self.head = self.text()
        self.versions = [(self.head, "person")]

    def new(self, prefix):
        self.count += 1
        return f"{prefix}{self.count:03}"

    def statement(self, name):
        words = [self.new("word") for _ in range(self.random.randint(1, 4))]
        return f"{name}  = call( {(',' + chr(10) * (len(words) < 3) + ' ').join(words)} )\n"

    def text(self, *owners):
        state = self.committed | {name: text for owner in owners for name, text in self.work[owner].items()}
        return "".join(state.get(name, "") for name in self.order)

    def change(self, owner):
        live = self.versions[-1][0]
        name, kind = self.random.choice(re.findall(r"v\d+", live)), self.random.random()
        if kind < 0.4:
            self.order.insert(self.order.index(name) + 1, added := self.new("v"))
            self.work[owner][added] = self.statement(added)
            new = r"\g<0>" + self.work[owner][added]
        elif not any(name in self.work[other] for other in OWNERS if other != owner):
            new = self.work[owner][name] = self.statement(name) if kind < 0.85 or live.count("=") < 4 else ""
        else:
            return
        self.versions.append((re.sub(rf"{name} [^)]*\)\n", new, live), owner))
        if self.random.random() < 0.3:
            self.versions.append((formatted(self.versions[-1][0]), self.random.choice(OWNERS)))

    def step(self):
        for _ in range(3):
            self.change(self.random.choice(OWNERS))
        woven = weave.since(self.head.encode(), [(text.encode(), owner) for text, owner in self.versions])
        for owner in OWNERS:
            assert not list(woven.entangled(owner.__eq__))
            assert plain(woven.pick(owner.__eq__).decode()) == plain(self.text(owner))
        owner = self.random.choice(OWNERS)
        if self.random.random() < 0.5:
            self.head = woven.pick(owner.__eq__).decode()
            self.committed |= self.work[owner]
        else:
            (first, _), *later = self.versions[self.since[owner] :]
            text = weave.without(first.encode(), [(text.encode(), by == owner) for text, by in later]).decode()
            assert plain(text) == plain(self.text(*(other for other in OWNERS if other != owner)))
            self.versions.append((text, "lead"))
        self.work[owner], self.since[owner] = {}, len(self.versions) - 1


def picks(base, *versions):
    woven = weave.since(base.encode(), [(base.encode(), "person"), *((text.encode(), by) for text, by in versions)])
    return {owner: woven.pick(owner.__eq__).decode() for owner in woven.owners()}


def test_a_block_before_one_that_begins_alike_stays_whole():
    ann, bob = "@test\ndef a(): ...\n\n", "@test\ndef b(): ...\n\n"
    assert picks("end", (bob + "end", "bob"), (ann + bob + "end", "ann")) == {"ann": ann + "end", "bob": bob + "end"}


def test_a_formatter_that_joins_a_line_to_the_base_owns_nothing():
    found = picks("f(\n  a,\n)\n", ("f(\n  a,\n  b,\n)\n", "ann"), ("f(a, b)\n", "bob"))
    assert found == {"ann": "f(a, b)\n"}


@pytest.mark.parametrize("seed", range(40))
def test_each_owner_gets_exactly_its_own_changes(seed):
    model = Model(seed)
    for _ in range(5):
        model.step()
