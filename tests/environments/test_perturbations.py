import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlgauge
from rlgauge.environments.construction import EnvSettings, open_task
from rlgauge.suite.perturb import Perturb
from tests import envs
from tests.support import EXAMPLE, zero

WIDE = spaces.Box(-100, 100, (1,))


def made(env, **perturb):
    return open_task(env, {}, EnvSettings(perturb=Perturb(**perturb)))[1]


def taken(actions, space=WIDE, seed=0, **perturb):
    """What the environment gets when these actions are chosen."""
    env = made(lambda: envs.PaysAction(10**9, action_space=space), **perturb)
    env.reset(seed=seed)
    return np.array([env.step(action)[1] for action in actions])


def test_a_delay_shifts_the_actions_and_starts_idle():
    assert taken([1, 2, 3, 4], action_delay=2).tolist() == [0, 0, 1, 2]
    assert taken([7, 8], spaces.Box(5, 9, (1,)), action_delay=1).tolist() == [5, 7]
    assert taken([1, 1], spaces.Discrete(3, start=-1), action_delay=1).tolist() == [0, 1]


def test_a_sticky_action_is_the_one_last_taken():
    actions = taken(range(5000), sticky_actions=0.25)
    stuck = actions[1:] == actions[:-1]
    assert (stuck | (actions[1:] == np.arange(1, 5000))).all()
    assert stuck.mean() == pytest.approx(0.25, abs=0.025)


def test_action_noise_is_normal_and_clipped_or_else_a_random_choice():
    noisy = taken(np.full((5000, 1), 3), action_noise=0.5)
    assert (noisy.mean(), noisy.std()) == pytest.approx((3, 0.5), abs=0.03)
    assert taken(np.full((99, 1), 100), action_noise=0.5).max() == 100
    shares = np.bincount(taken([0] * 5000, spaces.Discrete(4), action_noise=0.4).astype(int)) / 5000
    assert shares == pytest.approx([0.7, 0.1, 0.1, 0.1], abs=0.025)


def test_observation_noise_reaches_boxes_only_and_each_entry_by_its_own_size():
    space = spaces.Dict(box=spaces.Box(1, 1, (2,)), choice=spaces.Discrete(1))
    env = made(lambda: envs.Shaped(space, spaces.Discrete(1), 10**9), observation_noise=[0, 2])
    seen = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(4000))]
    boxes = np.array([observation["box"] for observation in seen])
    assert (boxes.dtype, {observation["choice"] for observation in seen}) == (np.float32, {0})
    assert boxes[0, 1] != 1
    assert [*boxes.mean(axis=0), *boxes.std(axis=0)] == pytest.approx([1, 1, 0, 2], abs=0.12)


def test_each_perturbation_has_its_own_stream_of_the_episode():
    zeros = np.zeros((20, 1))
    alone = taken(zeros, action_noise=1)
    assert (
        alone.tolist()
        == taken(zeros, action_noise=1, observation_noise=1, sticky_actions=0.5).tolist()
    )
    assert alone.tolist() != taken(zeros, seed=1, action_noise=1).tolist()


def test_perturbed_rows_do_not_depend_on_the_schedule():
    perturb = {
        "observation_noise": 0.1,
        "action_noise": 0.1,
        "action_delay": 1,
        "sticky_actions": 0.1,
        "scale": {"LINK_MASS_2": 1.5},
    }
    options = {"episodes": 12, "max_steps": 200}
    one, many = (
        rlgauge.evaluate(EXAMPLE, "Acrobot-v1", perturb=perturb, lanes=n, **options) for n in (1, 5)
    )
    assert one.episodes.equals(many.episodes)
    assert one.summary[0].mean < rlgauge.evaluate(EXAMPLE, "Acrobot-v1", **options).summary[0].mean


def test_a_poles_length_brings_its_derived_values_along():
    env = made("CartPole-v1", set={"length": 2.0}, scale={"masspole": 3}).unwrapped
    assert (env.length, env.polemass_length, env.total_mass) == pytest.approx((2, 0.6, 1.3))


def test_an_attribute_acts_like_the_constructor_argument():
    def push(observation):
        return np.float32([observation[2]])

    by_argument = rlgauge.evaluate(push, "Pendulum-v1", env_kwargs={"g": 3.0}, episodes=3)
    by_attribute = rlgauge.evaluate(push, "Pendulum-v1", perturb={"set": {"g": 3.0}}, episodes=3)
    assert by_argument.returns.tolist() == by_attribute.returns.tolist()


@pytest.mark.slow
def test_a_mujoco_mass_is_scaled_once_and_never_leaks_into_another_condition():
    import mujoco

    plain = made("Hopper-v4").unwrapped.model
    env = made("Hopper-v4", scale={"model.body('torso').mass": 2}, set={"model.opt.gravity[2]": -3})
    for seed in range(2):
        env.reset(seed=seed)
    model = env.unwrapped.model
    assert model.body_mass.tolist() == (plain.body_mass * [1, 2, 1, 1, 1]).tolist()
    assert (model.opt.gravity[2], model.body_subtreemass[0]) == (
        -3,
        pytest.approx(mujoco.mj_getTotalmass(model)),
    )

    condition = {"env": "Hopper-v4", "grid": {"perturb.scale.model.body_mass[1:]": [3, 1]}}
    heavy, usual = rlgauge.run(
        {"policies": "random", "conditions": condition, "episodes": 4}
    ).summary
    assert (
        heavy.mean
        != usual.mean
        == rlgauge.evaluate("random", "Hopper-v4", episodes=4).summary[0].mean
    )


def test_a_value_that_reset_overwrites_is_set_again():
    results = rlgauge.evaluate(zero, envs.Uneven, perturb={"set": {"length": 4}}, seeds=[0, 1])
    assert results.returns.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("env", "perturb", "expected"),
    [
        ("CartPole-v1", {"set": {"lenght": 1}}, "no attribute 'lenght'. Did you mean 'length'"),
        ("CartPole-v1", {"set": {"length": "long"}}, "Cannot set length: .*holds numbers"),
        ("CartPole-v1", {"set": {"a + b": 1}}, "not the path of an attribute"),
        pytest.param(
            "Hopper-v4",
            {"scale": {"model.body('nose').mass": 2}},
            "Cannot set .*torso",
            marks=pytest.mark.slow,
        ),
        (gym.make("CartPole-v1"), {"set": {"length": 1}}, "environment that was handed over"),
        ("FrozenLake-v1", {"observation_noise": 0.1}, "needs Box observations"),
        ("CartPole-v1", {"observation_noise": [1, 2]}, r"2 values for the shape \(4,\)"),
        ("CartPole-v1", {"action_noise": 2}, "at most 1"),
        ("CartPole-v1", {"action_noise": -1}, "a number from 0 up"),
    ],
)
def test_a_bad_perturbation_is_explained(env, perturb, expected):
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.evaluate("random", env, perturb=perturb)


@pytest.mark.parametrize("shared_by", ["argument", "class"])
def test_a_value_that_instances_share_is_changed_for_one_alone(shared_by):
    class Configured(envs.Count):
        settings = {"pay": {"each": 1.0}}  # noqa: RUF012

        def __init__(self, settings):
            super().__init__(1)
            if shared_by == "argument":
                self.settings = dict(settings)

        def pay(self, action):
            return self.settings["pay"]["each"]

    grid = {"perturb.scale.settings['pay']['each']": [2, 1]}
    condition = {"env": Configured, "kwargs": {"settings": {"pay": {"each": 1.0}}}, "grid": grid}
    results = rlgauge.run({"policies": "random", "conditions": condition, "episodes": 3})
    assert results.episodes["episode_return"].to_pylist() == [2, 2, 2, 1, 1, 1]


def test_attributes_from_the_suite_a_condition_and_an_override_add_up():
    class Sum(envs.Count):
        a = b = c = 0

        def pay(self, action):
            return self.a + self.b + self.c

    condition = {"env": lambda: Sum(1), "perturb": {"set": {"b": 20, "c": 900}}}
    suite = {"policies": "random", "conditions": condition, "perturb": {"set": {"a": 1, "b": 90}}}
    assert rlgauge.run(suite, episodes=1).returns == [921]
    assert rlgauge.run(suite, episodes=1, perturb={"set": {"c": 300}}).returns == [321]
