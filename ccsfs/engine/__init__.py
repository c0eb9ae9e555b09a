"""The one commit path: check, journal, write to disk, tell."""
