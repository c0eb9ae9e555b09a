"""The patterns of ccsfs.toml."""

import re

from coordinator.text.gitignore import covering, parse_pattern

_MOST_ALTERNATIVES = 256
_LITERAL = r"\\.|\[[!^]?\]?(?:\[:\w+:\]|[^]])*\]"  # An escape or a set.
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
# What would silently match nothing. Each is looked for outside of sets, once the braces are expanded.
_MISTAKES = {
    r"^!": "to make an exception, add a later entry without the !",
    r"^#": r"it is a comment; write \# for a name that starts with #",
    r"^(?:~|\$\w+|\$\{\w+\}|[A-Za-z]:)[/\\]": "it is an absolute path; write it from the workspace's root",
    r"\\[\w.*\\/]|[\x00-\x1f]": r"write / between folders, and not a backslash. In a name, write [*] or [\\]",
    r"(?<!\\)(?:[,;|]| \*|/ )": r"it is a list; write one pattern, or several as {a,b}. In a name, write \, \; or \|",
    r"(?:^|/) ": "a name in it starts with a space; take that out",
    r"\{\w+\.\.\w+\}": "braces take no range; write {1,2,3} or [1-3]",
}


class Glob:
    """gitignore's syntax, with braces for alternatives."""

    def __init__(self, text: str) -> None:
        """Raises ValueError, with the cause."""
        self.texts = _expanded(text)
        self._alternatives = list(map(_Alternative, self.texts))

    def covers(self, path: bytes) -> bool:
        """Does it name this file, or a folder that holds it?"""
        for one in self._alternatives:  # noqa: SIM110  `any` takes twice as long, at each file that is classified.
            if one.covers(path):
                return True
        return False

    def spells_out(self, path: bytes) -> bool:
        """Does it cover this file, and spell out the end of its name?"""
        return any(one.covers(path) and one.names(path.rpartition(b"/")[2]) for one in self._alternatives)

    def reaches_into(self, folder: bytes) -> bool:
        """May it cover anything in this folder, at any depth?"""
        return any(one.reaches_into(folder) for one in self._alternatives)

    def holds_files_in(self, folder: bytes) -> bool:
        """May it cover a file directly in this folder?"""
        return any(one.holds_files_in(folder) for one in self._alternatives)

    def leads_through(self, folder: bytes) -> bool:
        """Is this one of the folders that it spells out?"""
        return any(one.leads_through(folder) for one in self._alternatives)


def _expanded(text: str) -> list[str]:
    """As a shell does, from the inside out. Braces without a comma stay, as in `{{cookiecutter.name}}`."""
    done: list[str] = []
    waiting = [text]
    while waiting:
        if len(done) + len(waiting) > _MOST_ALTERNATIVES:
            raise ValueError(f"its braces stand for more than the limit of {_MOST_ALTERNATIVES} patterns")
        one = waiting.pop()
        if found := _BRACES.search(re.sub(_LITERAL, lambda literal: "_" * len(literal[0]), one)):
            start = found.start(1)
            for length in map(len, found[1].split(",")):
                waiting.append(one[: found.start()] + one[start : start + length].strip(" ") + one[found.end() :])
                start += length + 1
        else:
            done.append(one)
    return list(dict.fromkeys(done))


class _Alternative:
    def __init__(self, text: str) -> None:
        if "\n" in text:
            raise ValueError("each entry takes one pattern, with / between folders")
        outside_sets = re.sub(_LITERAL, lambda found: found[0] if found[0][0] == "\\" else "_", text.rstrip(" "))
        for sign, mistake in _MISTAKES.items():
            if re.search(sign, outside_sets):
                raise ValueError(mistake)
        self._pattern = pattern = parse_pattern(text.encode())
        self._parts = pattern.glob.split(b"/")
        if {b"", b".", b".."} & set(self._parts):
            raise ValueError("write the path from the workspace's root, without ./, ../ or //")
        self._regex = covering(pattern)
        self._names_git = ".git" in text.split("/")
        self._steps = [_step(part) for part in self._parts] if pattern.anchored else [None]

    def covers(self, path: bytes) -> bool:
        return not self._spares(path) and self._regex.fullmatch(path) is not None

    def names(self, name: bytes) -> bool:
        last = self._parts[-1]
        step = None if self._pattern.folders_only or last.endswith(b"*") else _step(last)
        return step is not None and step.fullmatch(name) is not None

    def reaches_into(self, folder: bytes) -> bool:
        for step, name in zip(self._steps, folder.split(b"/") if folder else (), strict=False):
            if step is None:
                break
            if not step.fullmatch(name):
                return False
        return not self._spares(folder)

    def holds_files_in(self, folder: bytes) -> bool:
        depth = folder.count(b"/") + 1 if folder else 0
        is_deep_enough = depth + 1 >= len(self._steps) + self._pattern.folders_only or None in self._steps[: depth + 1]
        is_for_folders = self._pattern.folders_only and not self._pattern.anchored
        return is_deep_enough and not is_for_folders and self.reaches_into(folder)

    def leads_through(self, folder: bytes) -> bool:
        depth = folder.count(b"/") + 1
        is_spelled = depth < len(self._steps) + self._pattern.folders_only and None not in self._steps[:depth]
        return is_spelled and self.reaches_into(folder)

    def _spares(self, path: bytes) -> bool:
        # Whoever writes "*.lock" or "logs/" does not mean git's own.
        return (b"/" + path + b"/").find(b"/.git/") >= 0 and not self._names_git


def _step(part: bytes) -> re.Pattern[bytes] | None:
    """None for one that may stand for any number of folders."""
    try:
        return None if part.startswith(b"**") else re.compile(parse_pattern(b"/" + part).regex, re.DOTALL)
    except ValueError:  # A set with a slash in it.
        return None
