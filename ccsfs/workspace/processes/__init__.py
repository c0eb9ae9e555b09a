"""From a request's thread to its agent."""

from ccsfs.workspace.processes.table import BOOT, Processes

__all__ = ["BOOT", "Processes"]
