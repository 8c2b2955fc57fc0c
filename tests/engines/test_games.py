import copy
import csv
import json

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo.utils import parallel_to_aec

import rlgauge
from tests import envs
from tests.policies.models import assert_same_bits, mlp
from tests.support import codes, column, command

NOUGHTS, RPS = "pettingzoo:classic/tictactoe-v3", "pettingzoo:classic/rps-v2"


class Race(pettingzoo.ParallelEnv):
    """Each agent is paid its action, or 1, at every step of its own number of steps."""

    metadata, render_mode = {"name": "race"}, None

    def __init__(self, lengths=None, pays_action=False):
        self.lengths, self.pays_action = lengths or {"a": 2, "b": 5}, pays_action
        self.possible_agents = list(self.lengths)

    def observation_space(self, agent):
        return envs.NUMBER

    def action_space(self, agent):
        return spaces.Box(-99, 99, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.lengths), 0
        self.noise = np.random.default_rng(seed)
        return self.observe(), {agent: {} for agent in self.agents}

    def observe(self):
        return {agent: self.noise.normal(size=1).astype(np.float32) for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.steps += 1
        rewards = {a: float(np.sum(actions[a])) if self.pays_action else 1 for a in self.agents}
        ended = {agent: self.steps == self.lengths[agent] for agent in self.agents}
        shown, infos = self.observe(), {agent: {"pace": 2} for agent in self.agents}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return shown, rewards, ended, dict.fromkeys(ended, False), infos


def seats(results, key="episode_return"):
    return [{seat["agent"]: seat[key] for seat in row} for row in column(results, "agents")]


@pytest.mark.parametrize(("env", "length"), [(Race, 5), (lambda: parallel_to_aec(Race()), 7)])
def test_agents_that_end_apart(env, length):
    results = rlgauge.evaluate("random", env, episodes=2, metrics="b.pace:max")
    assert seats(results) == seats(results, "length") == [{"a": 2, "b": 5}] * 2
    assert (results.returns.tolist(), column(results, "length")) == ([3.5, 3.5], [length] * 2)
    assert column(results, "terminated") == [True, True]
    assert column(results, "metric_b.pace_max") == [2, 2]
    assert rlgauge.evaluate("random", env, episodes=1, evaluated="b").returns == [5]


def test_the_discount_goes_by_the_games_steps():
    # The mean of 1 + 1/2 and 1 + 1/2 + 1/4 + 1/8 + 1/16.
    results = rlgauge.evaluate("random", Race, episodes=1, gamma=0.5)
    assert column(results, "discounted_return") == [(1.5 + 1.9375) / 2]


def first_free(observation, mask):
    return mask.argmax()


def last_free(observation):
    return np.flatnonzero(observation["action_mask"])[-1]


def test_a_won_game_of_tic_tac_toe(tmp_path):
    # Squares 0, 1 and 2 against 8 and 7.
    lineup = {"player_1": first_free, "player_2": last_free}
    rlgauge.evaluate(lineup, NOUGHTS, episodes=1, out=tmp_path)
    results = rlgauge.load(tmp_path)
    assert column(results, "agents") == [
        [
            {"agent": "player_1", "policy": "first_free", "episode_return": 1, "length": 3},
            {"agent": "player_2", "policy": "last_free", "episode_return": -1, "length": 2},
        ]
    ]
    (summary,) = results.summary
    assert (summary.policy, summary.mean) == ("first_free vs last_free", 0)
    assert {name: value.mean for name, value in summary.members.items()} == {
        "first_free": 1,
        "last_free": -1,
    }
    results.export(tmp_path / "rows.csv", "episodes")
    (row,) = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert json.loads(row["agents"]) == column(results, "agents")[0]


def test_rows_are_those_of_pettingzoos_own_loop():
    module = mlp(18, 9)

    def choose(observation):
        import torch

        logits = module(torch.tensor(observation["observation"]).float().flatten()).detach().numpy()
        return np.where(observation["action_mask"], logits, -np.inf).argmax()

    env, totals = pettingzoo.make("aec", "classic/tictactoe-v3"), {"player_1": 0, "player_2": 0}
    env.reset(seed=0)
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        totals[agent] += reward
        env.step(
            None
            if terminated or truncated
            else (choose if agent == "player_1" else last_free)(observation)
        )
    flattening = rlgauge.PolicySpec(flattened(module))
    assert seats(
        rlgauge.evaluate({"player_1": flattening, "player_2": last_free}, NOUGHTS, seeds=[0])
    ) == [totals]


def flattened(module):
    import torch

    return torch.nn.Sequential(torch.nn.Flatten(), module)


def test_cross_play_swaps_the_seats():
    rock, paper, scissors = (lambda observation, move=move: move for move in range(3))
    policies = {"rock": rock, "paper": paper, "scissors": scissors}
    results = rlgauge.evaluate(
        policies, RPS, episodes=2, cross_play=True, env_kwargs={"max_cycles": 3}
    )
    assert results.policies[:2] == ["rock vs paper", "paper vs rock"]
    assert results.select("paper vs rock").returns.tolist() == [3, 3]
    assert {(m.policy, m.opponent): m.mean for m in results.cross_play} == {
        **dict.fromkeys([("paper", "rock"), ("scissors", "paper"), ("rock", "scissors")], 3),
        **dict.fromkeys([("rock", "paper"), ("paper", "scissors"), ("scissors", "rock")], -3),
    }
    assert results.to_dict()["cross_play"][0]["opponent"] == "paper"


def test_cross_play_takes_out_the_advantage_of_a_seat_and_goes_by_teams():
    lengths = {"red_0": 1, "red_1": 3, "blue_0": 10}
    policies = {"one": lambda observation: 1, "two": lambda observation: 2}
    results = rlgauge.evaluate(policies, lambda: Race(lengths, True), episodes=1, cross_play=True)
    assert results.summary[0].seats == {"red_0": "one", "red_1": "one", "blue_0": "two"}
    # As red it gets the mean of 1 and 3 steps, and as blue 10.
    assert {m.policy: m.mean for m in results.cross_play} == {"one": 6, "two": 12}


def test_each_seat_has_its_own_stream():
    results = rlgauge.evaluate("random", RPS, episodes=30, evaluated="player_0")
    assert results.returns.std() > 2  # Mirrored moves would all be ties.


class Counter:
    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        self.steps += 1
        return self.steps


def test_an_object_with_a_memory_has_one_for_each_seat():
    results = rlgauge.evaluate(Counter(), lambda: Race({"a": 2, "b": 3}, True), episodes=2)
    assert seats(results) == [{"a": 3, "b": 6}] * 2


def test_a_seat_has_its_own_wrappers_and_history():
    stacked = rlgauge.PolicySpec(len, wrappers="rlgauge.wrappers:FrameStack(size=3)")
    summing = lambda observation, history: 1 + sum(history.rewards)  # noqa: E731
    results = rlgauge.evaluate({"a": stacked, "b": summing}, lambda: Race(None, True), episodes=1)
    assert seats(results) == [{"a": 6, "b": 1 + 2 + 4 + 8 + 16}]


def test_a_planner_looks_ahead_in_a_copy_of_the_game():
    def winning(observation, env, agent, mask):
        for move in np.flatnonzero(mask):
            (branch := copy.deepcopy(env)).step(move)
            if branch.rewards[agent] > 0:
                return move
        return next(move for move in (0, 3, 1, 2) if mask[move])

    # It plays 0 and 3, and would go on to 1, but sees that 6 wins.
    results = rlgauge.evaluate({"player_1": winning, "player_2": last_free}, NOUGHTS, episodes=1)
    assert (seats(results), column(results, "length")) == ([{"player_1": 1, "player_2": -1}], [5])


@pytest.mark.slow
def test_the_first_promise_for_a_parallel_game():
    lengths = {f"runner_{n}": 3 + n for n in range(4)} | {"coach": 9}
    lineup = {"runner_*": mlp(1, 37, 1), "coach": "random"}
    assert_same_bits(lineup, lambda: Race(lengths, True))
    assert_same_bits("random", RPS, evaluated="player_0")


@pytest.mark.slow
def test_the_first_promise_for_a_turn_based_game():
    lineup = {
        "player_0": rlgauge.PolicySpec(flattened(mlp(84, 33, 7)), actions="sampled"),
        "player_1": "random",
    }
    assert_same_bits(
        lineup, "pettingzoo:classic/connect_four-v3", episodes=20, evaluated="player_0"
    )


def test_a_suite_lists_line_ups_and_resumes_them(tmp_path):
    (tmp_path / "moves.py").write_text("def first(observation, mask):\n    return mask.argmax()\n")
    (suite := tmp_path / "suite.yaml").write_text(
        f"""
env: {NOUGHTS}
episodes: 3
policies:
  - {{player_1: moves.py:first, player_2: random}}
  - name: second
    source: {{player_1: {{source: random, name: chance}}, player_2: moves.py:first}}
    evaluated: player_2
  - random
"""
    )
    first = command("run", suite, "--out", tmp_path / "out", "--workers", 0, "--json")
    assert [row["policy"] for row in first.json["summary"]] == [
        "first vs random",
        "second",
        "random",
    ]
    assert (
        first.json["summary"][1]["mean"] == first.json["summary"][1]["agents"]["player_2"]["mean"]
    )
    assert "0 episodes to run" in command("run", suite, "--out", tmp_path / "out").err


@pytest.mark.parametrize(
    ("policy", "env", "options", "expected"),
    [
        ({"player_1": "random"}, NOUGHTS, {}, "No policy plays 'player_2'"),
        (
            {"player_1": "random", "player_3": "random"},
            NOUGHTS,
            {},
            "no agent 'player_3'.*'player_1' and 'player_2'",
        ),
        ("random", NOUGHTS, {"evaluated": "x"}, "no agent 'x'"),
        ("random", NOUGHTS, {"cross_play": True}, "two or more"),
        (mlp(4, 2), NOUGHTS, {}, "As player_1: On Dict.* shapes cannot be multiplied"),
        ("random", NOUGHTS, {"perturb": {"sticky_actions": 0.1}}, "needs a single environment"),
        (
            [{"a": "random", "b": "random"}],
            "CartPole-v1",
            {},
            "need an environment with several agents",
        ),
    ],
)
def test_bad_line_ups_are_explained(policy, env, options, expected):
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.evaluate(policy, env, **options)


def test_an_illegal_move_fails_its_episode_rather_than_lose_the_game():
    lineup = {"player_1": lambda observation: 4, "player_2": first_free}
    results = rlgauge.evaluate(lineup, NOUGHTS, episodes=1, on_error="record")
    assert column(results, "error")[0].startswith(
        "player_1 made the illegal move 4, and the legal ones are [1, 2, 3, 5"
    )
    assert (column(results, "agents"), results.summary[0].agents["player_1"].mean) == ([None], None)


def test_a_game_that_never_ends_is_cut(monkeypatch):
    monkeypatch.setattr("rlgauge.engines.condition.DEFAULT_STEP_CAP", 300)
    results = rlgauge.evaluate("random", lambda: Race({"a": -1, "b": 2}), episodes=1)
    assert (seats(results), column(results, "truncated")) == ([{"a": 300, "b": 2}], [True])
    assert "step-cap" in codes(results)
