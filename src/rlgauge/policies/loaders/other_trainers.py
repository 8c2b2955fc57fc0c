"""Names the files of trainers that rlgauge cannot open, and says how to evaluate them anyway."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from rlgauge.core.errors import InputError
from rlgauge.formats.files import Archive, FormatError, read_start
from rlgauge.policies.protocol import Source
from rlgauge.suite.policy_options import PolicyOptions

_IN_A_LOADER = "Give what that returns as the policy, or return it from a `loader`."
_BRAX = (
    "the parameters of a Brax policy, without its network",
    "Make the network as in training, and give `rlgauge.jax.brax_policy(make_policy, params)`.",
)
#: By a pattern for the dotted name of one of its weights, the trainer that writes such checkpoints.
_WEIGHTS = {
    r"model_state_dict\.(log_)?std|actor_state_dict\.(mlp|distribution)\..*": "rsl_rl",
    r"model\.(_orig_mod\.)?a2c_network\..*": "rl_games",
    r"policy\.(net_container\..*|log_std_parameter)": "skrl",
    r"model\.action_parameterization\..*": "Sample Factory",
    r"(model\.)?(policy\.)?(actor\.preprocess|model\.model)\.model\..*": "Tianshou",
    r"actor_logstd|0\.fc_mu\.weight": "CleanRL",
}


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Goes by the marks that each trainer leaves."""
    return _identify(source) is not None


def load(source: Source, options: PolicyOptions) -> NoReturn:
    """Raises the error that names it."""
    what, way_in = _identify(source) or ("", "")
    raise InputError(f"{source.path} is {what}, which rlgauge cannot open by itself. {way_in}")


def trainer_of_weights(names: Sequence[str]) -> str | None:
    """Returns the trainer whose checkpoints have such entries."""
    found = (t for pattern, t in _WEIGHTS.items() if any(re.fullmatch(pattern, n) for n in names))
    return next(found, None)


def _identify(source: Source) -> tuple[str, str] | None:
    if not (path := source.path):
        return None
    if os.path.isdir(path):
        if not os.path.isfile(path / "_CHECKPOINT_METADATA") and not any(
            path.glob("[0-9]*/_CHECKPOINT_METADATA")
        ):
            return None
        if any(path.glob("*_network_config.json")) or any(path.glob("*/*_network_config.json")):
            return _BRAX
        return "an Orbax checkpoint", "Restore it, and give `rlgauge.jax.Policy(apply, params)`."
    with suppress(FormatError):
        is_like_sb3 = "data" in source.members and "policy.pth" not in source.members
        if is_like_sb3 and b'"sbx.' in Archive(source.content).read("data"):
            return "an SBX checkpoint", f"Open it with `sbx.SAC.load` or the like. {_IN_A_LOADER}"
        start = read_start(path, 4096) if source.is_file else b""
        if start.startswith(b"\x80") and b"brax.training" in start:
            return _BRAX
    if source.suffix == ".d3":
        return "a d3rlpy checkpoint", f"Open it with `d3rlpy.load_learnable`. {_IN_A_LOADER}"
    if source.suffix in (".h5", ".keras"):
        return "a Keras model", f"Open it with `keras.models.load_model`. {_IN_A_LOADER}"
    return None
