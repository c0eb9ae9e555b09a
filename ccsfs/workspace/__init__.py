"""The backing folder, its inodes, the processes at work in it, file classes, git, schemas and foreign edits."""
