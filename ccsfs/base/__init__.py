"""What every layer may use: paths, durations, errors, options and system calls."""
