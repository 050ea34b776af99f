"""Runs the command line as ``python -m probcdm``."""

import sys

from probcdm.cli import main

if __name__ == "__main__":
    sys.exit(main())
