"""rlgauge beside the env-only limit and Stable-Baselines3's `evaluate_policy`, in one run.

rlgauge is timed over the whole `evaluate` call: loading, starting its workers and writing the run
folder. The other two are timed without their start-up.
"""

import io
import itertools
import statistics
import sys
import tempfile
import zipfile
from dataclasses import replace

import torch
from sb3_contrib import TQC
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv

import rlgauge
from benchmarks import harness

LEAST_OF_LIMIT, LEAST_TIMES_SB3, LEAST_IN_TORCH = 0.7, 2.5, 2.0
SB3_SETTINGS = list(itertools.product([16, 64, 256], [1, 2]))  # Environments and torch threads.


def sb3_model(agent, path):
    """SB3 cannot load the Zoo's old files without gym, so their weights go into a new model."""
    network = dict(agent.network)
    settings = {"use_sde": True} if network.pop("use_sde", False) else {}
    algorithm = {"PPO": PPO, "SAC": SAC, "DQN": DQN, "TQC": TQC}[agent.algorithm]
    model = algorithm(
        "MlpPolicy", harness.make(agent.env), policy_kwargs=network, device="cpu", **settings
    )
    content = io.BytesIO(zipfile.ZipFile(path).read("policy.pth"))
    model.policy.load_state_dict(torch.load(content, map_location="cpu", weights_only=True))
    return model


def sb3_rate(model, env_id, envs, threads, seconds, **kwargs):
    """Steps a second over calls that each take a whole number of episodes from every env."""
    torch.set_num_threads(threads)
    vector = DummyVecEnv([lambda: harness.make(env_id, **kwargs)] * envs)
    vector.seed(0)
    # With unequal lengths, SB3 wastes fewer steps when each env has several episodes to do.
    each = 3 if env_id.startswith("LunarLander") else 1
    steps, elapsed = 0, 0.0
    while elapsed < seconds:
        (_, lengths), took = harness.timed(
            evaluate_policy, model, vector, envs * each, return_episode_rewards=True, warn=False
        )
        steps, elapsed = steps + sum(lengths), elapsed + took
    vector.close()
    return steps / elapsed


def as_module(model):
    """The greedy actor of a TQC model, as a plain torch module."""
    return torch.nn.Sequential(model.actor.latent_pi, model.actor.mu, torch.nn.Tanh())


def rlgauge_rate(path, env_id, episodes):
    with tempfile.TemporaryDirectory() as folder:
        results, seconds = harness.timed(
            rlgauge.evaluate, path, env_id, episodes=episodes, workers=harness.WORKERS, out=folder
        )
    return harness.total_steps(results) / seconds, seconds


def measure(agent, path, seconds, repeats):
    recordings = harness.record_actions(path, agent.env, 64)
    length = statistics.mean(len(actions) for _, actions in recordings)
    model = sb3_model(agent, path)
    policy = as_module(model) if agent.in_torch else path
    # Short episodes are enough to rank the settings.
    best = max(SB3_SETTINGS, key=lambda s: sb3_rate(model, agent.env, *s, 2, max_episode_steps=60))
    rounds = []
    for _ in range(repeats):  # In turns, so that a slow spell of the machine hits all three.
        before = harness.env_only_limit(agent.env, recordings, seconds / 4)
        ours, took = rlgauge_rate(policy, agent.env, round(before * seconds / length))
        after = harness.env_only_limit(agent.env, recordings, seconds / 4)
        theirs = sb3_rate(model, agent.env, *best, seconds / 2)
        rounds.append(((before + after) / 2, ours, theirs, took))
    limit, ours, theirs, took = map(statistics.mean, zip(*rounds, strict=True))
    of_limit, times_sb3 = ours / limit, ours / theirs
    shares, times = ([r[1] / r[other] for r in rounds] for other in (0, 2))
    row = [
        agent.label,
        *(f"{rate / 1000:.1f}" for rate in (limit, ours)),
        f"{theirs / 1000:.1f} ({best[0]} envs, {best[1]} thread{'s' * (best[1] > 1)})",
        f"{took:.0f} s",
        f"{of_limit:.0%} ({min(shares):.0%} to {max(shares):.0%})",
        f"{times_sb3:.2f} ({min(times):.1f} to {max(times):.1f})",
    ]
    if agent.in_torch:
        return row, times_sb3 >= LEAST_IN_TORCH
    return row, of_limit >= LEAST_OF_LIMIT and times_sb3 >= LEAST_TIMES_SB3


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="a job's length at the limit")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="part of an agent's label")
    arguments = parser.parse_args()
    measured = [
        measure(agent, agent.path(arguments.zoo), arguments.seconds, arguments.repeats)
        for agent in [*harness.AGENTS, replace(harness.AGENTS[-1], in_torch=True)]
        if arguments.only in agent.label
    ]
    print("Thousands of steps a second, as means. In brackets, the range of single rounds.\n")
    header = ["Agent", "Limit", "rlgauge", "SB3 at its best", "Job", "Of the limit", "Times SB3"]
    harness.print_table(header, [row for row, _ in measured])
    return 0 if all(met for _, met in measured) else 1


if __name__ == "__main__":
    sys.exit(main())
