"""A TorchRL actor: a TensorDictModule, a ProbabilisticActor or a sequence of them."""

import sys
from dataclasses import replace

from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.suite.policy_options import PolicyOptions


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Goes by the base class of all modules that take a TensorDict."""
    modules = sys.modules.get("tensordict.nn")
    return bool(source.held and modules and isinstance(source.value, modules.TensorDictModuleBase))


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Prepares it as a torch module that is called through `TensorDictActor`."""
    from rlgauge.policies.inference.pytorch.tensordict_actor import TensorDictAgent
    from rlgauge.policies.loaders.objects import load_module

    assert source.held
    loaded = load_module(source.held, source.label, options, TensorDictAgent)
    return replace(loaded, uses=loaded.uses - {"call", "call_kwargs"})
