"""Each way of writing a policy gets its author's score, or an error whose option gives that."""

import ast
import re

import gymnasium as gym
import pytest
import torch

import rlgauge
from rlgauge.core.randomness.global_state import seed_global_generators
from tests.policies import stateful_shapes  # noqa: F401 - It adds to SHAPES.
from tests.policies.shapes import SHAPES

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS, STEPS = [0, 1, 2, 3, 4], 40


def scores_by_hand(case):
    """The returns, and the sum of all that was observed, which tells equal returns apart."""
    scores = []
    for seed in SEEDS:
        seed_global_generators(seed)  # As rlgauge does, for the policies that can only sample.
        env = gym.make(case.env) if isinstance(case.env, str) else case.env()
        observation, _ = env.reset(seed=seed)
        case.reset()
        total = seen = 0.0
        for _ in range(STEPS):
            with torch.no_grad():
                observation, reward, terminated, _, _ = env.step(case.act(observation))
            total, seen = total + reward, seen + observed(observation)
            if terminated:
                break
        scores += [total, seen]
    return scores


def observed(observation):
    return float(abs(torch.as_tensor(observation).double()).sum())


class Observed:
    total = 0.0

    def update(self, step):
        self.total += observed(step.next_observation)

    def result(self):
        return self.total


def suggestions(error):
    """The options that a message names, as a dict for each line or sentence."""
    groups = (re.findall(r"`(\w+)=([^`]+)`", part) for part in re.split(r"\n| or ", str(error)))
    return [{name: ast.literal_eval(value) for name, value in group} for group in groups if group]


@pytest.mark.parametrize("name", SHAPES)
def test_the_right_score_or_the_option_that_gives_it(name, tmp_path):
    case = SHAPES[name](tmp_path)
    settings = {"seeds": SEEDS, "max_steps": STEPS, "metrics": {"seen": Observed}, **case.given}
    if case.asks:
        with pytest.raises(rlgauge.Error) as refusal:
            rlgauge.evaluate(case.policy, case.env, **settings)
        assert case.asks in suggestions(refusal.value), refusal.value
    results = rlgauge.evaluate(case.policy, case.env, **settings, **case.asks)
    rows = results.episodes.to_pylist()
    scores = [row[column] for row in rows for column in ("episode_return", "metric_seen")]
    assert scores == pytest.approx(scores_by_hand(case), rel=1e-3)
    assert results.summary[0].actions == case.actions
