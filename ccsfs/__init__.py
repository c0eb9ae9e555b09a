"""A FUSE filesystem that refuses stale writes: everything that touches Linux or a person."""
