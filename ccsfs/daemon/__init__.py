"""The life of a mount: the checks before it, the daemon's start, and its end."""
