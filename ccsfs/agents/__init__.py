"""What coding agents use: hooks, their setup, the MCP server and file tools."""
