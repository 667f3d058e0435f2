"""Cached clip extraction: look each clip up in the cache, track the misses, and store their results."""

from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.resources import ComputeResources
from elan_isl.errors import Skip, VideoError
from elan_isl.options import Stage
from elan_isl.regions import Framing
from elan_isl.spans import Clip
from elan_isl.tracking.dispatch import track_clips
from elan_isl.tracking.jobs import ClipExtractor, ExtractionResult
from elan_isl.tracking.signer_selection import SignerKey, select_signers

TRACKER_VERSION = 3
"""Increment this when `video/`, `keypoints/` or the signer selection changes a result, so that it is evicted."""

ARRAY_TAG = b"A"
SKIP_TAG = b"S"


def get_cache_version(extractor_version: int) -> str:
    """Return the version of cached values that depend on the tracker and on an extractor of `extractor_version`."""
    return f"{TRACKER_VERSION}.{extractor_version}"


def extract_clips(
    extractor: ClipExtractor, clips: Iterable[Clip], video_paths: Mapping[str, Path], resources: ComputeResources
) -> Generator[tuple[Clip, ExtractionResult], None, None]:
    """Yield each distinct clip with its result, the cached ones first. Closing the generator stops the workers.

    Args:
        extractor: What to compute for each clip.
        clips: The clips, in any order.
        video_paths: The path of each clip's `video_id`.
        resources: The hardware, cache and progress callback.
    """

    def track_signers(uncached_clips: list[Clip]) -> Generator[tuple[Clip, ExtractionResult], None, None]:
        framings = find_framings(map(SignerKey.from_clip, uncached_clips), video_paths, resources)
        framed_clips = []
        for clip in uncached_clips:
            framing = framings[SignerKey.from_clip(clip)]
            if isinstance(framing, VideoError):
                yield clip, framing
            else:
                framed_clips.append(clip._replace(framing=framing))
        results = track_clips(extractor, framed_clips, video_paths, resources.hardware, resources.progress)
        with closing(results):
            for clip, result in results:
                yield clip._replace(framing=None), result

    return _extract_with_cache(extractor, clips, video_paths, track_signers, resources)


def find_framings(
    keys: Iterable[SignerKey], video_paths: Mapping[str, Path], resources: ComputeResources
) -> dict[SignerKey, Framing | VideoError | None]:
    """Return the result of `select_signers` for `keys` and `video_paths`, with cached surveys that use `resources`."""

    def report_progress(stage: str, done: int, total: int) -> None:
        resources.progress(Stage.FINDING_SIGNERS if stage is Stage.TRACKING_HANDS else stage, done, total)

    def run_survey(survey: ClipExtractor, clips: list[Clip]) -> Iterable[tuple[Clip, ExtractionResult]]:
        track = partial(
            track_clips, survey, video_paths=video_paths, hardware=resources.hardware, progress=report_progress
        )
        return _extract_with_cache(survey, clips, video_paths, track, resources)

    return select_signers(keys, video_paths, run_survey)


def _extract_with_cache(
    extractor: ClipExtractor,
    clips: Iterable[Clip],
    video_paths: Mapping[str, Path],
    track_uncached: Callable[[list[Clip]], Generator[tuple[Clip, ExtractionResult], None, None]],
    resources: ComputeResources,
) -> Generator[tuple[Clip, ExtractionResult], None, None]:
    cache = resources.cache.open_namespace(extractor.name, get_cache_version(extractor.version))
    use_cache = extractor.cache_key is not None
    uncached_clips = []
    for clip in dict.fromkeys(clips):
        cached_value = cache.get_value((*clip.cache_key, extractor.cache_key)) if use_cache else None
        if cached_value is None:
            uncached_clips.append(clip)
        else:
            yield clip, _deserialize_result(cached_value, extractor.dtype)
    with closing(track_uncached(uncached_clips)) as results:
        for clip, result in results:
            video_path = video_paths[clip.video_id]
            if resources.cache.has_video_changed(video_path, clip.video_id):
                result = build_changed_video_error(video_path)
            if use_cache and not isinstance(result, VideoError):
                cache.set_value((*clip.cache_key, extractor.cache_key), _serialize_result(result))
            yield clip, result


def build_changed_video_error(video_path: Path) -> VideoError:
    """Return the error for a video whose frames may have come from another file."""
    return VideoError(f'the video "{video_path}" was changed during this run.\n  Run the command again.')


def _serialize_result(result: NDArray[Any] | Skip) -> bytes:
    return SKIP_TAG + result.name.encode() if isinstance(result, Skip) else ARRAY_TAG + result.tobytes()


def _deserialize_result(value: bytes, dtype: np.dtype[Any]) -> NDArray[Any] | Skip:
    payload = value[1:]
    return Skip[payload.decode()] if value.startswith(SKIP_TAG) else np.frombuffer(payload, dtype)
