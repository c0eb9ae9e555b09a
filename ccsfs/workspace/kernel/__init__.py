"""What the kernel caches of the mount, and keeping that fresh."""
