"""A live Stable-Baselines3 model or policy. What is evaluated is a copy, as it stands now."""

import functools
import pickle
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np

from rlgauge.core.errors import InputError
from rlgauge.core.identity import identify, plain
from rlgauge.core.structures import as_numpy
from rlgauge.formats.files import FormatError
from rlgauge.formats.pickles import Name
from rlgauge.policies.agents import Adapted
from rlgauge.policies.callables import load_callable
from rlgauge.policies.fit import TrainedSpaces
from rlgauge.policies.held import Held
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.network import Normalizers
from rlgauge.policies.pytorch.owned import describe_modules
from rlgauge.policies.sb3.adapter import Piece, for_screens
from rlgauge.policies.sb3.architectures import read_network
from rlgauge.policies.sb3.assembly import assemble, normalizing, stacking
from rlgauge.policies.sb3.checkpoint import Checkpoint
from rlgauge.policies.sb3.normalizer import load_normalizers
from rlgauge.suite.specs import PolicySpec
from rlgauge.wrappers import Atari

_HOMES = ("stable_baselines3.", "sb3_contrib.")
#: The policy sees nothing of these, or in the case of a transposed image, finds out by itself.
_INVISIBLE = ("VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecTransposeImage")


def load_model(held: Held, label: str, spec: PolicySpec) -> LoadedPolicy:
    """Takes a model with the normalizer and frame stack of its environment, or a bare policy."""
    model = held.value
    policy = getattr(model, "policy", model)
    pieces, normalizers, digests = _adapter(model, spec)
    if not _is_stock(model.predict) and model is not policy:
        loaded = load_callable(held, label, spec)
        wrappers = [
            piece.wrap for piece in [*pieces, *[normalizing(normalizers)] * bool(normalizers)]
        ]
        return replace(
            loaded,
            agent=Adapted(loaded.agent, tuple(wrappers)),
            identity={**loaded.identity, "normalizer_sha256": digests},
            uses=frozenset(["normalizer"]),
        )
    checkpoint = _as_checkpoint(model, policy)
    described: dict[str, Any] = {"weights": plain(checkpoint.weights), **checkpoint.data}
    described |= {key: str(value) for key, value in checkpoint.policy_kwargs.items()}
    described |= {"class": checkpoint.policy_class, "actions": repr(policy.action_space)}
    identity: dict[str, Any] = {"sha256": identify(described, ""), "normalizer_sha256": digests}
    try:
        if not _is_unaltered(policy):
            raise FormatError("its layers are not those that its arguments describe")
        core: Any = read_network(checkpoint, spec.actions == "sampled")
    except FormatError:
        core = functools.partial(pickle.loads, cloudpickle.dumps(policy))
        stock = [m for m in policy.modules() if _is_stock(type(m)) or _is_torchs(m)]
        identity["modules"] = describe_modules([m for m in policy.modules() if m not in stock])
    trained = TrainedSpaces(policy.observation_space, policy.action_space)
    loaded = assemble(checkpoint, core, trained, pieces, normalizers, spec)
    uses = loaded.uses | {"frame_stack"}
    return replace(loaded, identity={**loaded.identity, **identity}, uses=uses)


def _is_stock(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith(_HOMES)


def _is_torchs(module: Any) -> bool:
    return type(module).__module__.startswith("torch.nn.")


def _is_unaltered(policy: Any) -> bool:
    """Whether no layer was swapped, and no hook or method added, after the policy was built."""
    activation = getattr(policy, "activation_fn", None)
    for name, module in policy.named_modules():
        if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
            return False
        is_leaf = not any(True for _ in module.children())
        usual = ("Linear", "Conv2d", "LSTM", "Flatten", "Sequential", "Hardtanh")
        if is_leaf and type(module) is not activation and type(module).__name__ not in usual:
            squashes = type(module).__name__ == "Tanh" and policy.squash_output
            if not (squashes or (type(module).__name__ == "ReLU" and "extractor" in name)):
                return False
    return "predict" not in vars(policy) and "_predict" not in vars(policy)


def _as_checkpoint(model: Any, policy: Any) -> Checkpoint:
    def name(kind: Any) -> Any:
        return Name(f"{kind.__module__}.{kind.__qualname__}") if isinstance(kind, type) else kind

    actor = getattr(policy, "actor", policy)
    kwargs = {
        "activation_fn": name(getattr(policy, "activation_fn", None)),
        "features_extractor_class": name(policy.features_extractor_class),
        "normalize_images": policy.normalize_images,
        "squash_output": policy.squash_output,
        "use_expln": getattr(getattr(actor, "action_dist", None), "use_expln", False),
        "clip_mean": getattr(actor, "clip_mean", 2.0),
    }
    return Checkpoint(
        name(type(policy)).path,
        kwargs,
        policy.observation_space,
        policy.action_space,
        {key: np.array(as_numpy(tensor)) for key, tensor in policy.state_dict().items()},
        {"exploration_rate": float(getattr(model, "exploration_rate", 0))},
    )


def _adapter(model: Any, spec: PolicySpec) -> tuple[list[Piece], Normalizers, list[str]]:
    """Returns the pieces, the normalizer that follows them, and the hashes of all normalizers."""
    layers: list[Any] = []
    env: Any = getattr(model, "env", None)
    while hasattr(env, "venv"):
        layers.insert(0, env)
        env = env.venv
    has_own = any(hasattr(type(layer), "normalize_obs") for layer in layers)
    if spec.normalizer and not has_own:
        layers.append(None)
    elif spec.normalizer is None and not has_own and _was_normalized(model):
        raise InputError(
            "The model was trained behind a VecNormalize, and `model.env` has none. Without it "
            "the score would be wrong. Give it or its file as `normalizer`, or set that to none."
        )
    pieces = _atari_of(env)
    pending: Normalizers = {}
    digests = []
    for layer in layers:
        if type(layer).__name__ in _INVISIBLE:
            continue
        pieces, pending = [*pieces, *[normalizing(pending)] * bool(pending)], {}
        if layer is None or hasattr(type(layer), "normalize_obs"):
            if spec.normalizer is not False:
                pending, digest = load_normalizers(spec.normalizer or layer)
                digests.append(digest)
        elif hasattr(type(layer), "step_wait") and "stacked_obs" in vars(layer):
            pieces.append(_stack_of(layer.stacked_obs, model.observation_space))
        elif layer.observation_space != layer.venv.observation_space:
            raise InputError(
                f"The model's environment has a {type(layer).__name__}, which changes what it sees "
                "and cannot be applied to single environments. Give `model.policy`, with the "
                "equivalent in `policy_wrappers`."
            )
    if spec.frame_stack and not any("stacked_obs" in vars(x) for x in layers if x is not None):
        pieces.append(stacking(spec.frame_stack, model.observation_space))
    return pieces, pending, digests


def _atari_of(vector: Any) -> list[Piece]:
    """Reads the settings of an AtariWrapper, if a slot with one is in this process."""
    inner, env = {}, next(iter(getattr(vector, "envs", ())), None)
    while env is not None:
        inner[type(env).__name__], env = env, vars(env).get("env")
    if "WarpFrame" not in inner:
        return []
    kwargs = {
        "noop_max": getattr(inner.get("NoopResetEnv"), "noop_max", 0),
        "frame_skip": getattr(inner.get("MaxAndSkipEnv"), "_skip", 1),
        "screen_size": inner["WarpFrame"].width,
        "terminal_on_life_loss": "EpisodicLifeEnv" in inner,
        "action_repeat_probability": getattr(
            inner.get("StickyActionEnv"), "action_repeat_probability", 0
        ),
    }
    wrap = functools.partial(for_screens, wrap=functools.partial(Atari, **kwargs))
    return [Piece(wrap, {"name": "AtariWrapper", "kwargs": kwargs})]


def _was_normalized(model: Any) -> bool:
    """An on-policy model keeps its last raw observation only behind a VecNormalize."""
    return (
        getattr(model, "_last_original_obs", None) is not None
        and hasattr(model, "n_steps")
        and (not hasattr(model, "buffer_size"))
    )


def _stack_of(stack: Any, trained: Any) -> Piece:
    def axis(part: Any) -> int | None:
        usual = part.compute_stacking(stack.n_stack, part.observation_space)[0]
        return None if usual == part.channels_first else 0 if part.channels_first else -1

    parts = getattr(stack, "sub_stacked_observations", None)
    return stacking(
        stack.n_stack,
        trained,
        axis={k: axis(p) for k, p in parts.items()} if parts else axis(stack),
    )
