"""Agreement between the hand landmarks of `elan-isl keypoints` and those of the MediaPipe Holistic baseline."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

# A distance is the mean over a hand's 21 landmarks, divided by the longer side of the baseline's bounding box.
MAX_ACCURATE_DISTANCE = 0.1
MAX_MATCH_DISTANCE = 1.0


class Agreement(NamedTuple):
    """How closely the exported hands match those of the baseline."""

    recall: float
    """The fraction of the baseline's hands that are matched within MAX_MATCH_DISTANCE."""
    accurate_fraction: float
    """The fraction of the matched hands that are within MAX_ACCURATE_DISTANCE."""


def compute_agreement(video_paths: list[Path], baseline_directory: Path, export_directory: Path) -> Agreement:
    """Compare the hands of `video_paths` in `export_directory` with those in `baseline_directory`.

    A hand matches only if both assign it to the same arm.
    """
    video_distances = []
    for video_path in video_paths:
        baseline_hands = np.load(baseline_directory / f"{video_path.stem}.npy")
        with np.load(export_directory / f"{video_path.stem}.keypoints.npz") as arrays:
            exported_hands = arrays["hands"][..., :2]
        hand_sizes = np.ptp(baseline_hands, axis=2).max(axis=-1)
        distances_px = np.linalg.norm(exported_hands - baseline_hands, axis=-1).mean(axis=-1)
        video_distances.append((distances_px / hand_sizes)[~np.isnan(hand_sizes)])
    distances = np.concatenate(video_distances)
    match_mask = distances < MAX_MATCH_DISTANCE
    return Agreement(
        recall=float(np.mean(match_mask)),
        accurate_fraction=float(np.sum(distances < MAX_ACCURATE_DISTANCE) / np.sum(match_mask)),
    )
