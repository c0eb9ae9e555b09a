"""Edits, and the marks that tell whether a text still has them.

Each line that may be edited holds a word that no other has, such as `k00417`. An edit adds marks, removes marks, or
both. A formatter does neither.
"""

import re
from typing import NamedTuple

_MARK = re.compile(r"(?<![a-z0-9])[ku]\d{5}(?!\d)")
_EDITABLE = re.compile(r"(?m)^.*\bk\d{5}\b.*\n")  # Marks with a `u` come from upstream, or name a dependency.


def marks(text):
    return set(_MARK.findall(text or ""))


def editable_lines(text):
    return _EDITABLE.findall(text)


class Edit(NamedTuple):
    old: str
    new: str

    def applied_to(self, text):
        return text.replace(self.old, self.new, 1)

    @property
    def added(self):
        return marks(self.new) - marks(self.old)

    @property
    def removed(self):
        return marks(self.old) - marks(self.new)

    def __str__(self):
        return " ".join([*(f"-{mark}" for mark in sorted(self.removed)), *(f"+{mark}" for mark in sorted(self.added))])


def invent(choose, project, path, text):
    """An edit of one of the lines of `text`, which may be a part of the file. None if it has no such line."""
    if not (lines := editable_lines(text)):
        return None
    old, kind = choose.choice(lines), choose.choices(["add", "change", "remove", "function"], [8, 6, 3, 3])[0]
    is_tidy = choose.random() < 0.7
    if kind == "function" and path.startswith("src/") and project.last_line in text:
        return Edit(project.last_line, project.function(is_tidy) + project.last_line)
    if kind == "remove" and len(lines) > 3:
        return Edit(old, "")
    if kind == "change":
        return Edit(old, _MARK.sub(project.mark(), re.sub(r"\b\d+\b", str(choose.randint(2, 999)), old)))
    return Edit(old, old + "".join(project.line(path, is_tidy) for _ in range(choose.randint(1, 3))))
