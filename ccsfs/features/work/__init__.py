"""Each agent's uncommitted work: `commit`, `try`, `blame`, `diff --agent` and the top of `status`."""
