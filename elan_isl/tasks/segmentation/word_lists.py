"""Dividing a word list into its signs, even where the hands do not come to rest between them."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from elan_isl.tasks.segmentation.activity_detection import MAX_SIGNING_Y, TimestepRange
from elan_isl.tracking.sample_format import BoolArray, FloatArray
from elan_isl.tracking.trajectories import TIMESTEP_MS

# Distances are in shoulder widths, and y increases downward from the neck.
JOIN_STILL_TIMESTEPS = 3
MIN_JOIN_DISTANCE = 0.07
MIN_JOIN_RATIO = 6
MAX_JOIN_SURROUNDING_STEP = 0.04
MIN_SIGN_MS = 500
MAX_MEAN_CLIP_MS = 5000
MIN_DIP_Y = 0.7
MIN_DIP_DEPTH = 0.35


def detect_clip_joins(hands: FloatArray) -> BoolArray:
    """Return a mask of the timesteps at which `hands` jump from one still pose to another.

    Such a discontinuity indicates a video cut, as in a word list that is concatenated from one clip for each sign.
    """
    step_distances = np.linalg.norm(np.diff(hands[..., :2], axis=0, prepend=hands[:1, ..., :2]), axis=-1).mean(axis=-1)
    steps = np.pad(np.nan_to_num(step_distances).max(axis=1), JOIN_STILL_TIMESTEPS + 1)
    # Resampling may spread a jump over three steps, which are the middle of each window.
    windows = sliding_window_view(np.r_[steps, 0], 2 * JOIN_STILL_TIMESTEPS + 3)[:-1]
    before, jumps, after = np.split(windows, [JOIN_STILL_TIMESTEPS, -JOIN_STILL_TIMESTEPS], axis=1)
    surrounding_steps = np.maximum(before.mean(axis=1), after.mean(axis=1))
    join_mask: BoolArray = (
        (jumps.argmax(axis=1) == 1)
        & (jumps[:, 1] > np.maximum(MIN_JOIN_DISTANCE, MIN_JOIN_RATIO * surrounding_steps))
        & (surrounding_steps < MAX_JOIN_SURROUNDING_STEP)
    )
    return join_mask


def split_into_words(intervals: list[TimestepRange], points: FloatArray, join_mask: BoolArray) -> list[TimestepRange]:
    """Split the active `intervals` where two clips are joined, and where both hands dip toward their rest position.

    Args:
        intervals: The result of `find_active_intervals`.
        points: The result of `extract_active_points`.
        join_mask: The result of `detect_clip_joins`. It is ignored if joins are so rare that they are tracking errors.
    """
    from scipy.signal import find_peaks  # The import is deferred because it is slow.

    active_ms = sum(end - start for start, end in intervals) * TIMESTEP_MS
    has_joins = active_ms <= MAX_MEAN_CLIP_MS * join_mask.sum()
    upper_hand_y = np.nan_to_num(points[..., 1].mean(axis=2, dtype=np.float32), nan=MAX_SIGNING_Y).min(axis=1)
    words: list[TimestepRange] = []
    for start, end in intervals:
        if has_joins:
            offsets = np.flatnonzero(join_mask[start:end])
        else:
            offsets, _ = find_peaks(upper_hand_y[start:end], height=MIN_DIP_Y, prominence=MIN_DIP_DEPTH)
        boundaries = [start]
        for index in (start + offsets).tolist():
            if min(index - boundaries[-1], end - index) * TIMESTEP_MS >= MIN_SIGN_MS:
                boundaries.append(index)
        words += pairwise([*boundaries, end])
    return words
