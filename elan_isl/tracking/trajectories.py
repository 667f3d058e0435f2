"""Converting tracked frames to hand trajectories: normalized to the signing space, and resampled to a fixed rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elan_isl.keypoints.landmarks import HAND_LANDMARK_COUNT, MIDDLE_MCP, WRIST
from elan_isl.spans import TimeInterval
from elan_isl.tracking.frame_tracking import CHUNK_MS, TrackedFrames
from elan_isl.tracking.sample_format import FloatArray, estimate_signing_space

TIMESTEP_MS = 100 / 3
MAX_DROPOUT_MS = 170  # Motion blur makes the tracker lose a fast hand for a few frames.
MIN_BODY_FRAME_FRACTION = 0.1  # Rarer body detections are false positives, in which a hand was detected as a face.


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The keypoints of both hands at consecutive timesteps."""

    first_timestep: int
    """Timesteps are counted from the start of the video."""
    hands: FloatArray
    """Shaped (timesteps, 2, 21, 3), in the coordinates of the points of `SAMPLE_DTYPE`."""


def convert_to_ms(timestep: int) -> int:
    """Return the time of `timestep`, rounded to a millisecond."""
    return round(timestep * TIMESTEP_MS)


def convert_to_timestep(time_ms: float) -> int:
    """Return the timestep that is nearest to `time_ms`."""
    return round(time_ms / TIMESTEP_MS)


def convert_to_interval(timestep_range: tuple[int, int], first_timestep: int) -> TimeInterval:
    """Return the video time of `timestep_range`, whose start and end are counted from `first_timestep`."""
    start, end = timestep_range
    return TimeInterval(convert_to_ms(first_timestep + start), convert_to_ms(first_timestep + end))


def build_trajectory(frames: TrackedFrames) -> Trajectory:
    """Normalize and resample the hands in `frames`. Fewer than two frames give an empty trajectory."""
    if len(frames) < 2:
        return Trajectory(0, np.zeros((0, 2, HAND_LANDMARK_COUNT, 3), np.float32))
    times_ms = frames["time_ms"]
    first_timestep = convert_to_timestep(times_ms[0])
    end_timestep = convert_to_timestep(times_ms[-1] + np.median(np.diff(times_ms)))
    timestep_times_ms = np.arange(first_timestep, end_timestep) * TIMESTEP_MS
    return Trajectory(first_timestep, resample_hands(normalize_hands(frames), times_ms, timestep_times_ms))


def normalize_hands(frames: TrackedFrames) -> FloatArray:
    """Return the hands of `frames` relative to the neck, in shoulder widths."""
    hands: FloatArray = frames["hands"].copy()
    body_frames = frames[~np.isnan(frames["shoulder_width"])]
    if len(body_frames) > MIN_BODY_FRAME_FRACTION * len(frames):
        neck_x, neck_y, shoulder_width = _interpolate_body(body_frames, frames["time_ms"])
    elif np.isnan(hands).all():
        return hands
    else:
        neck_x, neck_y, shoulder_width = (np.full(len(frames), value) for value in estimate_space_from_hands(hands))
    hands[..., :2] -= np.column_stack([neck_x, neck_y])[:, None, None]
    hands /= shoulder_width[:, None, None, None]
    return hands


def estimate_space_from_hands(hands: FloatArray) -> tuple[float, float, float]:
    """Estimate the neck's x, the neck's y and the shoulder width from `hands`, in pixels, where no body is visible."""
    median_x, median_y = np.nanmedian(hands[..., :2], axis=(0, 1, 2))
    palm_length = np.nanmedian(np.linalg.norm(hands[:, :, MIDDLE_MCP] - hands[:, :, WRIST], axis=-1))
    return estimate_signing_space(median_x, median_y, palm_length)


def resample_hands(hands: FloatArray, times_ms: NDArray[Any], output_times_ms: NDArray[Any]) -> FloatArray:
    """Resample `hands` from `times_ms` to `output_times_ms` by linear interpolation.

    Where a hand is undetected for longer than `MAX_DROPOUT_MS`, it is NaN, except while a frame that shows it lasts.
    """
    resampled_hands = np.full((len(output_times_ms), *hands.shape[1:]), np.nan, np.float32)
    frame_ms = np.median(np.diff(times_ms))
    for hand_index in range(hands.shape[1]):
        detected_mask = ~np.isnan(hands[:, hand_index, WRIST, 0])
        if not detected_mask.any():
            continue
        points = hands[detected_mask, hand_index]
        detection_times_ms = times_ms[detected_mask]
        fractional_indices = np.interp(output_times_ms, detection_times_ms, np.arange(len(points)))
        previous_indices = np.floor(fractional_indices).astype(int)
        next_indices = np.ceil(fractional_indices).astype(int)
        nearest_indices = np.round(fractional_indices).astype(int)

        gaps_ms = detection_times_ms[next_indices] - detection_times_ms[previous_indices]
        interpolated_mask = (previous_indices < next_indices) & (gaps_ms <= frame_ms + MAX_DROPOUT_MS)
        offsets_ms = output_times_ms - detection_times_ms[nearest_indices]
        in_frame_mask = (offsets_ms > -TIMESTEP_MS / 2) & (offsets_ms < frame_ms - TIMESTEP_MS / 2 + 1)
        valid_mask = interpolated_mask | in_frame_mask

        source_indices = np.where(interpolated_mask, fractional_indices, nearest_indices)
        next_weights = (source_indices - previous_indices)[:, None, None]
        blended_points = points[previous_indices] * (1 - next_weights) + points[next_indices] * next_weights
        resampled_hands[valid_mask, hand_index] = blended_points[valid_mask]
    return resampled_hands


def _interpolate_body(body_frames: TrackedFrames, times_ms: NDArray[Any]) -> list[NDArray[Any]]:
    """Return the neck's x, the neck's y and the shoulder width at each of `times_ms`.

    These are constant within a chunk. Interpolating between the chunks' midpoints keeps a step from one chunk to the
    next from looking like a movement of the hands.
    """
    measurements = np.column_stack([body_frames["neck"], body_frames["shoulder_width"]])
    chunk_numbers = body_frames["time_ms"] // CHUNK_MS
    _, first_indices, frame_counts = np.unique(chunk_numbers, return_index=True, return_counts=True)
    midpoints_ms = body_frames["time_ms"][first_indices + frame_counts // 2]
    return [np.interp(times_ms, midpoints_ms, column) for column in measurements[first_indices].T]
