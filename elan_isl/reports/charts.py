"""The data of the evaluation report's two charts: the precision-coverage curve and the confusion matrix."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from elan_isl.tasks.gloss_recognition.metrics import Prediction, compute_coverage, compute_precision

NO_PREDICTION = ""
"""The column of the spans that have no candidate. It cannot collide with a gloss, because no gloss is empty."""
MAX_CURVE_POINTS = 400


@dataclass(frozen=True)
class CurvePoint:
    """The fraction of spans that get a suggestion, and the fraction of those suggestions that are correct."""

    coverage: float
    precision: float


@dataclass(frozen=True)
class PrecisionCurve:
    """Precision against coverage, as the probability threshold varies."""

    points: list[CurvePoint]
    operating_point: CurvePoint | None
    """The result of the actual suggestions. None if there was no suggestion."""


@dataclass(frozen=True)
class ConfusionCell:
    """One nonzero cell of a confusion matrix."""

    row_index: int
    column_index: int
    count: int
    row_total: int


@dataclass(frozen=True)
class ConfusionMatrix:
    """A sparse confusion matrix. Rows are true glosses, and columns are first candidates."""

    row_glosses: list[str]
    column_glosses: list[str]
    cells: list[ConfusionCell]


def build_precision_curve(predictions: Sequence[Prediction]) -> PrecisionCurve:
    """Return the curve that results from suggesting `predictions` in order of decreasing probability."""
    ranked_predictions = sorted(
        (prediction for prediction in predictions if prediction.candidates),
        key=lambda prediction: -prediction.candidates[0].probability,
    )
    correct_counts = accumulate(int(prediction.is_correct()) for prediction in ranked_predictions)
    points = [
        CurvePoint(coverage=suggested_count / len(predictions), precision=correct_count / suggested_count)
        for suggested_count, correct_count in enumerate(correct_counts, start=1)
    ]
    precision = compute_precision(predictions)
    operating_point = None if precision is None else CurvePoint(compute_coverage(predictions), precision)
    # Subsampling starts from the end, so that the point of maximum coverage is always included.
    stride = 1 + len(points) // MAX_CURVE_POINTS
    return PrecisionCurve(points[::-stride], operating_point)


def build_confusion_matrix(predictions: Sequence[Prediction]) -> ConfusionMatrix:
    """Return the confusion matrix of `predictions`, ordered so that frequent confusions are near the diagonal."""
    pair_counts = Counter((prediction.true_gloss, prediction.gloss or NO_PREDICTION) for prediction in predictions)
    row_totals = Counter(prediction.true_gloss for prediction in predictions)
    column_glosses = _order_glosses(pair_counts, row_totals)
    row_glosses = [gloss for gloss in column_glosses if gloss in row_totals]
    if any(prediction.gloss is None for prediction in predictions):
        column_glosses.append(NO_PREDICTION)
    row_indices = {gloss: index for index, gloss in enumerate(row_glosses)}
    column_indices = {gloss: index for index, gloss in enumerate(column_glosses)}
    cells = [
        ConfusionCell(
            row_index=row_indices[true_gloss],
            column_index=column_indices[predicted_gloss],
            count=count,
            row_total=row_totals[true_gloss],
        )
        for (true_gloss, predicted_gloss), count in pair_counts.items()
    ]
    return ConfusionMatrix(row_glosses, column_glosses, cells)


def _order_glosses(pair_counts: Counter[tuple[str, str]], row_totals: Counter[str]) -> list[str]:
    """Order the glosses by frequency, each followed by those that it was confused with more than once."""
    confused_glosses = defaultdict(list)
    for (true_gloss, predicted_gloss), count in pair_counts.most_common():
        if count > 1:
            confused_glosses[true_gloss].append(predicted_gloss)
            confused_glosses[predicted_gloss].append(true_gloss)
    glosses = []
    for gloss, _ in row_totals.most_common():
        glosses += [gloss, *confused_glosses[gloss]]
    glosses += [predicted_gloss for _, predicted_gloss in pair_counts]
    return [gloss for gloss in dict.fromkeys(glosses) if gloss != NO_PREDICTION]
