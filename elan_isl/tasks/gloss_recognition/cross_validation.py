"""Splits examples into folds for grouped cross-validation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from elan_isl.spans import Sign

FOLD_COUNT = 5


def assign_folds(groups: Sequence[str]) -> NDArray[np.int_]:
    """Return a fold index for each item of `groups`. No group is split, and the folds are as even as possible."""
    from sklearn.model_selection import GroupKFold  # The import is deferred because it is slow.

    folds = np.zeros(len(groups), int)
    splitter = GroupKFold(min(FOLD_COUNT, len(set(groups))))
    for fold, (_, test_rows) in enumerate(splitter.split(folds, groups=groups)):
        folds[test_rows] = fold
    return folds


def group_by_time(signs: Sequence[Sign]) -> list[str]:
    """Return a group of consecutive spans for each of `signs`, for use when there are too few signers or videos."""
    order = sorted(range(len(signs)), key=lambda row: (signs[row].video, signs[row].start_ms))
    return [str(FOLD_COUNT * rank // len(signs)) for rank in np.argsort(order)]
