"""This daemon as one host of a workspace that PostgreSQL holds. Only a mount with `--store` imports it."""
