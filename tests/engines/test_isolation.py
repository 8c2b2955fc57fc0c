import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

import rlgauge
from tests import envs
from tests.support import ENVS, EXAMPLE, column, command, zero


class CountsResets(envs.Count):
    """Pays its lifetime count of resets."""

    def __init__(self):
        super().__init__(1)
        self.resets = self.closings = 0

    def begin(self):
        self.resets += 1

    def pay(self, action):
        return self.resets

    def close(self):
        self.closings += 1


@pytest.mark.parametrize("policy", ["random", zero])
def test_state_does_not_survive_into_the_next_episode(policy):
    assert rlgauge.evaluate(policy, CountsResets, episodes=3, lanes=1).returns.tolist() == [1, 1, 1]


def test_instances_are_reused_on_request():
    results = rlgauge.evaluate("random", CountsResets, episodes=3, lanes=1, reuse_envs=True)
    assert results.returns.tolist() == [1, 2, 3]


@pytest.mark.parametrize("reuse", [False, True])
def test_every_instance_that_was_made_is_closed_once(reuse):
    made = []
    rlgauge.evaluate(
        "random", lambda: made.append(CountsResets()) or made[-1], lanes=7, reuse_envs=reuse
    )
    assert {env.closings for env in made} == {1}


@pytest.mark.parametrize("form", [lambda env: env, lambda env: lambda: gym.Wrapper(env)])
def test_the_users_instance_is_used_as_it_is_and_left_open(form):
    env = CountsResets()
    results = rlgauge.evaluate("random", form(env), episodes=3, lanes=8)
    assert (results.returns.tolist(), env.closings) == ([1, 2, 3], 0)
    assert results.summary[0].reproducibility == "unverified"
    with pytest.raises(rlgauge.InputError, match="workers cannot share"):
        rlgauge.evaluate("random", form(env), workers=2)
    assert len(rlgauge.evaluate("random", form(env), episodes=3, workers="auto").returns) == 3


@pytest.mark.parametrize("source", ["python", "numpy", "torch"])
def test_an_environment_that_draws_from_a_global_generator_is_still_reproducible(source):
    def run(seeds, lanes):
        return rlgauge.evaluate(
            "random", lambda: envs.Global(source), seeds=seeds, lanes=lanes
        ).returns

    first = run(range(9), 4)
    assert len(set(first)) == 9
    assert run(range(9), 1).tolist() == first.tolist()
    assert run(range(8, 2, -1), 9).tolist() == first[:2:-1].tolist()


def test_reseeding_a_global_generator_counts_as_drawing_from_it():
    class Reseeds(envs.Count):
        def begin(self):
            np.random.seed(self.seed)

        def pay(self, action):
            return np.random.random()

    expected = [sum(np.random.RandomState(seed).random(3).tolist()) for seed in range(4)]
    assert rlgauge.evaluate("random", Reseeds, seeds=range(4), lanes=4).returns.tolist() == expected


def test_torch_is_seeded_even_if_an_episode_is_the_first_to_import_it(tmp_path):
    (tmp_path / "late.py").write_text(
        "def policy(_):\n    import torch\n    return torch.rand(()).item()\n"
    )
    arguments = "run", "late.py:policy", "--env", f"{ENVS}:PaysAction", "--episodes", 3, "--json"
    means = [
        command(*arguments, "--workers", n, cwd=tmp_path).json["summary"][0]["mean"] for n in (0, 1)
    ]
    assert means[0] == means[1]


def test_spaces_that_an_environment_samples_are_seeded_by_the_episode():
    alone, together = (
        rlgauge.evaluate("random", envs.Sampler, episodes=6, lanes=n) for n in (1, 6)
    )
    assert alone.episodes.equals(together.episodes)
    assert len(set(alone.returns)) == 6


def test_a_function_that_samples_its_envs_action_space_repeats_and_leaves_it_alone():
    env = gym.make("Pendulum-v1")
    space = env.action_space
    state = space.np_random.bit_generator.state
    runs = [rlgauge.evaluate(lambda _: env.action_space.sample(), env, episodes=2) for _ in "ab"]
    assert runs[0].episodes.equals(runs[1].episodes)
    assert env.action_space is space
    assert space.np_random.bit_generator.state == state


def test_a_function_that_draws_globally_is_seeded_by_the_episode():
    def run(seeds):
        return rlgauge.evaluate(
            lambda _: random.random() + np.random.random(), envs.PaysAction, seeds=seeds
        )

    assert run([1, 2, 3]).returns.tolist() == run([3, 2, 1]).returns.tolist()[::-1]
    assert len(set(run([1, 2, 3]).returns)) == 3


def test_memory_does_not_leak_between_episodes():
    class PlaysItsStepCount:
        def reset(self):
            self.count = 0

        def __call__(self, observation):
            self.count += 1
            return self.count

    results = rlgauge.evaluate(
        PlaysItsStepCount(), lambda: envs.PaysAction(2, 3), seeds=[0, 1], lanes=2
    )
    assert results.returns.tolist() == [3, 6]


def fail():
    with pytest.raises(rlgauge.EpisodeError):
        rlgauge.evaluate(zero, envs.Faulty, seeds=[3])


@pytest.mark.parametrize(
    "run",
    [
        lambda: rlgauge.evaluate(EXAMPLE, "Acrobot-v1", episodes=2, actions="sampled"),
        lambda: rlgauge.evaluate("random", lambda: envs.Global("python"), episodes=2),
        lambda: rlgauge.evaluate(zero, lambda: envs.Global("torch"), episodes=2),
        lambda: rlgauge.evaluate(zero, envs.Global, episodes=2, workers=1),
        fail,
    ],
)
def test_the_callers_random_state_and_threads_are_untouched(run):
    def draws():
        return random.gauss(), np.random.normal(), torch.rand(()).item()

    def seed():
        random.seed(1), np.random.seed(2), torch.manual_seed(3)
        draws()  # Normal draws come in pairs, so half of one is now waiting.

    seed()
    expected = draws()
    threads = torch.get_num_threads()
    try:
        with threadpool_limits(2):
            torch.set_num_threads(2)
            pools = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
            seed()
            run()
            assert draws() == expected
            assert torch.get_num_threads() == 2
            assert (
                pools.items()
                <= {p["filepath"]: p["num_threads"] for p in threadpool_info()}.items()
            )
            inside = rlgauge.evaluate(
                lambda _: torch.get_num_threads(), envs.PaysAction, episodes=1
            )
            assert column(inside, "episode_return") == [1]
    finally:
        torch.set_num_threads(threads)
