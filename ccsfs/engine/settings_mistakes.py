"""A mistake in ccsfs.toml is told to whoever saved it. The save lands, since git and editors may pass through one."""

from collections.abc import Callable

from msgspec import Struct, field

from ccsfs.base.text import printable
from ccsfs.workspace.settings import SETTINGS_FILE, LiveSettings
from coordinator.rules.agents import Agent
from coordinator.state.inboxes import Inbox
from coordinator.state.journal import Commit


class SettingsMistakes(Struct, eq=False):
    _settings: LiveSettings
    _tell: Callable[[Agent, str], None]
    _unheard: list[Agent] = field(default_factory=list)  # The saver, until its inbox has had the mistake.

    def note_commit(self, commit: Commit) -> None:
        for change, version in zip(commit.changes, commit.versions, strict=True):
            if change.file.path == SETTINGS_FILE and version.authors:
                self._settings.reload()
                self._unheard = list(version.authors[-1:])
                if sentence := self._sentence():
                    self._tell(commit.agent, f"ccsfs: {printable(sentence)}")

    def news(self, inbox: Inbox) -> str | None:
        return self._sentence() if any(map(inbox.answers_for, self._unheard)) else None

    def hand_over(self) -> None:
        self._unheard = []

    def _sentence(self) -> str | None:
        problem = self._settings.problem
        return problem and f"{problem} The file was saved, but the last good settings stay until you correct it."
