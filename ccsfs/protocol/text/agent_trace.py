"""`ccsfs blame` as a record of Agent Trace 0.1.0 (https://github.com/cursor/agent-trace)."""

import uuid
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING
from urllib.parse import quote

from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.work import PERSON, runs

if TYPE_CHECKING:
    from ccsfs.protocol.work import BlameReply


def record(report: "BlameReply") -> Report:
    """It has no `vcs`, which would say that the lines are numbered as in that revision."""
    numbers: dict[tuple[str, str], list[int]] = {}
    for line in report["lines"]:
        if agent := line["agent"]:
            kinds = {_kind(owner) for owner in (agent, *line["on_top_of"])}
            numbers.setdefault((agent, "mixed" if len(kinds) > 1 else kinds.pop()), []).append(line["line"])
    conversations = [
        {
            "url": f"ccsfs:agent/{quote(agent, safe='')}",
            "contributor": {"type": kind},
            "ranges": [{"start_line": first, "end_line": last} for first, last in runs(lines)],
        }
        for (agent, kind), lines in numbers.items()
    ]
    return {
        "version": "0.1.0",
        "id": str(uuid.uuid4()),
        "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
        "tool": {"name": "ccsfs", "version": version("ccsfs")},
        "files": [{"path": report["repository_path"], "conversations": conversations}],
        "metadata": {"ccsfs": {"head": report["head"]}},
    }


def _kind(owner: str) -> str:
    return {PERSON: "human", "foreign": "unknown"}.get(owner, "ai")
