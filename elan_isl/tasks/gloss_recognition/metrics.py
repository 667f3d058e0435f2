"""Evaluation metrics over a classifier's predictions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from elan_isl.results import Candidate


@dataclass(frozen=True)
class Prediction:
    """The classifier's output for one labeled span. A skipped span has only `true_gloss` and `signer`."""

    true_gloss: str
    signer: str
    is_in_vocabulary: bool = False
    """Whether the classifier had an example of `true_gloss`."""
    candidates: tuple[Candidate, ...] = ()
    is_suggested: bool = False
    stream_glosses: Mapping[str, str | None] = field(default_factory=dict)
    """The top gloss of each stream when that stream is used alone."""

    @property
    def gloss(self) -> str | None:
        """The gloss of the first candidate, or None if there is no candidate."""
        return self.candidates[0].gloss if self.candidates else None

    def is_correct(self, top_k: int = 1) -> bool:
        """Return whether `true_gloss` is among the first `top_k` candidates."""
        return any(candidate.gloss == self.true_gloss for candidate in self.candidates[:top_k])


def group_predictions(
    predictions: Iterable[Prediction], key: Callable[[Prediction], str]
) -> dict[str, list[Prediction]]:
    """Group `predictions` by `key`, with the largest group first."""
    groups = defaultdict(list)
    for prediction in predictions:
        groups[key(prediction)].append(prediction)
    return dict(sorted(groups.items(), key=lambda item: (-len(item[1]), item[0])))


def compute_accuracy(predictions: Iterable[Prediction], top_k: int = 1) -> float:
    """Return the fraction of `predictions` whose true gloss is among the first `top_k` candidates."""
    return fmean(prediction.is_correct(top_k) for prediction in predictions)


def compute_coverage(predictions: Iterable[Prediction]) -> float:
    """Return the fraction of `predictions` that are suggested."""
    return fmean(prediction.is_suggested for prediction in predictions)


def compute_precision(predictions: Iterable[Prediction]) -> float | None:
    """Return the accuracy of the suggested `predictions`, or None if none is suggested."""
    suggested = [prediction for prediction in predictions if prediction.is_suggested]
    return compute_accuracy(suggested) if suggested else None


def compute_mean_class_accuracy(predictions: Iterable[Prediction]) -> float:
    """Return the top-1 accuracy of `predictions`, macro-averaged over the true glosses."""
    groups = group_predictions(predictions, lambda prediction: prediction.true_gloss)
    return fmean(map(compute_accuracy, groups.values()))


def compute_stream_accuracies(predictions: Sequence[Prediction]) -> dict[str, float]:
    """Return the top-1 accuracy of each stream in `predictions` when that stream is used alone."""
    streams = dict.fromkeys(stream for prediction in predictions for stream in prediction.stream_glosses)
    return {
        stream: fmean(prediction.stream_glosses.get(stream) == prediction.true_gloss for prediction in predictions)
        for stream in streams
    }


def compute_roc_auc(predictions: Sequence[Prediction]) -> float | None:
    """Return the macro-averaged one-vs-rest ROC AUC of `predictions`, or None if they have under two true glosses.

    A gloss that is not among a span's candidates has a score of 0 for that span. A span whose gloss had no example
    is left out: that gloss is scored only in the other folds, where it is a negative, so its AUC would be under 0.5.
    """
    from sklearn.metrics import roc_auc_score  # The import is deferred because it is slow.

    predictions = [prediction for prediction in predictions if prediction.is_in_vocabulary]
    positive_counts = Counter(prediction.true_gloss for prediction in predictions)
    if len(positive_counts) < 2:
        return None
    # Each row is (is_positive, score, sample_weight).
    rows_by_gloss = defaultdict(list)
    for prediction in predictions:
        for candidate in prediction.candidates:
            rows_by_gloss[candidate.gloss].append((candidate.gloss == prediction.true_gloss, candidate.probability, 1))

    def compute_gloss_auc(gloss: str) -> float:
        rows = rows_by_gloss[gloss]
        unscored_positive_count = positive_counts[gloss] - sum(is_positive for is_positive, _, _ in rows)
        unscored_negative_count = len(predictions) - len(rows) - unscored_positive_count
        unscored_rows = [(True, 0, unscored_positive_count), (False, 0, unscored_negative_count)]
        labels, scores, sample_weights = zip(*rows, *unscored_rows, strict=True)
        return float(roc_auc_score(labels, scores, sample_weight=sample_weights))

    return fmean(map(compute_gloss_auc, positive_counts))
