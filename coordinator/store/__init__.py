"""Where the state is stored: the interface, and its SQLite and PostgreSQL forms."""
