"""Sending and receiving, for a workspace and for a transaction."""

import json

from ccsfs.client.api.channel import Channel
from ccsfs.client.api.values import Inbox, Message, Notice


async def send(channel: Channel, content: object, **arguments: object) -> Message:
    body = json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return Message(**(await channel.ask("POST", "/send", arguments | {"text": body}))["message"])


async def inbox(channel: Channel, peek: bool, **arguments: object) -> Inbox:
    answer = await channel.ask("GET" if peek else "POST", "/inbox", arguments)
    notices = tuple(
        Notice(
            path=channel.shown(one["path"]),
            **{key: one[key] for key in ("version", "event", "agent", "time", "seen_version")},
            other_path=one["other_path"] and channel.shown(one["other_path"]),
            diff=one["diff"],
        )
        for one in answer["notices"]
    )
    messages = tuple(Message(**one) for one in answer["messages"])
    return Inbox(notices, answer["more"], tuple(answer["refusals"]), answer["text"], messages, answer["more_messages"])
