"""One workspace's state: its files, contents, journal and provenance."""
