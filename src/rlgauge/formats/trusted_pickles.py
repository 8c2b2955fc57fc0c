"""Runs a pickle that the user trusts. Run folders hold some that name classes of rlgauge's."""

import io
import pickle
from typing import Any

#: By the module that a run folder's pickles name, where its classes are.
_MOVED = {
    "rlgauge.policies.rllib.parts": "rlgauge.policies.loaders.rllib.parts",
    "rlgauge.core.pure": "rlgauge.core.interfaces.jax_protocols",
    "rlgauge.policies.loaded": "rlgauge.policies.protocol",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)


def run_pickle(content: bytes) -> Any:
    """Returns the object in a pickle, running whatever code that names."""
    return _Unpickler(io.BytesIO(content)).load()
