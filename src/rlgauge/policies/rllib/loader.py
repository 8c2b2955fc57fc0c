"""From a checkpoint, or from a live Algorithm, EnvRunner or RLModule, to a policy."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlgauge.core.errors import InputError, describe
from rlgauge.core.protocols import Policy, Spaces
from rlgauge.core.records import RunWarning
from rlgauge.core.text import listing
from rlgauge.policies.agents import BareAgent
from rlgauge.policies.choosing import Chooser, Masking, masking
from rlgauge.policies.fit import TrainedSpaces
from rlgauge.policies.fixed_rows import FixedRows, default_width
from rlgauge.policies.loaded import LoadedPolicy
from rlgauge.policies.pytorch.owned import parameter_count
from rlgauge.policies.pytorch.placing import module_device
from rlgauge.policies.rllib.parts import SINGLE, Parts, Snapshot, from_checkpoint, from_live
from rlgauge.policies.rllib.policy import ModulePolicy
from rlgauge.suite.specs import PolicySpec


def load_rllib(source: Any, spec: PolicySpec) -> LoadedPolicy:
    """Loads a checkpoint's folder, which runs its pickles, or copies a live object."""
    try:
        snapshot = from_checkpoint(source) if isinstance(source, Path) else from_live(source)
        module, pipelines = _made(parts := snapshot.parts())
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load {source} with RLlib: {describe(error)}\nIt must be whole, its classes "
            "importable as in training, and Ray's version near the one that wrote it."
        ) from error
    width = spec.batch_width or default_width(parameter_count([module]))
    agent = _ModuleAgent(
        snapshot,
        TrainedSpaces(pipelines[0].input_observation_space, pipelines[0].input_action_space),
        spec.actions == "sampled",
        masking(spec.masks, "ignored"),
        module_device(spec.device, module),
        width,
    )
    code = [module, *(connector for pipeline in pipelines for connector in pipeline.connectors)]
    is_stock = all(type(part).__module__.startswith("ray.rllib.") for part in code)
    return LoadedPolicy(
        agent,
        {"kind": "rllib", **snapshot.identity, "actions": spec.actions, "masks": agent.masking},
        reproducibility="reproducible" if is_stock else "unverified",
        device=agent.device,
        width=width,
        uses=frozenset(["device", "batch_width"]),
        env=snapshot.env,
        warnings=() if parts.pipelines else (_NO_CONNECTORS,),
    )


_NO_CONNECTORS = RunWarning(
    "connectors-assumed",
    "An RLModule came without its connectors, so RLlib's defaults are used: no observation filter, "
    "and actions rescaled from [-1, 1]. If it was trained with others its score is wrong. Give the "
    "Algorithm, its EnvRunner or its whole checkpoint.",
)


def _made(parts: Parts) -> tuple[Any, list[Any]]:
    if SINGLE not in parts.modules or len(parts.modules) > 1:
        raise InputError(f"It has modules for several agents: {listing(list(parts.modules))}.")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        module = (recipe := parts.modules[SINGLE]).make()
        # RLlib passes over weights that are missing, and leaves those layers at random.
        if lacking := [k for k in module.get_state(inference_only=True) if k not in recipe.state]:
            raise InputError(f"The checkpoint lacks the weights {lacking[0]}. Give a whole one.")
        return module, parts.make_pipelines(module)


@dataclass(frozen=True, eq=False)
class _ModuleAgent(BareAgent):
    snapshot: Snapshot
    trained: TrainedSpaces
    sampled: bool
    masking: Masking
    device: str
    width: int

    def check(self, spaces: Spaces) -> list[RunWarning]:
        return self.trained.check(spaces)

    def build(self, spaces: Spaces) -> Policy:
        module, pipelines = _made(parts := self.snapshot.parts())
        reads = self.trained.observation if spaces.observation is None else spaces.observation
        chooser = Chooser(self.trained.action, self.sampled, self.masking)
        policy = ModulePolicy(module.to(self.device), pipelines, reads, chooser, parts.steps)
        if not policy.draws():
            return FixedRows(policy, self.width)
        policy.batching = "opaque"
        return policy
