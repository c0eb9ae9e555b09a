"""What the scripted models do, in whichever framework: each marks one step of a plan as done."""

PLAN = "".join(f"step {number}: open\n" for number in range(1, 10))
BOTH_DONE = PLAN.replace("1: open", "1: done").replace("5: open", "5: done")
QUIET = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


class Editor:
    """It knows only what its framework hands it. `meanwhile` runs while it thinks about its first read."""

    def __init__(self, step, meanwhile=None):
        self.heard = []
        self._calls = self._script(step, meanwhile)

    def next_call(self, result):
        """A tool's name and arguments, or None at the end. `result` is that of the last call."""
        self.heard.append(result)
        return next(self._calls, None)

    def _script(self, step, meanwhile):
        yield "swg_read", {"path": "plan.md"}
        publishes = meanwhile is None  # So each framework passes both plain and nested arguments.
        if meanwhile:
            meanwhile()
        while True:
            lines = [line for line in self.heard[-1].splitlines() if line.startswith("step ")]
            text = "\n".join(lines).replace(f"{step}: open", f"{step}: done") + "\n"
            save = {"path": "plan.md", "content": text}
            yield ("swg_publish", {"files": [save]}) if publishes else ("swg_write", save)
            if "Call swg_reacquire" not in self.heard[-1]:
                return
            yield "swg_reacquire", {"path": "plan.md"}
