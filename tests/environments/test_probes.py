"""Environments that break an engine's assumptions get the right rows, or a refusal."""

import functools
import itertools
import random
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import rlgauge
from rlgauge.environments.construction import EnvSettings, open_task
from rlgauge.environments.probes import probe
from tests import envs
from tests.support import codes, column, message, needs_gymnasium_1, zero


def habits(results):
    return {code for code in codes(results) if code.startswith("env-")}


class Goals(envs.Count):
    """Ignores its seed, as Meta-World does. It shows its goal, and pays it at its one step."""

    def __init__(self, source="generator", noise=0.0, is_hidden=False):
        super().__init__(1)
        self.source, self.noise, self.is_hidden, self.turn = source, noise, is_hidden, -1
        self.parts = SimpleNamespace(python=random.Random(7), legacy=np.random.RandomState(7))
        self.rng = np.random.default_rng(7)

    def begin(self):
        self.turn += 1
        self.goal = {
            "generator": lambda: self.rng.integers(50),
            "python": lambda: self.parts.python.randrange(50),
            "legacy": lambda: self.parts.legacy.randint(50),
            "rota": lambda: self.turn % 4,
            "long rota": lambda: self.turn % 25,
        }[self.source]()

    def observe(self):
        return np.float32([0 if self.is_hidden else self.goal])

    def pay(self, action):
        return self.goal + (self.noise and self.noise * self.rng.normal())


def goals_in_a_plain_loop(count, **kwargs):
    env = Goals(**kwargs)
    return [(env.reset(), env.goal)[1] for _ in range(count)]


@pytest.mark.parametrize("is_hidden", [False, True])
@pytest.mark.parametrize("source", ["generator", "python", "legacy", "rota", "long rota"])
def test_episode_k_gets_the_kth_start(source, is_hidden):
    kwargs = {"source": source, "is_hidden": is_hidden}
    results = rlgauge.evaluate("random", Goals, env_kwargs=kwargs, episodes=30)
    assert results.returns.tolist() == goals_in_a_plain_loop(30, **kwargs)
    assert "so episode k gets its k-th start" in message(results, "env-ignores-seed")


@pytest.mark.slow
def test_those_starts_depend_on_neither_workers_nor_resuming_nor_shards(tmp_path):
    def run(**options):
        settings = {"env_kwargs": {"noise": 0.01}, "episodes": 20, **options}
        return rlgauge.evaluate("random", f"{__file__}:Goals", **settings)

    whole = run().returns.tolist()
    assert np.round(whole).tolist() == goals_in_a_plain_loop(20)
    assert run(workers=2).returns.tolist() == whole
    run(episodes=7, out=tmp_path / "run")
    assert run(out=tmp_path / "run").returns.tolist() == whole
    shards = [tmp_path / "a", tmp_path / "b"]
    for part, folder in enumerate(shards):
        run(shard=f"{part}/2", out=folder)
    assert rlgauge.merge(shards, out=tmp_path / "all").returns.tolist() == whole
    assert rlgauge.replay(tmp_path / "run", episode=13, trust=True).matches


@needs_gymnasium_1
def test_so_it_is_beside_a_seeded_part_with_reuse_and_in_a_vector():
    class Mixed(Goals):
        def observe(self):
            return np.float32([self.goal + self.np_random.normal()])

    expected, rota = [0, 1, 2, 3] * 3, functools.partial(Mixed, "rota")
    for env, options in [
        (rota, {}),
        (rota, {"reuse_envs": True}),
        (lambda: gym.vector.SyncVectorEnv([rota] * 4), {}),
    ]:
        assert rlgauge.evaluate("random", env, episodes=12, **options).returns.tolist() == expected


def test_such_starts_have_no_fresh_ones_to_confirm_on():
    with pytest.raises(rlgauge.InputError, match="starts go in turn"):
        rlgauge.evaluate(["random", zero], Goals, confirm=10)


def test_check_and_a_gate_see_it():
    assert "env-ignores-seed" in codes(rlgauge.check("random", Goals))
    first, *later = goals_in_a_plain_loop(100)
    assert first > 40 > np.mean(later)
    assert not rlgauge.evaluate("random", Goals, min_mean=40).passed


def test_a_generator_that_only_the_steps_draw_from_gets_a_stream_for_each_episode():
    class Bandit(envs.Count):
        def __init__(self):
            super().__init__(40)
            self.rng = np.random.default_rng(0)

        def pay(self, action):
            return self.rng.normal() if self.steps == 40 else 0.0

    first, again = (rlgauge.evaluate("random", Bandit, episodes=400, lanes=n) for n in (1, 50))
    assert first.returns.std() == pytest.approx(1, abs=0.1)
    assert first.returns.tolist() == again.returns.tolist()


def test_one_that_its_reset_seeds_is_left_alone():
    class Fixed(envs.Count):
        def __init__(self):
            super().__init__(1)
            self.rng = random.Random()

        def begin(self):
            self.rng.seed(5)

        def pay(self, action):
            return self.rng.random()

    assert set(rlgauge.evaluate("random", Fixed, episodes=5).returns) == {random.Random(5).random()}


def test_a_constructor_that_seeds_the_global_generator():
    class Seeding(envs.Count):
        def __init__(self):
            super().__init__(1)
            np.random.seed(0)

        def pay(self, action):
            return np.random.normal()

    for policy in ("random", zero):
        assert rlgauge.evaluate(policy, Seeding, episodes=400).returns.std() == pytest.approx(
            1, abs=0.1
        )


def test_one_that_takes_only_its_first_seed_needs_nothing():
    class Once(envs.Count):
        rng = None

        def begin(self):
            self.rng = self.rng or np.random.default_rng(self.seed)
            self.start = self.rng.random()

        def observe(self):
            return np.float32([self.start])

        def pay(self, action):
            return self.start * (self.steps == 1)

    results = rlgauge.evaluate("random", Once, seeds=[1, 2])
    assert results.returns.tolist() == [np.random.default_rng(seed).random() for seed in (1, 2)]
    assert not habits(results)


def test_one_that_no_seed_reaches_is_marked_so():
    class Unseeded(Goals):
        def __init__(self):
            super().__init__()
            self.rng = np.random.default_rng()

    results = rlgauge.evaluate("random", Unseeded, episodes=50)
    assert len(set(results.returns)) > 10
    assert results.summary[0].reproducibility == "not reproducible"


class Market(envs.Count):
    """Each episode goes on at the day on which the last one ended."""

    day = 0

    def observe(self):
        return np.float32([self.day])

    def step(self, action):
        self.day += 1
        return super().step(action)

    def pay(self, action):
        return self.day


def test_starts_that_depend_on_the_steps_before_are_refused_and_lose_nothing(tmp_path):
    rlgauge.evaluate("random", "CartPole-v1", episodes=2, out=tmp_path)
    seen = "8 seeds gave 1 start. On one instance, 8 episodes gave 8.*give one instance"
    with pytest.raises(rlgauge.InputError, match=seen):
        rlgauge.evaluate("random", Market, out=tmp_path, replace=True)
    assert len(rlgauge.load(tmp_path).episodes) == 2
    assert rlgauge.evaluate("random", Market(), episodes=3).returns.tolist() == [6, 15, 24]


WORLD = {"x": 0}


class SharesAGlobal(envs.Count):
    def begin(self):
        WORLD["x"] = 0

    def pay(self, action):
        WORLD["x"] += 1
        return WORLD["x"]


class SharesADefault(envs.Count):
    """Its body shows only at its last step, long after any probe has ended."""

    def __init__(self, body=np.zeros(1)):  # noqa: B008
        super().__init__(50)
        self.body = body

    def begin(self):
        self.body[:] = 0

    def pay(self, action):
        self.body += 1
        return self.body[0] * (self.steps == 50)


class SharesItsClass(envs.Count):
    goal = 0.0

    def __init__(self):
        super().__init__(50)

    def begin(self):
        type(self).goal = float(self.seed)

    def pay(self, action):
        return (self.goal == self.seed) * (self.steps == 50)


@pytest.mark.parametrize(
    ("env", "expected"), [(SharesAGlobal, 6), (SharesADefault, 50), (SharesItsClass, 1)]
)
def test_instances_that_disturb_each_other_run_one_at_a_time(env, expected):
    results = rlgauge.evaluate("random", env, episodes=20, lanes=10)
    assert set(results.returns) == {expected}
    assert "disturbed each other" in message(results, "env-shares-state")
    assert "env-shares-state" in codes(rlgauge.check("random", env))


def test_a_shared_log_or_count_is_no_disturbance():
    class Logging(envs.Walk):
        made, seeds = 0, []

        def reset(self, *, seed=None, options=None):
            type(self).made += 1
            self.seeds.append(seed)
            return super().reset(seed=seed)

    assert not habits(rlgauge.evaluate("random", Logging, episodes=3))


@pytest.mark.parametrize("reuse", [False, True])
def test_a_simulator_that_allows_one_instance_gets_one(reuse):
    class Exclusive(envs.Count):
        is_taken = False

        def __init__(self, length):
            if Exclusive.is_taken:
                raise RuntimeError("the simulation context exists")
            super().__init__(length)
            Exclusive.is_taken = True

        def close(self):
            Exclusive.is_taken = False

    suite = {"policies": ["random"], "conditions": [{"env": Exclusive, "grid": {"length": [2, 5]}}]}
    results = rlgauge.run(suite, episodes=6, reuse_envs=reuse)
    assert column(results, "episode_return") == [2] * 6 + [5] * 6
    assert "the simulation context exists" in message(results, "env-shares-state")
    assert not Exclusive.is_taken


class Configured(envs.Count):
    def __init__(self, config):
        if isinstance(config, dict):
            super().__init__(config["task"].pop("length", 100))
        elif isinstance(config, SimpleNamespace):
            config.length *= 5
            super().__init__(config.length)
        else:
            super().__init__(next(config))


@pytest.mark.parametrize(
    "make",
    [lambda: {"task": {"length": 5}}, lambda: SimpleNamespace(length=1), lambda: iter([5, 9])],
    ids=["popped", "changed", "consumed"],
)
def test_a_constructor_that_changes_its_arguments_gets_copies(make):
    for bound in (False, True):
        config = make()
        env = functools.partial(Configured, config=config) if bound else Configured
        kwargs = {} if bound else {"config": config}
        results = rlgauge.evaluate("random", env, env_kwargs=kwargs, episodes=4)
        assert results.returns.tolist() == [5] * 4
        assert "its argument config" in message(results, "env-changes-arguments")
        assert Configured(config).length == 5  # The caller's own is as it was.


def test_a_closures_dict_gets_its_keys_back_and_its_counter_goes_on():
    config, ports = {"task": {"length": 5}}, itertools.count()
    used = []

    def make():
        used.append(next(ports))
        return Configured(config)

    assert rlgauge.evaluate("random", make, episodes=4).returns.tolist() == [5] * 4
    assert config == {"task": {"length": 5}}
    assert len(set(used)) == len(used) > 4


def test_a_generator_is_no_argument():
    with pytest.raises(rlgauge.InputError, match="config is a generator"):
        rlgauge.evaluate("random", Configured, env_kwargs={"config": (n for n in (5, 9))})


def test_a_reset_option_that_is_never_read_is_refused():
    with pytest.raises(rlgauge.InputError, match="never looks at the reset option 'x_int'"):
        rlgauge.evaluate("random", "Pendulum-v1", reset_options={"x_int": 0.1})
    with pytest.raises(rlgauge.InputError, match="never looks at the reset option 'level'"):
        rlgauge.evaluate("random", envs.Walk, reset_options={"level": 2})


@pytest.mark.slow
@pytest.mark.parametrize("how", ["exit", "spin"])
def test_a_probe_that_crashes_or_hangs_ends_only_a_worker(how):
    settings = {"episodes": 1, "workers": 1, "timeout": 1, "on_error": "record"}
    results = rlgauge.evaluate(zero, envs.Faulty, env_kwargs={"how": how, "bad": None}, **settings)
    assert results.failed == 1


@pytest.mark.parametrize("offset", range(4))
@pytest.mark.slow
def test_what_box2d_keeps_through_a_reset_is_no_sequence_of_starts(monkeypatch, offset):
    monkeypatch.setattr(probe, "PROBE_SEED", probe.PROBE_SEED + 5 * offset)
    task, *_ = open_task("BipedalWalker-v3", {}, EnvSettings())
    assert not probe.Probe(task, steps=60)().starts_in_turn


class PaysAtTheEnd(envs.Count):
    """Shows only its step and some seeded noise, and pays `value` at its tenth step."""

    resets = -1

    def __init__(self):
        super().__init__(10)

    def begin(self):
        self.resets += 1
        self.noise = self.np_random.random()

    def observe(self):
        return np.float32([self.steps + self.noise])

    def pay(self, action):
        return self.value() * (self.steps == 10)


class HiddenGoal(PaysAtTheEnd):
    def begin(self):
        super().begin()
        self.goal = self.resets % 4

    def value(self):
        return self.goal


class TenTrialsEach(HiddenGoal):
    def begin(self):
        super().begin()
        self.goal = self.resets // 10 % 2


class ShortList(HiddenGoal):
    def begin(self):
        super().begin()
        self.goal = self.noise = [3, 1, 4, 1, 5][self.resets]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (HiddenGoal, [0, 1, 2, 3] * 3),
        (TenTrialsEach, [0] * 10 + [1] * 2),
        (ShortList, [3, 1, 4, 1, 5]),
    ],
)
def test_goals_that_are_hidden_slow_or_few_go_in_turn_too(env, expected):
    results = rlgauge.evaluate("random", env, episodes=len(expected))
    assert (results.returns.tolist(), habits(results)) == (expected, {"env-ignores-seed"})


def test_so_do_the_physics_of_a_real_environment():
    class Poles(gym.Wrapper):
        def __init__(self):
            super().__init__(gym.make("CartPole-v1"))
            self.lengths = itertools.cycle([0.1, 0.5, 2.0])

        def reset(self, **keywords):
            self.unwrapped.length = next(self.lengths)
            return self.env.reset(**keywords)

    env, expected = Poles(), []
    for seed in range(6):
        env.reset(seed=seed)
        expected.append(next(step for step in itertools.count(1) if env.step(0)[2]))
    assert rlgauge.evaluate(envs.zero, Poles, seeds=range(6)).returns.tolist() == expected


SCORES = {}


class CountsInItsClass(PaysAtTheEnd):
    def begin(self):
        super().begin()
        CountsInItsClass.score = 0

    def pay(self, action):
        CountsInItsClass.score += 1
        return CountsInItsClass.score * (self.steps == 10)


class CountsInItsModule(PaysAtTheEnd):
    def begin(self):
        super().begin()
        SCORES["latest"] = 0

    def pay(self, action):
        SCORES["latest"] += 1
        return SCORES["latest"] * (self.steps == 10)


@pytest.mark.parametrize("env", [CountsInItsClass, CountsInItsModule])
def test_shared_state_is_found_before_it_shows_in_a_reward(env):
    results = rlgauge.evaluate("random", env, episodes=20)
    assert (set(results.returns), habits(results)) == ({10}, {"env-shares-state"})


def test_a_few_unseeded_states_are_not_taken_for_seeded_ones_by_chance():
    class Unseeded(envs.Count):
        def observe(self):
            return np.float32([0 if self.steps else random.SystemRandom().randrange(4)])

    for _ in range(10):
        results = rlgauge.evaluate("random", Unseeded, episodes=2)
        assert (results.summary[0].reproducibility, habits(results)) == ("not reproducible", set())


class Doubles(envs.Count):
    def __init__(self, config):
        config["length"] *= 2
        super().__init__(config["length"])


def test_a_setting_that_a_lambda_passes_on_is_copied_too():
    config = {"length": 2}
    results = rlgauge.evaluate("random", lambda: Doubles(config), episodes=3)
    assert (results.returns.tolist(), config) == ([4] * 3, {"length": 2})


def test_so_are_a_wrappers_keys_and_a_list_that_the_steps_use_up():
    class Coins(envs.Count):
        def __init__(self, coins):
            super().__init__(9)
            self.coins = coins

        def pay(self, action):
            return self.coins.pop() if self.steps > 7 and self.coins else 0

    def limited(env, config):
        return gym.wrappers.TimeLimit(env, config.pop("limit", 99))

    settings = {"env_kwargs": {"coins": [1, 2]}, "episodes": 3}
    assert rlgauge.evaluate("random", Coins, **settings).returns.tolist() == [3] * 3
    wrapper = functools.partial(limited, config={"limit": 8})
    assert (
        rlgauge.evaluate("random", Coins, wrappers=wrapper, **settings).returns.tolist() == [2] * 3
    )


def test_an_option_that_only_some_starts_need_is_not_refused():
    class Sometimes(envs.Count):
        def begin(self):
            self.length = self.options["length"] if self.seed % 4 == 0 else 1

    results = rlgauge.evaluate("random", Sometimes, seeds=[0, 1], reset_options={"length": 5})
    assert results.returns.tolist() == [5, 1]
