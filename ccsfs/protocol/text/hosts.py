"""The other hosts in `ccsfs status`."""

from collections.abc import Iterator

from ccsfs.base.text import age
from ccsfs.protocol.encoding import Report
from ccsfs.protocol.text.layout import counted


def lines(shared: Report, now: float) -> Iterator[str]:
    others = [
        one["host"] + " (away)" * (not one["connected"]) for one in shared["hosts"] if one["host"] != shared["host"]
    ]
    store = f" at {shared['store']}" if shared["store"] else ""
    peers = f", with {', '.join(others)}" if others else ""
    yield f"Host {shared['host']} of the workspace {shared['workspace']}{store}{peers}"
    if shared["connected"]:
        yield "Connected" + f", {counted(shared['undecided'], 'step')} on the way" * bool(shared["undecided"])
    else:
        yield f"Cut off for {age(now - shared['outage_since'])}, so shared files can only be read: {shared['outage']}"


def sections(shared: Report, now: float) -> Iterator[tuple[str, list[list[str]]]]:
    rows = [[one["path"], one["agent"], one["mode"], f"for {age(now - one['since'])}"] for one in shared["grants"]]
    yield "Grants on other hosts", rows
    yield "Too big to share, and only on this host", [[path] for path in shared["too_big"]]
