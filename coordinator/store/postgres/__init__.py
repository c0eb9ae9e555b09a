"""One workspace on several hosts: PostgreSQL orders the commits, and each host's SQLite store follows."""
