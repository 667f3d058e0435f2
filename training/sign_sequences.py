"""Real running signing for the segmenter: reading it, hiding the cuts in its video, and scoring a segmenter on it."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.resources import open_resources
from elan_isl.corpus.recordings import read_recordings
from elan_isl.keypoints.landmarks import PALM_LANDMARKS
from elan_isl.spans import TimeInterval
from elan_isl.tasks.segmentation.inference import SEGMENTER_TRACKING, compute_output, find_spans
from elan_isl.tasks.segmentation.metrics import MatchCounts, count_matches
from elan_isl.tasks.segmentation.network import Segmenter
from elan_isl.tracking.sample_format import FloatArray
from elan_isl.tracking.trajectories import TIMESTEP_MS, build_trajectory, convert_to_ms
from elan_isl.tracking.video_windows import WindowTracker, build_full_video_clip

Times = NDArray[np.float64]

MIN_CUT_DIFFERENCE_RATIO = 1.3
BRIDGE_TIMESTEPS_PER_SHOULDER_WIDTH = 10
"""A bridge moves the hand at 3 shoulder widths a second, which is typical of a transition."""
MAX_BRIDGE_TIMESTEPS = 6


@dataclass(frozen=True, eq=False)
class SignSequence:
    """The hand trajectories of consecutive signs, with their boundaries. All times are in timesteps."""

    hands: FloatArray
    spans: Times
    """Shaped (signs, 2). They touch, except where the signer pauses."""
    cuts: Times
    strokes: Times | None = None
    """The spans without their transitions, if those are known."""

    @property
    def intervals(self) -> list[TimeInterval]:
        """The spans in milliseconds."""
        return [TimeInterval(*map(convert_to_ms, span)) for span in self.spans]


def detect_cuts_ms(video_path: Path) -> Times:
    """Return the times in `video_path` at which the frame difference is much larger than at both adjacent frames."""
    with av.open(video_path) as container:
        frames = ((frame.time, frame.to_ndarray(format="gray").astype(int)) for frame in container.decode(video=0))
        rows = [(time_s, abs(image - previous).mean()) for (_, previous), (time_s, image) in pairwise(frames)]
    times_s, differences = np.array(rows).T
    adjacent_differences = np.maximum(np.roll(differences, 1), np.roll(differences, -1))
    cuts_ms: Times = 1000 * times_s[differences > MIN_CUT_DIFFERENCE_RATIO * (adjacent_differences + 0.1)]
    return cuts_ms


def read_sequence(eaf_path: Path) -> SignSequence:
    """Track the full video of `eaf_path`, which must have one gloss tier."""
    [recording], _ = read_recordings([eaf_path], ())
    video_path = recording.video.path
    with open_resources() as resources:
        video_clip = build_full_video_clip(video_path, None, resources.cache)
        tracker = WindowTracker([(video_clip, video_path)], SEGMENTER_TRACKING, resources, margin_ms=0)
        frames = np.concatenate([window_frames for _, window_frames in tracker.iter_windows(video_clip)])
    spans_ms = np.array([span.times for span in recording.annotations]) + recording.video.origin_ms
    return SignSequence(
        hands=build_trajectory(frames).hands,
        spans=spans_ms / TIMESTEP_MS,
        cuts=detect_cuts_ms(video_path) / TIMESTEP_MS,
    )


def hide_cuts(sequence: SignSequence) -> SignSequence:
    """Return `sequence` with timesteps inserted at each cut, so that the hands move across it at a natural speed."""
    palms = sequence.hands[:, :, PALM_LANDMARKS, :2].mean(axis=2)
    jumps = np.nan_to_num(np.linalg.norm(np.diff(palms, axis=0), axis=-1)).max(axis=1)
    step_durations = np.ones(len(jumps))
    # Resampling spreads a cut over the two steps around it.
    for cut_steps in (np.floor(sequence.cuts - 1), np.ceil(sequence.cuts - 1)):
        steps = cut_steps.astype(int).clip(0, len(jumps) - 1)
        step_durations[steps] = (BRIDGE_TIMESTEPS_PER_SHOULDER_WIDTH * jumps[steps]).clip(1, MAX_BRIDGE_TIMESTEPS)
    new_times = np.r_[0, step_durations.round().cumsum()]
    source_times = np.interp(np.arange(new_times[-1] + 1), new_times, np.arange(len(new_times)))
    return resample_sequence(sequence, source_times)


def resample_sequence(sequence: SignSequence, source_times: Times) -> SignSequence:
    """Return `sequence` with one timestep for each of `source_times`, which must increase."""

    def convert_times(times: Times) -> Times:
        # A boundary lies halfway between the timestep of its index and the one before.
        return np.interp(times - 0.5, source_times, np.arange(len(source_times))) + 0.5

    return replace(
        sequence,
        hands=interpolate_hands(sequence.hands, source_times),
        spans=convert_times(sequence.spans),
        cuts=convert_times(sequence.cuts),
        strokes=None if sequence.strokes is None else convert_times(sequence.strokes),
    )


def propose_sequence_spans(segmenter: Segmenter, sequence: SignSequence) -> list[TimeInterval]:
    """Return the spans that `segmenter` finds in `sequence`."""
    return find_spans(compute_output(sequence.hands, segmenter), segmenter)[0]


def evaluate_segmenter(segmenter: Segmenter, sequence: SignSequence) -> MatchCounts:
    """Count the spans of `sequence` that `segmenter` finds correctly."""
    return count_matches(propose_sequence_spans(segmenter, sequence), sequence.intervals)


def interpolate_hands(hands: FloatArray, indices: Times) -> FloatArray:
    """Return `hands` at the fractional `indices` of its first axis. Next to a missing hand, the nearest row is used."""
    indices = indices.clip(0, len(hands) - 1)
    weights = (indices % 1).astype(np.float32).reshape(-1, *[1] * (hands.ndim - 1))
    blended = hands[np.floor(indices).astype(int)] * (1 - weights) + hands[np.ceil(indices).astype(int)] * weights
    interpolated: FloatArray = np.where(np.isnan(blended), hands[indices.round().astype(int)], blended)
    return interpolated
