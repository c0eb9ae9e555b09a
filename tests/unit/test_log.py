"""The daemon's log file."""

import logging
import stat

from ccsfs.base import state_paths
from ccsfs.daemon import log


def test_the_log_is_bounded_private_and_one_line_to_an_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)
    handler = log.Log(str(tmp_path), foreground=False)
    for _ in range(70):
        handler.handle(logging.makeLogRecord({"msg": "a\nb" + "." * 100_000}))
    handler.close()
    assert sorted(path.name for path in tmp_path.iterdir()) == [state_paths.LOG, f"{state_paths.LOG}.1"]
    for path in tmp_path.iterdir():
        assert path.stat().st_size <= 2 << 20 and stat.S_IMODE(path.stat().st_mode) == 0o600
        assert all(r"a\nb" in line for line in path.read_text().splitlines())
