"""`ccsfs hook`: from what an agent tells its hooks to `POST /hook`, and back. It runs at every tool call."""
