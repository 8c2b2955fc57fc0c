import json

import numpy as np
import pytest

import rlgauge
from tests.policies.models import actions_taken, assert_same_actions, by_hand
from tests.support import ROOT

BEST = np.array([0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])
SOFT = np.where(np.arange(4) == BEST[:, None], 0.7, 0.1)


@pytest.mark.parametrize(
    ("table", "outputs"),
    [(BEST, "auto"), (SOFT, "auto"), (np.asfortranarray(9 * SOFT - 5), "logits")],
)
def test_the_greedy_action_is_the_rows_best(tmp_path, table, outputs):
    np.save(path := tmp_path / "lake.npy", table)
    expected = by_hand("FrozenLake-v1", lambda: BEST.__getitem__)
    for source in (path, table):
        assert_same_actions(actions_taken(source, "FrozenLake-v1", outputs=outputs), expected)


def test_sampled_actions_follow_the_row_and_never_one_of_no_chance():
    table = np.tile([0.0, 0.25, 0.75, 0.0], (16, 1))
    taken = np.concatenate(
        actions_taken(table, "FrozenLake-v1", seeds=range(600), actions="sampled")
    )
    assert set(taken) == {1, 2}
    assert (taken == 2).mean() == pytest.approx(0.75, abs=0.025)


def test_a_tuple_of_discrete_observations_indexes_several_axes():
    sticks = np.arange(32)[:, None, None] >= np.full((11, 2), 17)
    table = np.stack([sticks, ~sticks], axis=-1)
    expected = by_hand("Blackjack-v1", lambda: lambda o: int(o[0] < 17), seeds=range(20))
    assert_same_actions(actions_taken(table, "Blackjack-v1", seeds=range(20)), expected)


def test_rollouts_agree_with_the_exact_value_although_taxi_has_masks():
    folder = ROOT.parent / "shared" / "data" / "offline" / "taxi"
    if not folder.is_dir():
        pytest.skip("the tables in ../shared/data/offline are absent")
    exact = json.loads((folder / "expected.json").read_text())["true_value"]["mid"]["0.99"]
    options = {"episodes": 500, "actions": "sampled", "gamma": 0.99, "confidence": 0.999}
    (summary,) = rlgauge.evaluate(folder / "policies" / "mid.npy", "Taxi", **options).summary
    value = summary.estimates["discounted_return"]
    assert value.ci_low < exact < value.ci_high


def cut(path):
    np.save(path, SOFT)
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("write", "env", "expected"),
    [
        (lambda p: np.save(p, 3 * SOFT), "FrozenLake-v1", "state 0 does not hold prob.*`outputs`"),
        (lambda p: np.save(p, SOFT * np.nan), "FrozenLake-v1", "does not hold prob"),
        (lambda p: np.save(p, SOFT[:9]), "FrozenLake-v1", r"\(9, 4\).*16 states and 4 actions"),
        (lambda p: np.save(p, BEST + 1), "FrozenLake-v1", "an action that is not in Discrete"),
        (lambda p: np.save(p, SOFT), "CartPole-v1", "needs discrete observations"),
        (lambda p: np.save(p, np.array([{}])), "FrozenLake-v1", "no pickle is ever run"),
        (lambda p: np.save(p, np.zeros((0, 4))), "FrozenLake-v1", r"by \[state, action\]"),
        (lambda p: p.write_text("0.5,0.5"), "FrozenLake-v1", "not a .npy file"),
        (cut, "FrozenLake-v1", "cut off"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, write, env, expected):
    write(tmp_path / "table.npy")
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.evaluate(tmp_path / "table.npy", env)
