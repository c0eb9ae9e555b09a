"""`ccsfs commit` and `ccsfs try` for the API. Each needs a process of its own, for git and for a mount namespace."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence

from ccsfs.base import options
from ccsfs.base.errors import EXIT_MISUSE
from ccsfs.client.api import errors
from ccsfs.client.api.channel import Channel
from ccsfs.client.api.values import StrPath


async def commit(
    channel: Channel, message: str, paths: Iterable[StrPath], agents: Iterable[str], branch: str | None
) -> str:
    chosen = [] if branch is None else [f"--branch={branch}"]
    words = ["commit", f"--message={message}", *chosen, *_agents(agents), "--", *_several(paths)]
    done = await _ccsfs(channel, words, None)
    if done.returncode:
        kind = errors.BadRequest if done.returncode == EXIT_MISUSE else errors.Rejected
        raise kind(done.stdout.strip().removeprefix("ccsfs: ") or "a hook has refused the commit; see what it checks.")
    return done.stdout.strip()


async def run(
    channel: Channel, command: Sequence[StrPath], agents: Iterable[str], timeout: float | None
) -> "subprocess.CompletedProcess[str]":
    words = _several(command)
    done = await _ccsfs(channel, ["try", *_agents(agents), "--", *words], timeout)
    return subprocess.CompletedProcess(words, done.returncode, done.stdout)


def _several(given: Iterable[StrPath]) -> list[str]:
    if isinstance(given, str):
        raise TypeError(f"a list is needed here; give [{given!r}].")
    return [os.fspath(one) for one in given]


def _agents(names: Iterable[str]) -> list[str]:
    return [f"--agent={name}" for name in _several(names)]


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
