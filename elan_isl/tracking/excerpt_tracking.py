"""Frame tracking of many excerpts, in batches that keep every core busy and bound the memory."""

from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from elan_isl.compute.resources import ComputeResources
from elan_isl.errors import Skip, VideoError
from elan_isl.options import Stage
from elan_isl.spans import Clip, format_time
from elan_isl.tracking.extraction import extract_clips
from elan_isl.tracking.frame_tracking import (
    FrameTrackingOptions,
    TrackedFrames,
    create_frame_extractor,
    split_into_chunks,
)

CHUNKS_PER_WORKER = 300
"""The size of a batch, for each worker."""


class ExcerptTracker:
    """Tracks `excerpts` on demand. They must be requested in their order, but any of them may be left out.

    Args:
        excerpts: The clips to track. Memory grows with the longest one.
        video_paths: The path of each excerpt's `video_id`.
        options: How densely to track.
        resources: The hardware, cache and progress callback.
    """

    def __init__(
        self,
        excerpts: Iterable[Clip],
        video_paths: Mapping[str, Path],
        options: FrameTrackingOptions,
        resources: ComputeResources,
    ) -> None:
        self._pending_excerpts = deque(excerpts)
        self._video_paths = video_paths
        self._extractor = create_frame_extractor(options)
        self._resources = resources
        self._total_chunk_count = sum(len(split_into_chunks(excerpt)) for excerpt in self._pending_excerpts)
        self._dequeued_chunk_count = 0
        self._stage = Stage.READING_CACHE
        self._batch_excerpts: set[Clip] = set()
        self._batch_results: dict[Clip, TrackedFrames | Skip | VideoError] = {}

    def get_frames(self, excerpt: Clip) -> TrackedFrames:
        """Return the frames of every chunk that overlaps `excerpt`. Raise VideoError if one cannot be decoded."""
        frames, damaged_chunks = self.get_intact_frames(excerpt)
        if damaged_chunks:
            raise VideoError(
                f'the video "{self._video_paths[excerpt.video_id]}" is damaged or cut short at '
                f"{format_time(damaged_chunks[0].start_ms)}.\n  Copy it again from the original."
            )
        return frames

    def get_intact_frames(self, excerpt: Clip) -> tuple[TrackedFrames, list[Clip]]:
        """Return the frames of the intact chunks that overlap `excerpt`, and the damaged chunks."""
        if excerpt not in self._batch_excerpts:
            while self._pending_excerpts[0] != excerpt:
                self._dequeued_chunk_count += len(split_into_chunks(self._pending_excerpts.popleft()))
            self._track_next_batch()
        chunk_frames = [np.zeros(0, self._extractor.dtype)]
        damaged_chunks = []
        for chunk in split_into_chunks(excerpt):
            result = self._batch_results[chunk]
            if isinstance(result, VideoError):
                raise result
            if isinstance(result, Skip):  # A chunk records any reason other than damage in its `view` field.
                damaged_chunks.append(chunk)
            else:
                chunk_frames.append(result)
        return np.concatenate(chunk_frames), damaged_chunks

    def _track_next_batch(self) -> None:
        self._batch_excerpts.clear()
        self._batch_results.clear()
        chunks: list[Clip] = []
        batch_size = CHUNKS_PER_WORKER * self._resources.hardware.planned_worker_count
        while self._pending_excerpts and len(chunks) < batch_size:
            excerpt = self._pending_excerpts.popleft()
            self._batch_excerpts.add(excerpt)
            chunks += split_into_chunks(excerpt)

        def update_stage(stage: str, done: int, total: int) -> None:
            if stage is Stage.WAITING_FOR_WORKERS:
                self._report_progress(stage, len(self._batch_results))
            elif stage is Stage.TRACKING_HANDS:
                self._stage = Stage.TRACKING_FRAMES

        resources = replace(self._resources, progress=update_stage)
        with closing(extract_clips(self._extractor, chunks, self._video_paths, resources)) as results:
            for chunk, result in results:
                self._report_progress(self._stage, len(self._batch_results))
                self._batch_results[chunk] = result
        self._dequeued_chunk_count += len(chunks)
        self._report_progress(self._stage, 0)

    def _report_progress(self, stage: str, batch_chunk_count: int) -> None:
        self._resources.progress(stage, self._dequeued_chunk_count + batch_chunk_count, self._total_chunk_count)
