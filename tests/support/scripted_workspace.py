"""The simulator's workspace, with the steps and questions that only tests have."""

from ccsfs.simulator.disk import content_of
from ccsfs.simulator.workspace import SimulatedWorkspace
from coordinator.rules import knowledge, ownership, staleness
from coordinator.rules.model import NOTHING, Act, Cause
from coordinator.state.journal import Change


class ScriptedWorkspace(SimulatedWorkspace):
    def foreign(self, path, text):
        self.file(path)
        if text is None:
            self.disk.pop(path, None)
        else:
            self.disk[path] = text
        self.file(path)

    def verdict(self, who, path, act=Act.OVERWRITE):
        """What a change would meet, without trying it."""
        return self.judge.verdict(self._proposal(who, path, act)).reason

    def older_texts(self, who, path, *texts):
        """Which of these a save would be compared with, as an old buffer."""
        _, older = knowledge.older_versions(self._heir(who), self.file(path), self.judge.facts, self.now().time)
        return [text for text in texts if content_of(text).digest in older]

    def refuse(self, who, path, reason):
        self._refusals.refuse(self.agents[who], self.file(path), Act.OVERWRITE, reason)

    def edit(self, who, path, text):
        self.read(who, path)
        return self.write(who, path, text)

    def chmod(self, who, path):
        file = self.file(path)
        self._commit(who, [Change(file, file.version.content(), Cause.MODE, False, file.version.authors)])

    def move(self, who, source, target):
        if reason := self._check(self._proposal(who, source, Act.MOVE)) or self._check(self._proposal(who, target)):
            return reason
        agent, old, new, now = self.agents[who], self.file(source), self.file(target), self.now().time
        seen = staleness.has_seen(agent, old, now) or all(
            ownership.is_own(agent, author, old.version) for author in old.version.authors
        )
        cause = Cause.WRITE if target in self.disk else Cause.MOVE
        arrival = Change(new, content_of(self.disk[source]), cause, seen, old.version.authors, old.path)
        changes = [arrival, Change(old, NOTHING, Cause.MOVE, other_path=new.path)]
        self.committer.commit(agent, changes, lambda: self.disk.rename(source, target))
        return None

    def move_folder(self, source, target):
        self.disk.rename(source, target)
        self.coordinator.move_folders(None, [(source.encode(), target.encode())], self.now().time)
