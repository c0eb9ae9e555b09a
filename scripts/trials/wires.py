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


Reply = Call | str


def encode(path: str, request: Event, reply: Reply) -> tuple[str, str]:
    """The content type and the body."""
    number = next(_numbers)
    if "count" in path.lower():
        return "application/json", json.dumps({"input_tokens": 1, "totalTokens": 1})
    if "generatecontent" in path.lower():
        whole, events = _gemini(reply)
    elif "/messages" in path:
        whole, events = _messages(reply, number)
    elif "/responses" in path:
        whole, events = _responses(reply, number)
    else:
        whole, events = _chat(reply, number)
    if not request.get("stream") and "stream" not in path:
        return "application/json", json.dumps(whole)
    named = ((f"event: {event['type']}\n" if "type" in event else "", json.dumps(event)) for event in events)
    end = "data: [DONE]\n\n" if "/chat/" in path else ""
    return "text/event-stream", "".join(f"{name}data: {data}\n\n" for name, data in named) + end


def _gemini(reply: Reply) -> tuple[Event, list[Event]]:
    part = {"text": reply} if isinstance(reply, str) else {"functionCall": {"name": reply.tool, "args": reply.arguments}}
    whole = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    }
    return whole, [whole]


def _messages(reply: Reply, number: int) -> tuple[Event, list[Event]]:
    if isinstance(reply, str):
        block, empty, stop = {"type": "text", "text": reply}, {"text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": reply}
    else:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": reply.tool, "input": reply.arguments}
        empty, stop = {"input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "scripted", "usage": usage}
    return head | {"content": [block], "stop_reason": stop}, [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(reply: Reply, number: int) -> tuple[Event, list[Event]]:
    if isinstance(reply, str):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
    else:
        item = {"call_id": f"call_{number}", "name": reply.tool, "namespace": reply.namespace}
        if isinstance(reply.arguments, str):
            item |= {"type": "custom_tool_call", "input": reply.arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(reply.arguments)}
    whole = {"id": f"resp_{number}", "output": [item]}
    return whole, [
        {"type": "response.created", "response": {"id": whole["id"]}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": whole},
    ]


def _chat(reply: Reply, number: int) -> tuple[Event, list[Event]]:
    if isinstance(reply, str):
        message, stop = {"role": "assistant", "content": reply}, "stop"
    else:
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
        message, stop = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    head = {"id": f"chat_{number}", "created": 0, "model": "scripted", "usage": usage}
    return head | {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": stop}]}, [
        head | {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": message, "finish_reason": stop}]}
    ]
