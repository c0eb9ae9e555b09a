"""The adapter between pyfuse3 and the trees that a mount shows."""
