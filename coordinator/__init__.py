"""The protocol: versions, views, grants and the rules over them. Only the store does I/O."""
