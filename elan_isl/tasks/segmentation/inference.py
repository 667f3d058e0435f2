"""Segmenter inference: from a video to the spans of its signs."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from elan_isl.compute.resources import ComputeResources
from elan_isl.keypoints.landmarks import HAND_LANDMARK_COUNT, WRIST
from elan_isl.options import HANDS_BY_ROLE, Articulator, Signing
from elan_isl.spans import Clip, TimeInterval, compute_overlap_ms
from elan_isl.tasks.segmentation.activity_detection import (
    TimestepRange,
    find_active_intervals,
)
from elan_isl.tasks.segmentation.conventions import trim_to_stroke
from elan_isl.tasks.segmentation.decoding import decode_spans
from elan_isl.tasks.segmentation.hand_assignment import assign_hands, extract_active_points, is_long_hold
from elan_isl.tasks.segmentation.network import LOG_LENGTH_OUTPUT, STROKE_OUTPUT, Segmenter
from elan_isl.tasks.segmentation.word_lists import detect_clip_joins, split_into_words
from elan_isl.tracking.frame_tracking import CHUNK_MS, WHOLE_VIDEO_TRACKING, FrameContent
from elan_isl.tracking.sample_format import BoolArray, FloatArray
from elan_isl.tracking.trajectories import TIMESTEP_MS, build_trajectory, convert_to_interval, convert_to_timestep
from elan_isl.tracking.video_windows import WindowTracker

logger = logging.getLogger(__name__)

SEGMENTER_TRACKING = WHOLE_VIDEO_TRACKING
WINDOW_MARGIN_MS = 3500  # This exceeds both the network's receptive field and `MAX_HOLD_MS`.
MAX_MEDIAN_ISOLATED_SIGN_MS = 4000
MAX_MEDIAN_TRIMMED_CLIP_MS = 2800
"""The same limit for a video in which the hands hardly rest, whose signs include no lift and no return."""
MAX_ACTIVE_FRACTION = 0.85
MAX_ISOLATED_SIGN_MS = 6000
MIN_CITATION_SIGN_MS = 900
"""Only citation forms are predicted to be this long on average."""
MAX_ISOLATED_PART_COUNT = 3
"""A slow citation form with its lift and return is decoded as up to this many running signs."""
MAX_MARGIN_FRACTION = 0.4
MIN_RUNNING_PAUSE_MS = 300
MOVING_AVERAGE_TIMESTEPS = 600
LOG_LENGTH_DEVIATION_WEIGHT = 0.8
MAX_LOG_LENGTH_DEVIATION = 0.25
FAST_SIGNING_GAIN = 2
FAST_SIGNING_MARGIN = 0.15
"""How far a segmenter's `fast_signing_threshold` is below its mean log-length."""
SLOW_SIGNING_SHRINKAGE = 0.5


@dataclass(frozen=True, eq=False)
class SegmenterOutput:
    """The active hands and the network's outputs for consecutive timesteps of one video."""

    first_timestep: int
    active_points: FloatArray
    """The result of `extract_active_points`."""
    join_mask: BoolArray
    """The result of `detect_clip_joins`."""
    outputs: FloatArray
    multi_person_ms: int = 0
    """The duration in which no signer was tracked, because several people were in view."""

    @cached_property
    def signing_mask(self) -> BoolArray:
        """Whether either hand is active in each timestep."""
        return np.asarray(np.isfinite(self.active_points[:, :, WRIST, 0]).any(axis=1))

    def find_words(self) -> list[TimestepRange]:
        """Return the interval of each sign, on the assumption that the signs are isolated."""
        return split_into_words(find_active_intervals(self.signing_mask), self.active_points, self.join_mask)


class DetectedSign(NamedTuple):
    """One sign in a `SegmenterOutput`."""

    span: TimeInterval
    """In video time, and in the segmenter's convention."""
    extent: TimestepRange
    """The rows of the output that have the sign and the movement into it."""


@dataclass(frozen=True)
class Segmentation:
    """The signs of one signer in one video."""

    hands_by_span: dict[TimeInterval, frozenset[Articulator]]
    """The hands that make each sign, by its span in video time."""
    dominant_hand: Articulator
    signing: Signing
    multi_person_ms: int
    damaged_intervals: Sequence[TimeInterval]

    def resolve_hand(self, hand: Articulator | None) -> Articulator | None:
        """Return `hand` as left or right."""
        if hand not in HANDS_BY_ROLE:
            return hand
        return self.dominant_hand if hand is Articulator.DOMINANT else self.dominant_hand.other

    def select_spans(self, hand: Articulator | None) -> list[TimeInterval]:
        """Return the spans of the signs that `hand`, left or right, takes part in. None selects all."""
        return [span for span, hands in self.hands_by_span.items() if hand is None or hand in hands]


def create_window_tracker(videos: Sequence[tuple[Clip, Path]], resources: ComputeResources) -> WindowTracker:
    """Create the tracker that `run_segmenter` needs for `videos`, each given as its full clip and its path."""
    return WindowTracker(videos, SEGMENTER_TRACKING, resources, WINDOW_MARGIN_MS)


def segment_clip(
    full_video_clip: Clip, window_tracker: WindowTracker, segmenter: Segmenter, signing: Signing
) -> Segmentation:
    """Find the signs of a whole video, except where it is damaged.

    Args:
        full_video_clip: The video and the signer.
        window_tracker: The result of `create_window_tracker`.
        segmenter: The network and its decoding parameters.
        signing: Whether the signs are continuous or isolated.
    """
    output = run_segmenter(full_video_clip, window_tracker, segmenter)
    signs, signing = find_signs(output, segmenter, signing)
    damaged_intervals = window_tracker.get_damaged_intervals(full_video_clip)
    signs = [sign for sign in signs if not any(compute_overlap_ms(sign.span, damaged) for damaged in damaged_intervals)]
    hands, dominant_hand = assign_hands(output.active_points, [sign.extent for sign in signs], signing)
    return Segmentation(
        hands_by_span={sign.span: sign_hands for sign, sign_hands in zip(signs, hands, strict=True)},
        dominant_hand=dominant_hand,
        signing=signing,
        multi_person_ms=output.multi_person_ms,
        damaged_intervals=damaged_intervals,
    )


def run_segmenter(full_video_clip: Clip, window_tracker: WindowTracker, segmenter: Segmenter) -> SegmenterOutput:
    """Run `segmenter` on the whole of `full_video_clip`, one window of `window_tracker` at a time."""
    timestep_count = convert_to_timestep(full_video_clip.end_ms)
    active_points = np.full((timestep_count, 2, HAND_LANDMARK_COUNT, 2), np.nan, np.float32)
    join_mask = np.zeros(timestep_count, bool)
    outputs = np.zeros((timestep_count, segmenter.output_weights.shape[1]), np.float32)
    multi_person_chunks: set[int] = set()
    for window, frames in window_tracker.iter_windows(full_video_clip):
        trajectory = build_trajectory(frames)
        multi_person_chunks.update(frames["time_ms"][frames["view"] == FrameContent.SEVERAL_PEOPLE] // CHUNK_MS)
        if not len(trajectory.hands):
            continue
        timesteps = trajectory.first_timestep + np.arange(len(trajectory.hands))
        window_start, window_end = map(convert_to_timestep, window)
        in_window_mask = (timesteps >= window_start) & (timesteps < window_end)
        window_output = compute_output(trajectory.hands, segmenter)
        active_points[timesteps[in_window_mask]] = window_output.active_points[in_window_mask]
        join_mask[timesteps[in_window_mask]] = window_output.join_mask[in_window_mask]
        outputs[timesteps[in_window_mask]] = window_output.outputs[in_window_mask]
    return SegmenterOutput(
        first_timestep=0,
        active_points=active_points,
        join_mask=join_mask,
        outputs=outputs,
        multi_person_ms=len(multi_person_chunks) * CHUNK_MS,
    )


def compute_output(hands: FloatArray, segmenter: Segmenter) -> SegmenterOutput:
    """Run `segmenter` on `hands`, a trajectory that starts at timestep 0."""
    return build_output(hands, segmenter.compute_hidden_states(hands) @ segmenter.output_weights, first_timestep=0)


def build_output(hands: FloatArray, outputs: FloatArray, first_timestep: int) -> SegmenterOutput:
    """Combine the network's `outputs` with the activity of `hands`, a trajectory that starts at `first_timestep`."""
    return SegmenterOutput(
        first_timestep=first_timestep,
        active_points=extract_active_points(hands),
        join_mask=detect_clip_joins(hands),
        outputs=outputs,
    )


def find_spans(
    output: SegmenterOutput, segmenter: Segmenter, signing: Signing = Signing.AUTO
) -> tuple[list[TimeInterval], Signing]:
    """Return only the spans of the signs that `find_signs` finds with the same arguments, and the type of signing."""
    signs, signing = find_signs(output, segmenter, signing)
    return [sign.span for sign in signs], signing


def find_signs(output: SegmenterOutput, segmenter: Segmenter, signing: Signing) -> tuple[list[DetectedSign], Signing]:
    """Decode `output` with the parameters of `segmenter`, as the type of signing that `signing` names.

    Returns:
        The signs, and the type of signing, which is detected if `signing` is AUTO.
    """
    outputs = _smooth_log_lengths(output, segmenter)

    @cache
    def decode_running_signs(start: int, end: int) -> list[DetectedSign]:
        signs = []
        for span_start, span_end in decode_spans(outputs[start:end], segmenter.span_insertion_bonus):
            extent = (start + span_start, start + span_end)
            if is_long_hold(output.active_points[slice(*extent)]):
                continue
            span = trim_to_stroke(extent, outputs[:, STROKE_OUTPUT]) if segmenter.trims_transitions else extent
            signs.append(DetectedSign(convert_to_interval(span, output.first_timestep), extent))
        return signs

    def decode_isolated_signs(start: int, end: int) -> list[DetectedSign]:
        if (end - start) * TIMESTEP_MS > MAX_ISOLATED_SIGN_MS:
            return decode_running_signs(start, end)
        margins = segmenter.margins.clip(0, MAX_MARGIN_FRACTION) * (end - start)
        start_margin, end_margin = np.round(margins).astype(int).tolist()
        span = convert_to_interval((start + start_margin, end - end_margin), output.first_timestep)
        return [DetectedSign(span, (start, end))]

    if signing is Signing.AUTO:
        signing = _classify_signing(output, segmenter, lambda word: len(decode_running_signs(*word)))
        logger.debug("Detected %s signing", signing)
    if signing is Signing.ISOLATED:
        return [sign for word in output.find_words() for sign in decode_isolated_signs(*word)], signing
    intervals = find_active_intervals(output.signing_mask, MIN_RUNNING_PAUSE_MS)
    return [sign for interval in intervals for sign in decode_running_signs(*interval)], signing


def convert_to_timeline(spans: Sequence[TimeInterval], origin_ms: int) -> list[TimeInterval]:
    """Convert `spans` from video time to timeline time, given the video's time origin `origin_ms`.

    The timeline has no negative times, so a span is clipped at 0, or dropped if its midpoint is not after 0.
    """
    shifted_spans = (span.shift_by(-origin_ms) for span in spans)
    return [
        TimeInterval(max(0, span.start_ms), span.end_ms) for span in shifted_spans if span.start_ms + span.end_ms > 0
    ]


def _classify_signing(
    output: SegmenterOutput, segmenter: Segmenter, count_signs: Callable[[TimestepRange], int]
) -> Signing:
    """Classify by the median length of the words of `output` and their median number of signs, weighted by length."""
    words = output.find_words()
    if not words:
        return Signing.ISOLATED
    lengths = [end - start for start, end in words]
    median_ms = np.median(np.repeat(lengths, lengths)) * TIMESTEP_MS
    has_rests = sum(lengths) < MAX_ACTIVE_FRACTION * len(output.outputs)
    sign_ms = np.exp(output.outputs[output.signing_mask, LOG_LENGTH_OUTPUT].mean()) * TIMESTEP_MS
    # Format 1 predicts long signs for most unedited video, so its tempo is no evidence.
    is_slow = segmenter.format_version > 1 and sign_ms > MIN_CITATION_SIGN_MS
    if has_rests and is_slow and median_ms <= MAX_ISOLATED_SIGN_MS:
        return Signing.ISOLATED
    if median_ms > (MAX_MEDIAN_ISOLATED_SIGN_MS if has_rests else MAX_MEDIAN_TRIMMED_CLIP_MS):
        return Signing.RUNNING
    part_count = np.median(np.repeat(list(map(count_signs, words)), lengths))
    return Signing.RUNNING if part_count > MAX_ISOLATED_PART_COUNT else Signing.ISOLATED


def _smooth_log_lengths(output: SegmenterOutput, segmenter: Segmenter) -> FloatArray:
    """Return a copy of the outputs in which each log-length is shrunk toward its moving average.

    The network's receptive field is about a second either way, so single predictions are noisy. They also regress to
    the training mean, so a moving average below the `fast_signing_threshold` is extrapolated to still shorter signs.
    One far above it is shrunk, because small or smooth movements look like slow signing and are often not.
    """
    from scipy.ndimage import uniform_filter1d  # The import is deferred because it is slow.

    outputs = output.outputs.copy()
    if output.signing_mask.any():
        log_lengths = outputs[output.signing_mask, LOG_LENGTH_OUTPUT]
        moving_average = uniform_filter1d(log_lengths, MOVING_AVERAGE_TIMESTEPS)
        deviations = np.minimum(LOG_LENGTH_DEVIATION_WEIGHT * (log_lengths - moving_average), MAX_LOG_LENGTH_DEVIATION)
        excess = moving_average - segmenter.fast_signing_threshold
        correction = FAST_SIGNING_GAIN * np.minimum(0, excess)
        if segmenter.format_version > 1:
            correction -= SLOW_SIGNING_SHRINKAGE * np.maximum(0, excess - FAST_SIGNING_MARGIN)
        outputs[output.signing_mask, LOG_LENGTH_OUTPUT] = moving_average + deviations + correction
    return outputs
