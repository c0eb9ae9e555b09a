"""What a restore or an undo wants at each path, and the edits that lead there from what the disk holds."""

from typing import NamedTuple, Self

from msgspec import Struct, field

from ccsfs.engine.batch import Edit
from ccsfs.features.history import coherence
from ccsfs.features.history.worker import Worker
from ccsfs.protocol.encoding import as_text
from ccsfs.protocol.history import PathRemark
from ccsfs.workspace.content import folder_content, folders_above
from coordinator.rules.model import ABSENT, FOLDER, KEPT_BYTES, NOTHING, Content

HAS_EXPIRED = "cannot be brought back: its history from then has expired"
_USUAL_FOLDER_MODE = 0o755


class Remark(NamedTuple):
    path: bytes
    text: str  # Completes a sentence about the path.


def remarks(some: list[Remark]) -> list[PathRemark]:
    return [{"path": as_text(path), "text": text} for path, text in sorted(some)]


def why_not_kept(content: Content) -> str:
    if content.size > KEPT_BYTES:
        return f"content over {KEPT_BYTES >> 20} MiB is not kept"
    return "its content has expired, was purged, or was never kept"


def why_not_restored(content: Content) -> str:
    return why_not_kept(content) + ", and the trash does not have it" * (content.size > KEPT_BYTES)


class Plan(Struct):
    wanted: dict[bytes, Content] = field(default_factory=dict)
    sources: dict[bytes, bytes] = field(default_factory=dict)  # For what is wanted elsewhere than it is.
    vacated: set[bytes] = field(default_factory=set)  # To be removed, unless something is wanted there.
    conflicts: list[Remark] = field(default_factory=list)  # With any of these, nothing is done.
    left: list[Remark] = field(default_factory=list)  # Left as it is, with good reason.
    lost: list[Remark] = field(default_factory=list)  # Left as it is, for want of content.
    named: list[bytes] = field(default_factory=list)  # The paths that the caller gave.
    committed: int = 0  # The files whose changes an undo leaves, since a git commit holds them.
    edits: list[Edit] = field(default_factory=list)  # Once it is finished.

    def finish(self, worker: Worker) -> Self:
        left = {
            *coherence.spare_repositories(worker, self.wanted, self.sources, self.vacated, self.named),
            *coherence.spare_databases(worker, self.wanted, self.sources, self.named),
        }
        self.left += map(Remark._make, left)
        self._drop_what_is_lost(worker)
        self.edits = self._edits(worker)
        return self

    def _drop_what_is_lost(self, worker: Worker) -> None:
        """Content that only another file on the disk has is taken from there."""
        worker.look([*self.wanted, *self.sources.values()])
        needed = {
            path: content
            for path, content in self.wanted.items()
            if content.data is None and not self._is_at_hand(worker, path)
        }
        lacking = worker.lacking(content.digest for content in needed.values())
        for path, content in needed.items():
            if content.digest in lacking:
                if worker.is_in_trash(content):
                    if worker.has_changed_in_trash(content):
                        self.left.append(Remark(path, "comes back with what was written to it after its removal"))
                elif (data := worker.data(content)) is not None:
                    self.wanted[path] = content._replace(data=data)
                else:
                    self.lost.append(Remark(path, f"cannot be brought back: {why_not_restored(content)}"))
                    del self.wanted[path]
                    self.vacated -= {path, self.sources.pop(path, path)}

    def _is_at_hand(self, worker: Worker, path: bytes) -> bool:
        digest, source = self.wanted[path].digest, self.sources.get(path)
        moves_here = source is not None and source in self.vacated and worker.present(source).digest == digest
        return moves_here or digest in (FOLDER, worker.present(path).digest)

    def _edits(self, worker: Worker) -> list[Edit]:
        """The halves of a rename are neighbours, which is how the journal finds one from the other."""
        worker.look([*self.wanted, *self.vacated])
        removed, edits = self._removed(worker), []
        for path, content in sorted(self.wanted.items()):
            present, source = worker.present(path), self.sources.get(path)
            if content.digest == FOLDER and not content.mode:
                content = present if present.digest == FOLDER else folder_content(_USUAL_FOLDER_MODE)
            if (content.digest, content.mode) != (present.digest, present.mode):
                edits.append(Edit(path, present.digest, content, source))
                if source in removed and source is not None:
                    removed.remove(source)
                    edits.append(Edit(source, worker.present(source).digest, NOTHING, path))
        return edits + [Edit(path, worker.present(path).digest, NOTHING) for path in sorted(removed)]

    def _removed(self, worker: Worker) -> set[bytes]:
        """A folder goes only if nothing will be in it."""
        in_use = {folder for path in self.wanted for folder in folders_above(path)}
        removed: set[bytes] = set()
        for path in sorted(self.vacated - self.wanted.keys() - in_use, reverse=True):
            is_there = worker.present(path).digest != ABSENT
            if is_there and (not path.endswith(b"/") or removed.issuperset(worker.listing(path))):
                removed.add(path)
        return removed
