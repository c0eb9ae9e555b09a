"""Where the tests find the files of the repository."""

from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
CHECKOUT = SUPPORT.parents[1]
