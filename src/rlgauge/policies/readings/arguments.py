"""What the user's functions ask for, by the names of their parameters."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter
from typing import Any

from rlgauge.core.errors import InputError
from rlgauge.core.randomness.seeds import stream, stream_seed
from rlgauge.policies.inference.pytorch.submodules import is_module

MASKS = ("mask", "action_mask", "action_masks")
#: A parameter that is given back a last part of what the previous call returned.
_MEMORY = re.compile(
    r"(prev_|last_)?([hc][x0]?|hc|hxs|hid|hidden\w*|cell(_state)?|states?|mem(ory)?|carry)"
    r"|(rnn|lstm|gru|recurrent|core|internal)_(h\w*|states?)"
)
#: What a function may ask of its episode.
FROM_EPISODE = ("info", "history", "env", "agent", "rng", "device", "episode_start", *MASKS)

#: These may make it learn as well as explore, so they are never turned on.
TRAINING_FLAGS = (
    *("train", "training", "is_training", "train_mode"),
    *("update_filter", "update_stats", "update_rms", "update_normalizer"),
)
#: By the name of a flag, its value when actions are to be greedy.
GREEDY_FLAGS = {
    **dict.fromkeys(["deterministic", "det", "greedy", "exploit", "use_mean", "inference"], True),
    **dict.fromkeys(["evaluate", "evaluation", "eval", "eval_mode", "is_eval"], True),
    **dict.fromkeys(["test", "testing", "test_mode", "is_test"], True),
    **dict.fromkeys(["explore", "exploration", "exploring", "stochastic", "sample"], False),
    **dict.fromkeys(["noise", "noisy", "add_noise", "with_noise", "use_noise"], False),
    **dict.fromkeys(TRAINING_FLAGS, False),
}
#: Parameters that, as numbers, say how much it explores.
NOISE_LEVELS = (
    *("eps", "epsilon", "exploration_rate", "exploration_noise", "expl_noise", "act_noise"),
    *("noise", "noise_scale", "noise_std", "sigma", "temperature"),
)
#: In the keywords of a call, a name that starts so is an attribute of the object that acts.
ATTRIBUTE = "self."

#: These are given even where they have a default. For the others a default, as in
#: `lambda observation, env=env: ...`, says that the function has its own.
_ALWAYS = ("device", "deterministic")
_INITIAL_STATES = ("initial_state", "get_initial_state", "init_hidden")
_RESETS = ("reset", "reset_memory", "reset_hidden", "reset_hidden_state", "reset_state")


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


def further_parameters(function: object) -> list[Parameter]:
    """Returns those that follow the observation."""
    parameters = parameters_of(function)
    takes_it_unnamed = bool(parameters) and parameters[0].kind is Parameter.KEYWORD_ONLY
    return parameters if takes_it_unnamed else parameters[1:]


def _is_open(parameter: Parameter) -> bool:
    default = parameter.default
    return default is Parameter.empty or default is None or parameter.name in _ALWAYS


def wanted_by(function: object) -> list[str]:
    """Returns the names after the observation that rlgauge may fill in."""
    return [parameter.name for parameter in further_parameters(function) if _is_open(parameter)]


def memories_among(names: Iterable[str]) -> list[str]:
    """Returns those of some parameters that carry a memory from step to step."""
    return [name for name in names if _MEMORY.fullmatch(name)]


def mode_arguments(function: object, sampled: bool) -> dict[str, Any]:
    """Returns `deterministic`, and any flag or noise level that the function cannot do without."""
    arguments: dict[str, Any] = {}
    for parameter in further_parameters(function):
        name, is_required = parameter.name, parameter.default is Parameter.empty
        if name == "deterministic" or (is_required and name in GREEDY_FLAGS):
            arguments[name] = GREEDY_FLAGS[name] != sampled
        elif is_required and name in NOISE_LEVELS and name != "temperature" and not sampled:
            arguments[name] = 0.0
    return arguments


def switches(function: object) -> dict[str, Any]:
    """Returns the optional flags and noise levels that may make it explore, with their values.

    They are its parameters, and those attributes of its object whose names are known for that.
    """

    def is_switch(name: str, value: object) -> bool:
        is_level = name in NOISE_LEVELS and isinstance(value, int | float | None) and value != 0
        return isinstance(value, bool) or is_level

    found = {
        p.name: p.default for p in further_parameters(function) if is_switch(p.name, p.default)
    }
    owner = getattr(function, "__self__", function)
    for name, value in getattr(owner, "__dict__", {}).items():
        is_known = name in (*GREEDY_FLAGS, *NOISE_LEVELS) and value is not None
        if is_known and is_switch(name, value) and not (name == "training" and is_module(owner)):
            found[ATTRIBUTE + name] = value
    return found


def split_attributes(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the true keywords of a call, and the attributes that are to be set for it."""
    own = {k.removeprefix(ATTRIBUTE): v for k, v in arguments.items() if k.startswith(ATTRIBUTE)}
    return {k: v for k, v in arguments.items() if not k.startswith(ATTRIBUTE)}, own


@contextmanager
def attributes_set(function: object, values: Mapping[str, Any]) -> Iterator[None]:
    """Sets attributes of a method's object for the length of the block."""
    owner = getattr(function, "__self__", function)
    if lacking := [name for name in values if not hasattr(owner, name)]:
        raise InputError(f"It has no attribute {lacking[0]!r} to set. Check `call_kwargs`")
    before = {name: getattr(owner, name) for name in values}
    try:
        for name, value in values.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def reset_of(owner: object) -> Callable[[int], None] | None:
    """Returns a function of an episode's seed that calls an object's `reset`, if it has one."""
    methods = (getattr(owner, name, None) for name in _RESETS)
    if (reset := next(filter(callable, methods), None)) is None:
        return None
    wanted = [parameter.name for parameter in parameters_of(reset) if _is_open(parameter)]

    def call(seed: int) -> None:
        keywords: dict[str, Any] = {}
        if "seed" in wanted:  # Not the episode's own, which the environment's generator has.
            keywords["seed"] = stream_seed(seed, "reset") % 2**31
        if "rng" in wanted:
            keywords["rng"] = stream(seed, "reset")
        if "dones" in wanted and is_module(owner):  # rsl_rl's clears only the rows that are named.
            keywords["dones"] = sys.modules["torch"].ones(1, dtype=bool)
        reset(**keywords)

    return call


def initial_memory(owner: object, names: list[str]) -> dict[str, Any]:
    """Returns what each memory parameter starts an episode with: None, unless the object says."""
    for method in _INITIAL_STATES if names else ():
        if callable(make := getattr(owner, method, None)):
            takes_rows = any(p.default is Parameter.empty for p in parameters_of(make))
            memory = make(1) if takes_rows else make()
            return dict(zip(names, memory if len(names) > 1 else [memory], strict=True))
    return dict.fromkeys(names)
