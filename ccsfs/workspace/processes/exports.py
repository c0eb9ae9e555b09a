"""A shell in which CCSFS_AGENT may have been exported.

/proc shows the environment that a shell began with, so its commands have the name and its own redirections do not.
Nor can `export CCSFS_AGENT=bob; COMMAND` be told from `CCSFS_AGENT=bob COMMAND`. So the shell and the name share only
what is safe to share either way.

1. What a command has shown or reacquired, or has read after the shell was refused, the shell has seen.
2. The shell's view of such a file follows that name's later changes, until the shell runs a command without the name.
3. A file tool such as `rm` knows what the shell has written.
"""

from msgspec import Struct, field

from coordinator.rules.agents import Agent
from coordinator.rules.model import File
from coordinator.rules.view_updates import Views


class Export(Struct, eq=False):
    shell: Agent
    name: str
    _shared: set[File] = field(default_factory=set)

    def start_tool(self, tool: Agent, views: Views) -> None:
        """Rule 3."""
        for file, view in self.shell.views.items():
            if view.base and view.digest == file.version.digest:
                views.offer(tool, file, view)

    def end_command(self, command: Agent, views: Views) -> None:
        """Rules 1 and 2."""
        if self.shell.ended or command.is_scan():
            return
        for file, view in command.views.items():
            is_shown = command.shows or view.reacquired or file in self.shell.refusals
            if file in self._shared if view.base and view.in_person else is_shown:
                self._shared.add(file)
                views.offer(self.shell, file, view)
