"""Extractors, which define what is computed from a clip, and the jobs that run one on consecutive clips of a video."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from elan_isl.errors import Skip, VideoError
from elan_isl.keypoints.batched_tracking import TrackerGenerator, run_trackers
from elan_isl.keypoints.networks import GraphLoader, get_networks
from elan_isl.keypoints.optimized_graphs import load_optimized_graphs
from elan_isl.options import Device
from elan_isl.spans import Clip, compute_overlap_ms
from elan_isl.tracking.framing import apply_framing, compute_shorter_side_px
from elan_isl.video import Frame, Video, open_video

MAX_CLIPS_PER_JOB = 64
MIN_CLIPS_PER_JOB = 3  # Each job pays for opening its video and decoding from a keyframe.
ROUND_FRACTION = 0.7
"""The fraction of the remaining clips that one round of jobs takes."""
CONCURRENT_CLIP_COUNTS = {Device.CPU: 1, Device.CUDA: 4}
"""The number of clips whose frames one worker holds in memory, at up to 70 MB each."""
MAX_OVERLAPPING_CLIP_COUNT = 4

ExtractionResult = NDArray[Any] | Skip | VideoError


def select_optimized_graphs(shorter_side_px: float) -> GraphLoader:
    """Return the loader of the quantized keypoint networks, for frames with any `shorter_side_px`."""
    return load_optimized_graphs


@dataclass(frozen=True)
class ClipExtractor:
    """Defines how to compute a one-dimensional array from a clip. It is pickled to reach other processes."""

    name: str
    version: int
    """Increment this when the results change, so that cached ones are evicted."""
    dtype: np.dtype[Any]
    """The type of the result's elements."""
    get_frame_times_ms: Callable[[Clip, Video], list[float]]
    track_clip: Callable[[Clip, list[Frame]], TrackerGenerator[NDArray[Any] | Skip]]
    """Takes the frame at each of those times, so a frame may repeat."""
    select_graphs: Callable[[float], GraphLoader] = select_optimized_graphs
    """Takes the shorter side of the tracked picture, in pixels at the video's full resolution."""
    transform_result: Callable[[NDArray[Any], Device], NDArray[Any]] | None = None
    """Runs on the worker after `track_clip`, with the worker's device."""
    allows_missing_frames: bool = False
    """Whether a clip that is partly outside the video is tracked, and not skipped."""
    allows_damaged_frames: bool = False
    """Whether a clip with damaged frames is tracked on the others, and not skipped."""
    cache_key: tuple[object, ...] | None = ()
    """The parameters that the results depend on, besides the clip. None disables caching."""


@dataclass(frozen=True)
class TrackingJob:
    """Runs `extractor` on `clips`, which are in time order and share the video at `video_path` and a framing."""

    extractor: ClipExtractor
    video_path: Path
    clips: list[Clip]

    def replace_video_path(self, video_path: Path) -> Self:
        """Return a copy of the job that reads `video_path`."""
        return replace(self, video_path=video_path)

    def compute_results(self, device: Device) -> Iterator[tuple[Clip, ExtractionResult]]:
        """Yield each clip with its result, running the networks on `device`."""
        finished_count = 0
        try:
            with open_video(self.video_path) as video:
                framing = self.clips[0].framing
                apply_framing(video, framing)
                networks = get_networks(self.extractor.select_graphs(compute_shorter_side_px(video, framing)), device)
                for clips in group_clips(self.clips, CONCURRENT_CLIP_COUNTS[device]):
                    results = run_trackers(self._create_trackers(clips, video, device), networks)
                    yield from zip(clips, results, strict=True)
                    finished_count += len(clips)
        except VideoError as error:
            for clip in self.clips[finished_count:]:
                yield clip, error

    def _create_trackers(
        self, clips: list[Clip], video: Video, device: Device
    ) -> list[TrackerGenerator[NDArray[Any] | Skip]]:
        times_by_clip = [self.extractor.get_frame_times_ms(clip, video) for clip in clips]
        trackers = []
        for clip, times_ms, frames in zip(clips, times_by_clip, video.read_frames(times_by_clip), strict=True):
            missing_times_ms = [time_ms for time_ms, frame in zip(times_ms, frames, strict=True) if not frame]
            trackers.append(self._track_clip(clip, frames, device, any(map(video.is_damaged, missing_times_ms))))
        return trackers

    def _track_clip(
        self, clip: Clip, frames: list[Frame | None], device: Device, is_damaged: bool
    ) -> TrackerGenerator[NDArray[Any] | Skip]:
        if is_damaged and not self.extractor.allows_damaged_frames:
            return Skip.DAMAGED_VIDEO
        if None in frames and not self.extractor.allows_missing_frames:
            return Skip.OUTSIDE_VIDEO
        result = yield from self.extractor.track_clip(clip, [frame for frame in frames if frame])
        if isinstance(result, Skip) or not self.extractor.transform_result:
            return result
        return self.extractor.transform_result(result, device)


def plan_jobs(clips: Sequence[Clip], worker_count: int) -> Iterator[list[Clip]]:
    """Divide `clips` into jobs of one video and framing. Later jobs are smaller, so that workers finish together."""
    clips_by_video = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: (clip.video_id, clip.start_ms, clip.end_ms)):
        clips_by_video[clip.video_id, clip.framing].append(clip)
    remaining_count = len(clips)
    remaining_count_after_round = len(clips)
    job_size = 0
    for video_clips in clips_by_video.values():
        start = 0
        while start < len(video_clips):
            if remaining_count <= remaining_count_after_round:
                job_size = _compute_job_size(remaining_count, worker_count)
                remaining_count_after_round = remaining_count - job_size * worker_count
            job_clips = video_clips[start : start + job_size]
            start += len(job_clips)
            remaining_count -= len(job_clips)
            yield job_clips


def group_clips(clips: list[Clip], group_size: int) -> Iterator[list[Clip]]:
    """Divide `clips` into groups of `group_size` whose frames are decoded in one pass.

    A group grows beyond `group_size` to include overlapping clips, since seeking backwards restarts at a keyframe.
    """
    group: list[Clip] = []
    for clip in clips:
        overlaps_group = any(compute_overlap_ms(clip, other) for other in group)
        if len(group) >= (max(group_size, MAX_OVERLAPPING_CLIP_COUNT) if overlaps_group else group_size):
            yield group
            group = []
        group.append(clip)
    yield group


def _compute_job_size(remaining_count: int, worker_count: int) -> int:
    min_size = min(MIN_CLIPS_PER_JOB, math.ceil(remaining_count / worker_count))
    return min(max(min_size, math.ceil(ROUND_FRACTION * remaining_count / worker_count)), MAX_CLIPS_PER_JOB)
