"""Replies as text, for the commands and the files under `.ccsfs/`. Pure, and quick to import."""
