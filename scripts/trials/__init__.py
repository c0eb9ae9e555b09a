"""Trials of real coding agents, which `scripts/try-agents` runs."""
