"""The parts of scripts/check-specs."""
