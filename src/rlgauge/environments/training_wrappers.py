"""What was put around an environment for training, and would make its score another."""

import re
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from rlgauge.core.data.records import RunWarning
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.protocols import Env
from rlgauge.core.text import listing
from rlgauge.environments.inspection import all_layers, remote_kinds
from rlgauge.environments.vectors import ale
from rlgauge.environments.vectors.base import FixedVector, vector_layers

_FOR_TRAINING = re.compile(r"(Clip|Normalize|Scale)Reward\w*")
_MAY_BE_THE_TASK = re.compile(r"TransformReward\w*|\w*RewardWrapper")
_LIVES, _NORMALIZES = "EpisodicLifeEnv", "NormalizeObservation"
_FEW_RESETS = 10


def check_training_wrappers(env: Env, name: str, rewards_are_the_tasks: bool) -> list[RunWarning]:
    """Refuses what is known to be for training only, and warns of what may be.

    Args:
        env: An instance.
        name: The environment's.
        rewards_are_the_tasks: Whether its wrappers come from the registry or from `wrappers`.
    """
    found = list(_wrappers(env))
    settings = {key: value for layer in all_layers(env) for key, value in _settings(layer).items()}
    lives = [
        kinds[0] for kinds, own in found if _LIVES in kinds or own.get("terminal_on_life_loss")
    ]
    if lives := lives + _set_in(settings, "episodic_life"):
        raise InputError(
            f"In {name}, {listing(lives)} ends an episode at each lost life, so its returns would "
            "not be those of whole games. Give the game's id, and the policy brings what it needs."
        )
    for kinds, own in found:
        if _NORMALIZES in kinds and not _has_statistics(own.get("obs_rms")):
            raise InputError(
                f"{name} has a NormalizeObservation without the statistics of training. Give the "
                "environment without it, and those statistics as `normalizer`."
            )
    classes = [] if rewards_are_the_tasks else [kinds for kinds, _ in found]
    altering = [kinds[0] for kinds in classes if any(map(_FOR_TRAINING.fullmatch, kinds))]
    if altering := altering + _set_in(settings, "reward_clip", "reward_clipping"):
        raise InputError(
            f"In {name}, {listing(altering)} changes the rewards, as is done for training, so the "
            "score would not be the task's. Take that out. If it is the task, give the wrapper in "
            "`wrappers`."
        )
    doubtful = [kinds[0] for kinds in classes if any(map(_MAY_BE_THE_TASK.fullmatch, kinds))]
    if settings.get("is_unknown"):
        doubtful.append("its setting reward_clipping, unless it is off,")
    message = (
        f"In {name}, {listing(doubtful)} changes the rewards, and those are the ones reported. If "
        "that was for training only, take it out. If it is the task, give it in `wrappers`."
    )
    return [RunWarning("rewards-altered", message)] if doubtful else []


def _has_statistics(statistics: Any) -> bool:
    """Whether some were learned from more than a few resets, or were assigned."""
    if statistics is None or statistics.count >= 1:
        return statistics is not None and bool(statistics.count > _FEW_RESETS)
    return bool(np.any(statistics.mean) or np.any(statistics.var != 1))


def _wrappers(env: Env) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yields each layer's classes and attributes. One in another process has only a name."""
    for layer in all_layers(env):
        if isinstance(layer, FixedVector):
            yield from (([kind], {}) for kind in remote_kinds(vector_layers(layer.env)[-1]))
        else:
            yield [kind.__name__ for kind in type(layer).__mro__], getattr(layer, "__dict__", {})


def _settings(layer: object) -> dict[str, Any]:
    """Returns those of EnvPool or of ALE's vector."""
    if isinstance(layer, FixedVector):
        layer = vector_layers(layer.env)[-1]
    if type(layer).__name__ == ale.NAME:
        return ale.ale_settings(layer) or {"is_unknown": True}
    # Before Gymnasium 1.0, a wrapper warns as it passes a name on.
    config = None if isinstance(layer, gymnasium.Wrapper) else getattr(layer, "config", None)
    return config if isinstance(config, dict) else {}


def _set_in(settings: dict[str, Any], *names: str) -> list[str]:
    return [f"its setting {name}" for name in names if settings.get(name)]
