"""`python -m ccsfs` is the `ccsfs` command."""

import sys

from ccsfs.cli import main

sys.exit(main())
