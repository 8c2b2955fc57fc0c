import numpy as np

from rlgauge.policies.networks import onnx_messages as messages


def test_the_onnx_package_reads_what_it_would_have_written():
    import onnx
    from onnx import helper, numpy_helper

    weights = np.arange(600, dtype=np.float32).reshape(2, 300).T
    attributes = {"alpha": 0.01, "axis": 1, "strides": [4, 200]}
    ours = messages.model(
        [messages.node("Op", ["x", "w"], "y", attributes)],
        [messages.tensor("w", weights), messages.tensor("one", 1)],
        [messages.value("x", messages.UINT8, [3, 300])],
        [messages.value("y", messages.FLOAT, [2])],
    )
    theirs = helper.make_graph(
        [helper.make_node("Op", ["x", "w"], ["y"], **attributes)],
        "policy",
        [helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, ["B", 3, 300])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["B", 2])],
        [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(np.float32(1), "one")],
    )
    assert onnx.load_from_string(ours).graph == theirs
