"""`ccsfs status` and `ccsfs why`."""
