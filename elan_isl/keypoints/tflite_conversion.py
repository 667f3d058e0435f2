"""Converting MediaPipe's TensorFlow Lite networks to ONNX graphs that take a batch of 8-bit images.

Only the operators of those networks are supported. Feature maps are converted from channels-last to channels-first.
"""

from typing import Any

import numpy as np
import onnx
import tflite
from numpy.typing import NDArray
from onnx import TensorProto, helper

from elan_isl.keypoints.graph_transforms import (
    INPUT_NAME,
    IR_VERSION,
    NCHW_TO_NHWC,
    NHWC_TO_NCHW,
    OPSET_VERSION,
    GraphBuilder,
)

DTYPES = {
    tflite.TensorType.FLOAT32: np.float32,
    tflite.TensorType.FLOAT16: np.float16,
    tflite.TensorType.INT32: np.int32,
}
INDEX_VECTOR_TYPES = {
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}
CONSTANT_DECODING_OPCODES = ("DEQUANTIZE", "DENSIFY")


def convert_to_onnx(flatbuffer: bytes, output_count: int, min_input_value: float) -> bytes:
    """Convert a TensorFlow Lite network to a serialized ONNX graph.

    Args:
        flatbuffer: The content of the .tflite file.
        output_count: The number of leading outputs to keep. Operators that they do not depend on are dropped.
        min_input_value: The value that the network expects for black. White is 1.
    """
    return bytes(_Converter(flatbuffer).convert_model(output_count, min_input_value).SerializeToString())


def _read_table(table_type: Any, table: Any) -> Any:
    typed_table = table_type()
    typed_table.Init(table.Bytes, table.Pos)
    return typed_table


class _Converter(GraphBuilder):
    """Converts the operator with opcode X by the method `convert_x`, which returns the name of the ONNX output."""

    def __init__(self, flatbuffer: bytes) -> None:
        super().__init__()
        self.model = tflite.Model.GetRootAsModel(flatbuffer, 0)
        self.graph = self.model.Subgraphs(0)
        operators = map(self.graph.Operators, range(self.graph.OperatorsLength()))
        self.operators_by_output = {operator.Outputs(0): operator for operator in operators}
        self.onnx_names: dict[int, str] = {}

    def convert_model(self, output_count: int, min_input_value: float) -> onnx.ModelProto:
        input_index = self.graph.Inputs(0)
        pixels = self.add_node("Cast", self.add_node("Transpose", INPUT_NAME, perm=NHWC_TO_NCHW), to=TensorProto.FLOAT)
        pixels = self.add_node("Mul", pixels, np.float32((1 - min_input_value) / 255))
        if min_input_value:
            pixels = self.add_node("Add", pixels, np.float32(min_input_value))
        self.onnx_names[input_index] = pixels
        output_indices = [self.graph.Outputs(position) for position in range(output_count)]
        for index in self.find_required_tensors(output_indices):
            operator = self.operators_by_output[index]
            self.onnx_names[index] = getattr(self, f"convert_{self.get_opcode(operator).lower()}")(operator)
        input_shape: list[str | int] = ["batch", *self.get_shape(input_index)[1:]]
        output_names = [self.onnx_names[index] for index in output_indices]
        graph = helper.make_graph(
            nodes=self.nodes,
            name="keypoints",
            inputs=[helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, input_shape)],
            outputs=[helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in output_names],
            initializer=self.constants,
        )
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET_VERSION)])

    def find_required_tensors(self, output_indices: list[int]) -> list[int]:
        """Return the non-constant tensors that `output_indices` depend on, in execution order."""
        required_indices = set(output_indices)
        for index, operator in reversed(self.operators_by_output.items()):
            if index in required_indices:
                required_indices.update(operator.InputsAsNumpy())
        return [
            index
            for index, operator in self.operators_by_output.items()
            if index in required_indices and self.get_opcode(operator) not in CONSTANT_DECODING_OPCODES
        ]

    def get_opcode(self, operator: Any) -> str:
        return str(tflite.opcode2name(self.model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()))

    def get_shape(self, tensor_index: int) -> list[int]:
        return [int(size) for size in self.graph.Tensors(tensor_index).ShapeAsNumpy()]

    def get_input_name(self, operator: Any, position: int = 0) -> str:
        return self.onnx_names[operator.Inputs(position)]

    def read_constant(self, operator: Any, position: int) -> NDArray[Any]:
        """Return the constant input of `operator` at `position`, dequantized and dense."""
        index = operator.Inputs(position)
        if index in self.operators_by_output:
            return self.read_constant(self.operators_by_output[index], 0).astype(np.float32)
        tensor = self.graph.Tensors(index)
        values = self.model.Buffers(tensor.Buffer()).DataAsNumpy().view(DTYPES[tensor.Type()])
        shape = self.get_shape(index)
        if not tensor.Sparsity():
            return np.reshape(values, shape)
        # Sparse tensors use the compressed sparse row format, on the last axis only.
        axis = tensor.Sparsity().DimMetadata(len(shape) - 1)
        row_starts = _read_table(INDEX_VECTOR_TYPES[axis.ArraySegmentsType()], axis.ArraySegments()).ValuesAsNumpy()
        columns = _read_table(INDEX_VECTOR_TYPES[axis.ArrayIndicesType()], axis.ArrayIndices()).ValuesAsNumpy()
        dense = np.zeros((len(row_starts) - 1, shape[-1]), values.dtype)
        dense[np.repeat(np.arange(len(dense)), np.diff(row_starts)), columns] = values
        return dense.reshape(shape)

    def compute_window_attributes(self, operator: Any, options: Any, kernel_shape: list[int]) -> dict[str, list[int]]:
        strides = [options.StrideH(), options.StrideW()]
        input_sizes = self.get_shape(operator.Inputs(0))[1:3]
        output_sizes = self.get_shape(operator.Outputs(0))[1:3]
        axes = zip(input_sizes, output_sizes, strides, kernel_shape, strict=True)
        total_pads = [
            max((output_size - 1) * stride + kernel_size - input_size, 0)
            for input_size, output_size, stride, kernel_size in axes
        ]
        pads = [total // 2 for total in total_pads] + [total - total // 2 for total in total_pads]
        return {"kernel_shape": kernel_shape, "strides": strides, "pads": pads}

    def add_activation(self, name: str, options: Any) -> str:
        match options.FusedActivationFunction():
            case tflite.ActivationFunctionType.NONE:
                return name
            case tflite.ActivationFunctionType.RELU:
                return self.add_node("Relu", name)
            case tflite.ActivationFunctionType.RELU6:
                return self.add_node("Clip", name, np.float32(0), np.float32(6))
        raise NotImplementedError(f"unsupported fused activation function {options.FusedActivationFunction()}")

    def add_convolution(self, operator: Any, options: Any, weights: NDArray[Any]) -> str:
        group_count = self.get_shape(operator.Inputs(0))[3] // weights.shape[1]
        window = self.compute_window_attributes(operator, options, list(weights.shape[2:]))
        bias = self.read_constant(operator, 2)
        output = self.add_node("Conv", self.get_input_name(operator), weights, bias, group=group_count, **window)
        return self.add_activation(output, options)

    def convert_conv_2d(self, operator: Any) -> str:
        options = _read_table(tflite.Conv2DOptions, operator.BuiltinOptions())
        return self.add_convolution(operator, options, self.read_constant(operator, 1).transpose(NHWC_TO_NCHW))

    def convert_depthwise_conv_2d(self, operator: Any) -> str:
        options = _read_table(tflite.DepthwiseConv2DOptions, operator.BuiltinOptions())
        return self.add_convolution(operator, options, self.read_constant(operator, 1).transpose(3, 0, 1, 2))

    def convert_max_pool_2d(self, operator: Any) -> str:
        options = _read_table(tflite.Pool2DOptions, operator.BuiltinOptions())
        window = self.compute_window_attributes(operator, options, [options.FilterHeight(), options.FilterWidth()])
        return self.add_activation(self.add_node("MaxPool", self.get_input_name(operator), **window), options)

    def convert_fully_connected(self, operator: Any) -> str:
        weights = self.read_constant(operator, 1)
        bias = self.read_constant(operator, 2)
        output = self.add_node("Gemm", self.get_input_name(operator), weights, bias, transB=1)
        return self.add_activation(output, _read_table(tflite.FullyConnectedOptions, operator.BuiltinOptions()))

    def convert_add(self, operator: Any) -> str:
        output = self.add_node("Add", self.get_input_name(operator), self.get_input_name(operator, 1))
        return self.add_activation(output, _read_table(tflite.AddOptions, operator.BuiltinOptions()))

    def convert_prelu(self, operator: Any) -> str:
        return self.add_node("PRelu", self.get_input_name(operator), self.read_constant(operator, 1).reshape(-1, 1, 1))

    def convert_logistic(self, operator: Any) -> str:
        return self.add_node("Sigmoid", self.get_input_name(operator))

    def convert_pad(self, operator: Any) -> str:
        pads = self.read_constant(operator, 1)[NHWC_TO_NCHW].T.ravel().tolist()
        return self.add_node("Pad", self.get_input_name(operator), pads)

    def convert_mean(self, operator: Any) -> str:
        return self.add_node("Flatten", self.add_node("GlobalAveragePool", self.get_input_name(operator)))

    def convert_strided_slice(self, operator: Any) -> str:
        starts = self.read_constant(operator, 1)[NHWC_TO_NCHW][1:].tolist()
        ends = self.read_constant(operator, 2)[NHWC_TO_NCHW][1:].tolist()
        return self.add_node("Slice", self.get_input_name(operator), starts, ends, [1, 2, 3])

    def convert_resize_bilinear(self, operator: Any) -> str:
        scale = self.get_shape(operator.Outputs(0))[1] / self.get_shape(operator.Inputs(0))[1]
        scales = np.array([1, 1, scale, scale], np.float32)
        return self.add_node("Resize", self.get_input_name(operator), "", scales, mode="linear")

    def convert_depth_to_space(self, operator: Any) -> str:
        options = _read_table(tflite.DepthToSpaceOptions, operator.BuiltinOptions())
        return self.add_node("DepthToSpace", self.get_input_name(operator), blocksize=options.BlockSize())

    def convert_reshape(self, operator: Any) -> str:
        channels_last = self.add_node("Transpose", self.get_input_name(operator), perm=NCHW_TO_NHWC)
        return self.add_node("Reshape", channels_last, [-1, *self.get_shape(operator.Outputs(0))[1:]])

    def convert_concatenation(self, operator: Any) -> str:
        options = _read_table(tflite.ConcatenationOptions, operator.BuiltinOptions())
        input_names = [self.onnx_names[index] for index in operator.InputsAsNumpy()]
        return self.add_node("Concat", *input_names, axis=options.Axis())
