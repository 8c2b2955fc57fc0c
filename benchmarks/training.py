"""What evaluation costs a training, and what its stop signal loses and saves."""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback

from benchmarks.decisions import SCORES, read_curves
from benchmarks.harness import print_table, timed
from benchmarks.studies import stopped
from rlgauge.integrations.sb3 import TrackerCallback

ENV, STEPS, EVERY, EPISODES = "CartPole-v1", 100_000, 5000, 100


def seconds_with(make_callback):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        model, callback = PPO("MlpPolicy", ENV, seed=0), make_callback(folder)
        seconds = timed(model.learn, STEPS, callback)[1]
    if isinstance(callback, TrackerCallback):
        assert len(callback.tracker.results.episodes) == EPISODES * STEPS // EVERY
    return seconds


def cost(rounds):
    def ours(folder):
        return TrackerCallback(ENV, EVERY, episodes=EPISODES, out=folder)

    def theirs(folder):
        settings = {"n_eval_episodes": EPISODES, "eval_freq": EVERY, "verbose": 0}
        return EvalCallback(gym.make(ENV), best_model_save_path=folder, **settings)

    torch.set_num_threads(1)
    pairs = np.array([[seconds_with(lambda _: None), seconds_with(ours)] for _ in range(rounds)])
    plain, ratios, sb3 = pairs[:, 0].mean(), pairs[:, 1] / pairs[:, 0], seconds_with(theirs)
    spread = f"{ratios.mean():.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
    rows = [
        ["None", f"{plain:.1f}", "1"],
        ["rlgauge", f"{pairs[:, 1].mean():.1f}", spread],
        ["SB3's `EvalCallback`", f"{sb3:.1f}", f"{sb3 / plain:.2f}"],
    ]
    print_table(["Evaluation", "Seconds", "Times none"], rows)
    return ratios.mean() <= 1.15


def stopping(curves):
    rows, met = [], True
    for knows_budget in (True, False):
        losses, savings = np.transpose([stopped(curve, knows_budget) for curve in curves.values()])
        # The rival is to cut every training short by the same share.
        shorter = []
        for curve in curves.values():
            steps, means = np.array(list(curve)), np.array([r.mean() for r in curve.values()])
            kept = means[steps <= (1 - savings.mean()) * steps[-1]]
            shorter.append(means.max() - kept.max() > 0.1 * np.ptp(means))
        shares = np.mean(losses > 0.1), np.mean(savings > 0), savings.mean(), np.mean(shorter)
        rows.append(["Known" if knows_budget else "Unknown", *(f"{x:.1%}" for x in shares)])
        met &= shares[0] <= 0.05
    header = ["Budget", "Lose over a tenth", "Stopped", "Steps saved", "A shorter budget loses"]
    print_table(header, rows)
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=Path, default=SCORES, help="the folder of real scores")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    sys.exit(not all([stopping(read_curves(arguments.scores)), cost(arguments.rounds)]))
