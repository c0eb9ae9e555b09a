"""The store in one SQLite file, with its redo log and its upkeep."""
