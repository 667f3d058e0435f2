"""Measure the activation range of each channel of the keypoint networks, to calibrate their 8-bit quantization.

It uses no labels, and none of the videos on which accuracy is measured: WLASL and part 3 of AEC.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path

import cv2
import numpy as np
import onnx
from numpy.typing import NDArray

from elan_isl.compute.onnx_runtime import Network
from elan_isl.corpus.recordings import read_recordings
from elan_isl.keypoints.batched_tracking import run_trackers
from elan_isl.keypoints.detectors import Pixels
from elan_isl.keypoints.optimized_graphs import QUANTIZED_NETWORKS, RANGES_PATH
from elan_isl.keypoints.tracker import track_signer
from elan_isl.keypoints.weights import KeypointNetwork, load_float_graphs
from elan_isl.options import Device
from elan_isl.spans import Clip
from elan_isl.synthetic import GLOSSES, SIGNERS, draw_frame
from elan_isl.tracking.sampling import compute_timestep_times_ms
from elan_isl.video import Frame, open_video

SPANS_PER_FILE_BY_PATTERN = {"aec/*_part[12].eaf": 40, "emergency8/*.eaf": 1, "isl-hs/*.eaf": 3}
TIMESTEP_STRIDE = 3
SYNTHETIC_SIGN_PHASES = (0.2, 0.5, 0.8)
CROPS_PER_NETWORK = 600
PHOTOGRAPH_NAMES = ("china.jpg", "flower.jpg")
"""The sample images of scikit-learn, which serve as background clutter."""
PHOTOGRAPH_HEIGHT_PX = 427
CLUTTER_PROBABILITY = 0.3
MIN_CLUTTER_WIDTH_PX = 20


class RecordingNetwork(Network):
    """A network that runs `graph` on the CPU, and appends each input image to `crops`."""

    def __init__(self, graph: bytes) -> None:
        super().__init__(graph, Device.CPU)
        self.crops: list[Pixels] = []

    def __call__(self, *inputs: Pixels) -> list[NDArray[np.float32]]:
        self.crops.extend(inputs[0])
        return super().__call__(*inputs)


def iter_span_frames(data_directory: Path, rng: np.random.Generator) -> Iterator[list[Frame]]:
    """Yield a few frames of each span that `rng` samples from `data_directory`, then of each synthetic sign."""
    for pattern, span_count in SPANS_PER_FILE_BY_PATTERN.items():
        recordings, _ = read_recordings(sorted(data_directory.glob(pattern)), [])
        for recording in recordings:
            with open_video(recording.video.path) as video:
                for row in sorted(rng.choice(len(recording.annotations), span_count, replace=False)):
                    span = recording.annotations[row]
                    times_ms = compute_timestep_times_ms(Clip("", span.start_ms, span.end_ms))[::TIMESTEP_STRIDE]
                    yield list(filter(None, map(video.read_frame, times_ms)))
    for signer in SIGNERS:
        for gloss in GLOSSES:
            yield [Frame(1000 * phase, draw_frame(signer, gloss, phase)) for phase in SYNTHETIC_SIGN_PHASES]


def collect_crops(
    span_frames: Iterable[list[Frame]], graphs: Mapping[KeypointNetwork, bytes]
) -> dict[KeypointNetwork, list[Pixels]]:
    """Track each list of `span_frames` with `graphs`, and return the input images of each network."""
    networks = {kind: RecordingNetwork(graphs[kind]) for kind in KeypointNetwork}
    for frames in span_frames:
        run_trackers([track_signer(frames)], networks)
    return {kind: network.crops for kind, network in networks.items()}


def augment_crop(crop: Pixels, photographs: list[Pixels], rng: np.random.Generator) -> Pixels:
    """Use `rng` to flip, sharpen and color-jitter `crop`, and sometimes to paste in a strip of one of `photographs`.

    The calibration videos are blurry and evenly lit, so without this the ranges would be too narrow for other video.
    """
    pixels = crop[:, :: rng.choice([-1, 1])].astype(np.float32)
    pixels += rng.uniform(0, 1.5) * (pixels - cv2.GaussianBlur(pixels, (0, 0), 2))
    if rng.random() < CLUTTER_PROBABILITY:
        side_px = len(crop)
        width_px = rng.integers(MIN_CLUTTER_WIDTH_PX, side_px // 3)
        top, left = rng.integers(0, PHOTOGRAPH_HEIGHT_PX - side_px, 2)
        photograph = photographs[rng.integers(len(photographs))]
        pixels[:, :width_px] = photograph[top : top + side_px, left : left + width_px]
    pixels *= rng.uniform(0.6, 1.3) * rng.uniform(0.85, 1.15, 3)
    return np.asarray(pixels.clip(0, 255), np.uint8)


def measure_ranges(graph: bytes, crops: Iterable[Pixels]) -> dict[str, NDArray[np.float16]]:
    """Return each channel's minimum, mean and maximum over `crops`, for each Conv and Add output of `graph`."""
    model = onnx.load_from_string(graph)
    clipped_names = {node.input[0]: node.output[0] for node in model.graph.node if node.op_type == "Clip"}
    tensor_names = [node.output[0] for node in model.graph.node if node.op_type in ("Conv", "Add")]
    del model.graph.output[:]
    for name in tensor_names:
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(clipped_names.get(name, name)))
    network = Network(model.SerializeToString(), Device.CPU)
    statistics = defaultdict(list)
    for crop in crops:
        for name, [activations] in zip(tensor_names, network(crop[None]), strict=True):
            statistics[name].append([activations.min((1, 2)), activations.mean((1, 2)), activations.max((1, 2))])
    ranges = {}
    for name, crop_statistics in statistics.items():
        minima, means, maxima = np.swapaxes(crop_statistics, 0, 1)
        ranges[name] = np.array([minima.min(0), means.mean(0), maxima.max(0)], np.float16)
    return ranges


def main() -> None:
    """Replace the bundled ranges."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the directory that contains aec/, emergency8/ and isl-hs/")
    data_directory = parser.parse_args().data_directory
    rng = np.random.default_rng(0)
    graphs = load_float_graphs()
    photograph_paths = [str(files("sklearn.datasets.images") / name) for name in PHOTOGRAPH_NAMES]
    photographs = [np.asarray(cv2.imread(path, cv2.IMREAD_COLOR_RGB), np.uint8) for path in photograph_paths]
    crops = collect_crops(iter_span_frames(data_directory, rng), graphs)
    arrays: dict[str, NDArray[np.float16]] = {}
    for kind in QUANTIZED_NETWORKS:
        rows = rng.choice(len(crops[kind]), CROPS_PER_NETWORK)
        ranges = measure_ranges(graphs[kind], [augment_crop(crops[kind][row], photographs, rng) for row in rows])
        arrays |= {f"{kind.name}/{name}": values for name, values in ranges.items()}
    np.savez_compressed(RANGES_PATH, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
