"""The connection to a daemon, and the Python API on top of it."""
