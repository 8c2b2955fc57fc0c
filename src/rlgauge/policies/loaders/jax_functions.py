"""A `rlgauge.jax.Policy`, or a JAX function of an observation and a random key, as Brax's are."""

import inspect
import sys
from contextlib import suppress

from rlgauge.core.interfaces.jax_protocols import PurePolicy
from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.suite.policy_options import PolicyOptions


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Goes by the class, or by the name of the second parameter."""
    if not source.held:
        return False
    with suppress(TypeError, ValueError):
        _, second = inspect.signature(source.value).parameters.values()
        is_required = second.default is second.empty
        return "jax" in sys.modules and is_required and second.name in ("key", "key_sample")
    return isinstance(source.value, PurePolicy)


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Prepares it for the JAX engine and for Gymnasium environments."""
    from rlgauge.policies.inference.jax.agent import load_pure

    assert source.held
    return load_pure(source.held, options)
