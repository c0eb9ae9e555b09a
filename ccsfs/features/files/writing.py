"""`/write` and `/publish`: what they ask for. `ccsfs.engine.submission` judges it and makes the commit."""

from http import HTTPStatus

from msgspec import Struct

from ccsfs.base.pacing import Pacer
from ccsfs.engine.batch import Published
from ccsfs.engine.refusals import Refused
from ccsfs.engine.submission import Member, Submissions
from ccsfs.features import requests
from ccsfs.features.files import conflicts, reading
from ccsfs.features.files.symlinks import Symlinks
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.protocol.encoding import as_bytes, as_text
from ccsfs.protocol.fields import normal_path
from ccsfs.protocol.files import Expected, Publish, PublishReply, Submit, Write, WriteItem, WriteReply
from ccsfs.workspace.content import folders_above
from coordinator.rules.model import ABSENT, KEPT_BYTES, Reason
from coordinator.rules.proposal import Basis


class Writing(Struct, eq=False):
    _submissions: Submissions
    _symlinks: Symlinks

    @Route("POST", "/write", live=True)
    async def write(self, request: Request[Write]) -> WriteReply:
        member = self._written(request.arguments)
        published = await self._submit(request, [member], [], may_merge=True)
        version = published.versions[member.path]
        return {
            "path": as_text(member.path),
            "version": version.number,
            "digest": version.digest.hex(),
            "commit": published.commit,
            "merged": published.is_merged,
        }

    @Route("POST", "/publish", live=True)
    async def publish(self, request: Request[Publish]) -> PublishReply:
        pacer, named = Pacer(), set()
        writes: dict[str, Member] = {}
        reads = []
        for item in request.arguments.get("writes", []):
            member = self._written(item)
            if member.path in named:
                raise Problem(f"{as_text(member.path)} is written twice; name each file once.")
            named.add(member.path)
            writes[item["path"]] = member
            await pacer.yield_if_due()
        if both := {folder[:-1] for path in named for folder in folders_above(path)} & named:
            raise Problem(f"{as_text(min(both))} is named as a file and as a folder; make it one of them.")
        for read in request.arguments.get("reads", []):
            reads.append(self._expected(read))
            await pacer.yield_if_due()
        published = await self._submit(request, list(writes.values()), reads, may_merge=False)
        versions = {name: published.versions[member.path].number for name, member in writes.items()}
        return {"commit": published.commit, "versions": versions}

    async def _submit(
        self, request: Request[Submit], writes: list[Member], reads: list[Member], may_merge: bool
    ) -> Published:
        submissions, caller, keeps_drafts = self._submissions, request.caller, not request.arguments.get("no_draft")
        try:
            return await submissions.land(
                caller, writes, reads, request.arguments.get("why") or None, may_merge, keeps_drafts
            )
        except Refused as refused:
            answer, refusal = conflicts.of_refused(refused), refused.refusal
            member = next((one for one in (*writes, *reads) if one.path == refused.path), None)
            if refusal and member and refusal.reason in (Reason.STALE, Reason.DELETED):
                digest = submissions.stated_digest(caller, member)
                if member.basis is Basis.STATED:
                    refusal.seen_number = refusal.seen_number if member.number is None else member.number
                    wanted = f"what it was at v{member.number}" if member.number else "the content that you expected"
                    answer = conflicts.of_expectation(refusal, "free to be created" if digest == ABSENT else wanted)
                elif digest is None and member not in writes:
                    answer = conflicts.of_expectation(refusal, "a file that you have read")
            if keeps_drafts:
                answer.facts |= await submissions.keep_the_others(caller, writes, refused.path)
            raise answer from None
        except OSError as problem:
            subject = as_text(problem.filename) if isinstance(problem.filename, bytes) else "the file"
            status = HTTPStatus.FORBIDDEN if isinstance(problem, PermissionError) else HTTPStatus.SERVICE_UNAVAILABLE
            message = f"{subject} was not saved ({problem.strerror}), and nothing has changed; mend that and try again."
            raise Problem(message, status) from problem

    def _written(self, item: WriteItem) -> Member:
        deletes = item.get("delete")
        if deletes and item.keys() & {"text", "base64"}:
            raise Problem("a file cannot be both written and deleted; give its content or `delete`.")
        member = self._expected(item, None if deletes else requests.content(item), follow_last=not deletes)
        if member.data and len(member.data) > KEPT_BYTES:
            raise reading.too_large(as_bytes(item["path"]))
        return member._replace(is_strict=item.get("strict", False))

    def _expected(self, item: Expected, data: bytes | None = None, follow_last: bool = True) -> Member:
        path, digest = (
            self._symlinks.resolve(as_bytes(normal_path(item["path"])), follow_last),
            item.get("expected_digest"),
        )
        return Member(path, data, item.get("expected_version"), None if digest is None else bytes.fromhex(digest))
