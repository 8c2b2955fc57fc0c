"""Joins an SB3 policy to its adapter, whether they come from files or from a live model."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rlgauge.core.records import RunWarning
from rlgauge.formats.arrays import number_of
from rlgauge.policies.agents import Adapted
from rlgauge.policies.choosing import masking
from rlgauge.policies.fit import TrainedSpaces
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.network import Network, Normalizers
from rlgauge.policies.network_policy import NetworkAgent
from rlgauge.policies.sb3.adapter import Piece
from rlgauge.policies.sb3.architectures import is_deterministic, is_maskable
from rlgauge.policies.sb3.checkpoint import Checkpoint
from rlgauge.policies.sb3.normalizer import Normalize
from rlgauge.suite.specs import PolicySpec
from rlgauge.wrappers import FrameStack


def normalizing(normalizers: Normalizers) -> Piece:
    """Returns the piece of an adapter that applies frozen statistics."""
    return Piece(functools.partial(Normalize, normalizers=normalizers), None)


def stacking(size: int, **axis: Any) -> Piece:
    """Returns the piece of an adapter that stacks frames."""
    identity = {"name": "FrameStack", "size": size, **axis}
    return Piece(functools.partial(FrameStack, size=size, **axis), identity)


def assemble(
    checkpoint: Checkpoint,
    core: Network | Callable[[], Any],
    trained: TrainedSpaces,
    pieces: Sequence[Piece],
    normalizers: Normalizers,
    spec: PolicySpec,
) -> LoadedPolicy:
    """Returns the whole policy.

    Args:
        checkpoint: What is known of the model.
        core: Its network, or a function that makes SB3's own policy object.
        trained: Its spaces.
        pieces: Its adapter, innermost first.
        normalizers: What comes between that and the network.
        spec: The user's settings.
    """
    if isinstance(core, Network):
        obeys = masking(spec.masks, "required" if is_maskable(checkpoint) else "ignored")
        agent = NetworkAgent.of(replace(core, normalizers=normalizers), trained, spec, obeys)
        loaded = LoadedPolicy(agent, {"masks": obeys}, device=agent.device, width=agent.width)
    else:
        from rlgauge.policies.sb3.native import load_native

        epsilon = number_of(checkpoint.entry("exploration_rate") or 0)
        loaded = load_native(core, trained, epsilon, spec)
        pieces = [*pieces, *[normalizing(normalizers)] * bool(normalizers)]
    warnings = []
    if spec.actions == "sampled" and is_deterministic(checkpoint):
        message = (
            "DDPG, TD3 and ARS policies have no distribution to sample, so their sampled actions "
            "are their greedy ones. The noise that they were trained with is not added."
        )
        warnings.append(RunWarning("nothing-to-sample", message))
    adapter = [piece.identity for piece in pieces if piece.identity]
    return replace(
        loaded,
        agent=Adapted(loaded.agent, tuple(piece.wrap for piece in pieces)),
        identity={"kind": "sb3", "adapter": adapter, "actions": spec.actions, **loaded.identity},
        uses=frozenset(["normalizer", "device", *["batch_width"] * bool(loaded.width)]),
        foreign_adapter=any(piece.foreign for piece in pieces),
        warnings=tuple(warnings),
    )
