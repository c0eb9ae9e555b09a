"""The program that the keeper becomes at a restart. Earlier releases run it by this name."""

import sys

from ccsfs.base.errors import UserError
from ccsfs.base.text import say
from ccsfs.daemon import upgrade
from ccsfs.daemon.holdings import Holdings
from ccsfs.daemon.keeper import Keeper
from ccsfs.daemon.log import Log
from ccsfs.daemon.serve import hosting_for, prepare


def main() -> int:
    if sys.argv[1] == upgrade.TRIAL:
        hosting_for(Holdings.from_json(sys.stdin.buffer.read()).options)
        return 0
    holdings = upgrade.take_holdings(int(sys.argv[1]))
    log = Log(holdings.state_folder, foreground=holdings.foreground)
    log.take_stderr()
    try:
        hosting_for(holdings.options)
        prepare(holdings.options, holdings.backing)
        Keeper(holdings, log, None).run()
    except UserError as problem:
        say(str(problem))
        return problem.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
