"""What hooks and tool servers tell the daemon."""
