"""However a run is cut off, its folder opens, and resuming gives the rows of an unbroken run."""

import os
import random
import subprocess
import sys
import time

import pytest

import rlgauge
from tests.support import ENVS, command, finish, is_running, start, wait_until, workers_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs POSIX")]


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "suite.yaml").write_text(
        f"policies: [random, '{ENVS}:zero']\n"
        f"conditions: [{{env: '{ENVS}:Walk', grid: {{longest: [5, 9, 14]}}}}]\n"
        "metrics: cost:sum\nperturb: {action_noise: 0.1}\nout: out\n"
    )
    return tmp_path / "suite.yaml"


def unbroken(suite, episodes):
    return rlgauge.run(suite, episodes=episodes, out=None).episodes


def test_sigkill_at_twenty_random_moments(suite):
    out, chance = suite.with_name("out"), random.Random(0)
    assert command("run", suite, "--episodes", 5).code == 0
    saved, torn = 30, 0
    for round in range(1, 21):
        # Each round asks for a little more, so the moments fall on resuming, running and finishing.
        before = (out / "run.json").stat().st_mtime_ns
        process = start("run", suite, "--episodes", 40 * round, "--workers", 2 * (round % 4 == 0))
        wait_until(lambda before=before: (out / "run.json").stat().st_mtime_ns != before)
        time.sleep(chance.uniform(0, 0.35 + 0.6 * (round % 4 == 0)))
        family = workers_of(process.pid)
        process.kill()
        finish(process)
        wait_until(lambda family=family: not any(map(is_running, family)), 20)
        torn += (out / "journal.log").exists()
        rows = rlgauge.load(out).episodes.num_rows
        assert rows >= saved
        saved = rows
    assert torn > 0
    assert command("run", suite, "--episodes", 800).code == 0
    assert rlgauge.load(out).episodes.equals(unbroken(suite, 800))


@pytest.mark.parametrize("room", [1000, 12_000, 60_000], ids=["manifest", "journal", "late"])
def test_a_file_that_cannot_grow(suite, room):
    """A limit on file size makes a write stop part-way, as a full disk does, and needs no root."""
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert command("run", suite, "--episodes", 3).code == 0
    stopped = command("run", suite, "--episodes", 300, preexec_fn=limit)
    assert (stopped.code, "Traceback" in stopped.err) == (2, False)
    assert "Cannot save to" in stopped.err
    assert 18 <= rlgauge.load(suite.with_name("out")).episodes.num_rows < 1800
    assert rlgauge.run(suite, episodes=300).episodes.equals(unbroken(suite, 300))


def test_a_disk_that_is_really_full(suite, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = (
        'mount -t tmpfs -o size=64k tmpfs "$1" || exit 77; '
        '"$2" -m rlgauge run "$3" --episodes 300 --out "$1/out"; '
        'code=$?; cp -r "$1/out" "$4"; exit $code'
    )
    words = [disk, sys.executable, suite, tmp_path / "out"]
    try:  # The mount is private to a namespace of its own, and goes with it.
        done = subprocess.run(
            ["unshare", "-rm", "sh", "-c", script, "sh", *words], capture_output=True, text=True
        )
    except FileNotFoundError:
        pytest.skip("needs unshare")
    if done.returncode == 77 or done.stderr.startswith("unshare:"):
        pytest.skip("may not mount a small disk here")
    assert (done.returncode, "No space left on device" in done.stderr) == (2, True)
    assert rlgauge.load(tmp_path / "out").episodes.num_rows < 1800
    assert rlgauge.run(suite, episodes=300).episodes.equals(unbroken(suite, 300))
