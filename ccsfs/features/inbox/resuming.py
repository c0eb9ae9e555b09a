"""The first mount of what `ccsfs replay` has written makes its messages the pending ones, and removes their file."""

import json
from typing import Annotated, Final

import msgspec

from ccsfs.base import state_paths
from ccsfs.base.errors import UserError
from ccsfs.engine import spill_files
from ccsfs.engine.commit import Committer
from ccsfs.features.inbox.messages import stored
from ccsfs.workspace.backing import Backing
from coordinator.rules.addresses import Address
from coordinator.rules.model import NOTHING, Cause
from coordinator.state.coordinator import Coordinator
from coordinator.state.journal import Change
from coordinator.text import decoding

_PATH: Final = f"{state_paths.CONTROL_FOLDER}/{state_paths.RESUME}"
_REASON: Final = "resumed from a replay"

_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*\Z")]


class _Address(msgspec.Struct):
    conversation: _Name
    type: _Name
    receiver: _Name
    id: _Name

    def path(self) -> bytes:
        return Address(self.conversation, self.type, self.receiver, self.id).path


class _Message(_Address, forbid_unknown_fields=True):
    sender: str
    time: float
    spec: str | None
    content: object


class _Left(msgspec.Struct):
    messages: list[_Message]
    taken: list[_Address]


def resume(backing: Backing, coordinator: Coordinator, committer: Committer) -> None:
    """If the daemon dies before the file is gone, the next mount does the same again."""
    if backing.probe(_PATH.encode()) is None:
        return
    try:
        given = json.loads(decoding.decode(backing.read(_PATH.encode())))
        left = msgspec.convert(given, _Left)
        wanted = {one.path(): stored(raw) for one, raw in zip(left.messages, given["messages"], strict=True)}
        taken = [one.path() for one in left.taken]
    except (OSError, ValueError, RecursionError) as problem:
        raise UserError(f"{_PATH} is not as `ccsfs replay` left it ({problem}); mend or remove it.") from None
    with coordinator.store.history() as history:
        outdated = [one.path for one in history.pending_messages()]  # Of an earlier folder of the same name.
    contents = {path: NOTHING for path in (*outdated, *taken) if path not in wanted} | wanted
    changes = [
        Change(coordinator.files.get(path), content, Cause.RESTORE, False, reason=_REASON)
        for path, content in contents.items()
    ]
    committer.commit(coordinator.agents.foreign, changes, lambda: None)
    coordinator.store.sync()
    backing.unlink(_PATH.encode())
    spill_files.clear(backing)
