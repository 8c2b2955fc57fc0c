"""What can be told about an environment from its layers, before it has taken a step."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rlgauge.core.errors import InputError
from rlgauge.core.identity.hashing import plain
from rlgauge.core.interfaces.protocols import Env
from rlgauge.core.text import listing
from rlgauge.environments.compiled import CompiledEnv
from rlgauge.environments.legacy import layers
from rlgauge.environments.vectors.base import FixedVector, Vector, vector_layers
from rlgauge.environments.vectors.env_pool import EnvPoolVector

#: By a wrapper's class, the attribute that says how often it repeats an action.
_SKIPS = {"MaxAndSkipEnv": "_skip", "FrameSkip": "_skip", "AtariPreprocessing": "frame_skip"}
_SKIPS |= {"Atari": "frame_skip", "MaxAndSkipObservation": "_skip"}


def step_limit(env: Env) -> int | None:
    """Returns the limit that a TimeLimit wrapper, a simulator or a JAX environment sets."""
    limits = []
    for layer in all_layers(env):
        if type(layer).__name__ == "TimeLimit":
            limits.append(layer._max_episode_steps)
        elif _is_ale(layer) and (frames := layer.ale.getInt("max_num_frames_per_episode")):
            skip = layer._frameskip
            limits.append(-(-frames // (skip if isinstance(skip, int) else skip[0])))
        elif isinstance(layer, Vector):
            limits.append(layer.step_limit)
        elif isinstance(layer, CompiledEnv):
            limits.append(layer.pure.horizon and int(layer.pure.horizon))
    return min((limit for limit in limits if limit and limit < 2**31 - 1), default=None)


def registered_as(env: Env) -> dict[str, Any]:
    """Returns the id, the arguments and the limit of the registry's entry for an instance."""
    specs = (vars(layer).get("spec") for layer in all_layers(env) if hasattr(layer, "__dict__"))
    spec = next((spec for spec in specs if isinstance(spec, EnvSpec)), None)
    entry = spec and gymnasium.registry.get(spec.id)
    if not entry:
        return {}
    return {"id": entry.id, "kwargs": plain(entry.kwargs), "limit": entry.max_episode_steps}


def protocol_of(env: Env, base: Env) -> dict[str, Any]:
    """Returns the Atari settings under which a policy plays, on which scores are known to differ.

    Args:
        env: The environment behind the policy's adapter.
        base: The same without it.

    Raises:
        InputError: Frames are skipped twice.
    """
    if "noop_max" in (config := base.config if isinstance(base, EnvPoolVector) else {}):
        sticky, skip, noops = (
            config[key] for key in ("repeat_action_probability", "frame_skip", "noop_max")
        )
        return {"sticky_actions": sticky, "frame_skip": skip, "noop_max": noops}
    below = list(all_layers(base)) if isinstance(base, FixedVector) else []
    *wrappers, ale = [*layers(env), *below]
    if not _is_ale(ale):
        return {}
    skips = {"the emulator": ale._frameskip}
    skips |= {n: getattr(w, _SKIPS[n]) for w in wrappers if (n := type(w).__name__) in _SKIPS}
    if len(skipping := {name: skip for name, skip in skips.items() if skip != 1}) > 1:
        both = listing([f"{skip} by {name}" for name, skip in skipping.items()])
        raise InputError(
            f"Frames would be skipped twice: {both}. Take the game's NoFrameskip-v4 id, or add "
            "frameskip=1 to `env_kwargs`."
        )
    chances = [vars(w).get("action_repeat_probability", 0) for w in wrappers]
    return {
        "sticky_actions": round(max(ale.ale.getFloat("repeat_action_probability"), *chances, 0), 6),
        "frame_skip": next(iter(skipping.values()), 1),
        "noop_max": max((vars(w).get("noop_max", 0) for w in wrappers), default=0),
    }


def _is_ale(layer: object) -> bool:
    return "_frameskip" in getattr(layer, "__dict__", ()) and hasattr(layer, "ale")


def all_layers(env: object) -> Iterator[Any]:
    """Goes on into the first slot of a vector environment, if that is in this process."""
    for layer in layers(env):
        yield layer
        if isinstance(layer, FixedVector):
            for inner in vars(vector_layers(layer.env)[-1]).get("envs", [])[:1]:
                yield from layers(inner)
            return


def every_layer(env: object) -> list[Any]:
    """Returns an environment and all its wrappers. One in another process is its class's name."""
    found = []
    for layer in all_layers(env):
        found.append(layer)
        if isinstance(layer, FixedVector):
            *wrappers, base = vector_layers(layer.env)
            found += [*wrappers, *remote_kinds(base)]
    return found


def remote_kinds(vector: Any) -> list[str]:
    """Returns the classes of the wrappers in a slot that is in another process."""
    text = ""
    with suppress(Exception):
        if "parent_pipes" in vars(vector):
            text = vector.call("__str__")[0]
        elif "remotes" in vars(vector):
            text = vector.env_method("__str__", indices=0)[0]
    return re.findall(r"<(\w+)", text)
