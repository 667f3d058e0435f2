"""Combine the trained streams, fit their output layers, and write the ONNX graph that the package bundles."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from elan_isl.tracking.sample_format import SAMPLE_FIELDS
from elan_isl.training.onnx_io import get_learned_weights, trace_network
from elan_isl.training.sign_network import SignNetwork
from training.clip_archive import read_archive
from training.clip_sampler import ClipDataset, PairSampler
from training.projections import SAMPLING, fit_image_head, fit_posture

OUTPUT_PATH = Path(__file__).parents[1] / "elan_isl/tasks/gloss_recognition/pretrained.onnx"
MAX_FLOAT32_ELEMENT_COUNT = 1000
"""Tensors up to this size stay in float32, because they include variances that need its range."""


def convert_to_float16(model: onnx.ModelProto, weight_names: set[str]) -> None:
    """Store the large tensors among `weight_names` as float16 in `model`. ONNX Runtime casts them back on loading."""
    large_tensors = [
        tensor
        for tensor in model.graph.initializer
        if tensor.name in weight_names and np.prod(tensor.dims) > MAX_FLOAT32_ELEMENT_COUNT
    ]
    cast_names = {tensor.name: f"{tensor.name}.widened" for tensor in large_tensors}
    for node in model.graph.node:
        node.input[:] = [cast_names.get(name, name) for name in node.input]
    for tensor in large_tensors:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
        cast_node = helper.make_node("Cast", [tensor.name], [cast_names[tensor.name]], to=TensorProto.FLOAT)
        model.graph.node.insert(0, cast_node)


def average_checkpoints(paths: Sequence[Path]) -> dict[str, torch.Tensor]:
    """Return the mean of each tensor over the checkpoints at `paths`."""
    states = [torch.load(path, map_location="cpu", weights_only=True) for path in paths]
    return {name: torch.stack([state[name].float() for state in states]).mean(0) for name in states[0]}


def build_graph(tracks_path: Path, pictures_path: Path, trajectory_paths: Sequence[Path]) -> bytes:
    """Return the serialized sign network.

    Args:
        tracks_path: The clip archive to fit the output layers on.
        pictures_path: The checkpoint of the image streams.
        trajectory_paths: The checkpoints of the trajectory stream, which are averaged.
    """
    torch.manual_seed(0)
    network = SignNetwork().eval()
    network.trajectory.load_state_dict(average_checkpoints(trajectory_paths))
    network.pictures.load_state_dict(average_checkpoints([pictures_path]))
    sampler = PairSampler(ClipDataset([read_archive(tracks_path)], torch.device("cpu")), SAMPLING)
    fit_posture(network, sampler)
    fit_image_head(network, sampler)
    model = trace_network(network, SAMPLE_FIELDS)
    convert_to_float16(model, set(get_learned_weights(network)))
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def main() -> None:
    """Replace the bundled graph."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracks_path", type=Path, help="the archive of the tracks")
    parser.add_argument("pictures_path", type=Path, help="the .pt checkpoint of the image streams")
    parser.add_argument("trajectory_paths", type=Path, nargs="+", help="the .pt checkpoints of the trajectory stream")
    OUTPUT_PATH.write_bytes(build_graph(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
