"""`ccsfs send`: a message is checked, and then committed, alone or with the transaction that it is sent in."""

import contextlib
import json
import secrets
import time
from http import HTTPStatus
from typing import Final

from ccsfs.base import pacing
from ccsfs.base.options import name_fault
from ccsfs.base.text import printable
from ccsfs.engine import explain
from ccsfs.engine.batch import Edit
from ccsfs.features.guard import Guard
from ccsfs.features.inbox.messages import envelope, sealed
from ccsfs.features.requests import Problem
from ccsfs.features.transactions.registry import Transaction
from ccsfs.features.unconverted import Request
from ccsfs.protocol.encoding import Report
from ccsfs.workspace.settings import SETTINGS_FILE, schema_path
from coordinator.rules import scopes
from coordinator.rules.model import ABSENT, Act, Cause, File, Reason
from coordinator.state import messages
from coordinator.state.inboxes import Inbox
from coordinator.state.messages import Address
from coordinator.store.interface import StoreError

MOST_BYTES: Final = 1 << 20
_NAME_BYTES: Final = 200
_NAMES_SHOWN: Final = 12


def transaction_of(request: Request) -> Transaction | None:
    """The one that the request names, or that its caller runs in. It is open."""
    if "session" in request.arguments:
        return request.guard.transactions.named(request.text("session"))
    transaction = request.guard.transactions.of(request.caller)
    if transaction:
        transaction.ensure_open()
    return transaction


async def send(request: Request) -> Report:
    guard, caller, body, why = request.guard, request.caller, _body(request), request.why()
    identity = messages.new_id(time.time(), secrets.token_bytes(6))
    address = Address(_name(request, "conversation", identity), _name(request, "type"), _name(request, "to"), identity)
    if fault := name_fault(address.receiver):
        raise Problem(f"the receiver's name {fault}; give the name of an agent.")
    if (transaction := transaction_of(request)) and transaction.read_only:
        message = "a read-only transaction sends nothing; send it outside, or in one that can write."
        raise Problem(message, HTTPStatus.FORBIDDEN, reason="read only")
    guard.classes.changed(SETTINGS_FILE)
    if objection := _objection_to_route(request, address.receiver):
        raise _rejection(request, address, body, Reason.OUT_OF_SCOPE, objection)
    if objection := await _objection(guard, address, body, transaction):
        raise _rejection(request, address, body, Reason.INVALID, objection)
    sender = caller.name or Inbox.of(caller, guard.coordinator.agents).owner.label
    letter = envelope(address, sender, time.time(), caller.spec.digest.hex() if caller.spec else None, json.loads(body))
    try:
        edit = Edit(address.path, ABSENT, sealed(letter), seen=False, reason=why)
    except ValueError:
        raise _rejection(request, address, body, Reason.INVALID, "its body holds a number that is too large") from None
    if transaction is None:
        return {"message": letter, "commit": (await guard.publisher.publish(caller, [edit], Cause.API)).commit}
    transaction.ensure_open()
    transaction.extra[edit.path] = edit
    return {"message": letter, "commit": None}


def _body(request: Request) -> bytes:
    if len(request.arguments.keys() & {"content", "text", "base64"}) != 1:
        raise Problem("the body is missing or given twice; give a JSON value as `content`, or its JSON as `text`.")
    return json.dumps(request.arguments["content"]).encode() if "content" in request.arguments else request.content()


def _name(request: Request, argument: str, default: str | None = None) -> str:
    name = request.text(argument, default)
    if not name.strip() or printable(name) != name or len(name.encode(errors="replace")) > _NAME_BYTES:
        raise Problem(f"`{argument}` is empty, too long or not printable; give up to {_NAME_BYTES} bytes of text.")
    return name


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)


def _objection_to_route(request: Request, receiver: str) -> str | None:
    """As with write scopes, every name that the sender runs under must allow it."""
    rules = request.guard.settings.current.agents
    for name in scopes.names_of(request.caller):
        if (rule := rules.get(name)) and not rule.may_send_to(receiver):
            receivers = f"only to {_listed(list(rule.sends_to))}" if rule.sends_to else "to nobody"
            return f"{name} may send {receivers}, by `sends_to` in ccsfs.toml"
    return None


async def _objection(guard: Guard, address: Address, body: bytes, transaction: Transaction | None) -> str | None:
    types = guard.settings.current.message_types
    if (rule := types.get(address.type)) is None:
        return f"that type is not under [messages] in ccsfs.toml, which has {_listed([*types]) or 'none'}"
    if len(body) > MOST_BYTES:
        return f"its body is larger than the limit of {MOST_BYTES >> 20} MiB, so it belongs in a file"
    if objection := await guard.schemas.validator.judge(schema_path(rule.schema), body):
        return f"its body {objection}"
    if not rule.earlier or await _has_had(guard, address.conversation, rule.earlier, transaction):
        return None
    is_new = address.conversation == address.id
    lack = "it names no conversation" if is_new else f"the conversation {address.conversation} has had none"
    return f"{' or '.join(rule.earlier)} must come before it, and {lack}"


async def _has_had(guard: Guard, conversation: str, types: tuple[str, ...], transaction: Transaction | None) -> bool:
    own = (Address.of(path) for path in transaction.extra if messages.is_message(path)) if transaction else ()
    if any(address.conversation == conversation and address.type in types for address in own):
        return True

    def ask() -> bool:
        with guard.coordinator.store.history() as history:
            return any(messages.was_sent(history, conversation, kind) for kind in types)

    return await pacing.in_thread(ask)


def _rejection(request: Request, address: Address, body: bytes, reason: Reason, objection: str) -> Problem:
    """It is recorded like any refusal, with the body as its draft."""
    coordinator, now = request.guard.coordinator, time.time()
    refusal = coordinator.refuse(request.caller, File(address.path), Act.CREATE, reason, now)
    refusal.detail = objection
    with contextlib.suppress(StoreError):
        coordinator.store_refusal(refusal, body if len(body) <= MOST_BYTES else None)
    message = f"{explain.what_happened(refusal, now)} {explain.next_step(refusal)}"
    return Problem(message, HTTPStatus.CONFLICT, reason=reason.value)
