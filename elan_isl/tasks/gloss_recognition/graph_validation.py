"""Validation of a model's ONNX graph before it is run, since a model file may come from anyone."""

import numpy as np

from elan_isl.errors import ModelError
from elan_isl.tasks.gloss_recognition.embedder import Embedder, load_bundled_graph
from elan_isl.tracking.sample_format import EMBEDDING_SIZE, EMBEDDING_STREAMS


def validate_graph(embedder: Embedder) -> None:
    """Raise ModelError if the graph of `embedder` is unsafe, or ValueError if it does not produce embeddings."""
    if embedder.graph == load_bundled_graph():
        return
    try:
        if unsafe_feature := _find_unsafe_feature(embedder.graph):
            raise ModelError(
                f"is not safe to run: its network {unsafe_feature}.\n  Use only models made by elan-isl train."
            )
        embeddings = embedder.embed_blank_sample()
    except ModelError:
        raise
    except Exception as error:  # The exceptions of protobuf and ONNX Runtime have no common base class.
        raise ValueError("the graph does not run") from error
    if embeddings.shape != (1, len(EMBEDDING_STREAMS), EMBEDDING_SIZE) or not np.isfinite(embeddings).all():
        raise ValueError(f"the graph's output, of shape {embeddings.shape}, is not a finite embedding")


def _find_unsafe_feature(graph_bytes: bytes) -> str | None:
    import onnx  # The import is slow, and the bundled graph needs no validation.

    model = onnx.load_from_string(graph_bytes)
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if model.functions or any(node.domain or not onnx.defs.has(node.op_type) for node in graph.node):
        return "has a custom operator"
    if model.training_info or any(attribute.HasField("g") or attribute.graphs for attribute in attributes):
        return "has loops or branches"
    has_sparse_attribute = any(
        attribute.HasField("sparse_tensor") or attribute.sparse_tensors for attribute in attributes
    )
    if graph.sparse_initializer or has_sparse_attribute:
        return "has sparse tensors"
    attribute_tensors = [tensor for attribute in attributes for tensor in (attribute.t, *attribute.tensors)]
    if any(tensor.data_location or tensor.external_data for tensor in [*graph.initializer, *attribute_tensors]):
        return "reads another file"
    return None
