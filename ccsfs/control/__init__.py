"""The control API: what the daemon tells of a workspace, as plain JSON data, over its socket and under `.ccsfs/`."""
