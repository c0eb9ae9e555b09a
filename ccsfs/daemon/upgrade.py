"""The keeper replaces its own code by an exec, which keeps its process id, its daemon and its descriptors."""

import os
import signal
import subprocess
from typing import NoReturn

from ccsfs.base.linux import syscalls
from ccsfs.daemon.holdings import Holdings
from ccsfs.daemon.serve import ENDING_SIGNALS
from ccsfs.workspace.own_code import underneath

_ENTRY = "ccsfs.daemon.keep_on"
TRIAL = "trial"
"""In place of the descriptor: only load the code, and read the holdings from stdin."""
_TRIAL_SECONDS = 60


def replace_keeper(holdings: Holdings, python: str) -> NoReturn:
    """Raises `OSError` if that Python cannot run the daemon. The holdings go in a file: they may have a password."""
    options = holdings.options
    python = underneath(python, (options.mountpoint, options.folder), holdings.backing)
    command = [python, "-P", "-m", _ENTRY, TRIAL]
    try:
        trial = subprocess.run(
            command, input=holdings.to_json(), capture_output=True, timeout=_TRIAL_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"it did not load within {_TRIAL_SECONDS} s") from None
    if trial.returncode:
        raise OSError(os.fsdecode(trial.stderr).strip().rpartition("\n")[2])
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)  # Until the new code has its handlers.
    with open(syscalls.memory_file("ccsfs"), "wb", buffering=0) as file:
        file.write(holdings.to_json())
        descriptors = [file.fileno(), *holdings.descriptors()]
        for fd in descriptors:
            os.set_inheritable(fd, True)
        try:
            os.execv(python, [python, "-P", "-m", _ENTRY, str(file.fileno()), options.mountpoint])
        finally:
            for fd in descriptors:
                os.set_inheritable(fd, False)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING_SIGNALS)


def take_holdings(fd: int) -> Holdings:
    with open(fd, "rb") as file:
        file.seek(0)
        holdings = Holdings.from_json(file.read())
    for one in holdings.descriptors():
        os.set_inheritable(one, False)
    return holdings
