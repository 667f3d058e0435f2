"""Exposing the hand network's penultimate activations as features.

The network was trained on many real hands in color. Its features retain information that the landmarks lose, such as
which of two crossed fingers is in front.
"""

import onnx

from elan_isl.keypoints.optimized_graphs import load_float_hand_graphs
from elan_isl.keypoints.weights import KeypointNetwork
from elan_isl.options import Progress

HAND_FEATURE_COUNT = 1152


def load_feature_graphs(progress: Progress) -> dict[KeypointNetwork, bytes]:
    """Return graphs whose hand network also outputs `Hand.features`. A download is reported to `progress`.

    The hand network is not quantized, because letter models were trained on its floating-point features.
    """
    graphs = load_float_hand_graphs(progress)
    model = onnx.load_from_string(graphs[KeypointNetwork.HAND])
    [features_name] = {node.input[0] for node in model.graph.node if node.op_type == "Gemm"}
    model.graph.output.append(
        onnx.helper.make_tensor_value_info(features_name, onnx.TensorProto.FLOAT, [None, HAND_FEATURE_COUNT])
    )
    return graphs | {KeypointNetwork.HAND: model.SerializeToString()}
