"""Tells the kinds of environment apart."""

from typing import Any

import gymnasium

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Env
from rlgauge.environments.compiled import CompiledEnv, as_pure, is_compiled
from rlgauge.environments.games import Game, as_game, is_game
from rlgauge.environments.legacy import LegacyEnv, looks_like_env, takes_seed
from rlgauge.environments.vectors.base import Vector, is_vector
from rlgauge.environments.vectors.batched import GymnasiumVector
from rlgauge.environments.vectors.sb3 import SB3Vector


def modernized(env: Any) -> Env:
    """Returns a `Game`, a `Vector`, a `CompiledEnv`, or else one in Gymnasium's API."""
    if isinstance(env, Game | Vector | CompiledEnv):
        return env
    if is_compiled(env):
        return CompiledEnv(as_pure(env, {}))
    if not looks_like_env(env):
        raise InputError(
            f"An environment has `reset` and `step`, and a {type(env).__name__} does not. Give an "
            "id, a function that returns an environment, or an instance."
        )
    if is_game(env):
        return as_game(env)
    if is_vector(env):
        return SB3Vector(env) if hasattr(type(env), "env_method") else GymnasiumVector(env)
    return env if isinstance(env, gymnasium.Env) and takes_seed(env) else LegacyEnv(env)
