"""Trains the letter network in torch, on hand crops of static letters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from elan_isl.options import Device, Progress
from elan_isl.tasks.fingerspelling.hand_crops import HandCrops
from elan_isl.tasks.fingerspelling.inputs import build_image_input, build_points_input
from elan_isl.tasks.fingerspelling.network import LETTER_STREAM_LAYERS, Layer, LetterWeights
from elan_isl.tracking.sample_format import FloatArray
from elan_isl.training.letter_augmentation import augment_letter_features, augment_letter_image, augment_letter_points
from elan_isl.training.training_loop import compute_learning_rate_factor, use_fixed_seed

BATCH_SIZES = {"image": 48, "points": 128, "features": 128}
WARMUP_FRACTION = 0.1
DROPOUT_RATE = 0.1

ADAPTATION_EPOCH_COUNT = 20
ADAPTATION_LEARNING_RATE = 5e-4
MIN_ADAPTATION_STEP_COUNTS = {"image": 10, "points": 150, "features": 150}
MAX_ADAPTATION_STEP_COUNT = 2000


class LetterStream(nn.Module):
    """One stream of the letter network.

    Args:
        layers: The specification of each layer.
        initial_weights: The weight and bias of each layer, with batch normalization already folded in. Without them,
            the layers are initialized randomly, and each convolution is followed by batch normalization.
    """

    def __init__(self, layers: Sequence[Layer], initial_weights: Sequence[tuple[FloatArray, FloatArray]] = ()) -> None:
        super().__init__()
        self.layer_specs = layers
        self.layers = nn.ModuleList(
            nn.Conv2d(input_size, output_size, kernel_size, stride, padding=kernel_size // 2)
            if kernel_size
            else nn.Linear(input_size, output_size)
            for input_size, output_size, kernel_size, stride, _ in layers
        )
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(layer.outputs) if layer.kernel and not initial_weights else nn.Identity() for layer in layers
        )
        for module, (weight, bias) in zip(self.layers, initial_weights, strict=False):
            module.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})

    def forward(self, x: Tensor) -> Tensor:
        """Return the letter logits for the batch `x`."""
        for layer, module, norm in zip(self.layer_specs[:-1], self.layers, self.norms, strict=False):
            x = norm(module(x))
            x = functional.relu(functional.max_pool2d(x, 2) if layer.pooled else x)
        x = x.mean((2, 3)) if x.ndim == 4 else x
        logits: Tensor = self.layers[-1](functional.dropout(x, DROPOUT_RATE, self.training))
        return logits

    def export_weights(self) -> list[tuple[FloatArray, FloatArray]]:
        """Switch to evaluation mode, and return each layer's weight and bias with batch normalization folded in."""
        self.eval()
        weights = []
        for module, norm in zip(self.layers, self.norms, strict=True):
            if isinstance(module, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                weight, bias = fuse_conv_bn_eval(module, norm).parameters()
            else:
                weight, bias = module.parameters()
            weights.append((weight.numpy(force=True), bias.numpy(force=True)))
        return weights


@dataclass(frozen=True)
class LetterSchedule:
    """The hyperparameters of `fit_letters`."""

    steps: Mapping[str, int]
    """The number of optimizer steps for each stream to train."""
    learning_rate: float
    bfloat16: bool = False
    """Whether to use bfloat16, which is twice as fast on a CPU that supports it and much slower on any other."""


def fit_letters(
    hand_crops: HandCrops,
    labels: NDArray[np.int64],
    schedule: LetterSchedule,
    progress: Progress,
    initial_weights: LetterWeights | None = None,
) -> LetterWeights:
    """Train each stream separately on class-balanced batches, so that no stream depends on another.

    Args:
        hand_crops: The training examples. Each must contain a hand.
        labels: The index of each crop's letter.
        schedule: The streams to train, and their hyperparameters.
        progress: Called after each step.
        initial_weights: The weights to start from, or None to train from scratch.
    """
    rng = np.random.default_rng(0)
    rows_by_letter = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    trained_weights = {}
    with use_fixed_seed(Device.CPU):
        for stream, step_count in schedule.steps.items():
            network = LetterStream(LETTER_STREAM_LAYERS[stream], initial_weights[stream] if initial_weights else ())
            optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True)
            for step in range(1, step_count + 1):
                factor = compute_learning_rate_factor(step / step_count, WARMUP_FRACTION)
                optimizer.param_groups[0]["lr"] = schedule.learning_rate * factor
                rows = _sample_balanced_rows(rows_by_letter, BATCH_SIZES[stream], rng)
                with torch.autocast("cpu", torch.bfloat16, enabled=schedule.bfloat16):
                    logits = network(torch.from_numpy(_build_augmented_batch(stream, hand_crops, rows, rng)))
                loss = functional.cross_entropy(logits.float(), torch.from_numpy(labels[rows]), label_smoothing=0.05)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                progress(f"Learning letters: {stream}", step, step_count)
            trained_weights[stream] = network.export_weights()
    return trained_weights


def adapt_letters(
    hand_crops: HandCrops, labels: NDArray[np.int64], initial_weights: LetterWeights, progress: Progress
) -> LetterWeights:
    """Fine-tune `initial_weights` on `hand_crops` and their `labels`, and return the mean of the old and new weights.

    Averaging the weights preserves much of the accuracy on other signers and on letters that have no example.
    """
    step_counts = {}
    for stream, batch_size in BATCH_SIZES.items():
        step_count = ADAPTATION_EPOCH_COUNT * len(labels) // batch_size
        step_counts[stream] = min(MAX_ADAPTATION_STEP_COUNT, max(MIN_ADAPTATION_STEP_COUNTS[stream], step_count))
    schedule = LetterSchedule(step_counts, ADAPTATION_LEARNING_RATE)
    tuned_weights = fit_letters(hand_crops, labels, schedule, progress, initial_weights)
    return {
        stream: [
            ((old_weight + new_weight) / 2, (old_bias + new_bias) / 2)
            for (old_weight, old_bias), (new_weight, new_bias) in zip(initial_weights[stream], layers, strict=True)
        ]
        for stream, layers in tuned_weights.items()
    }


def _sample_balanced_rows(
    rows_by_letter: Sequence[NDArray[np.intp]], batch_size: int, rng: Generator
) -> NDArray[np.int64]:
    letters = rng.integers(len(rows_by_letter), size=batch_size)
    return np.array([rows_by_letter[letter][rng.integers(len(rows_by_letter[letter]))] for letter in letters])


def _build_augmented_batch(stream: str, hand_crops: HandCrops, rows: NDArray[np.int64], rng: Generator) -> FloatArray:
    if stream == "points":
        return build_points_input(augment_letter_points(hand_crops["points"][rows], rng))
    if stream == "features":
        return augment_letter_features(hand_crops["features"][rows], rng)
    images = hand_crops["image"][rows]
    inputs = [build_image_input(augment_letter_image(image, images[row - 1], rng)) for row, image in enumerate(images)]
    # Convolutions are much faster with a channels-last memory layout.
    return np.ascontiguousarray(np.stack(inputs).transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
