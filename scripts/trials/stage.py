"""A project on the disk or on a mount, and the agents that run in it."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import time
from pathlib import Path

from trials import isolation
from trials.agents import Agent, Aider
from trials.model import Model, task
from trials.wires import Reply

_PATIENCE_SECONDS = 240


class Stuck(Exception):
    """The agent has ended, or does not come back to its model."""


class Part:
    """One conversation of a running agent, stopped where the model is to speak."""

    def __init__(self, name: str, model: Model, process: subprocess.Popen[bytes]) -> None:
        self.name, self.model, self.process = name, model, process
        self._conversation = model.conversations[name]

    def say(self, reply: Reply) -> None:
        self._conversation.replies.put(reply)

    def listen(self) -> str:
        """What is new in the agent's next request."""
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < give_up_at:
            with contextlib.suppress(queue.Empty):
                return self._conversation.news(self._conversation.requests.get(timeout=0.1))
        raise Stuck(f"{self.name} has {'hung' if self.process.returncode is None else 'ended'}")

    def do(self, reply: Reply) -> str:
        self.say(reply)
        return self.listen()

    def end(self) -> None:
        """The model has its last word, and the agent ends by itself."""
        self.say("Done.")
        try:
            self.process.wait(_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise Stuck(f"{self.name} does not end") from None

    def child(self, name: str) -> "Part":
        return Part(name, self.model, self.process)


class Stage:
    def __init__(self, root: Path, agent: Agent, program: str, files: dict[str, str], place: str) -> None:
        """`place` is "disk", "mount", or "setup" for a mount after `ccsfs setup`."""
        self.root, self.agent, self.project, self.place = root, agent, root / "project", place
        self._program = program
        self._parts: list[Part] = []
        self._environment = isolation.environment(root / "home")
        self.project.mkdir()
        for name, text in files.items():
            (self.project / name).write_text(text)
        if place == "setup":
            self.run("ccsfs", "setup", agent.name, str(self.project))
        self.run("sh", "-c", "git init -q -b main && git add . && git commit -qm start")
        self._disk = os.open(self.project, os.O_PATH)
        if place != "disk":
            self.run("ccsfs", "mount", str(self.project))

    def run(self, *command: str, cwd: Path | None = None) -> str:
        return subprocess.check_output(command, cwd=cwd or self.project, env=self._environment, text=True)

    def text(self, name: str) -> str:
        """From under the mount, or the agents would inherit this process's view."""
        return Path(f"/proc/self/fd/{self._disk}/{name}").read_text()

    def refusals(self) -> list[dict[str, object]]:
        return json.loads(self.run("ccsfs", "status", "--json"))["refusals"]

    def start(self, name: str, resumes: bool = False) -> Part:
        home = self.root / name
        environment = isolation.environment(home)
        model = Model(self.agent.is_turn, self.root / f"{name}.requests")
        arguments, variables = self.agent.launch(home, self.project, model.url, task(name))
        chats = isinstance(self.agent, Aider)
        with (self.root / f"{name}.output").open("a") as output:
            process = subprocess.Popen(
                [self._program, *(self.agent.resuming(arguments) if resumes else arguments)],
                cwd=self.project,
                env=environment | variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        with process.stdin:  # Aider waits for its user after each reply, and this one always asks for more.
            process.stdin.write(f"{task(name)}\n".encode() * 20 if chats else b"")
        self._parts.append(Part(name, model, process))
        return self._parts[-1]

    def close(self) -> None:
        for part in self._parts:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(part.process.pid, signal.SIGKILL)
            part.process.wait()
            part.model.shutdown()
            part.model.server_close()
        if self.place != "disk":
            self.run("ccsfs", "unmount", str(self.project), cwd=self.root)
        os.close(self._disk)
