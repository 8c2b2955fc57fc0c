"""Trains PPO on CartPole, and stops once its whole interval is above 475."""

from stable_baselines3 import PPO

from rlgauge.integrations.sb3 import TrackerCallback

options = {"target": 475, "out": "runs/sb3", "progress": True}
with TrackerCallback("CartPole-v1", every=5000, **options) as callback:
    PPO("MlpPolicy", "CartPole-v1", seed=0).learn(100_000, callback)

print(callback.tracker.results)
print("The best model is", callback.tracker.kept[0])
