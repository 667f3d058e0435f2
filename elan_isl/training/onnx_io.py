"""Converts between torch networks and ONNX graphs. A weight has the same name in both."""

import logging
import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from elan_isl.errors import ModelError
from elan_isl.tasks.gloss_recognition.embedder import build_network_inputs, has_posture_encoder
from elan_isl.tracking.sample_format import SAMPLE_DTYPE
from elan_isl.training.sign_network import HAND_ENCODER_WIDTH, SignNetwork


def trace_network(network: torch.nn.Module, input_names: Sequence[str]) -> onnx.ModelProto:
    """Export `network` as an ONNX model with a dynamic batch size, whose inputs are `input_names`."""
    dummy_inputs = tuple(map(torch.from_numpy, build_network_inputs(np.zeros(3, SAMPLE_DTYPE), input_names)))
    shapes = torch.export.ShapesCollection()
    for tensor in dummy_inputs:
        shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
    # The exporter logs a warning for each optional package that is not installed.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            deepcopy(network).cpu().eval(),
            dummy_inputs,
            input_names=input_names,
            output_names=["embeddings"],
            dynamic_shapes=shapes.dynamic_shapes(network, dummy_inputs),
            opset_version=18,
            optimize=False,  # Constant folding would lose the names of the weights.
            verbose=False,
        )
    assert program
    model: onnx.ModelProto = program.model_proto
    for node in model.graph.node:
        if node.op_type == "Conv":
            # These convolutions have no bias, and for a 3D one the exporter adds a bias of the wrong shape.
            del node.input[2:]
    _strip_metadata(model)
    return model


def get_learned_weights(network: SignNetwork) -> dict[str, torch.Tensor]:
    """Return the parameters and batch normalization statistics of `network`, by name."""
    return {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}


def load_network(graph: bytes) -> SignNetwork:
    """Return a network with the weights of the serialized ONNX `graph`, or raise ModelError if they do not match."""
    initializers = {tensor.name: tensor for tensor in onnx.load_from_string(graph).graph.initializer}
    network = SignNetwork(posture_encoder_width=HAND_ENCODER_WIDTH if has_posture_encoder(graph) else 0).eval()
    for name, weights in get_learned_weights(network).items():
        if name not in initializers or tuple(initializers[name].dims) != weights.shape:
            raise ModelError(
                "the model's network has a different architecture, and cannot be fine-tuned.\n"
                "  Pass `quick` to add the examples without fine-tuning."
            )
        weights.copy_(torch.from_numpy(numpy_helper.to_array(initializers[name]).astype(np.float32)))
    return network


def export_network(network: SignNetwork, template_graph: bytes) -> bytes:
    """Return `template_graph` with the weights of `network`. This avoids `trace_network`, which takes a minute."""
    model = onnx.load_from_string(template_graph)
    weights = get_learned_weights(network)
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name].cpu().numpy().astype(dtype), tensor.name))
    return bytes(model.SerializeToString())


def _strip_metadata(model: onnx.ModelProto) -> None:
    """Remove the exporter's metadata, which contains source paths of the machine that ran it."""
    graph = model.graph
    del graph.value_info[:]
    messages: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for message in messages:
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
