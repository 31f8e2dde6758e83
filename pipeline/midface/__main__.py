"""`python -m midface` is the `midface` command."""

import sys

from midface.cli.app import main

sys.exit(main())
