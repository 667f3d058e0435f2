"""The results of `evaluate`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from elan_isl.errors import Skip
from elan_isl.results.common import Candidate, Caution, Failure, Occurrence

CONFIDENCE_LEVEL = 0.95
INTERVAL_METHOD = f"{CONFIDENCE_LEVEL:.0%} Wilson score intervals, which treat the spans as independent"


@dataclass(frozen=True)
class Proportion:
    """A fraction from 0 to 1, with the limits of its 95% Wilson score interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.1f}-{100 * self.high:.1f})"


@dataclass(frozen=True)
class Accuracy:
    """The metrics of a group of spans, with confidence intervals. They are defined as in `Evaluation`."""

    span_count: int
    top1: Proportion
    top5: Proportion
    unseen: Proportion
    """The fraction of the spans that were ranked with no example of their gloss."""
    coverage: Proportion
    precision: Proportion | None
    gloss_or_prefix: Proportion
    """The fraction of the spans whose gloss is among the five candidates, or starts as the partial candidate does."""


@dataclass(frozen=True)
class Fold:
    """One division into training examples and held-out spans."""

    example_count: int
    span_count: int
    signers: tuple[str, ...]
    """The signers of the held-out spans."""


@dataclass(frozen=True)
class Keystrokes:
    """The number of keys that enter one or more glosses."""

    unaided_count: int
    """One key for each character, and one to confirm each gloss."""
    aided_count: int
    """The same, if typing filters the candidates and one key selects any of the first five."""

    @property
    def saved_fraction(self) -> float:
        """The fraction of `unaided_count` that the candidates save."""
        return 1 - self.aided_count / self.unaided_count


@dataclass(frozen=True)
class ScoredSpan:
    """The result of `evaluate` for one span. A skipped span has no fold, example count or candidates."""

    span: Occurrence
    true_gloss: str
    """The gloss that counts as correct."""
    signer: str
    """The participant, or the file's name if the tier has none."""
    sign_type: str | None
    """The type that the prefix of `true_gloss` names, or None for a lexical gloss."""
    skipped: Skip | None = None
    fold: int | None = None
    """The number of the span's fold in `Evaluation.folds`, from 1."""
    example_count: int | None = None
    """The number of examples of `true_gloss` that the ranking could use."""
    candidates: tuple[Candidate, ...] = ()
    is_suggested: bool = False
    keystrokes: Keystrokes | None = None
    """None without `replay`."""
    partial: Candidate | None = None
    is_partial_correct: bool = False
    """Whether `partial` names the prefix of `true_gloss`, or a longer start of it."""

    @property
    def has_gloss_or_prefix(self) -> bool:
        """Whether `true_gloss` is among the candidates, or the partial candidate is correct."""
        return self.is_correct(len(self.candidates)) or self.is_partial_correct

    def is_correct(self, top_k: int = 1) -> bool:
        """Return whether `true_gloss` is among the first `top_k` candidates."""
        return self.true_gloss in [candidate.gloss for candidate in self.candidates[:top_k]]


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Metrics are fractions from 0 to 1 of all glossed spans. A span with an unknown gloss or no visible hand counts as
    incorrect.
    """

    method: str
    """A description of how the test spans were separated from the training examples."""
    span_count: int
    top1: float
    top5: float
    mean_class_accuracy: float
    """The mean of the top-1 accuracies of the glosses."""
    roc_auc: float | None
    """The macro-averaged one-vs-rest ROC AUC of the spans that count as `known`. None if they have one gloss."""
    precision: float | None
    """The fraction of the suggestions that were correct. None if there was no suggestion."""
    coverage: float
    """The fraction of the spans that got a suggestion."""
    caution: Caution | None
    known: float
    """The fraction of the spans whose gloss had an example. It is the upper bound of `top1`."""
    stream_top1: Mapping[str, float]
    """The top-1 accuracy of each stream alone. It is empty with `replay`."""
    already_learned: int
    """The number of spans that were not scored because the model was trained on them."""
    tiers: Mapping[str, int]
    """The number of files in which each tier was read, by tier name."""
    skipped: Counter[Skip]
    failures: tuple[Failure, ...]
    overall: Accuracy | None = None
    """The metrics of all spans, with confidence intervals. `evaluate` always sets it."""
    by_sign_type: Mapping[str, Accuracy] = field(default_factory=dict)
    by_example_count: Mapping[str, Accuracy] = field(default_factory=dict)
    """The keys are ranges of `ScoredSpan.example_count`, such as "2-4"."""
    by_signer: Mapping[str, Accuracy] = field(default_factory=dict)
    interval_method: str = INTERVAL_METHOD
    folds: tuple[Fold, ...] = ()
    """The split. With `model`, there is one fold, whose examples are the model's."""
    keystrokes: Keystrokes | None = None
    """The totals over all spans. None without `replay`."""
    spans: tuple[ScoredSpan, ...] = field(default=(), repr=False)
    """The result for each span, ordered by file and time."""
    non_lexical: Accuracy | None = None
    """The metrics of all spans that have a sign type. None if there is no such span."""
