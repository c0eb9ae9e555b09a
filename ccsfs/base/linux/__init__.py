"""System calls and /proc, as far as the standard library lacks them."""
