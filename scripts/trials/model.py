"""A model on loopback that says what a trial tells it to. A request waits until the trial has its next move."""

import contextlib
import json
import queue
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from trials import wires
from trials.wires import Event, Reply

_SECONDS_A_LINE = 0.25
_PART = re.compile(r"You play the part of (\w+)\.")


def task(part: str) -> str:
    """The prompt by which the model knows a conversation."""
    return f"You play the part of {part}. Work on the plan."


class Conversation:
    def __init__(self) -> None:
        self.requests: queue.Queue[Event] = queue.Queue()
        self.replies: queue.Queue[Reply] = queue.Queue()
        self._heard: Counter[str] = Counter()

    def news(self, request: Event) -> str:
        """The text in this request that the one before did not have."""
        texts = Counter(_texts({key: value for key, value in request.items() if key != "tools"}))
        new, self._heard = texts - self._heard, texts
        return "\n".join(new)


class Model(ThreadingHTTPServer):
    def __init__(self, is_turn: Callable[[Event], bool], log: Path) -> None:
        """Requests that are no turn of a conversation ask for a title or the like."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.conversations: dict[str, Conversation] = defaultdict(Conversation)
        self._is_turn, self._log = is_turn, log
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply_to(self, path: str, request: Event) -> Reply:
        with self._log.open("a") as log:
            print(json.dumps({"path": path, "request": request}), file=log)
        parts = [part for text in _texts(request, _is_from_user) for part in _PART.findall(text)]
        if not parts or "count" in path.lower() or not self._is_turn(request):
            return "Plan"
        conversation = self.conversations[parts[-1]]
        conversation.requests.put(request)
        return conversation.replies.get()


class _Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kind, pieces = wires.encode(self.path, request, self.server.reply_to(self.path, request))
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len("".join(pieces))))
            self.end_headers()
            for number, piece in enumerate(pieces):
                time.sleep(_SECONDS_A_LINE if number else 0)
                self.wfile.write(piece.encode())

    def log_message(self, *arguments: object) -> None:
        pass


def _is_from_user(item: Event) -> bool:
    return item.get("role") not in ("assistant", "model") and item.get("type") != "function_call"


def _texts(value: Any, wanted: Callable[[Event], bool] = bool) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, wanted)
    elif isinstance(value, dict) and wanted(value):
        yield from _texts(list(value.values()), wanted)
