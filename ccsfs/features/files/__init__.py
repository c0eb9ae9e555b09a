"""Reading, writing, reacquiring and merging files on the socket."""
