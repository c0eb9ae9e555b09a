"""`ccsfs report`: a whole run as facts, and as one page.

All of it runs in the command's own process, on a read-only snapshot of the store, so that the daemon has no part in it.
"""
