"""An ONNX file that someone else exported."""

import math

from rlgauge.core.errors import describe
from rlgauge.core.identity.hashing import content_hash
from rlgauge.core.text import shorten
from rlgauge.formats.files import FormatError, reading
from rlgauge.policies.inference.fixed_batch import default_width
from rlgauge.policies.inference.onnx_session import OnnxSession, graph_device
from rlgauge.policies.protocol import LoadedPolicy, Source
from rlgauge.policies.running.action_selection import masking
from rlgauge.suite.policy_options import PolicyOptions

patterns = ("*.onnx",)
_REMEDY = "Give a whole .onnx file, with its .data file beside it if it has one."


def accepts(source: Source, options: PolicyOptions) -> bool:
    """Goes by the suffix."""
    return source.suffix == ".onnx"


def load(source: Source, options: PolicyOptions) -> LoadedPolicy:
    """Reads a model, with the weights that it keeps in a file beside it."""
    import onnx

    from rlgauge.policies.readings.onnx_agent import OnnxAgent, random_outputs

    assert source.path
    with reading(source.path, _REMEDY):
        content = source.content
        try:
            model = onnx.load_model_from_string(content)
            onnx.load_external_data_for_model(model, str(source.path.parent))
            OnnxSession(graph := model.SerializeToString())
        except Exception as error:  # Protobuf, onnx and its runtime each have their own types.
            raise FormatError(
                f"it is no model that runs ({shorten(describe(error), 300)})"
            ) from None
    size = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
    width, device = options.batch_width or default_width(size), graph_device(options.device, size)
    identity = {
        "kind": "onnx",
        "sha256": content_hash(graph),
        "actions": options.actions,
        "masks": masking(options.masks, "obeyed"),
        "outputs": options.outputs,
    }
    return LoadedPolicy(
        OnnxAgent(graph, options.for_running(), device, width, random_outputs(model)),
        identity,
        device=device,
        width=width,
        uses=frozenset(["inputs", "action_output", "outputs", "device", "batch_width"]),
    )
