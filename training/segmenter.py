"""Train the bundled segmenter on concatenated dictionary clips and on parts 1 and 2 of AEC. Part 3 is never read."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from elan_isl.tasks.segmentation.adaptation import build_training_targets
from elan_isl.tasks.segmentation.kinematics import KINEMATIC_FEATURE_COUNT, compute_kinematic_features
from elan_isl.tasks.segmentation.metrics import MatchCounts
from elan_isl.tasks.segmentation.network import (
    DILATIONS,
    LOG_LENGTH_OUTPUT,
    OUTPUT_NAMES,
    STACK_COUNT,
    STROKE_OUTPUT,
    WIDTH,
    Segmenter,
)
from elan_isl.tracking.sample_format import FloatArray
from training.sequence_augmentation import augment_sequence
from training.sign_concatenation import ClipConcatenator
from training.sign_sequences import SignSequence, evaluate_segmenter, hide_cuts, read_sequence

OUTPUT_PATH = Path(__file__).parents[1] / "elan_isl/tasks/segmentation/segmenter.bin"
STEP_COUNT = 1000
MAX_LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.1
INPUT_DROPOUT = 0.1
HIDDEN_DROPOUT = 0.2
# These two have a value for each of OUTPUT_NAMES.
INITIAL_OUTPUT_BIASES = (-1, -1, 1, 2.7, 0)
LOSS_WEIGHTS = (0.5, 0.5, 0.2, 0.2, 0.3)

AUGMENTATIONS_PER_REAL_SEQUENCE = 6
SYNTHETIC_SEQUENCE_COUNT = 150
SIGNS_PER_SYNTHETIC_SEQUENCE = 60
WINDOW_TIMESTEPS = 96
REAL_WINDOWS_PER_BATCH = 10
SYNTHETIC_WINDOWS_PER_BATCH = 22
BOUNDARY_SHIFTS_BY_SIGNER = {"A": -1, "B": 1.5}
"""In timesteps. AEC's spans meet in the middle of a transition for signer A, and at its start for signer B."""

FAST_SIGN_TIMESTEPS = 14.5
SPAN_INSERTION_BONUS = 0.25
STROKE_FRACTION = 0.5
"""In corpora that mark strokes, a transition lasts about as long as a stroke."""


class ConvolutionStack(nn.Module):
    """One member of the segmenter's ensemble: dilated 1D convolutions with residual connections."""

    def __init__(self) -> None:
        super().__init__()
        self.input_layer = nn.Conv1d(KINEMATIC_FEATURE_COUNT, WIDTH, 1)
        self.output_layer = nn.Conv1d(WIDTH, len(OUTPUT_NAMES), 1)
        self.hidden_layers = nn.ModuleList(
            nn.Conv1d(WIDTH, WIDTH, 3, padding=dilation, dilation=dilation) for dilation in DILATIONS
        )
        with torch.no_grad():
            assert self.output_layer.bias is not None
            self.output_layer.bias.copy_(torch.tensor(INITIAL_OUTPUT_BIASES))

    def forward(self, features: Tensor) -> Tensor:
        """Return the outputs for `features`. Both are shaped (windows, timesteps, channels)."""
        state = self.input_layer(functional.dropout1d(features.mT, INPUT_DROPOUT, self.training)).relu()
        for layer in self.hidden_layers:
            state = state + functional.dropout1d(layer(state).relu(), HIDDEN_DROPOUT, self.training)
        outputs: Tensor = self.output_layer(state).mT
        return outputs


def export_layer(layer: nn.Module) -> FloatArray:
    """Return the weights of `layer` as a matrix whose last row is the bias."""
    weight, bias = (tensor.detach().numpy() for tensor in layer.parameters())
    return np.vstack([weight.T.reshape(-1, len(bias)), bias])


def build_segmenter(stacks: Sequence[ConvolutionStack]) -> Segmenter:
    """Return a segmenter whose outputs are the mean of those of `stacks`."""
    output_matrices = np.array([export_layer(stack.output_layer) for stack in stacks]) / len(stacks)
    return Segmenter(
        input_weights=np.array([export_layer(stack.input_layer) for stack in stacks]),
        layer_weights=np.array([list(map(export_layer, stack.hidden_layers)) for stack in stacks]),
        output_weights=np.vstack([*output_matrices[:, :-1], output_matrices[:, -1].sum(axis=0)]),
        span_insertion_bonus=SPAN_INSERTION_BONUS,
        fast_signing_threshold=np.log(FAST_SIGN_TIMESTEPS),
        margins=np.zeros(2, np.float32),
    )


def build_training_rows(sequence: SignSequence, rng: np.random.Generator) -> FloatArray:
    """Return a row for each timestep of an augmentation of `sequence` from `rng`: its features, then its targets.

    A target that the loss must ignore is NaN.
    """
    sequence = augment_sequence(sequence, rng)
    targets = build_training_targets(sequence.spans, sequence.strokes, len(sequence.hands))
    return np.hstack([compute_kinematic_features(sequence.hands), targets])


def _build_datasets(
    sequences: Sequence[SignSequence], concatenator: ClipConcatenator, rng: np.random.Generator
) -> list[tuple[Tensor, int]]:
    """Return the rows of the real and of the synthetic signing, each with its number of windows in a batch."""
    real_rows = [
        build_training_rows(sequence, rng) for sequence in sequences for _ in range(AUGMENTATIONS_PER_REAL_SEQUENCE)
    ]
    synthetic_rows = [
        build_training_rows(concatenator.sample_sequence(SIGNS_PER_SYNTHETIC_SEQUENCE, rng), rng)
        for _ in range(SYNTHETIC_SEQUENCE_COUNT)
    ]
    return [
        (torch.tensor(np.vstack(real_rows)), REAL_WINDOWS_PER_BATCH),
        (torch.tensor(np.vstack(synthetic_rows)), SYNTHETIC_WINDOWS_PER_BATCH),
    ]


def _sample_windows(rows: Tensor, window_count: int) -> Tensor:
    start_rows = torch.randint(len(rows) - WINDOW_TIMESTEPS, (window_count, 1))
    return rows[start_rows + torch.arange(WINDOW_TIMESTEPS)]


def _compute_loss(outputs: Tensor, masked_targets: Tensor) -> Tensor:
    """Return the cross-entropy of the logits plus the squared error of the log-length, ignoring NaN targets."""
    targets = masked_targets.nan_to_num()
    cross_entropies = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
    is_length = torch.arange(len(OUTPUT_NAMES)) == LOG_LENGTH_OUTPUT
    losses = torch.where(is_length, (outputs - targets) ** 2, cross_entropies)
    return (losses * ~masked_targets.isnan() * torch.tensor(LOSS_WEIGHTS)).mean()


def train_stack(sequences: Sequence[SignSequence], concatenator: ClipConcatenator, seed: int) -> ConvolutionStack:
    """Train one stack on `sequences` and on synthetic ones from `concatenator`, with all randomness from `seed`."""
    torch.manual_seed(seed)
    datasets = _build_datasets(sequences, concatenator, np.random.default_rng(seed))
    stack = ConvolutionStack()
    optimizer = torch.optim.AdamW(stack.parameters(), weight_decay=WEIGHT_DECAY)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, MAX_LEARNING_RATE, total_steps=STEP_COUNT)
    for _ in range(STEP_COUNT):
        windows = torch.cat([_sample_windows(rows, window_count) for rows, window_count in datasets])
        features, targets = windows.split([KINEMATIC_FEATURE_COUNT, len(OUTPUT_NAMES)], dim=-1)
        optimizer.zero_grad()
        _compute_loss(stack(features), targets).backward()
        optimizer.step()
        scheduler.step()
    return stack.eval()


def calibrate_strokes(segmenter: Segmenter, sequences: Sequence[SignSequence]) -> Segmenter:
    """Shift the stroke logit of `segmenter`, so that it is positive in `STROKE_FRACTION` of the real `sequences`.

    Real transitions are less distinct than synthetic ones, so the trained output takes most of them for strokes.
    """
    hidden_states = np.vstack([segmenter.compute_hidden_states(sequence.hands) for sequence in sequences])
    output_weights = segmenter.output_weights.copy()
    output_weights[-1, STROKE_OUTPUT] -= np.quantile(
        hidden_states @ output_weights[:, STROKE_OUTPUT], 1 - STROKE_FRACTION
    )
    return replace(segmenter, output_weights=output_weights)


def train_segmenter(
    sequences_by_signer: Mapping[str, Sequence[SignSequence]], concatenator: ClipConcatenator
) -> Segmenter:
    """Train the ensemble on `sequences_by_signer` and `concatenator`, and round it to its stored precision."""
    sequences = [
        replace(sequence, spans=sequence.spans + BOUNDARY_SHIFTS_BY_SIGNER[signer])
        for signer, signer_sequences in sequences_by_signer.items()
        for sequence in signer_sequences
    ]
    segmenter = build_segmenter([train_stack(sequences, concatenator, seed) for seed in range(STACK_COUNT)])
    return Segmenter.from_bytes(calibrate_strokes(segmenter, sequences).to_bytes())


def main() -> None:
    """Replace the bundled segmenter, or print its F1 scores on an unseen signer."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the directory that contains aec/ and wlasl-keypoints.npz")
    parser.add_argument("--validate", action="store_true", help="leave out each signer in turn, and save nothing")
    arguments = parser.parse_args()
    sequences_by_signer = {
        signer: [hide_cuts(read_sequence(arguments.data_directory / f"aec/{signer}_part{part}.eaf")) for part in (1, 2)]
        for signer in BOUNDARY_SHIFTS_BY_SIGNER
    }
    concatenator = ClipConcatenator(arguments.data_directory / "wlasl-keypoints.npz")
    if not arguments.validate:
        OUTPUT_PATH.write_bytes(train_segmenter(sequences_by_signer, concatenator).to_bytes())
        return
    for signer, test_sequences in sequences_by_signer.items():
        train_sequences = {other: sequences for other, sequences in sequences_by_signer.items() if other != signer}
        segmenter = train_segmenter(train_sequences, concatenator)
        counts = MatchCounts.sum_counts(evaluate_segmenter(segmenter, sequence) for sequence in test_sequences)
        print(f"Signer {signer}: F1 {counts.f1:.3f}, with {counts.proposed_count} spans for {counts.true_count}")


if __name__ == "__main__":
    main()
