"""Puts a checkpoint and its side files together into the policy that was trained.

The order is that of training: wrappers as listed, normalizer, frame stack, network.
"""

import functools
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rlgauge.core.errors import InputError
from rlgauge.core.identity import content_hash
from rlgauge.core.records import RunWarning
from rlgauge.formats.files import MAX_ARCHIVE_BYTES, MIB, read_bytes, reading
from rlgauge.policies.fit import outline
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.network import Network, Normalizers, parts_of
from rlgauge.policies.network_policy import NetworkAgent
from rlgauge.policies.sb3.adapter import JoinGoal, Piece, configured_wrappers
from rlgauge.policies.sb3.architectures import UnsupportedError, is_deterministic, read_network
from rlgauge.policies.sb3.checkpoint import Checkpoint, read_checkpoint
from rlgauge.policies.sb3.normalizer import Normalize, read_normalizers, was_normalized
from rlgauge.policies.sb3.side_files import find_normalizer
from rlgauge.policies.sb3.zoo import ZooRecord, find_zoo_folder, read_zoo_folder
from rlgauge.suite.specs import PolicySpec
from rlgauge.wrappers import FrameStack

MAX_NORMALIZER_BYTES = 256 * MIB
_ANT_CONTACTS = slice(27, 111)


def load_checkpoint(path: Path, spec: PolicySpec, trust: bool) -> LoadedPolicy:
    """Loads the checkpoint at a path, with the side files that it needs."""
    sampled = spec.actions == "sampled"
    digest, checkpoint, network = _read(path, sampled)
    if spec.side_files and not os.path.isdir(spec.side_files):
        raise InputError(f"There is no folder {spec.side_files}. Check `side_files`.")
    folder = spec.side_files or find_zoo_folder(path)
    record = read_zoo_folder(folder) if folder else ZooRecord()
    pieces = configured_wrappers(record, trust)

    warnings: list[RunWarning] = []
    normalizer_path = spec.normalizer or None
    if spec.normalizer is None:
        normalizer_path, warnings = find_normalizer(
            path, folder, record, was_normalized(checkpoint)
        )
    normalizers: Normalizers = {}
    normalizer_digest = None
    if normalizer_path:
        with reading(normalizer_path, "Give the file that `VecNormalize.save` wrote."):
            content = read_bytes(normalizer_path, MAX_NORMALIZER_BYTES)
            normalizers, normalizer_digest = read_normalizers(content), content_hash(content)

    if record.frame_stack > 1:
        if None in normalizers and not _fits(normalizers, network):
            _require_fit(normalizers, network, normalizer_path, record.frame_stack)
            pieces.append(Piece(functools.partial(Normalize, normalizer=normalizers[None]), None))
            normalizers = {}
        stack = functools.partial(FrameStack, size=record.frame_stack)
        pieces.append(Piece(stack, {"name": "FrameStack", "size": record.frame_stack}))
    if "model_class" in checkpoint.data and "n_sampled_goal" in checkpoint.data:
        pieces.append(Piece(JoinGoal, None))
        normalizers = JoinGoal.join_normalizers(normalizers)
    _require_fit(normalizers, network, normalizer_path)
    network = replace(network, normalizers=normalizers)

    if sampled and is_deterministic(checkpoint):
        message = (
            "DDPG, TD3 and ARS policies have no distribution to sample, so their sampled actions "
            "are their greedy ones. The noise that they were trained with is not added."
        )
        warnings.append(RunWarning("nothing-to-sample", message))
    files = {"config": record.config, "normalizer": normalizer_path}
    named_after_env = record.algorithm and record.env and path.stem == record.env.id
    return LoadedPolicy(
        NetworkAgent.of(
            network, sampled, [piece.wrap for piece in pieces], _advice(network, record)
        ),
        name=f"{record.algorithm}-{path.stem}" if named_after_env else path.stem,
        source=str(path.resolve()),
        identity={
            "kind": "sb3",
            "sha256": digest,
            "normalizer_sha256": normalizer_digest,
            "adapter": [piece.identity for piece in pieces if piece.identity],
            "actions": "sampled" if sampled else "greedy",
        },
        foreign_adapter=any(piece.foreign for piece in pieces),
        files={role: str(file.resolve()) for role, file in files.items() if file},
        env=record.env,
        warnings=tuple(warnings),
    )


def _read(path: Path, sampled: bool) -> tuple[str, Checkpoint, Network]:
    with reading(path, "Give the whole .zip that Stable-Baselines3's `model.save` wrote."):
        content = read_bytes(path, MAX_ARCHIVE_BYTES)
        checkpoint = read_checkpoint(content)
        try:
            return content_hash(content), checkpoint, read_network(checkpoint, sampled)
        except UnsupportedError as error:
            raise InputError(
                f"Cannot run {path} without running its code: {error}. Load it with "
                "Stable-Baselines3 in a file of your own, and give a function from one observation "
                "to one action as file.py:function."
            ) from None


def _fits(normalizers: Normalizers, network: Network, stack: int = 1) -> bool:
    parts = parts_of(network.observation_space)
    for key, normalizer in normalizers.items():
        shape = normalizer.mean.shape
        stacked = (*shape[:-1], shape[-1] * stack) if shape else shape
        if not (isinstance(parts.get(key), spaces.Box) and parts[key].shape == stacked):
            return False
    return True


def _require_fit(
    normalizers: Normalizers, network: Network, path: Path | None, stack: int = 1
) -> None:
    if not _fits(normalizers, network, stack):
        shapes = ", ".join(
            f"{key}: {n.mean.shape}" if key else str(n.mean.shape) for key, n in normalizers.items()
        )
        raise InputError(
            f"The normalizer {path} is for observations of the shape {shapes}, and the network "
            f"takes {outline(network.observation_space)}. Name its own with `normalizer`. If "
            "frames were stacked after it, say so as `frame_stack` in a config.yml in `side_files`."
        )


def _advice(network: Network, record: ZooRecord) -> str:
    """Ant-v3 showed 84 contact forces that v4 leaves out. Some simulators left them all zero."""
    if not (record.env and record.env.id in ("Ant-v2", "Ant-v3")):
        return ""
    pad = "pad them with the policy wrapper 'rlgauge.wrappers:PadObservation(size=111)'"
    real = "give Ant-v4 the constructor argument use_contact_forces=True (`env_kwargs`)"
    start = f"{record.env.id} had 84 more inputs, for contact forces."
    if (normalizer := network.normalizers.get(None)) is None:
        return f"{start} If they were always zero in training, {pad}. If not, {real}."
    if np.all(normalizer.scale.ravel()[_ANT_CONTACTS] < 1e-3):
        return f"{start} Its normalizer shows that they were always zero in training, so {pad}."
    return f"{start} Its normalizer shows that it was trained with them, so {real}."
