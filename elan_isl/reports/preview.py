"""Preview images with the tracked signer and hands drawn in, by which a user can verify that it is the right person."""

import math
import os
import re
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from elan_isl.corpus.corpus_file import Recording
from elan_isl.eaf.elements import normalize_text
from elan_isl.errors import Skip
from elan_isl.keypoints.detectors import Pixels
from elan_isl.keypoints.landmarks import WRIST
from elan_isl.keypoints.tracker import Track
from elan_isl.options import HANDS_BY_SIDE
from elan_isl.regions import Region
from elan_isl.storage.output_files import OutputFile, create_output_directory
from elan_isl.tracking.frame_samples import SampledFrame
from elan_isl.tracking.sample_format import BONES
from elan_isl.video import Frame

PREVIEW_SUFFIX = ".preview.jpg"
MAX_NAME_PART_BYTES = 100
TILE_WIDTH_PX = 640
CAPTION_HEIGHT_PX = 30
COLUMN_COUNT = 2
NUMBER_LABEL_SIZE_PX = 28 + 24j
SIGNER_BOX_CORNERS = (-0.75 - 1.15j, 0.75 + 0.3j)
"""The top left and bottom right, in shoulder widths from the neck."""

Color = tuple[int, int, int]
WHITE = (255, 255, 255)
BLACK = (0, 0, 0)
SIGNER_COLOR = (255, 235, 60)
HAND_COLORS = ((60, 190, 255), (255, 130, 0))  # Blue and orange remain distinct with color blindness.


class PreviewWriter:
    """Writes one image for each tier into `directory`, which is created no more open than `eaf_paths`."""

    def __init__(self, directory: Path, eaf_paths: Sequence[Path] = ()) -> None:
        create_output_directory(directory, "preview_dir", list(filter(os.path.isfile, eaf_paths)))
        self._directory = directory
        self._used_names: set[str] = set()

    def write_preview(self, recording: Recording, sampled_frames: Sequence[SampledFrame]) -> Path:
        """Write the `sampled_frames` of `recording` as one image, and return its path."""
        return self._write_tiles(recording, list(map(_render_tile, sampled_frames)))

    def write_numbered_people(self, recording: Recording, frames: Sequence[Frame], regions: Sequence[Region]) -> Path:
        """Write `frames` of `recording` as one image, with `regions` drawn in and numbered. Return its path."""
        return self._write_tiles(recording, [_render_numbered_tile(frame, regions) for frame in frames])

    def _write_tiles(self, recording: Recording, tiles: Sequence[Pixels]) -> Path:
        path = self._directory / f"{self._reserve_name(recording)}{PREVIEW_SUFFIX}"
        image = _arrange_tiles(tiles)
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
        # The suffix is specific enough to identify an earlier preview.
        sources = (recording.path, recording.video.path)
        OutputFile(path, "preview", is_generated=lambda path: True, sources=sources).write_bytes(jpeg.tobytes())
        return path

    def _reserve_name(self, recording: Recording) -> str:
        parts = (re.sub(r"[^\w -]", "_", normalize_text(part)) for part in (recording.path.stem, recording.tier))
        stem = " - ".join(part.encode()[:MAX_NAME_PART_BYTES].decode(errors="ignore") for part in parts)
        names = (f"{stem} ({number})" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name.casefold() not in self._used_names)
        self._used_names.add(name.casefold())
        return name


def _arrange_tiles(tiles: Sequence[Pixels]) -> Pixels:
    row_height = max(len(tile) for tile in tiles)
    row_count = math.ceil(len(tiles) / COLUMN_COUNT)
    image = np.zeros((row_count * row_height, min(COLUMN_COUNT, len(tiles)) * TILE_WIDTH_PX, 3), np.uint8)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, COLUMN_COUNT)
        image[row * row_height :, column * TILE_WIDTH_PX :][: len(tile), :TILE_WIDTH_PX] = tile
    return image


def _create_tile(frame: Frame) -> tuple[Pixels, float]:
    """Return `frame` at the size of a tile with space for a caption below it, and the scale."""
    frame_height, frame_width = frame.pixels.shape[:2]
    scale = TILE_WIDTH_PX / max(frame_width, frame_height)
    width = max(1, round(scale * frame_width))
    height = max(1, round(scale * frame_height))
    tile = np.zeros((height + CAPTION_HEIGHT_PX, TILE_WIDTH_PX, 3), np.uint8)
    tile[:height, :width] = cv2.resize(frame.pixels, (width, height), interpolation=cv2.INTER_AREA)
    return tile, scale


def _render_numbered_tile(frame: Frame, regions: Sequence[Region]) -> Pixels:
    tile, scale = _create_tile(frame)
    height, width = frame.pixels.shape[:2]
    for number, region in enumerate(regions, 1):
        top_left, bottom_right = region.scale_by(scale * width, scale * height).corners
        cv2.rectangle(tile, _round_point(top_left), _round_point(bottom_right), SIGNER_COLOR, 2)
        # Regions overlap at their edges, so only the center clearly belongs to one person.
        label = (top_left + bottom_right - NUMBER_LABEL_SIZE_PX) / 2
        cv2.rectangle(tile, _round_point(label), _round_point(label + NUMBER_LABEL_SIZE_PX), BLACK, cv2.FILLED)
        _draw_text(tile, str(number), label + 8 + 18j, SIGNER_COLOR)
    caption = "Who is signing? Set the region that is listed with that number."
    _draw_text(tile, caption, complex(8, len(tile) - 10), WHITE)
    return tile


def _render_tile(sampled_frame: SampledFrame) -> Pixels:
    frame = sampled_frame.frame
    tile, scale = _create_tile(frame)
    if not isinstance(sampled_frame.track, Skip):
        _draw_track(
            tile[:-CAPTION_HEIGHT_PX], sampled_frame.track, lambda points: scale * sampled_frame.restore_points(points)
        )

    span = sampled_frame.span_clip
    minutes, seconds = divmod((frame.time_ms - span.recording.video.origin_ms) / 1000, 60)
    skip_text = f"({sampled_frame.skip_reason})" if sampled_frame.skip_reason else ""
    caption = f"{minutes:02.0f}:{seconds:06.3f}  {span.sign.gloss}  {skip_text}"
    _draw_text(tile, caption, complex(8, len(tile) - 10), WHITE)
    return tile


def _draw_track(pixels: Pixels, track: Track, map_to_tile: Callable[[Any], Any]) -> None:
    if track.bodies:
        body = track.bodies[0]
        top_left, bottom_right = Region.from_points(
            map_to_tile(body.neck + body.shoulder_width * corner) for corner in SIGNER_BOX_CORNERS
        ).corners
        cv2.rectangle(pixels, _round_point(top_left), _round_point(bottom_right), SIGNER_COLOR, 2)
        _draw_text(pixels, "signer", complex(top_left.real + 4, max(0, top_left.imag) + 16), SIGNER_COLOR)
    for hand, side, color in zip(track.hands[0], HANDS_BY_SIDE, HAND_COLORS, strict=True):
        if hand:
            for start, end in map_to_tile(hand.points[BONES]):
                cv2.line(pixels, _round_point(start), _round_point(end), color, 2, cv2.LINE_AA)
            _draw_text(pixels, side, map_to_tile(hand.points[WRIST]) + (-16 + 20j), color)


def _draw_text(pixels: Pixels, text: str, position: complex, color: Color) -> None:
    for offset, layer_color in ((1 + 1j, BLACK), (0, color)):  # The first layer is a drop shadow.
        origin = _round_point(position + offset)
        cv2.putText(pixels, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.55, layer_color, 1, cv2.LINE_AA)


def _round_point(point: complex) -> tuple[int, int]:
    return round(point.real), round(point.imag)
