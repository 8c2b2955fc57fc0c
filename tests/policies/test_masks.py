import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN

import rlgauge
from tests import envs
from tests.checkpoints import linear_model, saved
from tests.policies.models import Constant, Masked, actions_taken

PLACES = ["method", "info", "observation"]


def maskable():
    return linear_model(Masked(), [[0.0]] * 3, [9.0, 1, 0], MaskablePPO)


class OwnMasking(torch.nn.Module):
    def forward(self, observations, mask):
        return torch.where(mask, torch.tensor([9.0, 1, 0]), -9).argmax(1)


class Predicts:
    def predict(self, observation, action_masks=None):
        return np.where(action_masks, [9, 1, 0], -9).argmax(axis=1), None


def by_argument(observation, mask):
    return np.where(mask, [9, 1, 0], -9).argmax()


@pytest.mark.parametrize("where", PLACES)
def test_logits_9_1_0_under_the_mask_0_1_1_give_action_1_from_the_first_step(tmp_path, where):
    linear = torch.nn.Linear(1, 3)
    linear.bias.data = torch.tensor([9.0, 1, 0])
    path = saved(maskable(), tmp_path / "model.zip")
    for policy in (linear, maskable(), path, OwnMasking(), Predicts(), by_argument):
        assert actions_taken(policy, lambda: Masked(where))[0].tolist() == [1, 1], policy


@pytest.mark.parametrize("where", PLACES)
def test_random_is_uniform_over_the_legal_actions(where):
    taken = np.concatenate(actions_taken("random", lambda: Masked(where, length=500)))
    assert set(taken) == {1, 2}
    assert (taken == 1).mean() == pytest.approx(0.5, abs=0.04)


def test_random_obeys_taxis_mask_at_any_number_of_lanes_unless_told_not_to():
    # Only an illegal pickup or dropoff costs 10.
    worst = {"worst": lambda trajectory: min(trajectory.rewards)}
    for masks, expected in (("auto", -1), ("off", -10)):
        results = rlgauge.evaluate("random", "Taxi", episodes=5, metrics=worst, masks=masks)
        assert min(results.episodes["metric_worst"].to_pylist()) == expected
    one, many = (rlgauge.evaluate("random", "Taxi", episodes=9, lanes=n).episodes for n in (1, 9))
    assert one.equals(many)


@pytest.mark.parametrize(
    ("space", "mask", "only"),
    [
        (spaces.MultiDiscrete([2, 3]), [0, 1, 0, 0, 1], [1, 2]),
        (spaces.MultiDiscrete([2, 3]), ([0, 1], [0, 0, 1]), [1, 2]),
        (spaces.MultiBinary(2), [0, 1, 1, 0], [1, 0]),
    ],
)
def test_several_choices_have_their_masks_side_by_side(space, mask, only):
    def make():
        env = envs.Shaped(spaces.Box(0, 1, (1,)), space)
        env.action_masks = lambda: mask
        return env

    module = Constant([-3, 3] if isinstance(space, spaces.MultiBinary) else [5, 0, 5, 0, 0])
    for policy in ("random", module, MaskablePPO("MlpPolicy", make())):
        assert actions_taken(policy, make, actions="sampled")[0].tolist() == [only] * 4


def test_a_checkpoint_that_was_trained_without_masks_obeys_them_only_on_request():
    model = linear_model(Masked(), [[0.0]] * 3, [9.0, 1, 0])
    assert actions_taken(model, Masked)[0].tolist() == [0, 0]
    assert actions_taken(model, Masked, masks=True)[0].tolist() == [1, 1]
    exploring = DQN("MlpPolicy", Masked(), buffer_size=1)
    exploring.exploration_rate = 1.0
    taken = actions_taken(exploring, lambda: Masked(length=500), masks="on", actions="sampled")[0]
    assert set(taken) == {1, 2}
    assert (taken == 1).mean() == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"where": "nowhere"}, "needs an action mask.*`masks` to off"),
        ({"mask": (0, 0, 0)}, "leaves no legal action"),
        ({"mask": (1, 1)}, "2 entries for 3 options"),
        ({"mask": (0, 1, 2)}, "1 for each legal action"),
    ],
)
def test_a_missing_or_bad_mask_fails_the_episode_rather_than_lower_its_score(settings, expected):
    with pytest.raises(rlgauge.EpisodeError, match=expected):
        rlgauge.evaluate(maskable(), lambda: Masked(**settings))
