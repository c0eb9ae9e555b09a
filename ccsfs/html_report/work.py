"""Each owner's uncommitted work as the daemon has found it, with the report's limits on its diffs."""

from ccsfs.html_report.excerpts import Excerpts
from ccsfs.protocol.encoding import Report, as_bytes
from ccsfs.protocol.work import FileChange, OverviewReply


def work(overview: OverviewReply, excerpts: Excerpts | None) -> Report:
    def shown(file: FileChange) -> Report:
        facts = {key: value for key, value in file.items() if key not in ("hunks", "missing")}
        if excerpts is None:
            return facts
        diff = excerpts.hunks(as_bytes(file["hunks"])) if "hunks" in file else {"missing": file["missing"]}
        return facts | {"diff": diff}

    owners = [
        {
            **owner,
            "files": list(map(shown, owner["files"])),
            "turns": [{**turn, "files": list(map(shown, turn["files"]))} for turn in owner["turns"]],
        }
        for owner in overview["owners"]
    ]
    return {"head": overview["head"], "owners": owners}
