"""What the user's functions ask for, by the names of their parameters."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from rlgauge.core.seeds import stream, stream_seed
from rlgauge.policies.inference.pytorch.owned import is_module

MASKS = ("mask", "action_mask", "action_masks")
#: A parameter that is given back the last part of what the previous call returned.
MEMORIES = ("state", "states", "hidden", "hidden_state", "h", "hx", "memory", "rnn_state")
#: What a function may ask of its episode.
FROM_EPISODE = ("info", "history", "env", "agent", "rng", "device", "episode_start", *MASKS)

#: By the name of a flag, its value when actions are to be greedy.
GREEDY_FLAGS = {
    **dict.fromkeys(["deterministic", "det", "greedy", "exploit", "use_mean", "inference"], True),
    **dict.fromkeys(["evaluate", "evaluation", "eval", "eval_mode", "is_eval"], True),
    **dict.fromkeys(["test", "testing", "test_mode", "is_test"], True),
    **dict.fromkeys(["explore", "exploration", "exploring", "stochastic", "sample"], False),
    **dict.fromkeys(["noise", "noisy", "add_noise", "with_noise", "use_noise"], False),
    **dict.fromkeys(["train", "training", "is_training", "train_mode"], False),
}
#: These may make it learn as well as explore, so they are never turned on.
TRAINING_FLAGS = ("train", "training", "is_training", "train_mode")
#: Parameters that, as numbers, say how much it explores.
NOISE_LEVELS = (
    *("eps", "epsilon", "exploration_rate", "exploration_noise", "expl_noise", "act_noise"),
    *("noise", "noise_scale", "noise_std", "sigma", "temperature"),
)

#: These are given even where they have a default. For the others a default, as in
#: `lambda observation, env=env: ...`, says that the function has its own.
_ALWAYS = ("device", "deterministic")
_INITIAL_STATES = ("initial_state", "get_initial_state", "init_hidden")


def parameters_of(function: Any) -> list[Parameter]:
    """Returns the named parameters that are not yet bound. A module has those of its `forward`."""
    if is_module(function):
        function = getattr(function, "_orig_mod", function).forward  # Under `torch.compile`.
    if schema := getattr(function, "schema", None):  # TorchScript.
        return [
            Parameter(
                argument.name,
                Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else Parameter.empty,
            )
            for argument in schema.arguments[1:]
        ]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Compiled code may have no signature.
        return []
    bound = function.keywords if isinstance(function, functools.partial) else {}
    unnamed = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return [p for p in parameters if p.name not in bound and p.kind not in unnamed]


def further_parameters(function: Any) -> list[Parameter]:
    """Returns those that follow the observation."""
    parameters = parameters_of(function)
    takes_it_unnamed = bool(parameters) and parameters[0].kind is Parameter.KEYWORD_ONLY
    return parameters if takes_it_unnamed else parameters[1:]


def _is_open(parameter: Parameter) -> bool:
    default = parameter.default
    return default is Parameter.empty or default is None or parameter.name in _ALWAYS


def wanted_by(function: Any) -> list[str]:
    """Returns the names after the observation that rlgauge may fill in."""
    return [parameter.name for parameter in further_parameters(function) if _is_open(parameter)]


def mode_arguments(function: Any, sampled: bool) -> dict[str, Any]:
    """Returns `deterministic`, and any flag or noise level that the function cannot do without."""
    arguments: dict[str, Any] = {}
    for parameter in further_parameters(function):
        name, is_required = parameter.name, parameter.default is Parameter.empty
        if name == "deterministic" or (is_required and name in GREEDY_FLAGS):
            arguments[name] = GREEDY_FLAGS[name] != sampled
        elif is_required and name in NOISE_LEVELS and name != "temperature" and not sampled:
            arguments[name] = 0.0
    return arguments


def switches(function: Any) -> dict[str, Any]:
    """Returns the defaults of the optional flags and noise levels, which may make it explore."""

    def is_switch(name: str, default: Any) -> bool:
        is_level = name in NOISE_LEVELS and isinstance(default, int | float) and default != 0
        return isinstance(default, bool) or is_level

    parameters = further_parameters(function)
    return {p.name: p.default for p in parameters if is_switch(p.name, p.default)}


def reset_of(owner: Any) -> Callable[[int], None] | None:
    """Returns a function of an episode's seed that calls an object's `reset`, if it has one."""
    if not callable(reset := getattr(owner, "reset", None)):
        return None
    wanted = [parameter.name for parameter in parameters_of(reset) if _is_open(parameter)]

    def call(seed: int) -> None:
        keywords: dict[str, Any] = {}
        if "seed" in wanted:  # Not the episode's own, which the environment's generator has.
            keywords["seed"] = stream_seed(seed, "reset") % 2**31
        if "rng" in wanted:
            keywords["rng"] = stream(seed, "reset")
        reset(**keywords)

    return call


def initial_memory(owner: Any) -> Any:
    """Returns the memory with which an object starts an episode, or None if it does not say."""
    for name in _INITIAL_STATES:
        if callable(make := getattr(owner, name, None)):
            takes_rows = any(p.default is Parameter.empty for p in parameters_of(make))
            return make(1) if takes_rows else make()
    return None
