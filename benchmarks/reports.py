"""The size of a report, and the memory that it takes, as a run grows."""

import sys
import tempfile
from pathlib import Path

import rlgauge
from benchmarks.harness import print_table, watched

if __name__ == "__main__":
    rows = []
    policies = {"a": "random", "b": {"source": "random", "masks": "off"}}
    conditions = [{"env": "FrozenLake-v1", "grid": {"perturb.sticky_actions": [0.1, 0.2]}}]
    with tempfile.TemporaryDirectory() as folder:
        for total in (10_000, 100_000, 1_000_000):
            suite = {"policies": policies, "conditions": conditions, "max_steps": 4}
            rlgauge.run(suite, episodes=total // 4, workers=2, out=folder)
            seconds, memory = watched("report", folder)
            size = Path(folder, "report.html").stat().st_size
            rows.append(
                [f"{total:,}", f"{size / 1e6:.2f} MB", f"{memory / 1e6:.0f} MB", f"{seconds:.1f} s"]
            )
    print_table(["Episodes", "Page", "Memory", "Time"], rows)
    sys.exit(size >= 10e6)
