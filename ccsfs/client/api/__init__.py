"""The Python API. Its public names are those of the package `ccsfs`."""

from ccsfs.client.api.blocking import Changes, Snapshot, Transaction, Workspace
from ccsfs.client.api.changes import AsyncChanges
from ccsfs.client.api.errors import (
    BadRequest,
    Busy,
    Claimed,
    Conflict,
    Error,
    Expired,
    Forbidden,
    NotFound,
    NotText,
    Rejected,
    RetriesExhausted,
    Stale,
    Unavailable,
    Unconfirmed,
)
from ccsfs.client.api.sessions import AsyncSnapshot, AsyncTransaction
from ccsfs.client.api.values import Change, Claim, File, Inbox, Message, Notice, Published, Reacquired, Undone, Written
from ccsfs.client.api.workspace import AsyncWorkspace

__all__ = [
    "AsyncChanges",
    "AsyncSnapshot",
    "AsyncTransaction",
    "AsyncWorkspace",
    "BadRequest",
    "Busy",
    "Change",
    "Changes",
    "Claim",
    "Claimed",
    "Conflict",
    "Error",
    "Expired",
    "File",
    "Forbidden",
    "Inbox",
    "Message",
    "NotFound",
    "NotText",
    "Notice",
    "Published",
    "Reacquired",
    "Rejected",
    "RetriesExhausted",
    "Snapshot",
    "Stale",
    "Transaction",
    "Unavailable",
    "Unconfirmed",
    "Undone",
    "Workspace",
    "Written",
]  # fmt: skip
