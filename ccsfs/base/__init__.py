"""What every layer may use: paths, durations, errors, options and system calls."""

TYPE_CHECKING = False
"""For the modules of the commands that agents run at every step: `typing` would take a tenth of their time."""
