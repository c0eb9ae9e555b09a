"""`ccsfs setup`: additions to an agent's settings that can be taken out again, byte for byte, with no record kept."""
