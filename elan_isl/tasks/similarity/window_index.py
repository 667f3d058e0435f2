"""The index of bare video: the embedding vectors of overlapping windows, cached in blocks that depend on no EAF."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.resources import ComputeResources
from elan_isl.errors import VideoError
from elan_isl.options import Stage
from elan_isl.spans import Clip, TimeInterval, compute_overlap_ms
from elan_isl.tasks.gloss_recognition.embedder import Embedder
from elan_isl.tasks.gloss_recognition.examples import STREAM_WEIGHTS, concatenate_streams
from elan_isl.tasks.segmentation.activity_detection import detect_signing, find_active_intervals
from elan_isl.tracking.chunk_samples import assemble_sample
from elan_isl.tracking.excerpt_tracking import ExcerptTracker
from elan_isl.tracking.extraction import get_cache_version
from elan_isl.tracking.frame_tracking import (
    CHUNK_MS,
    WHOLE_VIDEO_TRACKING,
    FrameContent,
    TrackedFrames,
    split_into_chunks,
)
from elan_isl.tracking.sample_format import EMBEDDING_SIZE, EMBEDDING_STREAMS, SAMPLE_DTYPE, FloatArray, Samples
from elan_isl.tracking.sampling import SAMPLE_EXTRACTOR
from elan_isl.tracking.trajectories import build_trajectory, convert_to_interval, convert_to_timestep

WINDOW_INDEX_VERSION = 2
"""Increment this when the choice of windows or WINDOW_DTYPE changes."""
BLOCK_MS = 20_000
MAX_WINDOW_MS = 4000
"""This is also the margin of a block, which must exceed the longest hold that activity detection has to see whole."""
WINDOW_DURATIONS_MS = (400, 800, 1600)
"""The windows of each duration overlap by half. Shorter ones cost more, and found even strokes no better."""
MIN_SIGNING_FRACTION = 0.6
MAX_QUANTIZED_VALUE = 127

WINDOW_DTYPE = np.dtype(
    [("times_ms", "<i8", (2,)), ("scale", "<f4"), ("vector", "i1", (len(EMBEDDING_STREAMS) * EMBEDDING_SIZE,))]
)
"""The start and end of a window in video time, and its unit vector, which is `scale` times `vector`."""
HEADER_BYTES = 4


class WindowBlock(NamedTuple):
    """The windows that start in one block of a video and show signing."""

    windows: NDArray[np.void]
    unreadable_ms: int
    """The duration of the block that is damaged, or that shows several people."""

    def compute_similarities(self, query_matrix: FloatArray) -> FloatArray:
        """Return the similarity of each window to each column of `query_matrix`."""
        similarities: FloatArray = self.windows["vector"].astype(np.float32) @ query_matrix
        similarities *= self.windows["scale"][:, None]
        return similarities


def list_blocks(video_clip: Clip, intervals: Iterable[TimeInterval]) -> list[Clip]:
    """Return the blocks of the whole video `video_clip` that overlap `intervals`, which are in time order."""
    starts_ms = dict.fromkeys(
        start_ms
        for interval in intervals
        for start_ms in range(interval.start_ms // BLOCK_MS * BLOCK_MS, interval.end_ms, BLOCK_MS)
    )
    return [video_clip._replace(start_ms=start_ms, end_ms=start_ms + BLOCK_MS) for start_ms in starts_ms]


class WindowIndex:
    """Reads blocks from the cache of `resources`, and builds the missing ones with `embedder`."""

    def __init__(self, embedder: Embedder, resources: ComputeResources) -> None:
        self._embedder = embedder
        self._resources = resources
        version = f"{WINDOW_INDEX_VERSION} {get_cache_version(SAMPLE_EXTRACTOR.version)}"
        self._cache = resources.cache.open_namespace("window index", version)

    def iter_blocks(
        self, video_clips: Mapping[Clip, Clip], video_paths: Mapping[str, Path]
    ) -> Iterator[tuple[Clip, WindowBlock | VideoError]]:
        """Yield each block with its windows, the cached ones first. Only a few are in memory at once.

        Args:
            video_clips: The clip of the whole video, for each result of `list_blocks`.
            video_paths: The path of each `video_id`.
        """
        excerpts = {}
        for clip, video_clip in video_clips.items():
            if value := self._cache.get_value(self._build_key(clip)):
                windows = np.frombuffer(value, WINDOW_DTYPE, offset=HEADER_BYTES)
                yield clip, WindowBlock(windows, int.from_bytes(value[:HEADER_BYTES], "little"))
            else:
                end_ms = min(clip.end_ms + MAX_WINDOW_MS, video_clip.end_ms)
                excerpts[clip] = clip._replace(start_ms=clip.start_ms - MAX_WINDOW_MS, end_ms=end_ms)
        yield from self._build_blocks(excerpts, video_paths)

    def store_block(self, clip: Clip, block: WindowBlock) -> None:
        """Cache `block` as the windows of `clip`."""
        value = block.unreadable_ms.to_bytes(HEADER_BYTES, "little") + block.windows.tobytes()
        self._cache.set_value(self._build_key(clip), value, compress=False)

    def _build_key(self, clip: Clip) -> tuple[object, ...]:
        return *clip.cache_key, STREAM_WEIGHTS, self._embedder.id

    def _build_blocks(
        self, excerpts: Mapping[Clip, Clip], video_paths: Mapping[str, Path]
    ) -> Iterator[tuple[Clip, WindowBlock | VideoError]]:
        # Tracking and embedding alternate, so they are reported as one stage, in which each chunk is two steps.
        step_count = 2 * sum(len(split_into_chunks(excerpt)) for excerpt in excerpts.values())
        tracked_count = 0
        embedded_count = 0

        def report_progress(stage: str, done: int, total: int) -> None:
            nonlocal tracked_count
            tracked_count = done
            reported_stage = stage if stage is Stage.WAITING_FOR_WORKERS else Stage.INDEXING_VIDEO
            self._resources.progress(reported_stage, tracked_count + embedded_count, step_count)

        resources = replace(self._resources, progress=report_progress)
        tracker = ExcerptTracker(excerpts.values(), video_paths, WHOLE_VIDEO_TRACKING, resources)

        def iterate_batches() -> Iterator[tuple[tuple[Clip, WindowBlock | VideoError], Samples]]:
            for clip, excerpt in excerpts.items():
                try:
                    block, samples = _sample_block(clip, *tracker.get_intact_frames(excerpt))
                except VideoError as error:
                    yield (clip, error), np.zeros(0, SAMPLE_DTYPE)
                else:
                    yield (clip, block), samples

        for (clip, block), embeddings in self._embedder.embed_batches(iterate_batches(), self._resources):
            if isinstance(block, WindowBlock):
                _set_vectors(block.windows, embeddings)
                self.store_block(clip, block)
            yield clip, block
            embedded_count += len(split_into_chunks(excerpts[clip]))
            self._resources.progress(Stage.INDEXING_VIDEO, tracked_count + embedded_count, step_count)


def _sample_block(clip: Clip, frames: TrackedFrames, damaged_chunks: Sequence[Clip]) -> tuple[WindowBlock, Samples]:
    """Return the block of `clip`, whose windows have no vectors yet, and the sample of each window."""
    samples = {}
    for window in _select_windows(clip, frames):
        sample = assemble_sample(Clip(clip.video_id, *window), frames)
        is_damaged = any(compute_overlap_ms(window, chunk) for chunk in damaged_chunks)
        if isinstance(sample, np.ndarray) and not is_damaged:
            samples[window] = sample
    windows = np.zeros(len(samples), WINDOW_DTYPE)
    windows["times_ms"] = np.reshape(list(samples), (-1, 2))
    multi_person_times_ms = frames["time_ms"][frames["view"] == FrameContent.SEVERAL_PEOPLE]
    unreadable_starts_ms = {
        *(multi_person_times_ms // CHUNK_MS * CHUNK_MS),
        *(chunk.start_ms for chunk in damaged_chunks),
    }
    unreadable_count = sum(int(clip.start_ms <= start_ms < clip.end_ms) for start_ms in unreadable_starts_ms)
    block = WindowBlock(windows, CHUNK_MS * unreadable_count)
    return block, np.concatenate([np.zeros(0, SAMPLE_DTYPE), *samples.values()])


def _set_vectors(windows: NDArray[np.void], embeddings: FloatArray) -> None:
    if len(windows):
        vectors = concatenate_streams(embeddings)
        windows["scale"] = abs(vectors).max(axis=1).clip(min=1e-6) / MAX_QUANTIZED_VALUE
        windows["vector"] = np.round(vectors / windows["scale"][:, None])


def _select_windows(block: Clip, frames: TrackedFrames) -> list[TimeInterval]:
    """Return the windows that start in `block` and in which `frames` mostly show signing, in time order.

    Each short interval from a lift of the hands to their rest is a window too, since it is usually one sign.
    """
    trajectory = build_trajectory(frames)
    signing_mask = detect_signing(trajectory.hands)

    def is_signing(window: TimeInterval) -> bool:
        start, end = (convert_to_timestep(time_ms) - trajectory.first_timestep for time_ms in window)
        return start >= 0 and end <= len(signing_mask) and signing_mask[start:end].mean() >= MIN_SIGNING_FRACTION

    windows = {convert_to_interval(active, trajectory.first_timestep) for active in find_active_intervals(signing_mask)}
    for duration_ms in WINDOW_DURATIONS_MS:
        stride_ms = duration_ms // 2
        starts_ms = range(block.start_ms // stride_ms * stride_ms, block.end_ms, stride_ms)
        windows.update(TimeInterval(start_ms, start_ms + duration_ms) for start_ms in starts_ms)
    return sorted(
        window
        for window in windows
        if block.start_ms <= window.start_ms < block.end_ms
        and window.duration_ms < MAX_WINDOW_MS
        and is_signing(window)
    )
