import os
import signal
import sys

import pytest

import rlgauge
from tests.support import ENVS, command, finish, is_running, start, wait_until, workers_of

pytestmark = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
SLOW = f"{ENVS}:PaysSeed(length=2, pause=0.01)"


def has_rows(folder):
    return (folder / "journal.log").exists() and rlgauge.load(folder).episodes.num_rows


@pytest.mark.parametrize(
    ("number", "workers"), [(signal.SIGINT, 0), (signal.SIGINT, 2), (signal.SIGTERM, 2)]
)
@pytest.mark.slow
def test_a_signal_saves_exits_130_and_leaves_no_process(tmp_path, number, workers):
    arguments = "run", "random", "--env", SLOW, "--workers", workers, "--out", tmp_path, "--json"
    process = start(*arguments, "--episodes", 100_000, start_new_session=True)
    saved = wait_until(lambda: has_rows(tmp_path))
    family = workers_of(process.pid)
    assert len(family) == workers
    os.killpg(process.pid, number)  # As a terminal does.
    run = finish(process)
    assert (run.code, "Traceback" in run.err) == (130, False)
    assert run.json["summary"][0]["incomplete"]
    assert not any(map(is_running, family))
    assert not (tmp_path / "journal.log").exists()
    assert rlgauge.load(tmp_path).episodes.num_rows >= saved
    assert command(*arguments, "--episodes", 30).json["summary"][0]["episodes"] == 30


@pytest.mark.parametrize("how", ["hang", *["spin"] * (sys.platform == "linux")])
@pytest.mark.slow
def test_workers_end_when_the_parent_is_killed_even_in_the_middle_of_a_step(tmp_path, how):
    env = f"{ENVS}:Faulty(how='{how}', bad=(1, 2), once='{tmp_path}')"
    process = start("run", "random", "--env", env, "--seeds", 1, 2, "--workers", 2)
    wait_until(lambda: len(list(tmp_path.glob("*.done"))) == 2)
    family = workers_of(process.pid)
    assert len(family) == 2
    process.kill()
    wait_until(lambda: not any(map(is_running, family)), 10)
    finish(process)
