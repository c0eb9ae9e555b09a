"""A model's reply in the four protocols that the agents speak."""

import itertools
import json
from typing import Any, NamedTuple

Event = dict[str, Any]
_numbers = itertools.count(1)


class Call(NamedTuple):
    tool: str
    arguments: dict[str, Any] | str  # Text for a free-form tool.
    namespace: str | None = None


Reply = Call | list[Call] | str
Items = dict[int, Call | str]  # By numbers that are never used again.


def encode(path: str, request: Event, reply: Reply) -> tuple[str, list[str]]:
    """The content type, and the body in the pieces that a model would take its time over."""
    items = {next(_numbers): item for item in (reply if isinstance(reply, list) else [reply])}
    if "count" in path.lower():
        return "application/json", [json.dumps({"input_tokens": 1, "totalTokens": 1})]
    if "generatecontent" in path.lower():
        whole, events = _gemini(items)
    elif "/messages" in path:
        whole, events = _messages(items)
    elif "/responses" in path:
        whole, events = _responses(items)
    else:
        whole, events = _chat(items)
    if not request.get("stream") and "stream" not in path:
        return "application/json", [json.dumps(whole)]
    named = ((f"event: {event['type']}\n" if "type" in event else "", json.dumps(event)) for event in events)
    pieces = [f"{name}data: {data}\n\n" for name, data in named]
    return "text/event-stream", [*pieces, "data: [DONE]\n\n"] if "/chat/" in path else ["".join(pieces)]


def _gemini(items: Items) -> tuple[Event, list[Event]]:
    parts = [
        {"text": item} if isinstance(item, str) else {"functionCall": {"name": item.tool, "args": item.arguments}}
        for item in items.values()
    ]
    whole = {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    }
    return whole, [whole]


def _messages(items: Items) -> tuple[Event, list[Event]]:
    blocks, events = [], []
    for index, (number, item) in enumerate(items.items()):
        if isinstance(item, str):
            block, empty, stop = {"type": "text", "text": item}, {"text": ""}, "end_turn"
            delta = {"type": "text_delta", "text": item}
        else:
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": item.tool, "input": item.arguments}
            empty, stop = {"input": {}}, "tool_use"
            delta = {"type": "input_json_delta", "partial_json": json.dumps(item.arguments)}
        blocks.append(block)
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "scripted", "usage": usage}
    return head | {"content": blocks, "stop_reason": stop}, [
        {"type": "message_start", "message": head | {"content": []}},
        *events,
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(items: Items) -> tuple[Event, list[Event]]:
    def output(number: int, item: Call | str) -> Event:
        if isinstance(item, str):
            return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": item}]}
        call = {"call_id": f"call_{number}", "name": item.tool, "namespace": item.namespace}
        if isinstance(item.arguments, str):
            return call | {"type": "custom_tool_call", "input": item.arguments}
        return call | {"type": "function_call", "arguments": json.dumps(item.arguments)}

    whole = {"id": f"resp_{min(items)}", "output": [output(*pair) for pair in items.items()]}
    return whole, [
        {"type": "response.created", "response": {"id": whole["id"]}},
        *({"type": "response.output_item.done", "item": item} for item in whole["output"]),
        {"type": "response.completed", "response": whole},
    ]


def _chat(items: Items) -> tuple[Event, list[Event]]:
    message: Event = {"role": "assistant"}
    for index, (number, item) in enumerate(items.items()):
        if isinstance(item, str):
            message["content"], stop = item, "stop"
        else:
            function, stop = {"name": item.tool, "arguments": json.dumps(item.arguments)}, "tool_calls"
            call = {"index": index, "id": f"call_{number}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    head = {"id": f"chat_{number}", "created": 0, "model": "scripted", "usage": usage}
    deltas = [{"content": line} for line in message.get("content", "").splitlines(keepends=True)] or [message]
    chunks = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": stop}]
    whole = head | {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": stop}]}
    return whole, [head | {"object": "chat.completion.chunk", "choices": [{"index": 0} | one]} for one in chunks]
