"""What can be told about an environment from its layers, before it has taken a step."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Env
from rlgauge.core.records import RunWarning
from rlgauge.core.text import listing
from rlgauge.environments.compiled import CompiledEnv
from rlgauge.environments.legacy import layers
from rlgauge.environments.vectors.base import FixedVector, vector_layers
from rlgauge.environments.vectors.pools import Pool

_ALTERS_REWARDS = re.compile(r"(Clip|Normalize|Transform|Scale)Reward\w*|\w*RewardWrapper")
_LIVES = "EpisodicLifeEnv"
#: By a wrapper's class, the attribute that says how often it repeats an action.
_SKIPS = {"MaxAndSkipEnv": "_skip", "FrameSkip": "_skip", "AtariPreprocessing": "frame_skip"}
_SKIPS |= {"Atari": "frame_skip", "MaxAndSkipObservation": "_skip"}


def step_limit(env: Env) -> int | None:
    """Returns the limit that a TimeLimit wrapper, ALE, EnvPool or a JAX environment sets."""
    limits = []
    for layer in _all_layers(env):
        if type(layer).__name__ == "TimeLimit":
            limits.append(layer._max_episode_steps)
        elif _is_ale(layer) and (frames := layer.ale.getInt("max_num_frames_per_episode")):
            skip = layer._frameskip
            limits.append(-(-frames // (skip if isinstance(skip, int) else skip[0])))
        elif isinstance(layer, Pool):
            limits.append(layer.config["max_episode_steps"])
        elif isinstance(layer, CompiledEnv):
            limits.append(layer.pure.horizon and int(layer.pure.horizon))
    return min((limit for limit in limits if limit and limit < 2**31 - 1), default=None)


def protocol_of(env: Env, base: Env) -> dict[str, Any]:
    """Returns the Atari settings under which a policy plays, on which scores are known to differ.

    Args:
        env: The environment behind the policy's adapter.
        base: The same without it.

    Raises:
        InputError: Frames are skipped twice.
    """
    if "noop_max" in (config := base.config if isinstance(base, Pool) else {}):
        sticky, skip, noops = (
            config[key] for key in ("repeat_action_probability", "frame_skip", "noop_max")
        )
        return {"sticky_actions": sticky, "frame_skip": skip, "noop_max": noops}
    below = list(_all_layers(base)) if isinstance(base, FixedVector) else []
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


def _is_ale(layer: Any) -> bool:
    return "_frameskip" in getattr(layer, "__dict__", ()) and hasattr(layer, "ale")


def _all_layers(env: Any) -> Iterator[Any]:
    """Goes on into the first slot of a vector environment, if that is in this process."""
    for layer in layers(env):
        yield layer
        if isinstance(layer, FixedVector):
            for inner in vars(vector_layers(layer.env)[-1]).get("envs", [])[:1]:
                yield from layers(inner)
            return


def every_layer(env: Any) -> list[Any]:
    """Returns an environment and all its wrappers. One in another process is its class's name."""
    found = []
    for layer in _all_layers(env):
        found.append(layer)
        if isinstance(layer, FixedVector):
            *wrappers, base = vector_layers(layer.env)
            found += [*wrappers, *_remote_kinds(base)]
    return found


def altered_scores(env: Env, name: str) -> list[RunWarning]:
    """Warns of whatever in an environment was probably put there for training only."""
    rewards, lives, learning = [], [], []
    for layer in _all_layers(env):
        own, kinds = getattr(layer, "__dict__", {}), [k.__name__ for k in type(layer).__mro__]
        if isinstance(layer, FixedVector):
            kinds = _remote_kinds(base := vector_layers(layer.env)[-1])
            rewards += [kind for kind in kinds if _ALTERS_REWARDS.fullmatch(kind)]
            own = {"config": _settings_of(base)}
        elif any(map(_ALTERS_REWARDS.fullmatch, kinds)):
            rewards.append(kinds[0])
        config = own["config"] if isinstance(own.get("config"), dict) else {}
        rewards += [f"its setting {k}" for k in ("reward_clip", "reward_clipping") if config.get(k)]
        lives += [_LIVES] * (_LIVES in kinds) + ["its setting episodic_life"] * bool(
            config.get("episodic_life")
        )
        lives += [kinds[0]] if own.get("terminal_on_life_loss") else []
        learning += ["NormalizeObservation"] * ("NormalizeObservation" in kinds)
    warnings = []
    if rewards:
        message = (
            f"In {name}, {listing(rewards)} changes the rewards, and those are the ones reported. "
            "If that was for training only, take it out. If it is the task, give it in `wrappers`."
        )
        warnings.append(RunWarning("rewards-altered", message))
    if lives:
        message = (
            f"In {name}, {listing(lives)} ends an episode at each lost life, so the returns are "
            "not those of whole games. Give the game's id, and the policy will bring what it needs."
        )
        warnings.append(RunWarning("life-as-episode", message))
    if learning:
        message = (
            f"{name} has a NormalizeObservation. It is frozen where it can be reached, but a new "
            "instance has none of the statistics of training. Give the one that was trained on."
        )
        warnings.append(RunWarning("env-normalizes", message))
    return warnings


def _remote_kinds(vector: Any) -> list[str]:
    """Returns the classes of the wrappers in a slot that is in another process."""
    text = ""
    with suppress(Exception):
        if "parent_pipes" in vars(vector):
            text = vector.call("__str__")[0]
        elif "remotes" in vars(vector):
            text = vector.env_method("__str__", indices=0)[0]
    return re.findall(r"<(\w+)", text)


def _settings_of(vector: Any) -> dict[str, Any]:
    if type(vector).__name__ == "AtariVectorEnv":  # It keeps none, and clips by default.
        return {"reward_clipping": True, **getattr(vector.spec, "kwargs", {})}
    config = getattr(vector, "config", None)
    return config if isinstance(config, dict) else {}
