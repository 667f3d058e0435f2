"""Removing the constant channels of a float keypoint network, which changes its outputs only by rounding."""

from collections import Counter

import numpy as np
import onnx
from onnx import NodeProto

from elan_isl.keypoints.graph_transforms import (
    CHANNEL_ALIGNMENT,
    RELU6_MAX,
    GraphBuilder,
    get_node_attributes,
    read_initializers,
)

BLOCK_OPERATORS = ["Conv", "Clip", "Conv", "Clip", "Conv"]
"""An inverted residual block: a 1x1 expansion, a depthwise convolution and a 1x1 projection, with ReLU6 between."""
MAX_CONSTANT_WEIGHT_SUM = 1e-5


def prune_constant_channels(graph: bytes) -> bytes:
    """Remove from each inverted residual block of the ONNX `graph` the channels whose depthwise weights are zero."""
    model = onnx.load_from_string(graph)
    builder = GraphBuilder("r")
    builder.nodes = list(model.graph.node)
    initializers = read_initializers(model)
    for expansion, _, depthwise, _, projection in _find_blocks(builder.nodes):
        weights, bias = (initializers[name] for name in depthwise.input[1:])
        constant_mask = abs(weights).sum(axis=(1, 2, 3)) < MAX_CONSTANT_WEIGHT_SUM
        pruned_count = constant_mask.sum() // CHANNEL_ALIGNMENT * CHANNEL_ALIGNMENT
        pruned_indices = np.flatnonzero(constant_mask)[:pruned_count]
        for node in (expansion, depthwise):
            node.input[1:] = [
                builder.add_constant(np.delete(initializers[name], pruned_indices, axis=0)) for name in node.input[1:]
            ]
        [group_attribute] = (attribute for attribute in depthwise.attribute if attribute.name == "group")
        group_attribute.i -= pruned_count

        constant_values = bias[pruned_indices].clip(0, RELU6_MAX)
        projection_weights, projection_bias = (initializers[name] for name in projection.input[1:])
        projection.input[1:] = [
            builder.add_constant(np.delete(projection_weights, pruned_indices, axis=1)),
            builder.add_constant(projection_bias + projection_weights[:, pruned_indices, 0, 0] @ constant_values),
        ]
    return builder.rewrite_model(model)


def _find_blocks(nodes: list[NodeProto]) -> list[list[NodeProto]]:
    """Return the runs of `nodes` that match `BLOCK_OPERATORS`, where no other node reads an inner tensor."""
    consumer_counts = Counter(name for node in nodes for name in node.input)
    blocks = [nodes[index : index + len(BLOCK_OPERATORS)] for index in range(len(nodes))]
    return [
        block
        for block in blocks
        if [node.op_type for node in block] == BLOCK_OPERATORS
        and [get_node_attributes(node)["group"] > 1 for node in block[::2]] == [False, True, False]
        and [node.input[0] for node in block[1:]] == [node.output[0] for node in block[:-1]]
        and all(consumer_counts[node.output[0]] == 1 for node in block[:-1])
    ]
