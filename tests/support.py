"""What many tests do."""

import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import psutil
import pytest

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples" / "acrobot" / "ppo.zip"
ENVS = ROOT / "tests" / "envs.py"
needs_gymnasium_1 = pytest.mark.skipif(
    gymnasium.__version__.startswith("0."), reason="it uses what Gymnasium 1.0 added"
)


def column(results, name):
    return results.episodes[name].to_pylist()


def codes(results):
    return {warning.code for warning in results.warnings}


def message(results, code):
    return next(warning.message for warning in results.warnings if warning.code == code)


def context(seed):
    """Of an episode that has nothing but its seed and number."""
    return SimpleNamespace(seed=seed, episode=seed, may_mask=False)


def players(**values):
    """Policies for Lottery by their names, which can resume."""
    return {name: f"{ENVS}:plays(value={value!r})" for name, value in values.items()}


def zero(observation):
    return 0


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not strict JSON")

        return json.loads(self.out, parse_constant=refuse)


def start(*arguments, **settings):
    """Starts the real command in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-m", "rlgauge", *map(str, arguments)],
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **settings},
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=180)
    finally:
        process.kill()
    return Outcome(process.returncode, out, err)


def command(*arguments, **settings):
    return finish(start(*arguments, **settings))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def workers_of(pid=None):
    """The live descendants of a process, other than Python's own helpers."""

    def is_worker(child):
        try:
            words = " ".join(child.cmdline())
            return is_running(child) and not re.search("resource_tracker|forkserver", words)
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_worker, psutil.Process(pid).children(recursive=True)))
