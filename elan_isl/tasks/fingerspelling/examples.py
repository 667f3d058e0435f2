"""Training and validation data for the letter model: the spans that are glossed with a single letter."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.errors import ModelError, Skip
from elan_isl.options import Device
from elan_isl.results import Failure
from elan_isl.tasks.fingerspelling.alphabet import LETTERS, parse_letter
from elan_isl.tasks.fingerspelling.crop_extraction import HAND_CROP_EXTRACTOR, extract_hand_crops
from elan_isl.tasks.fingerspelling.hand_crops import HandCrops, has_hand
from elan_isl.tasks.fingerspelling.network import LetterNetwork, LetterWeights
from elan_isl.tracking.span_clips import MAX_SPAN_MS, SpanClip

MAX_MINUTES = 30  # The hand crops of 30 minutes take over a gigabyte.
FRAMES_PER_SPAN = 16
VALIDATION_INTERVAL = 3
"""Every third span of each letter is held out."""


@dataclass(frozen=True, eq=False)
class LetterExample:
    """One span in which a letter is held."""

    letter: str
    hand_crops: HandCrops


def extract_letter_examples(
    recordings: Sequence[Recording], resources: ComputeResources
) -> tuple[list[LetterExample], Counter[Skip], list[Failure]]:
    """Track the spans of `recordings` whose gloss is a supported letter, using `resources`.

    Returns:
        The examples, the number of spans that were skipped for each reason, and the files that failed.
    """
    annotations = [span for recording in recordings for span in recording.annotations if parse_letter(span.value)]
    total_ms = sum(min(span.end_ms - span.start_ms, MAX_SPAN_MS) for span in annotations)
    if total_ms > MAX_MINUTES * 60_000:
        raise ModelError(f"these letters last over the limit of {MAX_MINUTES} minutes in total.\n  Pass fewer files.")
    extracted = extract_hand_crops(recordings, HAND_CROP_EXTRACTOR, resources, _has_supported_letter)
    examples = [
        LetterExample(parse_letter(span.sign.gloss), result)
        for span, result in extracted.results.items()
        if not isinstance(result, Skip)
    ]
    skipped = Counter(result for result in extracted.results.values() if isinstance(result, Skip))
    return examples, skipped, extracted.failures


def split_validation_set(examples: Sequence[LetterExample]) -> tuple[list[LetterExample], list[LetterExample]]:
    """Split `examples` into a training and a validation set. A span is never split, since its frames are correlated."""
    letter_counts: Counter[str] = Counter()
    training_set = []
    validation_set = []
    for example in examples:
        letter_counts[example.letter] += 1
        if letter_counts[example.letter] % VALIDATION_INTERVAL == 0:
            validation_set.append(example)
        else:
            training_set.append(example)
    return training_set, validation_set


def sample_frames(
    examples: Sequence[LetterExample], max_frames_per_span: int = FRAMES_PER_SPAN
) -> tuple[HandCrops, NDArray[np.int64]]:
    """Return up to `max_frames_per_span` evenly spaced crops with a hand from each of `examples`, and their labels."""
    visible_crops = [example.hand_crops[has_hand(example.hand_crops)] for example in examples]
    sampled_crops = [crops[:: math.ceil(len(crops) / max_frames_per_span)] for crops in visible_crops]
    labels = np.repeat([LETTERS.index(example.letter) for example in examples], list(map(len, sampled_crops)))
    return np.concatenate(sampled_crops), labels


def compute_frame_accuracy(weights: LetterWeights, examples: Sequence[LetterExample]) -> float:
    """Return the fraction of the sampled frames of `examples` that a network with `weights` classifies correctly."""
    hand_crops, labels = sample_frames(examples)
    predictions = LetterNetwork(weights).compute_log_probabilities(hand_crops, Device.CPU).argmax(1)
    return float(np.mean(predictions == labels))


def _has_supported_letter(span: SpanClip) -> bool:
    return parse_letter(span.sign.gloss) in set(LETTERS)
