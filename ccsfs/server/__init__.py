"""HTTP on the daemon's socket."""
