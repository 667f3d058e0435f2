"""Static 8-bit quantization of a keypoint network's backbone, which a CPU then runs about twice as fast.

Each channel has its own scale, computed from its range on calibration data. The integer arithmetic is exact, so every
processor gives identical results.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from elan_isl.keypoints.graph_transforms import (
    CHANNEL_ALIGNMENT,
    INPUT_NAME,
    NCHW_TO_NHWC,
    NHWC_TO_NCHW,
    RELU6_MAX,
    GraphBuilder,
    get_node_attributes,
    read_initializers,
)

Floats = NDArray[np.float64]
ActivationRanges = Mapping[str, NDArray[Any]]
"""The minimum, mean and maximum of each channel, by the output name of each Conv and Add node."""

RANGE_HEADROOM = 1.1
RANGE_EPSILON = 1e-3
MAX_CONSTANT_CHANNEL_RANGE = 1e-3  # A channel that cannot vary by more is pruned, which halves some layers.
PADDING_CHANNEL = -1
INT8_MAX = 127
MAX_WEIGHT = 63  # An x86 processor without VNNI adds two products in 16 bits, which larger weights would overflow.
MAX_BIAS = 2**22  # This keeps every sum exact in float32, which the GPU uses.


@dataclass(frozen=True, eq=False)
class _QuantizedTensor:
    """A uint8 feature map. The real value of a channel is `offset + scale * (byte - zero_point)`."""

    name: str
    zero_point: int
    offset: Floats
    scale: Floats
    mean: Floats
    channel_indices: NDArray[np.intp]
    """The original index of each stored channel, or `PADDING_CHANNEL`. Constant channels are not stored."""
    pending_pads: tuple[int, ...] = (0, 0, 0, 0)
    """The spatial padding that the next convolution must add."""

    @property
    def quantization_inputs(self) -> tuple[np.float32, np.uint8]:
        """The scale and zero point for an operator. It allows one scale per tensor, so the weights hold the scales."""
        return np.float32(1), np.uint8(self.zero_point)


@dataclass(frozen=True, eq=False)
class _QuantizedKernel:
    """The parameters of a convolution. `weights` and `bias` hold integers, and `scale` requantizes each channel."""

    weights: Floats
    scale: Floats
    bias: Floats


def quantize_graph(graph: bytes, ranges: ActivationRanges, min_input_value: float) -> bytes:
    """Quantize the ONNX `graph`, given its activation `ranges` and the `min_input_value` that it expects for black."""
    return _Quantizer(onnx.load_from_string(graph), ranges).quantize_model(min_input_value)


class _Quantizer(GraphBuilder):
    """Quantizes each path from the input up to its first unsupported operator. Later nodes are copied unchanged."""

    def __init__(self, model: onnx.ModelProto, ranges: ActivationRanges) -> None:
        super().__init__("q")
        self.model = model
        self.ranges = {name: np.asarray(values, float) for name, values in ranges.items()}
        self.initializers = read_initializers(model)
        self.relu6_input_names = {node.input[0] for node in model.graph.node if node.op_type == "Clip"}
        self.tensors: dict[str, _QuantizedTensor] = {}
        self.max_deviations = self.compute_max_deviations()

    def quantize_model(self, min_input_value: float) -> bytes:
        nodes = list(self.model.graph.node)
        # The earlier nodes only normalize the pixels, which the input tensor's scale and offset replace.
        first_index = next(index for index, node in enumerate(nodes) if node.op_type in ("Pad", "Conv"))
        self.tensors[nodes[first_index].input[0]] = _build_input_tensor(min_input_value)
        dequantized_names: set[str] = set()
        for node in nodes[first_index:]:
            x = self.tensors.get(node.input[0])
            y = self.quantize_node(node, x) if x else None
            if y:
                self.tensors[node.output[0]] = y
                continue
            for name in sorted(self.tensors.keys() & (set(node.input) - dequantized_names)):
                self.dequantize_tensor(name)
                dequantized_names.add(name)
            self.nodes.append(node)
        return self.rewrite_model(self.model)

    def compute_max_deviations(self) -> dict[str, Floats]:
        """Return each channel's maximum deviation from its mean.

        Tensors that residual connections join must have one scale, so each gets the maximum over its group.
        """
        deviations = {name: np.maximum(high - mean, mean - low) for name, (low, mean, high) in self.ranges.items()}
        groups: dict[str, set[str]] = defaultdict(set)
        for node in self.model.graph.node:
            if node.op_type == "Add" and all(name in deviations for name in node.input):
                group = {*node.input, *node.output}.union(*(groups[name] for name in node.input))
                groups.update(dict.fromkeys(group, group))
        return deviations | {
            name: np.max([deviations[member] for member in group], axis=0) for name, group in groups.items()
        }

    def quantize_node(self, node: NodeProto, x: _QuantizedTensor) -> _QuantizedTensor | None:
        """Return the quantized output of `node` for its first input `x`, or None if `node` must stay in floats."""
        # Padding inserts the zero point, so it is correct only if that represents approximately 0.
        supports_padding = bool((abs(x.offset) <= x.scale).all())
        match node.op_type:
            case "Pad" if supports_padding:
                pads = self.initializers[node.input[1]].tolist()
                _, channels_before, top, left, _, channels_after, bottom, right = pads
                if not channels_before and not channels_after:
                    return replace(x, pending_pads=(top, left, bottom, right))
            case "Conv" if supports_padding or not any(get_node_attributes(node)["pads"]):
                return self.quantize_convolution(node, x)
            case "Clip":
                return x  # Saturation to uint8 already clips the values.
            case "Add" if node.output[0] not in self.relu6_input_names:
                addend = self.tensors.get(node.input[1])
                if addend and x.zero_point and addend.zero_point:
                    return self.quantize_sum(x, addend)
        return None

    def quantize_convolution(self, node: NodeProto, x: _QuantizedTensor) -> _QuantizedTensor:
        weights, bias = (self.initializers[name].astype(float) for name in node.input[1:])
        attributes = get_node_attributes(node)
        y = self.build_output_tensor(node)
        is_depthwise = attributes["group"] > 1
        kernel_axes = (1, 2, 3)

        def broadcast_over_inputs(values: Floats) -> Floats:
            return values.reshape(-1, 1, 1, 1) if is_depthwise else values.reshape(1, -1, 1, 1)

        # The input's scales are folded into the weights, and its offsets and constant channels into the bias.
        stored_mask = np.isin(np.arange(len(x.scale)), x.channel_indices)
        input_offsets = broadcast_over_inputs(np.where(stored_mask, x.offset, x.mean))
        folded_weights = weights * broadcast_over_inputs(x.scale * stored_mask)
        folded_bias = bias + (weights * input_offsets).sum(axis=kernel_axes) - y.offset
        weight_scale = abs(folded_weights).max(axis=kernel_axes) / (INT8_MAX if is_depthwise else MAX_WEIGHT)
        weight_scale = np.maximum(weight_scale, (abs(folded_bias) + y.scale) / MAX_BIAS)
        integer_weights = np.round(folded_weights / weight_scale[:, None, None, None])
        # Bias correction cancels the shift of the mean output that rounding the weights causes.
        rounding_errors = folded_weights - integer_weights * weight_scale[:, None, None, None]
        folded_bias += (rounding_errors * broadcast_over_inputs((x.mean - x.offset) / x.scale)).sum(axis=kernel_axes)

        if is_depthwise:
            y = replace(y, channel_indices=x.channel_indices)
            attributes["group"] = len(x.channel_indices)
        else:
            non_padding_mask = broadcast_over_inputs(x.channel_indices != PADDING_CHANNEL)
            integer_weights = integer_weights[:, x.channel_indices] * non_padding_mask
            if node.output[0] in self.relu6_input_names:
                y = replace(y, channel_indices=_select_variable_channels(folded_weights))
        attributes["pads"] = np.add(attributes["pads"], x.pending_pads).tolist()
        kernel = _QuantizedKernel(
            weights=integer_weights[y.channel_indices],
            scale=(weight_scale / y.scale)[y.channel_indices],
            bias=np.round(folded_bias / weight_scale)[y.channel_indices],
        )
        add_nodes = self.add_input_convolution if x.name == INPUT_NAME else self.add_convolution
        return replace(y, name=add_nodes(x, y, kernel, attributes))

    def build_output_tensor(self, convolution: NodeProto) -> _QuantizedTensor:
        name = convolution.output[0]
        _, mean, high = self.ranges[name]
        if name in self.relu6_input_names:
            # The lower bound leaves room for a channel that was nearly inactive on the calibration data.
            max_value = np.clip(RANGE_HEADROOM * high, np.median(high) / 4 + RANGE_EPSILON, RELU6_MAX)
            zero_point = 0
            offset = np.zeros_like(mean)
            scale = max_value / 255
        else:
            zero_point = 128
            offset = mean
            scale = RANGE_HEADROOM * (self.max_deviations[name] + RANGE_EPSILON) / INT8_MAX
        return _QuantizedTensor(
            name, zero_point=zero_point, offset=offset, scale=scale, mean=mean, channel_indices=np.arange(len(mean))
        )

    def add_convolution(
        self, x: _QuantizedTensor, y: _QuantizedTensor, kernel: _QuantizedKernel, attributes: dict[str, Any]
    ) -> str:
        weight_inputs = (kernel.weights.astype(np.int8), kernel.scale.astype(np.float32), np.int8(0))
        bias = kernel.bias.astype(np.int32)
        return self.add_node(
            "QLinearConv", x.name, *x.quantization_inputs, *weight_inputs, *y.quantization_inputs, bias, **attributes
        )

    def add_input_convolution(
        self, x: _QuantizedTensor, y: _QuantizedTensor, kernel: _QuantizedKernel, attributes: dict[str, Any]
    ) -> str:
        """Add the first convolution, which is 3x3 with stride 2.

        Three channels are too few for the fast kernels. So each four adjacent pixels are packed into 12 channels, from
        which the convolution computes two adjacent output pixels.
        """
        side_px = self.model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
        channel_count = len(kernel.weights)
        top, left, bottom, _ = attributes["pads"]
        # The axes are output pixel, output channel, row, column and color.
        packed_weights = np.zeros((2, channel_count, 3, 8, 3))
        for output_pixel in (0, 1):
            start = 3 * left + 2 * output_pixel
            packed_weights[output_pixel, :, :, start : start + 3] = kernel.weights.transpose(NCHW_TO_NHWC)
        packed_kernel = _QuantizedKernel(
            weights=packed_weights.reshape(-1, 3, 2, 12).transpose(NHWC_TO_NCHW),
            scale=np.tile(kernel.scale, 2),
            bias=np.tile(kernel.bias, 2),
        )
        packed_attributes = {"group": 1, "strides": [2, 1], "pads": [top, left, bottom, 1 - left]}
        name = self.add_node("Reshape", INPUT_NAME, [-1, side_px, side_px // 4, 12])
        name = self.add_node("Transpose", name, perm=NHWC_TO_NCHW)
        name = self.add_convolution(replace(x, name=name), y, packed_kernel, packed_attributes)
        name = self.add_node("Transpose", name, perm=NCHW_TO_NHWC)
        name = self.add_node("Reshape", name, [-1, side_px // 2, side_px // 2, channel_count])
        return self.add_node("Transpose", name, perm=NHWC_TO_NCHW)

    def quantize_sum(self, first: _QuantizedTensor, second: _QuantizedTensor) -> _QuantizedTensor:
        inputs = (first.name, *first.quantization_inputs, second.name, *second.quantization_inputs)
        name = self.add_node("QLinearAdd", *inputs, *first.quantization_inputs, domain="com.microsoft")
        return replace(first, name=name, offset=first.offset + second.offset, mean=first.mean + second.mean)

    def dequantize_tensor(self, name: str) -> None:
        """Add nodes that compute the float tensor `name`, with its constant channels restored."""
        x = self.tensors[name]
        all_channels = np.arange(len(x.scale))
        matches = x.channel_indices == all_channels[:, None]
        stored_mask = matches.any(axis=1)
        integers = x.name
        if not np.array_equal(x.channel_indices, all_channels):
            integers = self.add_node("Gather", x.name, matches.argmax(axis=1).tolist(), axis=1)
        scale = (x.scale * stored_mask).astype(np.float32).reshape(-1, 1, 1)
        offset = np.where(stored_mask, x.offset - x.zero_point * x.scale, x.mean).astype(np.float32).reshape(-1, 1, 1)
        scaled = self.add_node("Mul", self.add_node("Cast", integers, to=TensorProto.FLOAT), scale)
        self.nodes.append(helper.make_node("Add", [scaled, self.add_constant(offset)], [name]))


def _build_input_tensor(min_input_value: float) -> _QuantizedTensor:
    scale = (1 - min_input_value) / 255
    zero_point = round(-min_input_value / scale)
    return _QuantizedTensor(
        INPUT_NAME,
        zero_point=zero_point,
        offset=np.full(3, min_input_value + zero_point * scale),
        scale=np.full(3, scale),
        mean=np.full(3, (min_input_value + 1) / 2),
        channel_indices=np.arange(3),
    )


def _select_variable_channels(folded_weights: Floats) -> NDArray[np.intp]:
    """Return the indices of the output channels that depend on the input, padded to `CHANNEL_ALIGNMENT`."""
    indices = np.flatnonzero(255 * abs(folded_weights).sum(axis=(1, 2, 3)) > MAX_CONSTANT_CHANNEL_RANGE)
    return np.pad(indices, (0, -len(indices) % CHANNEL_ALIGNMENT), constant_values=PADDING_CHANNEL)
