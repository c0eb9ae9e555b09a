"""Some agents' uncommitted work on the socket: as files, as a patch, and as a private view."""

import stat
from typing import Final

from msgspec import Struct

from ccsfs.features.history.cherry_pick import Collision, cherry_pick_content
from ccsfs.features.history.plan import Plan, Remark
from ccsfs.features.history.routes.reverting import RevertRoutes
from ccsfs.features.history.worker import Worker, Workers
from ccsfs.features.requests import Request, Route, content
from ccsfs.features.transactions.lifecycle import Lifecycle
from ccsfs.features.transactions.registry import Transactions
from ccsfs.features.transactions.routes.lifecycle import described
from ccsfs.features.work import views
from ccsfs.features.work.shares import Chosen, FileWork, git_mode, with_git_mode
from ccsfs.features.work.survey import Surveyor
from ccsfs.protocol.encoding import as_bytes, as_text, pack_content
from ccsfs.protocol.history import PlanReply
from ccsfs.protocol.transactions import TransactionReply
from ccsfs.protocol.work import BeginView, Fix, Fixes, SharedFile, ShareReply, Whose
from ccsfs.workspace.content import content_of
from coordinator.rules.model import ABSENT, NOTHING, Cause
from coordinator.state.secrets import Secrets
from coordinator.text import decoding, weave

_VIEW_LEASE_SECONDS: Final = 86400.0  # It holds nobody up, and ends with its runner.


class WorkRoutes(Struct, eq=False):
    _secrets: Secrets
    _surveyor: Surveyor
    _transactions: Transactions
    _lifecycle: Lifecycle
    _workers: Workers
    _reverter: RevertRoutes

    async def _chosen(self, request: Request[Whose]) -> Chosen:
        given = request.arguments
        survey = await self._surveyor.survey(as_bytes(given.get("path", "")))
        scopes = list(map(as_bytes, given.get("paths") or [""]))
        return await self._surveyor.choose(survey, request.caller, given.get("agents", ()), scopes)

    @Route("POST", "/work/files", live=True)
    async def files(self, request: Request[Whose]) -> ShareReply:
        """Without what is hidden from the caller, and without a secret that is new to git, unless `paths` names it."""
        chosen, secrets = await self._chosen(request), self._secrets
        named = set(map(as_bytes, request.arguments.get("paths", ())))

        def is_left(work: FileWork) -> bool:
            is_new_secret = work.head.digest == ABSENT and work.path not in named and bool(secrets.origin_of(work.path))
            return is_new_secret or any(secrets.hidden_from(request.caller, one) for one in (work.path, work.head_path))

        left_out = [
            as_text(work.path) for work in chosen.files if is_left(work) and any(map(chosen.takes, work.owners()))
        ]
        chosen = chosen._replace(files=[work for work in chosen.files if not is_left(work)])
        shares, files = chosen.shares(), dict[bytes, SharedFile]()
        for work, path, new, _ in shares:
            files.setdefault(work.head_path, {"path": as_text(work.head_path), "live_path": "", "mode": None})
            if new.digest != ABSENT:
                data = {} if new.data is None else pack_content(new.data)
                files[path] = {"path": as_text(path), "live_path": as_text(work.path), "mode": f"{new.mode:o}", **data}
        owners = dict.fromkeys(owner for work in chosen.files for owner in work.owners())
        return {
            "head": chosen.survey.head,
            "agents": list(filter(chosen.takes, owners)),
            "others": [owner for owner in owners if not chosen.takes(owner)],
            "files": list(files.values()),
            "entangled": chosen.tangles(),
            "secrets": left_out,
        }

    @Route("POST", "/work/view", live=True)
    async def view(self, request: Request[BeginView]) -> TransactionReply:
        """The caller's descendants work in it, as in a transaction's. Nothing that they write there can land."""
        self._transactions.ensure_room()
        transaction = await self._lifecycle.begin(request.caller, False, _VIEW_LEASE_SECONDS, runs_command=True)
        self._transactions.make_throwaway(transaction, request.arguments.get("shares_git", False))
        try:
            survey, takes, files = await self._chosen(request)
            named = {work.path for work in files}
            shares = [work.share(takes if work.path in named else lambda _: False) for work in survey.files]
            with transaction.answering():
                await views.show_only(transaction.overlay, shares, survey.strays)
        except BaseException:
            self._transactions.end(transaction)
            raise
        return described(transaction)

    @Route("POST", "/work/fix", live=True, from_history=True)
    async def fix(self, request: Request[Fixes]) -> PlanReply:
        """Makes in the live files the changes that hooks have made in a view. Those that collide are left out."""
        plan = await self._workers.run(lambda worker: _plan_fixes(worker, request.arguments["fixes"]))
        plan.edits = [edit._replace(seen=False) for edit in plan.edits]
        return await self._reverter.carry_out(request.caller, plan, Cause.MERGE, dry_run=False)


def _plan_fixes(worker: Worker, fixes: list[Fix]) -> Plan:
    plan = Plan()
    for fix in fixes:
        path = as_bytes(fix["path"])
        live, mode = worker.present(path), git_mode(stat.S_IXUSR * fix["executable"])
        old_mode = live.mode or mode
        new_mode = with_git_mode(old_mode, mode)
        old = NOTHING if fix["old"] is None else content_of(content(fix["old"]), old_mode)
        new = NOTHING if fix["new"] is None else content_of(content(fix["new"]), new_mode)
        try:
            fixed = cherry_pick_content(old, new, live, worker.data)
        except Collision as collision:
            # The fix may only touch another's lines. The live file is then the fixed one, unfixed and edited.
            texts = [text for one in (new, old, live) if (text := worker.data(one)) and decoding.has_lines(text)]
            data = weave.without(texts[0], [(texts[1], True), (texts[2], False)]) if len(texts) == 3 else None
            if data is None:
                plan.left.append(Remark(path, f"lacks the hooks' fixes: {collision}"))
                continue
            fixed = content_of(data, new_mode)
        if fixed.digest == ABSENT:
            plan.vacated.add(path)
        else:
            plan.wanted[path] = fixed
    return plan.finish(worker)
