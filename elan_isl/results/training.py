"""The results of `train` and `train_letters`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from elan_isl.errors import Skip
from elan_isl.options import Device
from elan_isl.results.common import Failure, Usage


@dataclass(frozen=True)
class FineTuning:
    """The network's scores on held-out spans before and after fine-tuning. The better network is saved."""

    held_out_count: int
    top1_before: float
    top1_after: float
    rightly_suggested_before: float
    """The fraction of the held-out spans that got a correct suggestion."""
    rightly_suggested_after: float
    kept: bool
    """Whether the fine-tuned network was saved."""
    device: Device


@dataclass(frozen=True)
class Adaptation:
    """The segmenter's held-out F1 on the user's spans before and after adaptation. The better one is saved."""

    span_count: int
    f1_before: float
    f1_after: float
    kept: bool
    """Whether the adapted segmenter was saved."""


@dataclass(frozen=True)
class TrainingReport:
    """The result of `train`."""

    model: Path
    example_count: int
    gloss_count: int
    fine_tuning: FineTuning | None
    """None if the network was not fine-tuned."""
    tiers: Mapping[str, int]
    """The number of files in which each tier was read, by tier name."""
    skipped: Counter[Skip]
    failures: tuple[Failure, ...]
    adaptation: Adaptation | None
    """None if the segmenter was not adapted, as when there are too few consecutive spans."""
    clips: Mapping[Path, str]
    """The gloss of each dictionary clip that was read."""
    usage: Usage
    deleted_count: int = 0
    """The number of examples of `start_from` that were removed, because their tiers no longer have them."""


@dataclass(frozen=True)
class LetterTrainingReport:
    """The result of `train_letters`."""

    model: Path
    span_counts: Counter[str]
    """The number of spans of each letter, including the held-out spans."""
    held_out_count: int
    before: float | None
    """The accuracy on held-out frames before retraining. None if no letter has enough spans to hold one out."""
    after: float | None
    """The same accuracy after retraining."""
    kept: bool
    """False if retraining reduced the accuracy. The file then contains the initial weights."""
    unknown_letters: str
    """The letters in the files for which the model has no output class."""
    skipped: Counter[Skip]
    failures: tuple[Failure, ...]
