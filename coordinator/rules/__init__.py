"""The rules: what is allowed, merged or refused. Nothing here does I/O or reads a clock."""
