"""Lets `python -m rlgauge` stand for the command."""

from rlgauge.cli.app import main

if __name__ == "__main__":
    raise SystemExit(main())
