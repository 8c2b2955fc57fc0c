"""What the benchmarks share: the agents, and the speed of an environment with no policy."""

import argparse
import itertools
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
from gymnasium.envs.registration import load_env_creator
from loky import ProcessPoolExecutor

import rlgauge
from rlgauge.environments.mujoco_log import quiet_mujoco

WORKERS = 2


@dataclass(frozen=True)
class Agent:
    """An RL Zoo agent. `network` holds what SB3 needs to build its policy again."""

    algorithm: str
    zoo_env: str
    env: str
    network: dict
    in_torch: bool = False

    @property
    def label(self):
        kind = "torch module" if self.in_torch else self.algorithm
        return f"{kind} {'x'.join(map(str, self.network['net_arch']))}, {self.env}"

    def path(self, zoo):
        return zoo / self.algorithm.lower() / f"{self.zoo_env}_1" / f"{self.zoo_env}.zip"


AGENTS = [
    Agent("PPO", "CartPole-v1", "CartPole-v1", {"net_arch": [64, 64]}),
    Agent("SAC", "Pendulum-v1", "Pendulum-v1", {"net_arch": [64, 64], "use_sde": True}),
    Agent("DQN", "LunarLander-v2", "LunarLander-v3", {"net_arch": [256, 256]}),
    Agent("TQC", "HalfCheetah-v3", "HalfCheetah-v4", {"net_arch": [256, 256]}),
]


def parser(description):
    """Returns a parser that knows where the Zoo's agents are."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--zoo",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "shared" / "data" / "sb3",
        help="a checkout of DLR-RM/rl-trained-agents",
    )
    return parser


def make(env_id, **kwargs):
    """`gym.make`, less the notices about old versions and old models."""
    with warnings.catch_warnings(action="ignore"):
        load_env_creator(gym.spec(env_id).entry_point)
        with quiet_mujoco():
            return gym.make(env_id, **kwargs)


def total_steps(results):
    return int(results.episodes["length"].to_numpy().sum())


def timed(function, *args, **kwargs):
    """Returns a call's result and its seconds."""
    started = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - started


def watched(*arguments):
    """Runs the command. Returns its seconds and the most memory that any one process held."""
    started, most = time.perf_counter(), 0
    words = [sys.executable, "-m", "rlgauge", *map(str, arguments)]
    words += ["--no-progress"] if arguments[0] == "run" else []
    process = psutil.Popen(words, stdout=subprocess.DEVNULL)
    family, polls = [process], 0
    while process.poll() is None:
        try:
            family = [process, *process.children()] if polls % 25 == 0 else family
            most = max(most, *map(peak_memory, family))
        except (psutil.Error, OSError):
            family = [process]
        polls += 1
        time.sleep(0.04)
    if process.returncode:
        raise RuntimeError(f"{words} failed")
    return time.perf_counter() - started, most


def peak_memory(process):
    """The kernel's high-water mark where there is one, so that no peak falls between polls."""
    status = Path(f"/proc/{process.pid}/status")
    for line in status.read_text().splitlines() if status.exists() else ():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    return process.memory_info().rss


def record_actions(policy, env_id, episodes):
    """Returns the seed and the actions of each of some episodes."""
    recordings = []

    class Recorder(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.actions = []
            recordings.append((seed, self.actions))
            return self.env.reset(seed=seed, options=options)

        def step(self, action):
            # Gymnasium steps fastest on Python's own ints.
            self.actions.append(int(action) if np.ndim(action) == 0 else action.copy())
            return self.env.step(action)

    rlgauge.evaluate(policy, env_id, episodes=episodes, wrappers=Recorder)
    return recordings


def _replay(env_id, recordings, start, seconds):
    env = make(env_id)
    time.sleep(max(0.0, start - time.time()))
    step, steps, started = env.step, 0, time.perf_counter()
    for seed, actions in itertools.cycle(recordings):
        env.reset(seed=seed)
        for action in actions:
            step(action)
        steps += len(actions)
        if (elapsed := time.perf_counter() - started) >= seconds:
            return steps / elapsed
    raise ValueError("There are no recordings.")


def env_only_limit(env_id, recordings, seconds):
    """Steps a second when each worker replays actions through one `gym.make` instance."""
    with ProcessPoolExecutor(WORKERS) as pool:
        start = time.time() + 2  # By then both have started, so that they run side by side.
        rates = [pool.submit(_replay, env_id, recordings, start, seconds) for _ in range(WORKERS)]
        return sum(rate.result() for rate in rates)


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
