"""Building ONNX graphs, and replacing operators by equivalent ones that a device runs faster or supports."""

from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

INPUT_NAME = "pictures"
"""The input of every keypoint graph: a batch of RGB images as uint8, with channels last."""
IR_VERSION = 8
OPSET_VERSION = 17
NHWC_TO_NCHW = [0, 3, 1, 2]
NCHW_TO_NHWC = [0, 2, 3, 1]
RELU6_MAX = 6.0
CHANNEL_ALIGNMENT = 16  # ONNX Runtime's fast kernels need a multiple of this many channels.


class GraphBuilder:
    """Accumulates the nodes and constants of an ONNX graph, and generates their names."""

    def __init__(self, name_prefix: str = "") -> None:
        """Start every name with `name_prefix`, to avoid collisions with those of a graph that is being rewritten."""
        self._name_prefix = name_prefix
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        """Add an `op_type` node with `attributes`, and return its output's name. `inputs` are names or constants."""
        input_names = [value if isinstance(value, str) else self.add_constant(value) for value in inputs]
        output_name = f"{self._name_prefix}n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, input_names, [output_name], **attributes))
        return output_name

    def add_constant(self, value: Any) -> str:
        """Add `value` as an initializer, and return its name. A list becomes an int64 tensor."""
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        name = f"{self._name_prefix}c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def rewrite_model(self, model: onnx.ModelProto) -> bytes:
        """Serialize `model` with this builder's nodes instead of its own, and without unused constants."""
        original = model.graph
        used_names = {name for node in self.nodes for name in node.input}
        constants = [tensor for tensor in (*original.initializer, *self.constants) if tensor.name in used_names]
        graph = helper.make_graph(self.nodes, original.name, original.input, original.output, constants)
        opsets = [helper.make_opsetid("", OPSET_VERSION), helper.make_opsetid("com.microsoft", 1)]
        return bytes(helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets).SerializeToString())


def get_node_attributes(node: NodeProto) -> dict[str, Any]:
    """Return the attributes of `node` by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def read_initializers(model: onnx.ModelProto) -> dict[str, NDArray[Any]]:
    """Return the constants of `model` by name."""
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def replace_prelu(graph: bytes) -> bytes:
    """Replace each PRelu in `graph` by the sum of two depthwise convolutions.

    On a CPU, ONNX Runtime otherwise spends half of the network's time in PRelu.
    """
    model = onnx.load_from_string(graph)
    builder = GraphBuilder("p")
    initializers = read_initializers(model)
    for node in model.graph.node:
        if node.op_type == "PRelu":
            x = node.input[0]
            slopes = initializers[node.input[1]][:, None]
            rectified_term = builder.add_node("Conv", builder.add_node("Relu", x), 1 - slopes, group=len(slopes))
            linear_term = builder.add_node("Conv", x, slopes, group=len(slopes))
            node = helper.make_node("Add", [rectified_term, linear_term], node.output)
        builder.nodes.append(node)
    return builder.rewrite_model(model)


def defer_upsampling(graph: bytes) -> bytes:
    """Move each Resize in `graph` after the 1x1 convolution that follows it, which then has a quarter of the pixels.

    Bilinear interpolation is linear and its weights sum to 1, so the outputs differ only by rounding.
    """
    model = onnx.load_from_string(graph)
    builder = GraphBuilder()
    builder.nodes = list(model.graph.node)
    for index, (resize, convolution) in enumerate(pairwise(model.graph.node)):
        if resize.op_type != "Resize" or convolution.op_type != "Conv":
            continue
        consumers = [node for node in builder.nodes if resize.output[0] in node.input]
        if consumers == [convolution] and get_node_attributes(convolution)["kernel_shape"] == [1, 1]:
            convolution.input[0], resize.input[0] = resize.input[0], convolution.input[0]
            convolution.output[0], resize.output[0] = resize.output[0], convolution.output[0]
            builder.nodes[index : index + 2] = [convolution, resize]
    return builder.rewrite_model(model)


def convert_int8_to_float(graph: bytes) -> bytes:
    """Replace the quantized operators in `graph` by float ones, because CUDA has no 8-bit convolution.

    Every intermediate integer is exact in float32, so the outputs are identical.
    """
    model = onnx.load_from_string(graph)
    builder = GraphBuilder("f")
    initializers = read_initializers(model)
    input_name = model.graph.input[0].name
    float_input_name = builder.add_node("Cast", input_name, to=TensorProto.FLOAT)

    def get_float(name: str) -> NDArray[np.float32]:
        return initializers[name].astype(np.float32)

    for node in model.graph.node:
        node.input[:] = [float_input_name if name == input_name else name for name in node.input]
        if node.op_type == "QLinearConv":
            x, _, x_zero_point, weights, scale, _, _, y_zero_point, bias = node.input
            if initializers[x_zero_point]:
                x = builder.add_node("Sub", x, get_float(x_zero_point))
            sums = builder.add_node("Conv", x, get_float(weights), get_float(bias), **get_node_attributes(node))
            # With the scale as the second operand, ONNX Runtime would fold it into the weights, making sums inexact.
            y = builder.add_node("Round", builder.add_node("Mul", get_float(scale).reshape(-1, 1, 1), sums))
            if initializers[y_zero_point]:
                y = builder.add_node("Add", y, get_float(y_zero_point))
        elif node.op_type == "QLinearAdd":
            first, _, zero_point, second = node.input[:4]
            y = builder.add_node("Sub", builder.add_node("Add", first, second), get_float(zero_point))
        else:
            builder.nodes.append(node)
            continue
        limits = [builder.add_constant(np.float32(limit)) for limit in (0, 255)]
        builder.nodes.append(helper.make_node("Clip", [y, *limits], node.output))
    return builder.rewrite_model(model)
