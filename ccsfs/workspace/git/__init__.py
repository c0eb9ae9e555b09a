"""Questions to git, asked without going through the mount."""

from ccsfs.workspace.git.queries import AUTOSTASHES, Git
from ccsfs.workspace.git.repository import Repository

__all__ = ["AUTOSTASHES", "Git", "Repository"]
