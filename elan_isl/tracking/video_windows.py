"""Frame tracking of whole videos in windows of a few minutes, so that memory does not grow with their duration."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from elan_isl.compute.resources import ComputeResources
from elan_isl.errors import VideoError
from elan_isl.regions import SignerLocation
from elan_isl.spans import Clip, TimeInterval
from elan_isl.storage.cache import Cache
from elan_isl.tracking.excerpt_tracking import ExcerptTracker
from elan_isl.tracking.extraction import build_changed_video_error, get_cache_version
from elan_isl.tracking.frame_tracking import (
    CHUNK_MS,
    FrameContent,
    FrameTrackingOptions,
    TrackedFrames,
    split_into_chunks,
)
from elan_isl.tracking.signer_selection import format_several_people_error
from elan_isl.tracking.span_clips import get_video_id, is_mostly_multi_person
from elan_isl.video import open_video

WINDOW_MS = 180_000


def build_full_video_clip(video_path: Path, location: SignerLocation | None, cache: Cache) -> Clip:
    """Return a clip of the signer at `location` in all of `video_path`, in whole chunks. `cache` keeps its length."""
    video_id = get_video_id(video_path, cache)
    chunk_counts = cache.open_namespace("chunk counts", get_cache_version(1))
    chunk_count = chunk_counts.get_value((video_id, CHUNK_MS))
    if chunk_count is None:
        with open_video(video_path) as video:
            chunk_count = b"%d" % (video.find_end_time_ms() // CHUNK_MS + 1)
        if cache.has_video_changed(video_path, video_id):
            raise build_changed_video_error(video_path)
        chunk_counts.set_value((video_id, CHUNK_MS), chunk_count)
    return Clip(video_id, 0, int(chunk_count) * CHUNK_MS, location)


class WindowTracker:
    """Tracks several whole videos, which must be requested in their order. Short videos share a batch.

    Args:
        videos: The clip of each whole video, with its path.
        options: How densely to track.
        resources: The hardware, cache and progress callback.
        margin_ms: How much context to include on both sides of each window.
    """

    def __init__(
        self,
        videos: Sequence[tuple[Clip, Path]],
        options: FrameTrackingOptions,
        resources: ComputeResources,
        margin_ms: int,
    ) -> None:
        self._video_paths = {video_clip.video_id: path for video_clip, path in videos}
        self._margin_ms = margin_ms
        self._damaged_chunks: set[Clip] = set()
        excerpts = [excerpt for video_clip, _ in videos for _, excerpt in self._split_into_windows(video_clip)]
        self._tracker = ExcerptTracker(excerpts, self._video_paths, options, resources)

    def iter_windows(self, video_clip: Clip) -> Iterator[tuple[TimeInterval, TrackedFrames]]:
        """Yield each window of `video_clip` with its frames, including those of the margins.

        Raises:
            VideoError: If the video cannot be decoded, or it is not clear who is signing.
        """
        for window, excerpt in self._split_into_windows(video_clip):
            frames, damaged_chunks = self._tracker.get_intact_frames(excerpt)
            self._damaged_chunks.update(damaged_chunks)
            if is_mostly_multi_person((frames["view"] == FrameContent.SEVERAL_PEOPLE).sum(), len(frames)):
                raise VideoError(format_several_people_error(self._video_paths[video_clip.video_id].name))
            yield window, frames

    def get_damaged_intervals(self, video_clip: Clip) -> list[TimeInterval]:
        """Return where `iter_windows` has omitted frames of `video_clip` as damaged or missing, in video time."""
        intervals: list[TimeInterval] = []
        for chunk in filter(self._damaged_chunks.__contains__, split_into_chunks(video_clip)):
            is_contiguous = intervals and intervals[-1].end_ms == chunk.start_ms
            intervals.append(TimeInterval(intervals.pop().start_ms if is_contiguous else chunk.start_ms, chunk.end_ms))
        return intervals

    def _split_into_windows(self, video_clip: Clip) -> Iterator[tuple[TimeInterval, Clip]]:
        for start_ms in range(video_clip.start_ms, video_clip.end_ms, WINDOW_MS):
            window = TimeInterval(start_ms, min(start_ms + WINDOW_MS, video_clip.end_ms))
            excerpt_end_ms = min(window.end_ms + self._margin_ms, video_clip.end_ms)
            yield window, video_clip._replace(start_ms=start_ms - self._margin_ms, end_ms=excerpt_end_ms)
