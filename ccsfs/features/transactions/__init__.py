"""Transactions, snapshots and checkpoints: a cut of the workspace, a private overlay on it, and the commit."""
