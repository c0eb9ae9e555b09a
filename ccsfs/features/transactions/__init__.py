"""Transactions, snapshots and checkpoints: a cut of the workspace, a private view on top of it, and the commit."""
