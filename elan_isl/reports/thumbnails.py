"""The thumbnail of a span: one JPEG with the signer at each timestep, side by side."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.resources import ComputeResources
from elan_isl.errors import Skip, VideoError
from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.boxes import Box
from elan_isl.keypoints.people import find_people
from elan_isl.options import Stage
from elan_isl.results import Occurrence
from elan_isl.spans import Clip, TimeInterval
from elan_isl.tracking.extraction import extract_clips
from elan_isl.tracking.jobs import ClipExtractor
from elan_isl.tracking.sampling import get_timestep_times_ms
from elan_isl.tracking.span_clips import get_video_id
from elan_isl.video import Frame

THUMBNAIL_PX = 144
CROP_SHOULDER_WIDTHS = 2.8
OVERSAMPLING = 3
JPEG_QUALITY = 65


def extract_thumbnails(
    spans: Iterable[Occurrence], resources: ComputeResources
) -> dict[Occurrence, bytes | VideoError]:
    """Return the JPEG of each of `spans`, computed with `resources`. It is empty for a span outside its video."""
    clips = {}
    errors = {}
    for span in spans:
        interval = TimeInterval(span.start_ms, span.end_ms).shift_by(span.time_origin_ms)
        try:
            clips[span] = Clip(get_video_id(span.video, resources.cache), *interval, span.region or span.side)
        except VideoError as error:
            errors[span] = error
    video_paths = {clip.video_id: span.video for span, clip in clips.items()}

    def report_progress(stage: str, done: int, total: int) -> None:
        resources.progress(Stage.EXTRACTING_THUMBNAILS, done, total)

    thumbnails: dict[Clip, bytes | VideoError] = {}
    results = extract_clips(
        THUMBNAIL_EXTRACTOR, clips.values(), video_paths, replace(resources, progress=report_progress)
    )
    with closing(results):
        for clip, result in results:
            if isinstance(result, np.ndarray):
                thumbnails[clip] = result.tobytes()
            else:
                thumbnails[clip] = b"" if isinstance(result, Skip) else result
    return {span: thumbnails[clip] for span, clip in clips.items()} | errors


def _render_thumbnail(clip: Clip, frames: list[Frame]) -> TrackerGenerator[NDArray[np.uint8]]:
    pixels = frames[len(frames) // 2].pixels
    people = yield from find_people(pixels, clip.face_zone)
    box = Box.from_image(pixels)
    if people and CROP_SHOULDER_WIDTHS * people[0].shoulder_width < box.side:
        box = Box(people[0].neck, CROP_SHOULDER_WIDTHS * people[0].shoulder_width)
    large_image = np.hstack([box.crop_image(frame.pixels, OVERSAMPLING * THUMBNAIL_PX) for frame in frames])
    image = cv2.resize(large_image, (len(frames) * THUMBNAIL_PX, THUMBNAIL_PX), interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return jpeg


THUMBNAIL_EXTRACTOR = ClipExtractor(
    name="thumbnails",
    version=1,
    dtype=np.dtype(np.uint8),
    get_frame_times_ms=get_timestep_times_ms,
    track_clip=_render_thumbnail,
    cache_key=None,  # Thumbnails show faces, which must not be stored in the cache.
)
