"""The requests about transactions, snapshots and checkpoints."""
