"""Prints the lowest release of each dependency that pyproject.toml allows, for `pip install`."""

import re
from pathlib import Path

text = (Path(__file__).parents[1] / "pyproject.toml").read_text()
block = text.partition("\ndependencies = [")[2].partition("\n]")[0]
lowest = dict(reversed(re.findall(r'^  "([\w.-]+)>=([\d.]+)', block, re.MULTILINE)))
print(*(f"{name}=={version}" for name, version in lowest.items()))
