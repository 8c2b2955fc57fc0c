"""A network as an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlgauge.policies.networks import onnx_messages as messages
from rlgauge.policies.networks.description import (
    Activation,
    Clamp,
    Convolution,
    Dense,
    Flatten,
    Layer,
    Lstm,
    Network,
    SquareLayer,
    encoded_width,
    parts_of,
)

_LSTM_GATES = ("Sigmoid", "Sigmoid", "Tanh", "Sigmoid")
#: ONNX Runtime works through a tensor in vectors, and may round what is left over differently.
#: Hidden layers are padded to whole vectors, so that nothing is left over at any batch size.
_VECTOR = 16

#: By the name in torch.nn: the ONNX operator, and the attributes that match torch's defaults.
_OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "CELU": ("Elu", {"alpha": 1.0}),
    "ELU": ("Elu", {"alpha": 1.0}),
    "GELU": ("Gelu", {}),
    "Hardswish": ("HardSwish", {}),
    "Identity": ("Identity", {}),
    "LeakyReLU": ("LeakyRelu", {"alpha": 0.01}),
    "ReLU": ("Relu", {}),
    "SELU": ("Selu", {}),
    "Sigmoid": ("Sigmoid", {}),
    "Softplus": ("Softplus", {}),
    "Softsign": ("Softsign", {}),
    "Tanh": ("Tanh", {}),
}
_CLAMPS = {"Hardtanh": Clamp(-1, 1), "ReLU6": Clamp(0, 6)}
#: These are x * f(x), for f the chain of these operators.
_GATES = {"Mish": ("Softplus", "Tanh"), "SiLU": ("Sigmoid",)}
ACTIVATIONS = frozenset([*_OPERATORS, *_CLAMPS, *_GATES])


def build_graph(network: Network) -> bytes:
    """Returns a model from the encoder's inputs to the center and, if there is one, the spread.

    Each LSTM layer adds its two memories to both, after the others.
    """
    graph = _Graph()
    parts = parts_of(network.observation_space)
    if not network.extractors:
        parts = {None: network.observation_space}
    features = []
    for key, part in parts.items():
        if key not in network.extractors:
            features.append((graph.input([encoded_width(part)]), encoded_width(part)))
            continue
        image = graph.input(part.shape or (), as_bytes := network.takes_bytes(key))
        if as_bytes:
            image = graph.node("Cast", image, to=messages.FLOAT)
        if as_bytes and network.scales_images:
            image = graph.node("Div", image, graph.constant(255))
        features.append(graph.chain(image, 0, network.extractors[key], hidden=False))
    names, sizes = zip(*features, strict=True)
    joined = graph.node("Concat", *names, axis=1) if len(names) > 1 else names[0]

    latent = graph.chain(joined, sum(sizes), network.trunk, hidden=True)
    heads = [network.center, network.spread] if network.spread else [network.center]
    outputs = [graph.chain(*latent, layers, hidden=False) for layers in heads] + graph.memory
    declared = [messages.value(name, messages.FLOAT, [size]) for name, size in outputs]
    return messages.model(graph.nodes, graph.constants, graph.inputs, declared)


def memory_sizes(network: Network) -> list[int]:
    """Returns the widths of the graph's memories."""
    layers = [layer for layer in network.trunk if isinstance(layer, Lstm)]
    return [_padded(layer.size) for layer in layers for _ in range(2)]


def _padded(size: int) -> int:
    return size + -size % _VECTOR


class _Graph:
    """A graph in the making. A value is a name, and goes with its width, padding included."""

    def __init__(self) -> None:
        self.nodes: list[bytes] = []
        self.constants: list[bytes] = []
        self.inputs: list[bytes] = []
        self.memory: list[tuple[str, int]] = []

    def input(self, shape: Sequence[int], as_bytes: bool = False) -> str:
        name, kind = f"i{len(self.inputs)}", messages.UINT8 if as_bytes else messages.FLOAT
        self.inputs.append(messages.value(name, kind, shape))
        return name

    def constant(self, value: object) -> str:
        self.constants.append(messages.tensor(name := f"c{len(self.constants)}", value))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(
            messages.node(operator, inputs, name := f"n{len(self.nodes)}", attributes)
        )
        return name

    def chain(
        self, value: str, size: int, layers: Sequence[Layer], hidden: bool
    ) -> tuple[str, int]:
        node, constant = self.node, self.constant
        for layer in layers:
            if isinstance(layer, Activation):
                layer = _CLAMPS.get(layer.name, layer)
            match layer:
                case Dense(weight, bias):
                    out = _padded(len(bias)) if hidden else len(bias)
                    value, size = self._gemm(value, weight, bias, size or len(weight), out), out
                case Convolution(weight, bias, stride):
                    arguments = value, constant(weight), constant(bias)
                    value = node("Conv", *arguments, strides=[stride, stride])
                case Flatten():
                    value = node("Flatten", value)
                case Lstm():
                    value, size = self._lstm(value, size, layer)
                case Clamp(low, high):
                    value = node("Clip", value, constant(low), constant(high))
                case SquareLayer():
                    value = node("Mul", value, value)
                case Activation(name) if name in _GATES:
                    gate = value
                    for operator in _GATES[name]:
                        gate = node(operator, gate)
                    value = node("Mul", value, gate)
                case Activation(name):
                    value = node(_OPERATORS[name][0], value, **_OPERATORS[name][1])
        return value, size

    def _gemm(self, value: str, weight: Any, bias: Any, rows: int, columns: int) -> str:
        extra = (0, columns - len(bias))
        weight = np.pad(weight, ((0, rows - len(weight)), extra))
        return self.node("Gemm", value, self.constant(weight), self.constant(np.pad(bias, extra)))

    def _lstm(self, value: str, size: int, layer: Lstm) -> tuple[str, int]:
        node, width = self.node, _padded(layer.size)
        output, cell = self.input([width]), self.input([width])
        both = node("Concat", value, output, axis=1)
        of_input, of_output = np.split(layer.gates.weight, [-layer.size])
        joined = np.concatenate([np.pad(of_input, ((0, size - len(of_input)), (0, 0))), of_output])
        weights, biases = np.split(joined, 4, axis=1), np.split(layer.gates.bias, 4)
        admit, keep, news, show = (
            node(operator, self._gemm(both, weight, bias, size + width, width))
            for operator, weight, bias in zip(_LSTM_GATES, weights, biases, strict=True)
        )
        cell = node("Add", node("Mul", keep, cell), node("Mul", admit, news))
        output = node("Mul", show, node("Tanh", cell))
        self.memory += [(output, width), (cell, width)]
        return output, width
