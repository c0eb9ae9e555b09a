"""Reads the journal, and plans the commits that take things back. All of it runs in a worker thread."""
