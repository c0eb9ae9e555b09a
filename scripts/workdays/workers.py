"""What agents and the person have in common: what each remembers, and what each has been shown."""

import re
from typing import NamedTuple

from workdays.edits import marks

_REFUSAL = re.compile(r"ccsfs: (?!.*your save was merged)|Resource temporarily unavailable|Stale file handle|EAGAIN")


class Result(NamedTuple):
    code: int
    output: str
    told: str = ""  # By a hook.
    is_denied: bool = False
    was_put_off: bool = False  # A hook denied the first call, to tell of changes to other files.

    @property
    def is_refused(self):
        return self.is_denied or bool(_REFUSAL.search(self.output))


class Worker:
    """A subclass has `shell`, `search`, `read`, `read_part`, `edit`, `save` and `end`.

    `read` also tells whether the rules call that way of reading a look, and not a glance.
    """

    is_person = False
    has_own_reads = True  # Once such a read is stale, the rules let no command's read refresh it.

    def __init__(self, name, office, choose):
        self.name = self.author = name  # The author changes whenever ccsfs cannot know that it is the same.
        self.office, self.choose = office, choose
        self.memory = {}  # Each file as it last read it whole, with its own edits since.
        self.read_at = {}  # The step of that read.
        self.shown = set()  # Every mark in any output that it got.
        self.known = {}  # The texts that it has read whole or made from those, as this author.
        self.looked = {}  # The same, without those that it had by a glance.
        self.looked_marks = set()
        self.surely = {}  # Of the looks, those that ccsfs can know to have shown every line.

    def notice(self, path, text):
        """Whoever is shown a line that their copy lacks does not save that copy."""
        self.shown |= marks(text)
        if marks(text) - marks(self.memory.get(path)):
            self.memory.pop(path, None)

    def learn(self, path, text, step, is_look, is_sure=True):
        self.shown |= marks(text)
        self.memory[path], self.read_at[path] = text, step
        if is_look or not self.has_own_reads:
            self.known[path] = text
        if is_look:
            self.looked[path] = text
            self.looked_marks |= marks(text)
            if is_sure:
                self.surely[path] = text
