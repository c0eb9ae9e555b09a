"""Claims and gates."""
