"""The benchmark behind `scripts/bench`. It drives ccsfs as a user does."""

import subprocess
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent.parent


class Failure(Exception):
    """The run cannot give honest figures."""


def call(*command, **settings) -> str:
    """The output of a command that must succeed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", **settings)
    if done.returncode:
        said = (done.stderr or done.stdout).strip()[-2000:]
        raise Failure(f"`{' '.join(words)[:200]}` ended with {done.returncode}: {said}")
    return done.stdout
