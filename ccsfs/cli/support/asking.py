"""Questions to the person at the terminal."""

import os
import sys


def is_possible() -> bool:
    return os.isatty(0) and os.isatty(1)


def confirms(question: str, by_default: bool) -> bool:
    """The end of the input is a no."""
    print(f"{question} [{'Y/n' if by_default else 'y/N'}] ", end="", flush=True)
    answer = sys.stdin.readline()
    return answer.strip().lower() in ("y", "yes") or (by_default and answer.isspace())
