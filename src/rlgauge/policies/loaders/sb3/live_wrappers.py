"""The wrappers of a live model's environment, each of which comes along or is refused by name."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.core.identity.hashing import plain
from rlgauge.core.interfaces.agents import Agent, FitContext, FittedAgent
from rlgauge.core.text import listing
from rlgauge.policies.adapters.normalizers import Normalize, load_normalizers
from rlgauge.policies.adapters.wrappers import Adapted
from rlgauge.policies.loaders.sb3.adapter import INVISIBLE, WrapperSpec, for_screens
from rlgauge.policies.loaders.sb3.assembly import normalizing, stacking
from rlgauge.policies.loaders.sb3.missing_normalizer import LastObservations
from rlgauge.policies.networks.description import Normalizers
from rlgauge.suite.policy_options import PolicyOptions
from rlgauge.wrappers import Atari

_NORMALIZES = "NormalizeObservation"
#: The policy sees nothing of these. It turns images and clips its actions by itself.
_HARMLESS = INVISIBLE | {
    *("VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecTransposeImage", "SB3VecEnvWrapper"),
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "ClipAction", "TransformReward"),
    *("RecordVideo", "RenderCollection", "HumanRendering", "ActionMasker"),
}
#: The parts of SB3's AtariWrapper, for which rlgauge has an equivalent.
_ATARI = (
    *("AtariWrapper", "NoopResetEnv", "MaxAndSkipEnv", "FireResetEnv", "WarpFrame"),
    "StickyActionEnv",
)


@dataclass
class WrappersFromTraining:
    """What stood between the environment and a model in training.

    Attributes:
        pieces: The adapter, innermost first.
        normalizers: What comes between that and the network.
        digests: The hashes of all its VecNormalize statistics.
        checks: Each raises InputError if an environment lacks what could not come along.
        gymnasium_normalizer: The statistics of a NormalizeObservation below all of that.
    """

    pieces: list[WrapperSpec] = field(default_factory=list)
    normalizers: Normalizers = field(default_factory=dict)
    digests: list[str] = field(default_factory=list)
    checks: list[Callable[[FitContext], None]] = field(default_factory=list)
    gymnasium_normalizer: dict[str, Any] | None = None

    def around(self, agent: Agent) -> Agent:
        """Puts an agent behind the NormalizeObservation, if there was one."""
        if self.gymnasium_normalizer is None:
            return agent
        normalizers, digest = load_normalizers(self.gymnasium_normalizer)
        wrap = functools.partial(Normalize, normalizers=normalizers)
        reading = ("observations are normalized",)
        return _GymnasiumNormalized(
            agent, (wrap,), reading, mean=normalizers[None].mean, digest=digest
        )


def training_adapter(model: Any, options: PolicyOptions) -> WrappersFromTraining:
    """Reads the wrappers of a model's vector environment, and those inside its first slot."""
    layers: list[Any] = []
    vector: Any = getattr(model, "env", None)
    while hasattr(vector, "venv"):
        layers.insert(0, vector)
        vector = vector.venv
    adapter, given = WrappersFromTraining(_atari_of(vector)), options.normalizer
    has_own = any(hasattr(type(layer), "normalize_obs") for layer in layers)
    inner = _slot_wrappers(vector, has_atari=bool(adapter.pieces))
    if inner[-1:] == [_NORMALIZES] and not has_own:
        inner.pop()
        adapter.gymnasium_normalizer = _statistics_of(vector) if given is None else None
    elif given is None and not has_own:
        _require_no_lost_normalizer(model, adapter, options)
    if given is not None and given is not False and not has_own:
        layers.append(None)
    outer = []
    for layer in (layer for layer in layers if type(layer).__name__ not in _HARMLESS):
        if adapter.normalizers:
            adapter.pieces.append(normalizing(adapter.normalizers))
            adapter.normalizers = {}
        if layer is None or hasattr(type(layer), "normalize_obs"):
            if given is not False:
                adapter.normalizers, digest = load_normalizers(layer if given is None else given)
                adapter.digests.append(digest)
        elif "stacked_obs" in vars(layer):
            adapter.pieces.append(_stack_of(layer.stacked_obs, model.observation_space))
        else:
            outer.append(type(layer).__name__)
    has_stack = any("stacked_obs" in vars(layer) for layer in layers if layer is not None)
    if options.frame_stack and not has_stack:
        adapter.pieces.append(stacking(options.frame_stack, model.observation_space))
    if options.action_range is not None:
        inner = [name for name in inner if name != "RescaleAction"]
    if "policy_wrappers" not in options.model_fields_set and (inner or outer):
        # A policy that normalizes or stacks by itself is shown a vector's slots below all wrappers.
        unreachable = outer if has_own or has_stack else []
        slot = next(iter(getattr(vector, "__dict__", {}).get("envs", ())), None)
        wrappers = [*inner, *outer], unreachable, _arguments_by_name(_wrappers_of(slot))
        adapter.checks.append(functools.partial(_require_present, *wrappers))
    return adapter


def _require_no_lost_normalizer(
    model: object, adapter: WrappersFromTraining, options: PolicyOptions
) -> None:
    """A model that was loaded from a file has lost the wrappers of its training."""
    last = LastObservations.of_model(model)
    has_trained_here = getattr(model, "env", None) is not None and last.has_seen
    if last.is_off_policy and has_trained_here:
        return
    if last.evidence() in ("yes", "likely"):
        raise InputError(
            "The model's last observation shows that it was trained behind a VecNormalize, and "
            "`model.env` has none. Without it the score would be wrong. Give it or its file as "
            "`normalizer`, or set that to none."
        )
    if not (has_trained_here or options.policy_wrappers):
        adapter.checks.append(last.require_raw)


def _slot_classes(vector: Any) -> list[str]:
    """Names the first slot's wrappers, outermost first. Reward wrappers may be left out."""
    own = getattr(vector, "__dict__", {})
    if own.get("envs"):
        wrappers = _wrappers_of(own["envs"][0])
        return [type(w).__name__ for w in wrappers if not isinstance(w, gymnasium.RewardWrapper)]
    if "remotes" not in own or vector.closed:
        return []
    # Each wrapper prints as its name before what it wraps. Last is the environment.
    text = vector.env_method("__str__", indices=0)[0]
    return re.findall(r"<(\w+)", re.sub(r"<[^<>]+(?<! instance)>", "", text, count=1))[:-1]


def _slot_wrappers(vector: object, has_atari: bool) -> list[str]:
    """Names a slot's wrappers that may change what a policy sees or does, innermost first."""
    ignored = {*_HARMLESS, *(_ATARI if has_atari else ())}
    return [name for name in reversed(_slot_classes(vector)) if name not in ignored]


def _statistics_of(vector: Any) -> dict[str, Any]:
    """Each slot has statistics of its own, and the model was trained on all of them."""
    moments, epsilon = (vector.get_attr(name, indices=0)[0] for name in ("obs_rms", "epsilon"))
    return {"mean": np.array(moments.mean), "var": np.array(moments.var), "epsilon": epsilon}


def _name_of(layer: object) -> str:
    return layer if isinstance(layer, str) else type(layer).__name__


def _wrappers_of(env: object) -> Iterator[Any]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _arguments_by_name(wrappers: Iterable[Any]) -> dict[str, Any]:
    """Returns what Gymnasium's wrappers were made with. A function goes by its code."""

    def described(value: object) -> Any:
        code = getattr(value, "__code__", None)
        return plain([code.co_code.hex(), code.co_consts, code.co_names] if code else value)

    saved = ((w, getattr(w, "__dict__", {}).get("_saved_kwargs")) for w in wrappers)
    return {_name_of(w): {k: described(v) for k, v in own.items()} for w, own in saved if own}


def _require_present(
    names: Sequence[str], unreachable: Sequence[str], arguments: dict[str, Any], context: FitContext
) -> None:
    theirs = _arguments_by_name(context.layers)
    others = {name for name in theirs.keys() & arguments.keys() if theirs[name] != arguments[name]}
    present = set(map(_name_of, context.layers)) - others
    missing = [n for n in names if n not in present or n in unreachable or n == _NORMALIZES]
    if missing:
        raise InputError(
            f"The model was trained behind {listing(missing, 8)}, which may change what it sees or "
            "does and cannot come along by itself. Give the same or an equivalent in "
            "`policy_wrappers`, with any statistics frozen. If only rewards were changed, set "
            "`policy_wrappers=[]`."
        )


@dataclass(frozen=True, eq=False)
class _GymnasiumNormalized(Adapted):
    """Leaves the normalizing to the environment, if that is the very one of training."""

    mean: Any = None
    digest: str = ""

    def fit(self, context: FitContext) -> FittedAgent:
        own = [layer for layer in context.layers if _name_of(layer) == _NORMALIZES]
        if not own:
            fitted = super().fit(context)
            return replace(fitted, identity={**fitted.identity, "statistics": self.digest})
        if not isinstance(own[0], str) and np.array_equal(own[0].obs_rms.mean, self.mean):
            return self.agent.fit(context)
        raise InputError(
            "The environment has a NormalizeObservation with other statistics than those of "
            "training. Give the environment without it, and the model brings its own."
        )


def _atari_of(vector: Any) -> list[WrapperSpec]:
    """Reads the settings of the first slot's AtariWrapper, in whichever process that is."""
    names = _slot_classes(vector)
    if "WarpFrame" not in names:
        return []

    def setting(wrapper: str, name: str, default: Any) -> Any:
        return vector.get_attr(name, indices=0)[0] if wrapper in names else default

    kwargs = {
        "noop_max": setting("NoopResetEnv", "noop_max", 0),
        "frame_skip": setting("MaxAndSkipEnv", "_skip", 1),
        "screen_size": setting("WarpFrame", "width", 84),
        "terminal_on_life_loss": "EpisodicLifeEnv" in names,
        "action_repeat_probability": setting("StickyActionEnv", "action_repeat_probability", 0),
    }
    wrap = functools.partial(for_screens, wrap=functools.partial(Atari, **kwargs))
    return [WrapperSpec(wrap, {"name": "AtariWrapper", "kwargs": kwargs})]


def _stack_of(stack: Any, trained: Any) -> WrapperSpec:
    def axis(part: Any) -> int | None:
        usual = part.compute_stacking(stack.n_stack, part.observation_space)[0]
        return None if usual == part.channels_first else 0 if part.channels_first else -1

    parts = getattr(stack, "sub_stacked_observations", None)
    return stacking(
        stack.n_stack,
        trained,
        axis={k: axis(p) for k, p in parts.items()} if parts else axis(stack),
    )
