"""The rules that decide whether a span's top candidate is shown as a suggestion."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from elan_isl.options import DEFAULT_PRECISION
from elan_isl.results import Caution
from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.calibration import MAX_UNCALIBRATED_PRECISION, Calibration
from elan_isl.tasks.gloss_recognition.classifier import Ranking

# On continuous signing, up to 1% of spans pass the first rule with a wrong gloss. So if only a few percent of a
# tier's spans pass it, many of those are false positives.
MIN_UNCALIBRATED_COVERAGE = 0.04
MIN_CORRECTNESS = 0.4
"""A candidate that is less likely than this to be right is never suggested, whatever the average would allow."""
PSEUDO_EXAMPLE_COUNT = 10


@dataclass(frozen=True)
class Selection:
    """The decision for one span."""

    gloss: str | None
    """The gloss to suggest, or None."""
    by_group: bool = False
    """Whether the top candidate passed only because it matches the gloss of the span's group."""
    is_disallowed: bool = False
    """Whether `gloss` is None only because the tier's vocabulary does not allow the top candidate."""


def select_suggestions(
    rankings: Sequence[Ranking],
    signs: Sequence[Sign],
    precision: float,
    group_glosses: Sequence[str | None] | None = None,
    is_allowed: Callable[[int, str], bool] | None = None,
) -> list[Selection]:
    """Decide for each span whether to suggest its top candidate.

    Four rules apply, in this order:

    1. The most probable candidates pass, for as long as the fraction of them that is expected to be right stays a
       standard error above `precision`. That expectation adapts to the share of unknown signs among these spans.
       A model of format 1 has fixed thresholds instead.
    2. No uncalibrated span of a tier passes if fewer than `MIN_UNCALIBRATED_COVERAGE` of them do.
    3. A candidate that did not pass is accepted if it is the gloss of the span's group, unless `precision` is above
       the default. One example seldom passes alone, but the group is independent evidence.
    4. A gloss that the tier's vocabulary does not allow is not suggested.

    Args:
        rankings: The ranking of each span.
        signs: The spans, aligned with `rankings`.
        precision: The target fraction of suggestions that are correct.
        group_glosses: The gloss that the user gave to each span's group, or None, aligned with `rankings`.
        is_allowed: Called with an index into `rankings` and a gloss. Returns whether that span's tier allows the gloss.

    Returns:
        One selection for each ranking.
    """
    glosses: list[str | None] = [None] * len(rankings)
    rows_by_kind = defaultdict(list)
    for row, (ranking, sign) in enumerate(zip(rankings, signs, strict=True)):
        if ranking.candidates:
            # The user's choice of which spans to gloss makes those unlike the empty ones.
            rows_by_kind[ranking.calibration, bool(sign.gloss)].append(row)
    for (calibration, _), rows in rows_by_kind.items():
        for index in _find_confident_indices([rankings[row] for row in rows], calibration, precision):
            glosses[rows[index]] = rankings[rows[index]].top_gloss
    for rows in _group_uncalibrated_rows(rankings, signs):
        if sum(glosses[row] is not None for row in rows) < MIN_UNCALIBRATED_COVERAGE * len(rows):
            for row in rows:
                glosses[row] = None

    selections = []
    for row, (ranking, gloss) in enumerate(zip(rankings, glosses, strict=True)):
        group_gloss = group_glosses[row] if group_glosses else None
        matches_group = bool(group_gloss) and group_gloss == ranking.top_gloss
        by_group = matches_group and not gloss and precision <= DEFAULT_PRECISION
        selected_gloss = group_gloss if by_group else gloss
        if selected_gloss and is_allowed and not is_allowed(row, selected_gloss):
            selections.append(Selection(None, by_group=by_group, is_disallowed=True))
        else:
            selections.append(Selection(selected_gloss, by_group=by_group))
    return selections


def select_caution(rankings: Sequence[Ranking], selections: Sequence[Selection]) -> Caution | None:
    """Return why most of `rankings` got no suggestion in `selections`, or None if at least half got one.

    The caution describes the classifier's confidence. So spans that were accepted by their group are ignored, and a
    gloss that the vocabulary disallowed counts as suggested.
    """
    pairs = [pair for pair in zip(rankings, selections, strict=True) if not pair[1].by_group]
    rejected = [ranking for ranking, selection in pairs if not selection.gloss and not selection.is_disallowed]
    if 2 * len(rejected) <= len(pairs):
        return None
    uncalibrated_count = sum(ranking.calibration.is_default for ranking in rejected)
    return Caution.UNCHECKED if 2 * uncalibrated_count > len(rejected) else Caution.UNSURE


def _find_confident_indices(rankings: Sequence[Ranking], calibration: Calibration, precision: float) -> list[int]:
    top_probabilities = np.array([ranking.candidates[0].probability for ranking in rankings])
    if calibration.thresholds:
        return list(np.flatnonzero(top_probabilities > calibration.get_threshold(precision)))
    if calibration.is_default and precision > MAX_UNCALIBRATED_PRECISION:
        return []
    reliability = calibration.reliability
    known_probabilities = np.array([ranking.known_probability for ranking in rankings])
    correctness = reliability.estimate_correctness(top_probabilities, known_probabilities)
    order = np.argsort(-correctness, kind="stable")
    precisions = correctness[order].cumsum() / np.arange(1, len(order) + 1)
    # An estimate is only as certain as the number of equally probable held-out examples allows.
    example_counts = reliability.count_examples(top_probabilities[order]) + PSEUDO_EXAMPLE_COUNT
    standard_errors = np.sqrt(precisions * (1 - precisions) / example_counts)
    passing_indices = np.flatnonzero(
        (precisions - standard_errors >= precision) & (correctness[order] >= MIN_CORRECTNESS)
    )
    return list(order[: passing_indices[-1] + 1]) if len(passing_indices) else []


def _group_uncalibrated_rows(rankings: Sequence[Ranking], signs: Sequence[Sign]) -> list[list[int]]:
    """Return the indices of the rankings that use the default calibration, grouped by tier."""
    rows_by_tier = defaultdict(list)
    for row, (ranking, sign) in enumerate(zip(rankings, signs, strict=True)):
        if ranking.calibration.is_default:
            # Glossed spans form a separate group, because the only example of a gloss can never be recognized.
            rows_by_tier[sign.video, sign.tier, bool(sign.gloss)].append(row)
    return list(rows_by_tier.values())
