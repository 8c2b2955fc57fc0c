"""Trains RLlib's DreamerV3 at its smallest, and evaluates it after each iteration.

It joins a Ray that is running already, as after `ray start --head`.
"""

import ray
from ray.rllib.algorithms.dreamerv3 import DreamerV3Config

from rlgauge.integrations.rllib import tracker_callback, tracker_of


def config_for(out, **options):
    config = DreamerV3Config().environment("CartPole-v1").debugging(seed=0)
    config.training(model_size="nano", batch_size_B=2, batch_length_T=16, training_ratio=4)
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=32)
    return config.callbacks(tracker_callback(out=out, **options))


if __name__ == "__main__":
    ray.init(address="auto")
    algorithm = config_for("runs/dreamer", episodes=20).build_algo()
    for _ in range(10):
        result = algorithm.train()
        print(result["rlgauge"]["step"], result["evaluation"]["env_runners"]["episode_return_mean"])
    algorithm.stop()
    print(tracker_of(algorithm).results)
