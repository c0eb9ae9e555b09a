"""The requests about history."""
