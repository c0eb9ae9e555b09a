"""Questions to git, asked without going through the mount."""

from ccsfs.git.questions import Git
from ccsfs.git.repository import Repository

__all__ = ["Git", "Repository"]
