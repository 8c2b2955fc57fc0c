"""`evaluate` inside other programs' threads and processes."""

import multiprocessing
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rlgauge
from tests import envs
from tests.support import ENVS, zero


class Slow(envs.Global):
    def draw(self):
        time.sleep(0.0002)  # So that the threads take turns within an episode.
        return random.random() + np.random.random()


@pytest.mark.parametrize("workers", [(0, 0, 0), pytest.param((0, 1, 0), marks=pytest.mark.slow)])
def test_threads_that_evaluate_at_once_get_their_own_rows(workers):
    def returns(seed, workers=0):
        settings = {"episodes": 30, "seed": seed, "workers": workers}
        return rlgauge.evaluate(zero, f"{__file__}:Slow", **settings).returns.tolist()

    expected = [returns(seed) for seed in range(3)]
    before = random.getstate()
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(returns, range(3), workers)) == expected
    assert random.getstate() == before


def _put_returns(queue):
    results = rlgauge.evaluate("random", f"{ENVS}:PaysSeed", seeds=[4, 5], workers=2)
    queue.put((results.returns.tolist(), multiprocessing.current_process().daemon))


@pytest.mark.slow
def test_a_daemon_process_can_have_workers():
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_put_returns, args=(queue := context.Queue(),), daemon=True)
    process.start()
    assert queue.get(timeout=120) == ([4, 5], True)
    process.join()


def floats(observation):
    import jax
    import torch

    precision = jax.config.jax_default_matmul_precision == "highest"
    sizes = jax.numpy.ones(1).dtype.itemsize, torch.ones(1).element_size()
    return np.array([100 * precision + 10 * sizes[0] + sizes[1]], float)


@pytest.mark.slow
def test_a_worker_has_the_callers_numerical_settings():
    import jax
    import torch

    def score():
        settings = {"env_kwargs": {"noise": 0}, "episodes": 1, "workers": 1}
        return rlgauge.evaluate(f"{__file__}:floats", envs.Lottery, **settings).returns[0]

    assert score() == 44
    torch.set_default_dtype(torch.float64)
    try:
        with jax.enable_x64(), jax.default_matmul_precision("highest"):
            assert score() == 188
    finally:
        torch.set_default_dtype(torch.float32)
