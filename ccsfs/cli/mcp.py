"""Serves guarded file tools to an MCP client, on stdin and stdout.

The root is DIR, else $SWG_ROOT, else $CCSFS_PROJECT, else this folder. The first two get mounted out of sight if
they are not mounted.
"""

import argparse
import os
import sys

from ccsfs import cli
from ccsfs.base.errors import UserError, refuse_empty_path, refuse_missing_path

OTHER_NAME = "stale-write-guard-fs"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", nargs="?", help="the folder that the tools may not leave")
    parser.add_argument("--commands", action="store_true", help="also offer the tools for diff, undo, try and commit")


def run(arguments: argparse.Namespace) -> int:
    try:
        from ccsfs.agents.tools import server
    except ImportError as problem:
        raise UserError(f"the MCP SDK 2 is missing ({problem.name}); run `pip install 'ccsfs[mcp]'`.") from None
    from ccsfs.agents.tools.root import Root
    from ccsfs.agents.tools.toolbox import EVERYTHING, Toolbox

    refuse_empty_path(arguments.folder)
    refuse_missing_path(arguments.folder)
    is_other = os.path.basename(sys.argv[0]) == OTHER_NAME
    named = arguments.folder or os.environ.get("SWG_ROOT")
    project = os.environ.get("CCSFS_PROJECT", "")  # A host that does not fill it in starts the server there.
    root = Root(named or (project if os.path.isdir(project) else "."), None, may_mount=bool(named) or is_other)
    managed = [glob.strip() for glob in os.environ.get("SWG_MANAGED", "").split(",") if glob.strip()]
    os.chdir("/")  # Or the server would keep the mount busy.
    toolbox = Toolbox(root, for_host=True, managed=managed or EVERYTHING)
    server.serve(OTHER_NAME if is_other else "ccsfs", toolbox, runs_programs=arguments.commands)
    return 0


def main() -> int:
    """The command `stale-write-guard-fs`."""
    return cli.main(["mcp", *sys.argv[1:]])
