"""An agent's own work, for the API. `commit` and `try` need a process of their own, for git and a mount namespace."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from ccsfs.base import options
from ccsfs.base.errors import EXIT_MISUSE
from ccsfs.client.api import errors
from ccsfs.client.api.channel import Channel
from ccsfs.client.api.values import StrPath, Undone, several

if TYPE_CHECKING:
    from ccsfs.protocol.history import DiffReply, UndoReply

TurnNumber = int | Literal["last"]


async def diff(channel: Channel, path: StrPath, agent: str | None, turn: TurnNumber | None) -> str:
    whose = {"agent": agent, "turn": turn, "mine": agent is None and turn is None}
    answer: DiffReply = await channel.ask("GET", "/changes", {"path": channel.inner(path), **whose})
    if lost := answer["lost"]:
        raise errors.Expired(f"{channel.shown(lost[0]['path'])} {lost[0]['text']}; name another path.", dict(answer))
    return "".join(answer["patches"])


async def undo(channel: Channel, paths: Iterable[StrPath], agent: str | None, turn: TurnNumber | None) -> Undone:
    inner = [channel.inner(path) for path in several(paths) or ["."]]
    answer: UndoReply = await channel.ask("POST", "/undo", {"paths": inner, "agent": agent, "turn": turn})
    remarks = answer["conflicts"] or answer["left"] + answer["lost"]
    sentences = tuple(f"{channel.shown(remark['path'])} {remark['text']}." for remark in remarks)
    if answer["conflicts"]:
        raise errors.Rejected(f"{' '.join(sentences)} Nothing was changed; undo the later changes first.", dict(answer))
    return Undone(answer["commit"], tuple(channel.shown(change["path"]) for change in answer["changes"]), sentences)


async def commit(
    channel: Channel, message: str, paths: Iterable[StrPath], agents: Iterable[str], branch: str | None
) -> str:
    chosen = [] if branch is None else [f"--branch={branch}"]
    words = ["commit", f"--message={message}", *chosen, *_agents(agents), "--", *several(paths)]
    done = await _ccsfs(channel, words, None)
    if done.returncode:
        kind = errors.BadRequest if done.returncode == EXIT_MISUSE else errors.Rejected
        raise kind(done.stdout.strip().removeprefix("ccsfs: ") or "a hook has refused the commit; see what it checks.")
    return done.stdout.strip()


async def run(
    channel: Channel, command: Sequence[StrPath], agents: Iterable[str], timeout: float | None
) -> "subprocess.CompletedProcess[str]":
    words = several(command)
    done = await _ccsfs(channel, ["try", *_agents(agents), "--", *words], timeout)
    return subprocess.CompletedProcess(words, done.returncode, done.stdout)


def _agents(names: Iterable[str]) -> list[str]:
    return [f"--agent={name}" for name in several(names)]


async def _ccsfs(channel: Channel, words: list[str], timeout: float | None) -> "subprocess.CompletedProcess[str]":
    """With stdout and stderr together. It runs in the mount, also if the backing folder was named."""
    folder = os.path.join(channel.client.root or channel.folder, channel.scope if channel.client.root else "")
    name = {options.AGENT: channel.client.agent} if channel.client.agent else {}

    def work() -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            [sys.executable, "-P", "-m", "ccsfs", *words],
            cwd=folder,
            env={**os.environ, **name, "PWD": folder},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=timeout,
        )

    try:
        return await channel.in_thread(work)
    except ValueError:
        raise errors.BadRequest("an argument holds a NUL or a lone surrogate; give plain text.") from None
    except OSError as problem:
        raise errors.Unavailable(f"nothing can be run in {folder} ({problem.strerror}); run `ccsfs doctor`.") from None
