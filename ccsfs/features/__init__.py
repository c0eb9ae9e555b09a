"""What users can ask of the daemon. Each feature has its own routes."""
