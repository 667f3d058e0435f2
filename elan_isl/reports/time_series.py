"""The height and speed of the wrists, as a time series in the XML format that ELAN displays without configuration."""

from collections.abc import Iterator

import numpy as np

from elan_isl.options import HANDS_BY_SIDE
from elan_isl.tracking.frame_tracking import TrackedFrames
from elan_isl.tracking.sample_format import FloatArray
from elan_isl.tracking.trajectories import normalize_hands

COLUMNS = [f"{side}_wrist_{measure}" for measure in ("height", "speed") for side in HANDS_BY_SIDE]
SERIES_HEADER = f'<?xml version="1.0" encoding="UTF-8"?>\n<TIMESERIES columns="{" ".join(COLUMNS)}">\n'
SERIES_FOOTER = "</TIMESERIES>\n"
BODY_WRIST_INDICES = [15, 16]
"""The left and the right wrist among MediaPipe's body landmarks."""
HAND_WRIST_INDEX = 0
"""The wrist among MediaPipe's hand landmarks."""
MIN_WRIST_CONFIDENCE = 0.5


def compute_wrist_series(frames: TrackedFrames) -> FloatArray:
    """Return an array with one row for each of `frames`, and one column for each of `COLUMNS`.

    Height is in shoulder widths above the shoulders, and speed is in shoulder widths per second. Missing values
    are NaN.
    """
    if len(frames) < 2:
        return np.full((len(frames), len(COLUMNS)), np.nan, np.float32)
    # A lowered or blurred hand has no hand landmarks, so the body's wrist landmark is the fallback. The two estimates
    # differ slightly, so each is differentiated separately: a switch between them would appear as movement.
    body_frames = frames.copy()
    is_visible = frames["body_confidence"][:, BODY_WRIST_INDICES, None] > MIN_WRIST_CONFIDENCE
    body_wrists = np.where(is_visible, frames["body"][:, BODY_WRIST_INDICES], np.nan)
    body_frames["hands"][:, :, HAND_WRIST_INDEX, :2] = body_wrists
    hand_series = _compute_height_and_speed(frames)
    body_series = _compute_height_and_speed(body_frames)
    return np.where(np.isnan(hand_series), body_series, hand_series)


def format_series_rows(times_ms: FloatArray, series: FloatArray) -> Iterator[str]:
    """Yield one XML element for each row of `series` whose time in `times_ms` is not negative.

    Times are rounded to integer milliseconds, which ELAN parses exactly. ELAN displays NaN as a gap.
    """
    for time_ms, values in zip(times_ms.tolist(), series.tolist(), strict=True):
        if time_ms >= 0:
            cells = "".join(f"<v>{value:.3f}</v>" for value in values).replace("nan", "NaN")
            yield f'<i t="{round(time_ms)}">{cells}</i>\n'


def _compute_height_and_speed(frames: TrackedFrames) -> FloatArray:
    wrists = normalize_hands(frames)[:, :, HAND_WRIST_INDEX, :2]
    heights = -wrists[..., 1]  # The y axis of an image points down.
    speeds = np.linalg.norm(np.gradient(wrists, frames["time_ms"] / 1000, axis=0), axis=-1)
    return np.hstack([heights, speeds], dtype=np.float32)
