"""The tools. Each one's docstring is its description, which a model pays for at every turn."""

import contextlib
import fnmatch
import json
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Final

from pydantic import BeforeValidator
from typing_extensions import TypedDict

from ccsfs.agents.tools.results import Result, ToolError, bad_path
from ccsfs.agents.tools.root import Root
from ccsfs.base.text import printable
from ccsfs.client.api import errors
from ccsfs.client.api.values import File, Written, content_fields
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text import inbox

EVERYTHING: Final = ("**",)
_MOST_CONFLICTS: Final = 8
_STATUS_ROWS: Final = 50
_GENERATION: Final = 0  # The content alone decides whether a read is current.


class Member(TypedDict):
    path: str
    content: str | None


# A schema in strict mode cannot ask for just any JSON, so it asks for its text. A value is taken too.
JsonText = Annotated[str, BeforeValidator(lambda given: given if isinstance(given, str) else json.dumps(given))]


class Toolbox:
    """With `for_host`, it works for the program that started this process, which has file tools of its own.

    A file that matches `managed` is guarded even where the mount would not guard it.
    """

    def __init__(self, root: Root, *, for_host: bool = False, managed: Sequence[str] = EVERYTHING) -> None:
        self.root = root
        self._for_host = for_host
        self._managed = managed
        self._conflicts: dict[str, int] = {}

    async def swg_read(self, path: str) -> Result:
        """Read a text file."""
        file = await self.root.workspace().read(self._file_path(path))
        return await self._shown(file)

    async def swg_write(self, path: str, content: str) -> Result:
        """Write a whole text file. Refused if it changed since you read it: then swg_reacquire and redo your edit."""
        workspace, path = self.root.workspace(), self._file_path(path)
        await self._borrow({path: content})
        return await self._wrote(await workspace._write(path, content, strict=self._is_managed(path)))

    async def swg_reacquire(self, path: str) -> Result:
        """After a refused write: get the present text, to redo your edit on."""
        answer = await self.root.workspace().reacquire(self._file_path(path))
        if answer.file is None:
            await self._lend(answer.path)
            raise errors.NotFound(f"{answer.path} does not exist; a write would create it.")
        return await self._shown(answer.file, note="Redo your edit on this text.")

    async def swg_write_cas(self, path: str, expected_version: int, new_content: str) -> Result:
        """Write only if the file is at that version (0: absent)."""
        path = self._file_path(path)
        conflicts = self._conflicts.pop(path, 0) + 1
        await self._lend()
        try:
            return await self._wrote(await self.root.workspace().write_cas_at(path, expected_version, new_content))
        except errors.Stale as stale:
            if conflicts > _MOST_CONFLICTS:
                detail = f"{path} had changed at each of your last {conflicts} tries; stop, or claim it first."
                raise ToolError(detail, "cas_exhausted", "stop") from None
            self._conflicts[path] = conflicts
            versions = {"expected_version": expected_version, "current_version": stale.version}
            raise ToolError(str(stale), "version_mismatch", "read_then_merge", False, **versions) from None

    async def swg_publish(self, files: list[Member], reads: Sequence[str] = ()) -> Result:
        """Write all these files or none; null content deletes. Refused too if a file in reads has changed."""
        writes = {self._file_path(file["path"]): file["content"] for file in files}
        if len(writes) < len(files) or not files:
            raise bad_path("`files` is empty or names a file twice; name each once.")
        preconditions = [self._file_path(path) for path in reads]
        terms = {path: {"strict": self._is_managed(path)} for path in writes}
        await self._borrow(writes)
        versions = (await self.root.workspace()._publish(writes, terms, preconditions, None)).versions
        await self._lend(*(self._followed(path) for path in writes))
        text = ", ".join(f"{path} v{version}" for path, version in versions.items())
        return Result(f"published {text}", {"ok": True, "versions": versions})

    async def swg_gate(self, path: str, expected_version: int, expected_generation: int | None = None) -> Result:
        """Before an action that cannot be undone: check that the file is still at that version."""
        path = self._file_path(path)
        async with self.root.workspace().snapshot([path, self._followed(path)]) as snapshot:
            version = (await snapshot.read(path)).version
        if version != expected_version:
            detail = f"{path} is at v{version}, not v{expected_version}. Read it again, and decide anew."
            raise ToolError(detail, "stale_view", "reacquire", True, current_version=version)
        facts = {"decision": "proceed", "path": path, "version": version, "owner_generation": _GENERATION}
        return Result("proceed", facts)

    async def swg_claim(self, globs: list[str], reason: str = "", wait: float = 0) -> Result:
        """Keep others from writing these paths until swg_release. wait: seconds to queue."""
        holder = "host" if self._for_host else "self"  # Or the host's own tools would be kept out.
        answer = await self.root.workspace().request(
            "POST", "/claim", globs=self._globs(globs), reason=reason or None, wait=wait or None, holder=holder
        )
        return Result(f"claimed {', '.join(globs)}", {"ok": True, "claim": answer["claim"]})

    async def swg_release(self, globs: Sequence[str] = (), to: str = "") -> Result:
        """End these claims (default: all), or hand them to the agent named in to."""
        await self._lend()
        answer = await self.root.workspace().request("POST", "/release", globs=self._globs(globs), to=to or None)
        if answer["lost"]:
            raise errors.of_lost(answer["lost"])
        released = [glob for claim in answer["released"] for glob in claim["globs"]]
        return Result(f"released {', '.join(released) or 'nothing'}", {"ok": True, "released": released})

    async def swg_inbox(self, wait: float = 0) -> Result:
        """Take your messages, and notices of files that changed since you read them. wait: seconds to wait for one."""
        answer = await self.root.workspace()._channel.ask("POST", "/inbox", {"wait": wait or None})
        facts = {key: answer[key] for key in ("notices", "messages", "more", "more_messages")}
        return Result(inbox.render(answer, again="call this again") or "nothing new", facts)

    async def swg_send(self, to: str, type: str, content: JsonText, conversation: str = "") -> Result:
        """Send JSON content to a named agent. type: one from ccsfs.toml, such as task@1. conversation: to reply."""
        address = {"to": to, "type": type, "conversation": conversation or None}
        await self._lend()
        message = (await self.root.workspace().request("POST", "/send", text=content, **address))["message"]
        facts = {"ok": True, "id": message["id"], "conversation": message["conversation"]}
        return Result(f"sent, in conversation {message['conversation']}", facts)

    async def swg_status(self) -> Result:
        """List the versions of files in use, and claims."""
        facts: Report = {"coordinator": "unknown", "is_attached": False, "is_degraded": False, "per_path": {}}
        facts |= {"managed": list(self._managed), "session_id": f"ccsfs-{os.getpid()}"}
        try:
            channel = self.root.workspace()._channel
            status = await channel.ask("GET", "/status", {"path": channel.scope, "limit": str(_STATUS_ROWS)})
        except errors.Unavailable as problem:
            self.root.disconnect()
            return Result(f"coordinator=unknown: {problem}", facts)
        is_on = not (status["observed"] and status["observed"]["observing"])
        for grant in status["grants"]:
            path, state = channel.shown(grant["path"]), "enforced" if is_on else "not_registered"
            facts["per_path"][path] = {"version": grant.get("present_version", grant["version"]), "status": state}
        claims = [{"globs": claim["globs"], "agent": claim["agent"]} for claim in status["claims"]]
        facts |= {"coordinator": "on" if is_on else "off", "is_attached": True, "claims": claims}
        lines = [f"coordinator={facts['coordinator']}"]
        lines += (f"{path} v{entry['version']}" for path, entry in facts["per_path"].items())
        lines += (f"{', '.join(claim['globs'])} claimed by {claim['agent']}" for claim in claims)
        return Result("\n".join(map(printable, lines)), facts)

    def _file_path(self, path: str) -> str:
        inside = self.root.inside(path)
        if os.path.isdir(os.path.join(self.root.path, inside)):
            raise bad_path(f"{path} is a folder; name a file.")
        return inside

    def _followed(self, path: str) -> str:
        return os.path.relpath(os.path.realpath(os.path.join(self.root.path, path)), self.root.path)

    def _globs(self, globs: Sequence[str]) -> list[str]:
        return self.root.workspace()._channel.covered([self.root.inside(glob) for glob in globs])

    def _is_managed(self, path: str) -> bool:
        """A `*` spans folders too, which errs on the side of guarding."""
        patterns = [glob.removeprefix("./").replace("**/", "*") for glob in self._managed]
        return any(fnmatch.fnmatchcase(one, pattern) for one in (path, self._followed(path)) for pattern in patterns)

    async def _shown(self, file: File, **more: object) -> Result:
        try:
            text = file.data.decode()  # Not its `text`: what is written back must keep the mark and the encoding.
        except UnicodeDecodeError:
            detail = f"{file.path} is not UTF-8 text; use another tool for it."
            raise ToolError(detail, "binary_unsupported", "use_text") from None
        await self._lend(file.path)
        facts = {"content": text, "version": file.version, "owner_generation": _GENERATION, "encoding": "utf-8"}
        return Result(text, facts | more)

    async def _wrote(self, written: Written) -> Result:
        await self._lend(written.path)
        text = f"wrote {written.path} v{written.version}"
        if written.merged:
            text += ", merged with another's change; read it before your next edit"
        return Result(text, {"ok": True, "path": written.path, "version": written.version, "merged": written.merged})

    async def _borrow(self, writes: Mapping[str, str | None]) -> None:
        """Before a write: takes over what the host has seen of these files through its own tools."""
        workspace = self.root.workspace()
        for path, content in writes.items() if self._for_host else ():
            await workspace.request("POST", "/borrow", path=workspace._channel.inner(path), **content_fields(content))

    async def _lend(self, *paths: str) -> None:
        """Passes this server's views on to its host. Without paths, it only registers as the host's server.

        Its failure must not be taken for that of a write that has landed.
        """
        if self._for_host:
            with contextlib.suppress(errors.Error):
                workspace = self.root.workspace()
                await workspace.request("POST", "/lend", paths=[workspace._channel.inner(path) for path in paths])
