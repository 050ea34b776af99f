"""The command line. Nothing costly is imported until the arguments have been accepted."""

from probcdm.cli.running import main

__all__ = ["main"]
