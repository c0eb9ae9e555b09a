"""Questions to git, asked without going through the mount."""

from ccsfs.workspace.git.questions import Git
from ccsfs.workspace.git.repository import Repository

__all__ = ["Git", "Repository"]
