"""The command's first workers are forked, and must not differ from those that are started anew."""

import json
import os
import subprocess
import sys

import pytest

import rlgauge
from tests.support import ENVS, EXAMPLE, ROOT, column, command

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="forks")]

SCRIPT = """
import json, os, signal, sys, threading
from rlgauge.executors.processes import ProcessExecutor

def look(workspace):
    import numpy, psutil, random, threadpoolctl
    me = psutil.Process()
    yield {
        "is_forked": me.cmdline() == me.parent().cmdline(),
        "threads": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        "variable": os.environ["OMP_NUM_THREADS"],
        "obeys_sigterm": signal.getsignal(signal.SIGTERM) == signal.SIG_DFL,
        "draws": [numpy.random.random(), random.random()],
    }

exec(sys.argv[1])
signal.signal(signal.SIGTERM, signal.default_int_handler)
executor = ProcessExecutor(2, None, ["numpy.random"])
executor.start_early(2)
processes = [worker.process for worker in executor._workers]
for ticket in (0, 1):
    executor.submit(ticket, look)
events = []
while len(events) < 4:
    events += executor.poll()
executor.close()
print(json.dumps({
    "workers": [event.value for event in events if hasattr(event, "value")],
    "codes": [process.exitcode for process in processes],
    "variables": [os.environ.get(name) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")],
}))
"""


@pytest.mark.parametrize(
    ("before", "is_forked"),
    [
        ("", True),
        ("import numpy", False),
        ("threading.Thread(target=threading.Event().wait, daemon=True).start()", False),
    ],
    ids=["fresh", "after-numpy", "with-a-thread"],
)
def test_only_a_fresh_process_forks_and_its_workers_are_like_any_others(before, is_forked):
    variables = {k: v for k, v in os.environ.items() if k != "MKL_NUM_THREADS"}
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, before],
        env=variables | {"OMP_NUM_THREADS": "2"},
        cwd=ROOT,
        timeout=120,
    )
    seen = json.loads(output)
    draws = [draw for worker in seen["workers"] for draw in worker.pop("draws")]
    assert len(set(draws)) == 4
    expected = {"is_forked": is_forked, "threads": [1], "variable": "1", "obeys_sigterm": True}
    assert seen["workers"] == [expected] * 2
    assert seen["codes"] == [0, 0]  # They ended by themselves.
    assert seen["variables"] == ["2", None]


def test_the_command_forks_before_it_loads_the_users_code(tmp_path):
    (tmp_path / "looks.py").write_text(
        "import psutil\n"
        "from tests.envs import Count\n"
        "LOADED_IN = psutil.Process().pid\n"
        "class Looks(Count):\n"
        "    def pay(self, action):\n"
        "        me = psutil.Process()\n"
        "        return float(me.cmdline() == me.parent().cmdline() and me.pid == LOADED_IN)\n"
    )
    env = f"{tmp_path}/looks.py:Looks"
    run = command("run", "random", "--env", env, "--workers", 2, "--json", cwd=ROOT)
    assert run.json["summary"][0]["min"] == 3


def test_forked_workers_give_the_same_rows(tmp_path):
    flags = "--actions", "sampled", "--episodes", 20, "--workers", 2, "--out", tmp_path
    assert command("run", EXAMPLE, "--env", "Acrobot-v1", *flags).code == 0
    alone = rlgauge.evaluate(EXAMPLE, "Acrobot-v1", actions="sampled", episodes=20)
    assert column(rlgauge.load(tmp_path), "fingerprint") == column(alone, "fingerprint")


def test_a_forked_worker_that_dies_is_replaced(tmp_path):
    flags = "--seeds", 1, 2, 3, 4, "--workers", 2, "--out", tmp_path
    assert command("run", "random", "--env", f"{ENVS}:Faulty(how='kill')", *flags).code == 1
    assert column(rlgauge.load(tmp_path), "status") == ["ok", "ok", "failed", "ok"]
