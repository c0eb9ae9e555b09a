"""File tools for a model, written once: `ccsfs mcp` serves them, and `ccsfs.frameworks` hands them to frameworks."""
