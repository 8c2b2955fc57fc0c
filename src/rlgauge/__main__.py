"""The command's process, as `rlgauge` or as `python -m rlgauge`."""

import sys

from rlgauge.core.startup import preload


def start() -> int:
    """Runs the command, and returns its exit code."""
    preload("rlgauge.cli.app")
    from rlgauge.cli.app import main

    return main()


if __name__ == "__main__":
    sys.exit(start())
