"""The quick tier: it takes few seeds, and a test fails that asks for a mount, a database server or a browser."""

import contextlib
import os
import subprocess
from unittest import mock

import pytest

FOLDERS = "unit", "engine"
_CALLS = "harness.Workspace.__init__", "database.Database.__init__", "pyfuse3.init"
_COMMAND_WORDS = {"mount", "fusermount3", "chromium", "chromium-browser", "google-chrome"}


def seeds(count, quick):
    """Parameters for a random test. `scripts/test --quick` runs the first `quick`, and a full run all of them."""
    return [pytest.param(seed, marks=pytest.mark.slow if seed >= quick else ()) for seed in range(count)]


def _refuse(*_, **__):
    pytest.fail("tests/unit and tests/engine use no mount, database server or browser; move this test elsewhere")


@contextlib.contextmanager
def restricted():
    start = subprocess.Popen.__init__

    def checked_start(process, args, *more, **settings):
        words = os.fsdecode(args).split() if isinstance(args, str | bytes | os.PathLike) else args
        if _COMMAND_WORDS & {os.path.basename(os.fsdecode(word)) for word in words}:
            _refuse()
        start(process, args, *more, **settings)

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(subprocess.Popen, "__init__", checked_start))
        for call in _CALLS:
            patches.enter_context(mock.patch(call, _refuse))
        yield
