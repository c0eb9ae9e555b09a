"""Runs real coding agents against a scripted model, on the disk and on ccsfs, with no network but loopback.

The agents are found on PATH. Run this with the Python that has ccsfs installed.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from trials import isolation
from trials.agents import AGENTS, Agent
from trials.plays import TRIALS
from trials.stage import Stage, Stuck

_PLACES = {"disk": "Disk", "mount": "Mount", "setup": "Mount, after `setup`"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", action="append", choices=AGENTS, help="only this one (default: all on PATH)")
    parser.add_argument("--trial", action="append", choices=TRIALS, help="only this one")
    parser.add_argument("--place", action="append", choices=_PLACES, help="only there")
    arguments = parser.parse_args()
    needs = ["unshare", "ip", "git", *(tool for name in arguments.trial or TRIALS for tool in TRIALS[name].needs)]
    if missing := [tool for tool in needs if not shutil.which(tool, path=isolation.search_path())]:
        parser.error(f"{missing[0]} is not on PATH; install it")
    isolation.enter()
    programs = {AGENTS[name]: shutil.which(AGENTS[name].program) for name in arguments.agent or AGENTS}
    absent = [agent.program for agent, program in programs.items() if not program]
    if absent and (arguments.agent or len(absent) == len(programs)):
        parser.error(f"{', '.join(absent)} not on PATH; docs/internals/measurements.md says how to install the agents")
    root, failed = Path(tempfile.mkdtemp(prefix="try-agents-")), False
    print(f"| Agent | Trial | {' | '.join(_PLACES.values())} |\n|---|---|---|---|---|")
    for agent, program in programs.items():
        title = program and f"{agent.name} {_version(program, root / agent.name)}"
        for name, trial in TRIALS.items():
            if program and trial.suits(agent) and name in (arguments.trial or TRIALS):
                cells = dict.fromkeys(_PLACES, "")
                for place in (one for one in arguments.place or _PLACES if one in trial.allowed):
                    cells[place] = _run(root / f"{agent.name}-{name}-{place}", agent, program, name, place)
                    if cells[place] not in trial.allowed[place]:
                        cells[place], failed = f"**FAILED: {cells[place]}**", True
                print(f"| {title} | {name} | {' | '.join(cells.values())} |", flush=True)
    if absent:
        print(f"Not on PATH, so not tried: {', '.join(absent)}.", file=sys.stderr)
    if failed:
        print(f"The agents' output and their requests to the model are in {root}.", file=sys.stderr)
    else:
        shutil.rmtree(root)
    return int(failed)


def _version(program: str, home: Path) -> str:
    environment = isolation.environment(home)
    said = subprocess.run([program, "--version"], cwd=home, env=environment, capture_output=True, text=True).stdout
    return found[0] if (found := re.search(r"\d+\.\d+\.\d+", said)) else "(no version)"


def _run(root: Path, agent: Agent, program: str, trial: str, place: str) -> str:
    stage = Stage(root, agent, program, TRIALS[trial].files, place)
    try:
        return TRIALS[trial].play(stage)
    except (AssertionError, Stuck) as problem:
        return str(problem)
    finally:
        stage.close()
