"""Holds examples out of training, because scores on a network's own training set cannot validate or calibrate it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elan_isl.spans import Sign
from elan_isl.tasks.gloss_recognition.cross_validation import FOLD_COUNT, assign_folds, group_by_time
from elan_isl.tasks.gloss_recognition.examples import Examples, find_overlapping_examples
from elan_isl.tracking.sample_format import BoolArray

MIN_TRAINING_EXAMPLES = 20


def split_holdout(examples: Examples) -> tuple[BoolArray, BoolArray]:
    """Split `examples` by signer if there are enough signers, otherwise by video, and otherwise by time.

    Returns:
        The holdout mask, which selects about a fifth of the examples that no network was trained on, and the training
        mask, which selects the examples that overlap none of those.
    """
    unfitted_mask = np.array([not sign.fitted for sign in examples.signs])
    signs = examples.select_rows(unfitted_mask).signs
    holdout_mask = np.zeros(len(examples), bool)
    for groups in ([sign.signer for sign in signs], [sign.video for sign in signs], group_by_time(signs)):
        if len(set(groups)) >= FOLD_COUNT - 1:
            folds = assign_folds(groups)
            holdout_fold = np.argmin(abs(np.bincount(folds) - len(signs) / FOLD_COUNT))
            holdout_mask[unfitted_mask] = folds == holdout_fold
            break
    train_mask = ~holdout_mask
    for rows in find_overlapping_examples(examples.select_rows(holdout_mask).signs, examples.signs):
        train_mask[rows] = False
    return holdout_mask, train_mask


def mark_fitted_signs(signs: Sequence[Sign], train_mask: BoolArray) -> list[Sign]:
    """Return `signs` with `fitted` also set on those in `train_mask`."""
    pairs = zip(signs, train_mask, strict=True)
    return [replace(sign, fitted=sign.fitted or bool(is_trained)) for sign, is_trained in pairs]
