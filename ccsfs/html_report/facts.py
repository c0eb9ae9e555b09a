"""From the store to the report's facts."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from ccsfs.base.errors import UserError
from ccsfs.html_report import figures
from ccsfs.html_report.excerpts import Excerpts
from ccsfs.html_report.lineage import LineageGraph
from ccsfs.html_report.run import Run, Scope
from ccsfs.html_report.timeline import timeline
from ccsfs.html_report.work import work
from ccsfs.protocol.encoding import Report, as_text
from ccsfs.protocol.work import OverviewReply
from coordinator.store.formats import FORMAT


def gather(database: str, scope: Scope, with_content: bool, overview: OverviewReply | None = None) -> Report:
    try:
        with closing(sqlite3.connect(f"{Path(database).as_uri()}?mode=ro", uri=True, isolation_level=None)) as db:
            db.execute("BEGIN")
            if db.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
                raise UserError("the workspace is mounted by another release of ccsfs; unmount it, and mount it again.")
            return _facts(Run(db, scope), Excerpts(db) if with_content else None, overview)
    except sqlite3.Error as problem:
        raise UserError(f"{database} cannot be read ({problem}); run `ccsfs doctor`.") from None


def _facts(run: Run, excerpts: Excerpts | None, overview: OverviewReply | None) -> Report:
    lineage = LineageGraph(run)
    contended = figures.contended(run)
    totals, counted = figures.figures(run)
    of_lineage, outputs = lineage.figures()
    return {
        "path": as_text(run.path),
        "since": run.since or None,
        "now": time.time(),
        "cut": run.is_cut,
        "content": excerpts is not None,
        "figures": totals | {"contended_files": len(contended)} | of_lineage,
        "agents": figures.agents(run),
        "contended": contended[: figures.MOST_CONTENDED],
        "work": overview and work(overview, excerpts),
        "turns": [
            {"turn": one.number, "agent": one.agent, "time": one.time, "prompt": excerpts and one.prompt}
            for one in run.turns.all
        ],
        "events": timeline(run, lineage, counted | outputs, excerpts),
        "lineage": lineage.graph(),
    }
