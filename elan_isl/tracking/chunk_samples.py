"""Samples that are assembled from the chunks of whole-video tracking, so that a segmented video is tracked once."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from elan_isl.compute.resources import ComputeResources
from elan_isl.errors import Skip, VideoError
from elan_isl.keypoints.landmarks import WRIST
from elan_isl.options import HANDS_BY_SIDE
from elan_isl.spans import Clip, compute_overlap_ms
from elan_isl.tracking.excerpt_tracking import ExcerptTracker
from elan_isl.tracking.extraction import extract_clips
from elan_isl.tracking.frame_tracking import TIME_EPSILON_MS, WHOLE_VIDEO_TRACKING, FrameContent, TrackedFrames
from elan_isl.tracking.hand_activity import isolate_hand
from elan_isl.tracking.jobs import ExtractionResult
from elan_isl.tracking.sample_format import NOMINAL_NOSE_POSITION, SAMPLE_DTYPE, Samples
from elan_isl.tracking.sampling import SAMPLE_EXTRACTOR, compute_timestep_times_ms
from elan_isl.tracking.span_clips import is_mostly_multi_person
from elan_isl.tracking.trajectories import estimate_space_from_hands

MAX_FRAME_AGE_MS = 260
"""The maximum time from a frame's timestamp to a timestep that uses it. This covers rates down to 4 frames a second."""


def extract_samples(
    clips: Iterable[Clip], video_paths: Mapping[str, Path], resources: ComputeResources
) -> Generator[tuple[Clip, ExtractionResult], None, None]:
    """Yield each distinct clip with its sample. Closing the generator stops the workers.

    The source of a sample is `Clip.from_chunks`, and never the content of the cache, so results are reproducible.

    Args:
        clips: The clips, in any order.
        video_paths: The path of each clip's `video_id`.
        resources: The hardware, cache and progress callback.
    """
    direct_clips = []
    excerpts = {}
    for clip in clips:
        if clip.from_chunks:
            excerpts[clip] = Clip(clip.video_id, clip.start_ms - MAX_FRAME_AGE_MS, clip.end_ms + 1, clip.location)
        else:
            direct_clips.append(clip)
    # In this order, the clips that share a chunk are in the same batch.
    chunk_clips = sorted(excerpts, key=lambda clip: (clip.video_id, str(clip.location), clip.start_ms, clip.end_ms))
    tracker = ExcerptTracker(map(excerpts.__getitem__, chunk_clips), video_paths, WHOLE_VIDEO_TRACKING, resources)
    for clip in chunk_clips:
        try:
            frames, damaged_chunks = tracker.get_intact_frames(excerpts[clip])
        except VideoError as error:
            yield clip, error
            continue
        is_damaged = any(compute_overlap_ms(clip, chunk) for chunk in damaged_chunks)
        sample = None if is_damaged else assemble_sample(clip, frames)
        if sample is None:
            direct_clips.append(clip)  # Only the decoder can distinguish damage, the video's end and a still picture.
        else:
            yield clip, sample
    with closing(extract_clips(SAMPLE_EXTRACTOR, direct_clips, video_paths, resources)) as results:
        yield from results


def assemble_sample(clip: Clip, frames: TrackedFrames) -> Samples | Skip | None:
    """Return an array that holds the one sample of `clip`, or None if `frames` do not cover each of its timesteps.

    Args:
        clip: The interval to sample, and the hand to keep.
        frames: Frames in time order, tracked with `WHOLE_VIDEO_TRACKING`.
    """
    times_ms = np.array(compute_timestep_times_ms(clip))
    indices = np.searchsorted(frames["time_ms"], times_ms + TIME_EPSILON_MS) - 1
    if indices[0] < 0 or (times_ms - frames["time_ms"][indices]).max() > MAX_FRAME_AGE_MS:
        return None
    rows = frames[indices]
    if is_mostly_multi_person((rows["view"] == FrameContent.SEVERAL_PEOPLE).sum(), len(rows)):
        return Skip.SEVERAL_PEOPLE
    has_body = ~np.isnan(rows["shoulder_width"])
    hand_indices = [HANDS_BY_SIDE.index(clip.hand)] if clip.hand else slice(None)
    if np.isnan(rows["hands"][:, hand_indices, WRIST]).all():
        return Skip.NOBODY_THERE if clip.location and not has_body.any() else Skip.NO_HANDS

    if has_body.any():
        measurements = np.column_stack([rows["neck"], rows["nose"], rows["shoulder_width"]])
        neck_x, neck_y, nose_x, nose_y, unit_px = np.median(measurements[has_body], axis=0)
        nose = ((nose_x - neck_x) / unit_px, (nose_y - neck_y) / unit_px)
    else:
        neck_x, neck_y, unit_px = estimate_space_from_hands(rows["hands"])
        nose = NOMINAL_NOSE_POSITION
    points = (rows["hands"] - (neck_x, neck_y, 0)) / unit_px
    sample = np.array([(points, nose, rows["hand_images"])], SAMPLE_DTYPE)
    return isolate_hand(sample, clip.hand) if clip.hand else sample
