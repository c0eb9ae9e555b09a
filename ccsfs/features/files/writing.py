"""`/write` and `/publish`: what they ask for. `ccsfs.engine.submission` judges it and makes the commit."""

import dataclasses
from http import HTTPStatus
from typing import Final

from ccsfs.base.pacing import Pacer
from ccsfs.engine.batch import Published
from ccsfs.engine.refusals import Refused
from ccsfs.engine.submission import Member
from ccsfs.features.files import conflicts, reading
from ccsfs.features.requests import Problem
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report, as_text
from ccsfs.workspace.content import folders_above
from coordinator.rules.model import ABSENT, KEPT_BYTES, Reason
from coordinator.rules.proposal import Basis

MOST_MEMBERS: Final = 10_000
READ: Final = ("path", "expected_version", "expected_digest")
WRITE: Final = (*READ, "text", "base64", "delete", "strict")


async def write(request: Request) -> Report:
    member = _written(request)
    published = await _submit(request, [member], [], may_merge=True)
    version = published.versions[member.path]
    return {
        "path": as_text(member.path),
        "version": version.number,
        "digest": version.digest.hex(),
        "commit": published.commit,
        "merged": published.is_merged,
    }


async def publish(request: Request) -> Report:
    pacer, named = Pacer(), set()
    writes: dict[str, Member] = {}
    reads = []
    for item in _items(request, "writes", WRITE):
        member = _written(item)
        if member.path in named:
            raise Problem(f"{as_text(member.path)} is written twice; name each file once.")
        named.add(member.path)
        writes[item.text("path")] = member
        await pacer.yield_if_due()
    if both := {folder[:-1] for path in named for folder in folders_above(path)} & named:
        raise Problem(f"{as_text(min(both))} is named as a file and as a folder; make it one of them.")
    for item in _items(request, "reads", READ):
        reads.append(_expected(item, request.guard.symlinks.resolve(item.path())))
        await pacer.yield_if_due()
    published = await _submit(request, list(writes.values()), reads, may_merge=False)
    versions = {name: published.versions[member.path].number for name, member in writes.items()}
    return {"commit": published.commit, "versions": versions}


async def _submit(request: Request, writes: list[Member], reads: list[Member], may_merge: bool) -> Published:
    submissions, caller, keeps_drafts = request.guard.submissions, request.caller, not request.flag("no_draft")
    try:
        return await submissions.land(caller, writes, reads, request.why(), may_merge, keeps_drafts)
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


def _items(request: Request, name: str, fields: tuple[str, ...]) -> list[Request]:
    items = request.arguments.get(name, [])
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise Problem(f"`{name}` is not a list of objects; give one with a `path` for each file.")
    if len(items) > MOST_MEMBERS:
        message = f"`{name}` has more than {MOST_MEMBERS:,} files; use a transaction for that many."
        raise Problem(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    for item in items:
        if unknown := item.keys() - fields:
            raise Problem(f"an item of `{name}` has no field `{min(unknown)}`; it takes {', '.join(fields)}.")
    return [dataclasses.replace(request, arguments=item) for item in items]


def _written(request: Request) -> Member:
    deletes = request.flag("delete")
    if deletes and request.arguments.keys() & {"text", "base64"}:
        raise Problem("a file cannot be both written and deleted; give its content or `delete`.")
    path, data = request.path(), None if deletes else request.content()
    if data and len(data) > KEPT_BYTES:
        raise reading.too_large(path)
    member = _expected(request, request.guard.symlinks.resolve(path, follow_last=not deletes), data)
    return member._replace(is_strict=request.flag("strict"))


def _expected(request: Request, path: bytes, data: bytes | None = None) -> Member:
    digest = None
    if request.arguments.get("expected_digest") is not None:
        try:
            digest = bytes.fromhex(request.text("expected_digest"))
        except ValueError:
            raise Problem("`expected_digest` is not a digest; give the one that /read gave.") from None
    return Member(path, data, request.number("expected_version"), digest)
