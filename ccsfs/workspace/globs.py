"""The patterns of ccsfs.toml."""

import re

from coordinator.text.gitignore import covering, parse_pattern


class Glob:
    def __init__(self, text: str) -> None:
        """Raises ValueError, with the cause."""
        if text.startswith("!"):
            raise ValueError("to make an exception, add a later entry without the !")
        if text.startswith("#"):
            raise ValueError(r"it is a comment; write \# for a name that starts with #")
        if "\n" in text:
            raise ValueError("each entry takes one pattern")
        self._pattern = pattern = parse_pattern(text.encode())
        self._parts = pattern.glob.split(b"/")
        if {b"", b".", b".."} & set(self._parts):
            raise ValueError("write the path from the workspace's root, without ./, ../ or //")
        self._regex = covering(pattern)
        self._names_git = ".git" in text.split("/")
        self._steps = [_step(part) for part in self._parts] if pattern.anchored else [None]

    def covers(self, path: bytes) -> bool:
        """Does it name this file, or a folder that holds it?"""
        return not self._spares(path) and self._regex.fullmatch(path) is not None

    def names(self, name: bytes) -> bool:
        """Does its last part spell out the end of this file's name?"""
        last = self._parts[-1]
        step = None if self._pattern.folders_only or last.endswith(b"*") else _step(last)
        return step is not None and step.fullmatch(name) is not None

    def reaches_into(self, folder: bytes) -> bool:
        """May it cover anything in this folder, at any depth?"""
        for step, name in zip(self._steps, folder.split(b"/") if folder else (), strict=False):
            if step is None:
                break
            if not step.fullmatch(name):
                return False
        return not self._spares(folder)

    def holds_files_in(self, folder: bytes) -> bool:
        """May it cover a file directly in this folder?"""
        depth = folder.count(b"/") + 1 if folder else 0
        is_deep_enough = depth + 1 >= len(self._steps) + self._pattern.folders_only or None in self._steps[: depth + 1]
        is_for_folders = self._pattern.folders_only and not self._pattern.anchored
        return is_deep_enough and not is_for_folders and self.reaches_into(folder)

    def leads_through(self, folder: bytes) -> bool:
        """Is this one of the folders that it spells out?"""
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
