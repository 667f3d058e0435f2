"""Images of the activations of a network's first convolutional block, as in the thesis's Figures 4.4 to 4.6.

A row shows one span's right hand: the input, its reconstruction from the activations, then each filter's activation.
"""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elan_isl import Device, Experiment
from elan_isl.compute.resources import open_resources
from elan_isl.corpus.paths import expand_paths
from elan_isl.corpus.recordings import read_recordings
from elan_isl.options import ignore_progress
from elan_isl.tasks.gloss_recognition.embedding import embed_spans
from elan_isl.tasks.gloss_recognition.model_file import load_model
from elan_isl.tracking.sample_format import HAND_IMAGE_PX
from elan_isl.training.thesis_network import Branch
from elan_isl.training.thesis_training import ThesisModel

ROW_COUNT = 6
TILE_PX = 3 * HAND_IMAGE_PX
LAYERS_PER_BLOCK = 4
RIGHT_HAND = 1


def write_activation_images(corpus_path: Path, experiment: Experiment, output_directory: Path) -> None:
    """Train `experiment` on `corpus_path`, and write a PNG for each of its streams to `output_directory`."""
    recordings, _ = read_recordings(expand_paths(corpus_path), [])
    embedder = load_model(None).embedder
    with open_resources() as resources:
        result = embed_spans(recordings, embedder, resources, lambda span: bool(span.sign.gloss), keep_samples=True)
    examples = result.examples.select_glossed()
    assert examples.samples is not None
    model = ThesisModel(experiment, examples, Device.CPU, ignore_progress)
    fully_tracked_mask = ~np.isnan(examples.samples["points"][:, :, RIGHT_HAND]).any(axis=(1, 2, 3))
    samples = np.random.default_rng(0).permutation(examples.samples[fully_tracked_mask])[:ROW_COUNT]
    # Each stream has a branch for the left hand, followed by one for the right.
    branches = list(model.network.branches)[RIGHT_HAND::2]
    for stream, branch, inputs in zip(experiment.streams, branches, model.build_inputs(samples), strict=True):
        assert isinstance(branch, Branch)
        bgr_image = _build_grid(branch, inputs[:, RIGHT_HAND]).permute(1, 2, 0).flip(-1)
        _, png = cv2.imencode(".png", bgr_image.byte().numpy())
        (output_directory / f"first filters, {stream}.png").write_bytes(png.tobytes())


def _build_grid(branch: Branch, raw_inputs: Tensor) -> Tensor:
    """Return an RGB image with a row of tiles for each of `raw_inputs`, at its middle frame."""
    inputs = branch.standardize_inputs(raw_inputs).requires_grad_()
    activations = branch.blocks[:LAYERS_PER_BLOCK](inputs)
    # For a single block, the deconvnet reconstruction (unpooling, then transposed filters) equals this gradient.
    [reconstruction] = torch.autograd.grad(activations.square().sum(), inputs)
    columns = [inputs, reconstruction, *activations.split(1, dim=1)]
    return torch.cat([_build_column(column[:, :, column.shape[2] // 2].detach()) for column in columns], -1)


def _build_column(images: Tensor) -> Tensor:
    """Min-max normalize each of `images`, shaped (rows, channels, height, width), and stack them in one RGB column."""
    minimum = images.amin((1, 2, 3), keepdim=True)
    maximum = images.amax((1, 2, 3), keepdim=True)
    rgb_images = (255 * (images - minimum) / (maximum - minimum + 1e-6))[:, torch.arange(3) % images.shape[1]]
    tiles = functional.pad(functional.interpolate(rgb_images, TILE_PX), (1, 1, 1, 1), value=255)
    return torch.cat(tiles.unbind(), 1)
