"""Trains the small agent in examples/acrobot, which `make demo` evaluates.

It takes a few minutes on a CPU, and needs `pip install stable-baselines3`.
"""

from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rlgauge

folder = Path(__file__).parent / "acrobot"

env = VecNormalize(make_vec_env("Acrobot-v1", n_envs=16, seed=0))
model = PPO(
    "MlpPolicy",
    env,
    n_steps=256,
    batch_size=256,
    gae_lambda=0.94,
    policy_kwargs={"net_arch": [32, 32]},
    seed=0,
    device="cpu",
)
model.learn(200_000)

# The normalizer is half of the policy. Saved beside the model, it is found without being named.
model.save(folder / "ppo.zip")
env.save(folder / "vecnormalize.pkl")

print(rlgauge.evaluate([folder / "ppo.zip", "random"], "Acrobot-v1"))
