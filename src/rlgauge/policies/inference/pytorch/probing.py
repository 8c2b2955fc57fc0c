"""Looks into a module that is being tried out: at its draws, its range and its inputs."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rlgauge.core.data.nested_arrays import as_numpy
from rlgauge.policies.networks.distributions import Array

#: A network's last layer is among its smaller ones, and larger ones are slow to draw.
_MOST_SCRAMBLED = 2**20
_LAYER = re.compile(r"aten::_?(conv|linear|matmul|addmm|mm)")
_PIXEL_SCALES = re.compile(r"value=(?:25[56]|128|127\.5|0\.0039\d*|0\.0078\d*)\.?0?\]")


class WithoutNoise(TorchFunctionMode):  # type: ignore[misc]
    """Within it, torch's normal and categorical draws return their modes on this thread.

    Attributes:
        probabilities: Those of each categorical draw.
    """

    def __init__(self) -> None:
        super().__init__()
        self.probabilities: list[Array] = []

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        if name in ("randn", "randn_like"):
            return result.zero_()
        if name == "normal" and args:
            return torch.zeros_like(result) + args[0]
        if name == "normal_":
            return result.fill_(args[1] if len(args) > 1 else (kwargs or {}).get("mean", 0.0))
        if name == "multinomial" and args and result.shape[-1] == 1:
            self.probabilities.append(as_numpy(args[0] / args[0].sum(-1, keepdim=True)))
            return args[0].argmax(-1, keepdim=True)
        return result


@contextmanager
def scrambled_weights(modules: Sequence[Any], scale: float, seed: int) -> Iterator[None]:
    """Swaps the modules' weight matrices for random ones. The originals are never written to."""
    generator = torch.Generator().manual_seed(seed)
    weights = {id(p): p for module in modules for p in _weights_of(module)}.values()
    with ExitStack() as restore:
        for weight in weights:
            if weight.ndim > 1 and weight.is_floating_point() and weight.numel() <= _MOST_SCRAMBLED:
                restore.callback(setattr, weight, "data", weight.data)
                noise = torch.randn(weight.shape, generator=generator) * scale
                weight.data = (noise / weight[0].numel() ** 0.5).to(weight.data)
        yield


def _weights_of(module: Any) -> list[Any]:
    """Frozen TorchScript has no parameters. Its weights are the constants that its layers take."""
    if (parameters := list(module.parameters())) or not hasattr(module, "graph"):
        return parameters
    layers = (node for node in module.graph.nodes() if _LAYER.match(node.kind()))
    constants = (value.toIValue() for layer in layers for value in layer.inputs())
    return [constant for constant in constants if isinstance(constant, torch.Tensor)]


def gets_raw_pixels(modules: Sequence[Any], run: Callable[[], Any]) -> bool:
    """Whether a layer with weights gets the value 255 while `run` shows white pixels."""
    if scripts := [module for module in modules if hasattr(module, "_c")]:  # They take no hooks.
        code = "".join(str(getattr(script, "inlined_graph", "")) for script in scripts)
        has_layers = re.search(r"aten::_?(conv|linear)", code)
        return bool(has_layers) and not _PIXEL_SCALES.search(code)
    with _LayerInputs() as inputs:
        run()
    return 255 in inputs.largest


class _LayerInputs(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.largest: list[float] = []

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if args and getattr(function, "__name__", "").startswith(("conv", "linear")):
            self.largest.append(float(args[0].max()))
        return function(*args, **(kwargs or {}))
