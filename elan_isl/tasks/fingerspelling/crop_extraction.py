"""The hand crops of every frame of each span. Both recognition and training start here."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.errors import Skip, VideoError
from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.hand_features import load_feature_graphs
from elan_isl.keypoints.networks import GraphLoader
from elan_isl.spans import Clip
from elan_isl.tasks.fingerspelling.hand_crops import HAND_CROP_DTYPE, HandCrops, has_hand, track_hand_crops
from elan_isl.tracking.dominant_hands import infer_tier_sides
from elan_isl.tracking.extraction import extract_clips
from elan_isl.tracking.jobs import ClipExtractor, ExtractionResult
from elan_isl.tracking.sampling import get_timestep_times_ms
from elan_isl.tracking.span_clips import SpanClip, SpanResults, extract_spans
from elan_isl.video import Frame

WINDOW_MS = 400
"""The twelve timesteps of a window include every frame, at up to 30 frames a second."""

FrameRows = NDArray[np.void]
"""HandCrops, or rows derived from them that keep the time and the hand's position."""


def _track_window(window: Clip, frames: list[Frame]) -> TrackerGenerator[HandCrops | Skip]:
    return track_hand_crops(list(dict.fromkeys(frames)), window.face_zone, window.hand)


def _select_feature_graphs(shorter_side_px: float) -> GraphLoader:
    return load_feature_graphs


HAND_CROP_EXTRACTOR = ClipExtractor(
    name="hand crops",
    version=1,
    dtype=HAND_CROP_DTYPE,
    get_frame_times_ms=get_timestep_times_ms,
    track_clip=_track_window,
    select_graphs=_select_feature_graphs,
    cache_key=None,  # A crop takes 12 kB for each frame, which is too much to cache.
)


def extract_hand_crops(
    recordings: Sequence[Recording],
    extractor: ClipExtractor,
    resources: ComputeResources,
    span_filter: Callable[[SpanClip], bool] | None = None,
) -> SpanResults[FrameRows]:
    """Return one row for each frame of each span.

    Args:
        recordings: The tiers to process.
        extractor: HAND_CROP_EXTRACTOR, or a variant of it that transforms the crops.
        resources: The hardware, cache and progress callback.
        span_filter: Selects the spans to process. By default, all are selected.
    """

    def extract_rows(clips: list[Clip], video_paths: Mapping[str, Path]) -> Iterator[tuple[Clip, ExtractionResult]]:
        windows = [window for clip in clips for window in _split_into_windows(clip)]
        with closing(extract_clips(extractor, windows, video_paths, resources)) as results:
            results_by_window = dict(results)
        for clip in clips:
            yield clip, _join_windows([results_by_window[window] for window in _split_into_windows(clip)])

    return extract_spans(recordings, extract_rows, resources, span_filter, infer_tier_sides(recordings, resources))


def _split_into_windows(clip: Clip) -> list[Clip]:
    """Divide `clip` into equal windows that are short enough for their frames to fit in memory."""
    duration_ms = clip.end_ms - clip.start_ms
    window_count = max(1, math.ceil(duration_ms / WINDOW_MS))
    edges_ms = [clip.start_ms + duration_ms * index // window_count for index in range(window_count + 1)]
    return [clip._replace(start_ms=start_ms, end_ms=end_ms) for start_ms, end_ms in pairwise(edges_ms)]


def _join_windows(results: list[ExtractionResult]) -> ExtractionResult:
    # One unusable window skips the span, since letters from only a part of it would be mistaken for the whole word.
    for failure_type in (VideoError, Skip):
        for result in results:
            if isinstance(result, failure_type):
                return result
    rows = np.concatenate([result for result in results if isinstance(result, np.ndarray)])
    if not has_hand(rows).any():
        return Skip.NO_HANDS
    distinct_rows: FrameRows = rows[np.unique(rows["time_ms"], return_index=True)[1]]
    return distinct_rows
