"""`ccsfs send`: a message is checked, and then committed, alone or with the transaction that it is sent in."""

import contextlib
import json
import secrets
import time
from http import HTTPStatus
from typing import Final

from msgspec import Struct

from ccsfs.base import pacing
from ccsfs.base.options import name_fault
from ccsfs.base.text import listed
from ccsfs.engine import explain
from ccsfs.engine.batch import MessageEdit, Publisher
from ccsfs.features import requests
from ccsfs.features.inbox.messages import message_row, stored
from ccsfs.features.requests import Problem, Request, Route
from ccsfs.features.transactions.registry import Transaction, Transactions
from ccsfs.protocol.inbox import Send, SendReply
from ccsfs.workspace.classes import Classifier
from ccsfs.workspace.schemas.checks import SchemaChecks
from ccsfs.workspace.settings import SETTINGS_FILE, LiveSettings, schema_path
from coordinator.rules import scopes
from coordinator.rules.addresses import Address
from coordinator.rules.agents import Agent
from coordinator.rules.model import ABSENT, Act, Cause, File, Reason
from coordinator.state import messages
from coordinator.state.coordinator import Coordinator
from coordinator.state.inboxes import Inbox
from coordinator.store.interface import StoreError

MOST_BYTES: Final = 1 << 20
_NAMES_SHOWN: Final = 12


def transaction_of(transactions: Transactions, caller: Agent, session: str | None) -> Transaction | None:
    """The one that the request names, or that its caller runs in. It is open."""
    if session is not None:
        return transactions.named(session)
    if transaction := transactions.of(caller):
        transaction.ensure_open()
    return transaction


class Sending(Struct, eq=False):
    _settings: LiveSettings
    _coordinator: Coordinator
    _classes: Classifier
    _schemas: SchemaChecks
    _publisher: Publisher
    _transactions: Transactions

    @Route("POST", "/send")
    async def send(self, request: Request[Send]) -> SendReply:
        caller, asked, body = request.caller, request.arguments, _body(request.arguments)
        identity = messages.new_id(time.time(), secrets.token_bytes(6))
        address = Address(asked.get("conversation", identity), asked["type"], asked["to"], identity)
        if fault := name_fault(address.receiver):
            raise Problem(f"the receiver's name {fault}; give the name of an agent.")
        if (transaction := transaction_of(self._transactions, caller, asked.get("session"))) and transaction.read_only:
            sentence = "a read-only transaction sends nothing; send it outside, or in one that can write."
            raise Problem(sentence, HTTPStatus.FORBIDDEN, reason="read only")
        self._classes.changed(SETTINGS_FILE)
        if objection := self._objection_to_route(caller, address.receiver):
            raise self._rejection(caller, address, body, Reason.OUT_OF_SCOPE, objection)
        if objection := await self._objection(address, body, transaction):
            raise self._rejection(caller, address, body, Reason.INVALID, objection)
        sender = caller.name or Inbox.of(caller, self._coordinator.agents).owner.label
        message = message_row(
            address, sender, time.time(), caller.spec.digest.hex() if caller.spec else None, json.loads(body)
        )
        try:
            edit = MessageEdit(address, ABSENT, stored(message), reason=asked.get("why") or None)
        except ValueError:
            raise self._rejection(
                caller, address, body, Reason.INVALID, "its body holds a number that is too large"
            ) from None
        if transaction is None:
            published = await self._publisher.publish(caller, [], Cause.API, messages=[edit])
            return {"message": message, "commit": published.commit}
        transaction.ensure_open()
        transaction.messages[address] = edit
        return {"message": message, "commit": None}

    def _objection_to_route(self, caller: Agent, receiver: str) -> str | None:
        """As with write scopes, every name that the sender runs under must allow it."""
        rules = self._settings.current.agents
        for name in scopes.names_of(caller):
            if (rule := rules.get(name)) and not rule.may_send_to(receiver):
                receivers = f"only to {listed(rule.sends_to, _NAMES_SHOWN)}" if rule.sends_to else "to nobody"
                return f"{name} may send {receivers}, by `sends_to` in ccsfs.toml"
        return None

    async def _objection(self, address: Address, body: bytes, transaction: Transaction | None) -> str | None:
        types = self._settings.current.message_types
        if (rule := types.get(address.type)) is None:
            return f"that type is not under [messages] in ccsfs.toml, which has {listed(types, _NAMES_SHOWN) or 'none'}"
        if len(body) > MOST_BYTES:
            return f"its body is larger than the limit of {MOST_BYTES >> 20} MiB, so it belongs in a file"
        if objection := await self._schemas.validator.judge(schema_path(rule.schema), body):
            return f"its body {objection}"
        if not rule.earlier or await self._has_had(address.conversation, rule.earlier, transaction):
            return None
        is_new = address.conversation == address.id
        lack = "it names no conversation" if is_new else f"the conversation {address.conversation} has had none"
        return f"{' or '.join(rule.earlier)} must come before it, and {lack}"

    async def _has_had(self, conversation: str, types: tuple[str, ...], transaction: Transaction | None) -> bool:
        own = transaction.messages if transaction else ()
        if any(address.conversation == conversation and address.type in types for address in own):
            return True

        def ask() -> bool:
            with self._coordinator.store.history() as history:
                return any(messages.was_sent(history, conversation, kind) for kind in types)

        return await pacing.in_thread(ask)

    def _rejection(self, caller: Agent, address: Address, body: bytes, reason: Reason, objection: str) -> Problem:
        """It is recorded like any refusal, with the body as its draft."""
        coordinator, now = self._coordinator, time.time()
        refusal = coordinator.refuse(caller, File(address.path), Act.CREATE, reason, now)
        refusal.detail = objection
        with contextlib.suppress(StoreError):
            coordinator.store_refusal(refusal, body if len(body) <= MOST_BYTES else None)
        message = f"{explain.what_happened(refusal, now)} {explain.next_step(refusal)}"
        return Problem(message, HTTPStatus.CONFLICT, reason=reason.value)


def _body(asked: Send) -> bytes:
    if len(asked.keys() & {"content", "text", "base64"}) != 1:
        raise Problem("the body is missing or given twice; give a JSON value as `content`, or its JSON as `text`.")
    return json.dumps(asked["content"]).encode() if "content" in asked else requests.content(asked)
