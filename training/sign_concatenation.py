"""Synthetic running signing: the strokes of dictionary clips, joined by transitions in keypoint space."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from elan_isl.keypoints.landmarks import PALM_LANDMARKS
from elan_isl.tasks.segmentation.conventions import BOUNDARY_PHASE
from elan_isl.tasks.segmentation.features import MIRROR_SCALE, mirror_hands
from elan_isl.tracking.sample_format import FloatArray
from elan_isl.tracking.trajectories import TIMESTEP_MS
from training.sign_sequences import SignSequence, interpolate_hands

# Distances are in shoulder widths, and y increases downward from the neck.
CLIP_FRAME_MS = 70
MAX_STROKE_RISE_PER_FRAME = 0.05
MAX_HOLD_MOVEMENT_PER_FRAME = 0.02
MIN_VISIBLE_FRACTION = 0.6
SIGNING_CENTER = np.array([[0.25, 0.35, 0], [-0.25, 0.35, 0]], np.float32)
"""The mean position of the left and of the right palm in running signing."""
REST_SHAPE_COUNT = 500
MAX_TRACKED_Y = 1.25

MEDIAN_STROKE_MS = 290
MEDIAN_STROKE_FRAME_COUNT = 9
MIN_TRANSITION_MS = 100
TRANSITION_MS_PER_ROOT_DISTANCE = 150
HOLD_PROBABILITY = 0.2
MEDIAN_HOLD_MS = 200
MAX_LOCATION_ASSIMILATION = 0.6
MAX_SHAPE_ASSIMILATION = 0.35
MAX_TRANSITION_OVERRUN = 1.5
"""A hand may start its stroke before it arrives, so that it does not slow down between the two."""
PAUSE_PROBABILITY = 0.05
MEDIAN_PAUSE_MS = 500


@dataclass(frozen=True)
class _Style:
    """The parameters that are constant within one sequence."""

    duration_scale: float
    location_scale: float
    """Running signing undershoots the locations of citation forms."""
    movement_scale: float
    hold_probability: float
    """The probability that the unused hand stays where it is during a one-handed sign."""
    rest_palms: FloatArray


class ClipConcatenator:
    """A source of synthetic sequences, made from the dictionary clips at `clips_path`."""

    def __init__(self, clips_path: Path) -> None:
        with np.load(clips_path) as arrays:
            clips = np.split(arrays["hands"].astype(np.float32), arrays["offsets"][1:-1])
        self._strokes = [stroke for stroke in map(extract_stroke, clips) if stroke is not None]

    def sample_sequence(self, sign_count: int, rng: np.random.Generator) -> SignSequence:
        """Join `sign_count` strokes in one style, with all randomness from `rng`."""
        style = _sample_style(rng)
        _, right_shape = _split_hand(self._strokes[rng.integers(REST_SHAPE_COUNT)][0, 1])
        rest_pose: FloatArray = style.rest_palms[:, None] + np.stack([right_shape * MIRROR_SCALE, right_shape])
        parts = [rest_pose[None]]
        spans: list[list[float]] = []
        strokes = []
        timestep_count = 1
        is_resting = True
        for stroke_index in rng.integers(len(self._strokes), size=sign_count):
            stroke = _rescale_stroke(self._strokes[stroke_index], style, rng)
            unused_pose = parts[-1][-1] if rng.random() < style.hold_probability else rest_pose
            if not is_resting:
                stroke = _assimilate_stroke(stroke, parts[-1][-1], rng)
            transition, stroke = _build_transition(parts[-1][-1], stroke, unused_pose, style, rng)
            start = timestep_count + BOUNDARY_PHASE * len(transition)
            if not is_resting:
                spans[-1][1] = start
            timestep_count += len(transition) + len(stroke)
            spans.append([start, timestep_count])
            strokes.append([timestep_count - len(stroke), timestep_count])
            parts += [transition, stroke]
            is_resting = rng.random() < PAUSE_PROBABILITY
            if is_resting:
                pause = np.repeat(rest_pose[None], _sample_timestep_count(MEDIAN_PAUSE_MS, 0.7, rng), axis=0)
                retraction, pause = _build_transition(stroke[-1], pause, rest_pose, style, rng)
                spans[-1][1] += BOUNDARY_PHASE * len(retraction)
                timestep_count += len(retraction) + len(pause)
                parts += [retraction, pause]
        hands = gaussian_filter1d(np.concatenate(parts).astype(np.float32), rng.uniform(0.6, 1.5), axis=0)
        hands[hands[..., 1].mean(axis=2) > MAX_TRACKED_Y] = np.nan
        return SignSequence(hands, np.array(spans), cuts=np.zeros(0), strokes=np.array(strokes, float))


def extract_stroke(clip: FloatArray) -> FloatArray | None:
    """Return `clip` without the lift of the hands, their return and the holds next to those, as a right-handed sign.

    The left hand is NaN in a one-handed sign. The result is None if no hand is tracked well.
    """
    visible_counts = (~np.isnan(clip[:, :, 0, 0])).sum(axis=0)
    if visible_counts[0] > 1.5 * visible_counts[1]:
        clip = mirror_hands(clip)
    clip = clip[~np.isnan(clip[:, 1, 0, 0])]
    if len(clip) < 6:
        return None
    descents = np.diff(clip[:, 1, PALM_LANDMARKS, 1].mean(axis=1))
    start = int(np.argmax(descents > -MAX_STROKE_RISE_PER_FRAME))
    end = len(descents) - int(np.argmax(descents[::-1] < MAX_STROKE_RISE_PER_FRAME))
    movements = np.linalg.norm(np.diff(clip[start : end + 1, 1, :, :2], axis=0), axis=-1).mean(axis=1)
    moving_indices = start + np.flatnonzero(movements > MAX_HOLD_MOVEMENT_PER_FRAME)
    if len(moving_indices):
        start = moving_indices[0]
        end = moving_indices[-1] + 1
    stroke = clip[start : end + 1].copy()
    if len(stroke) < 2:
        return None
    visible_indices = np.flatnonzero(~np.isnan(stroke[:, 0, 0, 0]))
    if len(visible_indices) < MIN_VISIBLE_FRACTION * len(stroke):
        stroke[:, 0] = np.nan
    else:
        indices = np.interp(np.arange(len(stroke)), visible_indices, np.arange(len(visible_indices)))
        stroke[:, 0] = interpolate_hands(stroke[visible_indices, 0], indices)
    return stroke


def _sample_style(rng: np.random.Generator) -> _Style:
    rest_x = rng.uniform(0.1, 0.5)
    rest_y = rng.uniform(0.55, 1.6)
    return _Style(
        duration_scale=rng.lognormal(sigma=0.25),
        location_scale=rng.uniform(0.4, 1),
        movement_scale=rng.uniform(0.45, 1.1),
        hold_probability=rng.uniform(0.1, 0.7),
        rest_palms=np.array([[rest_x, rest_y, 0], [-rest_x, rest_y, 0]], np.float32),
    )


def _sample_timestep_count(median_ms: float, log_std: float, rng: np.random.Generator) -> int:
    return max(2, round(median_ms * rng.lognormal(sigma=log_std) / TIMESTEP_MS))


def _split_hand(hand: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the center of the palm of `hand`, and its landmarks relative to that."""
    palm = hand[..., PALM_LANDMARKS, :].mean(axis=-2, keepdims=True) * np.array([1, 1, 0], np.float32)
    return palm, hand - palm


def _rescale_stroke(stroke: FloatArray, style: _Style, rng: np.random.Generator) -> FloatArray:
    """Return `stroke` at the tempo and size of running signing, which also drops repetitions, with a possible hold."""
    median_ms = style.duration_scale * MEDIAN_STROKE_MS * (len(stroke) / MEDIAN_STROKE_FRAME_COUNT) ** 0.4
    timestep_count = _sample_timestep_count(median_ms, 0.55, rng)
    speed = rng.uniform(1.1, 1.9) / style.duration_scale**0.5
    frame_count = min(len(stroke) - 1, speed * timestep_count * TIMESTEP_MS / CLIP_FRAME_MS)
    indices = rng.uniform(0, len(stroke) - 1 - frame_count) + np.linspace(0, frame_count, timestep_count)
    if rng.random() < HOLD_PROBABILITY:
        indices = np.pad(indices, (0, _sample_timestep_count(MEDIAN_HOLD_MS, 0.9, rng)), mode="edge")
    palms, shapes = _split_hand(interpolate_hands(stroke, indices))
    locations = palms.mean(axis=0)
    center = SIGNING_CENTER[:, None]
    palms = center + style.location_scale * (locations - center) + style.movement_scale * (palms - locations)
    rescaled: FloatArray = palms + shapes
    return rescaled


def _assimilate_stroke(stroke: FloatArray, previous_pose: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return `stroke` with some of the location and the handshape of `previous_pose`, as in coarticulation."""
    palms, shapes = _split_hand(stroke)
    previous_palms, previous_shapes = _split_hand(previous_pose)
    palms = palms + rng.uniform(0, MAX_LOCATION_ASSIMILATION) * (previous_palms[1] - palms[0, 1])
    assimilated: FloatArray = palms + _blend_shapes(shapes, previous_shapes, rng.uniform(0, MAX_SHAPE_ASSIMILATION))
    return assimilated


def _build_transition(
    start_pose: FloatArray, stroke: FloatArray, unused_pose: FloatArray, style: _Style, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the movement from `start_pose` into `stroke`, and `stroke` with its unused hand moving to `unused_pose`.

    A longer distance takes longer, and the handshape may be complete before the hand arrives.
    """
    start_palms, start_shapes = _split_hand(start_pose)
    used_mask = ~np.isnan(stroke[0, :, 0, 0])
    distance = np.linalg.norm(_split_hand(stroke[0, 1])[0] - start_palms[1])
    median_ms = style.duration_scale**0.6 * (MIN_TRANSITION_MS + TRANSITION_MS_PER_ROOT_DISTANCE * distance**0.5)
    timestep_count = _sample_timestep_count(median_ms, 0.25, rng)
    # An unused hand has a longer transition, which continues during the stroke.
    durations = (timestep_count + 1) * np.where(used_mask, rng.uniform(1, MAX_TRANSITION_OVERRUN), rng.uniform(1.3, 3))
    phases = (np.arange(1, timestep_count + len(stroke) + 1)[:, None] / durations)[..., None, None]
    targets = np.pad(np.where(np.isnan(stroke), unused_pose, stroke), [(timestep_count, 0), *[(0, 0)] * 3], mode="edge")
    target_palms, target_shapes = _split_hand(targets)
    palms = target_palms + (1 - _compute_progress(phases)) * (start_palms - target_palms[0])
    poses = palms + _blend_shapes(start_shapes, target_shapes, _compute_progress(phases * rng.uniform(1, 1.5)))
    return poses[:timestep_count], poses[timestep_count:]


def _blend_shapes(first: FloatArray, second: FloatArray, weights: FloatArray | float) -> FloatArray:
    """Interpolate from `first` to `second`. Plain interpolation would shrink a turning hand, and mark a transition."""
    shapes = first + weights * (second - first)
    sizes = _compute_size(first) + weights * (_compute_size(second) - _compute_size(first))
    return shapes * sizes / _compute_size(shapes)


def _compute_progress(phases: FloatArray) -> FloatArray:
    """Return the fraction of a movement that is complete at each of `phases`, for a bell-shaped speed profile."""
    phases = phases.clip(0, 1)
    return phases**2 * (3 - 2 * phases)


def _compute_size(shapes: FloatArray) -> FloatArray:
    sizes: FloatArray = np.linalg.norm(shapes, axis=(-2, -1), keepdims=True)
    return sizes
