"""`python -m ulna`."""

import sys

from ulna.cli import main

sys.exit(main())
