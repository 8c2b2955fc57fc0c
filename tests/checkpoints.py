"""Checkpoints made by the real Stable-Baselines3, and ways to alter them."""

import base64
import inspect
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import rlgauge
from rlgauge.core.interfaces.protocols import Spaces
from rlgauge.policies.registry import load_policy
from rlgauge.typing import PolicyOptions
from tests import envs
from tests.support import context

WIDE = spaces.Box(-100, 100, (1,), np.float32)


def new_model(algorithm, env, scale=0.5, **settings):
    """An untrained model whose weights are large enough for every layer to matter."""
    name = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    if "buffer_size" in inspect.signature(algorithm).parameters:
        settings.setdefault("buffer_size", 100)
    model = algorithm(settings.pop("policy", name), env, device="cpu", seed=0, **settings)
    with torch.no_grad():
        for key, parameter in model.policy.named_parameters():
            spread = scale / parameter.shape[-1] ** 0.5 * 2 if parameter.ndim == 2 else scale
            parameter.normal_(-1.5 if key.endswith("log_std") else 0, spread)
    return model


def saved(model, path):
    model.save(path)
    return Path(path)


def linear_model(env, weight, bias, algorithm=PPO):
    """A PPO model with no hidden layer, whose mean or logits are weight @ observation + bias."""
    model = algorithm("MlpPolicy", env, device="cpu", policy_kwargs={"net_arch": []})
    with torch.no_grad():
        model.policy.action_net.weight.copy_(torch.tensor(weight))
        model.policy.action_net.bias.copy_(torch.tensor(bias))
    return model


def echo_model():
    """Its action is what its network sees."""
    return linear_model(echo_env(), [[1.0]], [0.0])


def echo_env(shows=0.0):
    """Pays the action, so an echo model's return is what its network saw."""
    return envs.PaysAction(action_space=WIDE, shows=shows)


def save_normalizer(path, mean, variance, env=echo_env, **settings):
    normalizer = VecNormalize(DummyVecEnv([env]), **{"clip_obs": 50.0, "epsilon": 0.0, **settings})
    if normalizer.norm_obs:
        normalizer.obs_rms.mean[:], normalizer.obs_rms.var[:] = mean, variance
    path.parent.mkdir(exist_ok=True)
    normalizer.save(path)
    return path


def seen_by(checkpoint, shows, **options):
    """What an echo model's network sees when the environment shows a number."""
    return rlgauge.evaluate(checkpoint, lambda: echo_env(shows), episodes=1, **options).returns[0]


def rewrite(path, members=None, entries=None):
    """Replaces members of a checkpoint (None removes one), and entries of its data."""
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    content["data"] = json.dumps(json.loads(content["data"]) | (entries or {}))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (content | (members or {})).items():
            if data is not None:
                archive.writestr(name, data)
    return path


def pickled(value):
    content = value if isinstance(value, bytes) else pickle.dumps(value)
    return {":serialized:": base64.b64encode(content).decode()}


def running(path, **settings):
    """A checkpoint's batched policy, for observations that are already behind its wrappers."""
    loaded = load_policy(path, PolicyOptions(**settings), trust=False)
    return loaded.agent.build(Spaces(None, None))


def act(policy, observations):
    first = next(iter(observations.values())) if isinstance(observations, dict) else observations
    return policy.act(observations, [policy.start(context(seed)) for seed in range(len(first))])


class Payload:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return exec, (f"open({str(self.path)!r}, 'w').close()",)
