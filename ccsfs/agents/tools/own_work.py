"""The MCP server's tools for the model's own work. The frameworks' file tools do not have them."""

import subprocess
from collections.abc import Sequence
from typing import Final

from ccsfs.agents.tools.results import Result, ToolError
from ccsfs.agents.tools.root import Root
from ccsfs.base.text import listed
from ccsfs.client.api.own_work import TurnNumber

_MOST_CHARACTERS: Final = 20_000


class OwnWork:
    def __init__(self, root: Root) -> None:
        self.root = root

    async def swg_try(self, command: str, timeout: float = 600) -> Result:
        """Run a shell command on HEAD plus only your changes."""
        try:
            done = await self.root.workspace().try_command(["sh", "-c", command], timeout=timeout)
        except subprocess.TimeoutExpired:
            raise ToolError(f"it was stopped after {timeout:g} s; give a longer timeout.", "timeout", "none") from None
        output = done.stdout[-_MOST_CHARACTERS:]
        return Result(f"{output}exit code {done.returncode}", {"exit_code": done.returncode, "output": output})

    async def swg_diff(self, turn: TurnNumber | None = None) -> Result:
        """Show only your uncommitted changes, or those that followed one prompt."""
        patch = await self.root.workspace().diff(turn=turn)
        is_cut = len(patch) > _MOST_CHARACTERS
        return Result(patch[:_MOST_CHARACTERS] + "\n[cut short]" * is_cut or "No changes.", {"cut": is_cut})

    async def swg_undo(self, turn: TurnNumber = "last", paths: Sequence[str] = ()) -> Result:
        """Take out the changes that followed one prompt, and keep everybody else's."""
        undone = await self.root.workspace().undo([self.root.inside(path) for path in paths], turn=turn)
        said = f"Undone in {listed(undone.paths, 20)}." if undone.paths else "Nothing needs to change."
        return Result(" ".join([said, *undone.left]), {"ok": True, "paths": list(undone.paths)})

    async def swg_commit(self, message: str, paths: Sequence[str] = (), branch: str = "") -> Result:
        """Git-commit only your changes."""
        inside = [self.root.inside(path) for path in paths or ["."]]
        return Result(await self.root.workspace().commit(message, inside, branch=branch or None), {"ok": True})
