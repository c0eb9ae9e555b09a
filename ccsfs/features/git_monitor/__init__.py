"""Git's file system monitor: tells git which paths have changed since it last asked."""
