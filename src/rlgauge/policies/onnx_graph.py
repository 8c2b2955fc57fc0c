"""A network as an ONNX graph, and that graph under ONNX Runtime."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlgauge.policies.network import Activation, Clamp, Dense, Floats, Layer, Network, Square

_OPSET, _IR_VERSION = 20, 9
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


def build_graph(network: Network, width: int) -> bytes:
    """Returns a model from "input" [B, width] to the center and, if there is one, the spread."""
    from onnx import TensorProto, helper, numpy_helper

    nodes: list[Any] = []
    constants: list[Any] = []

    def constant(value: Any) -> str:
        constants.append(
            numpy_helper.from_array(np.asarray(value, np.float32), f"c{len(constants)}")
        )
        return str(constants[-1].name)

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"n{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def chain(value: str, size: int, layers: Sequence[Layer], hidden: bool) -> tuple[str, int]:
        for layer in layers:
            if isinstance(layer, Activation):
                layer = _CLAMPS.get(layer.name, layer)
            match layer:
                case Dense(weight, bias):
                    extra = -len(bias) % _VECTOR if hidden else 0
                    weight = np.pad(weight, ((0, size - len(weight)), (0, extra)))
                    value = node(
                        "Gemm", value, constant(weight), constant(np.pad(bias, (0, extra)))
                    )
                    size = len(bias) + extra
                case Clamp(low, high):
                    value = node("Clip", value, constant(low), constant(high))
                case Square():
                    value = node("Mul", value, value)
                case Activation(name) if name in _GATES:
                    gate = value
                    for operator in _GATES[name]:
                        gate = node(operator, gate)
                    value = node("Mul", value, gate)
                case Activation(name):
                    value = node(_OPERATORS[name][0], value, **_OPERATORS[name][1])
        return value, size

    latent = chain("input", width, network.trunk, hidden=True)
    heads = [network.center, network.spread] if network.spread else [network.center]
    outputs = [chain(*latent, layers, hidden=False) for layers in heads]
    first, *rest = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["B", size])
        for name, size in [("input", width), *outputs]
    )
    graph = helper.make_graph(nodes, "policy", [first], rest, constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    return bytes(model.SerializeToString())


class Session:
    """Runs a graph on one thread of the CPU."""

    def __init__(self, graph: bytes) -> None:
        # ONNX Runtime reports to its makers unless this is set before it is first imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # Fused kernels are not the ones that the tests show to be batch-invariant.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, inputs: Floats) -> list[Floats]:
        """Returns the graph's outputs for a batch."""
        outputs: list[Floats] = self._session.run(self._outputs, {"input": inputs})
        return outputs
