"""Converting a decoded image to what a player displays: cropped, oriented, in SDR colour and with square pixels."""

import struct

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import Type as SideDataType
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from elan_isl.video.tone_mapping import HDR_TRANSFERS, convert_to_sdr

MAX_FRAME_SIDE_PX = 1280  # Larger frames are scaled down, since the networks take crops of at most 256 pixels.


class DisplayConverter:
    """Converts the images of `stream`. `first_image` is its first frame, or None if that is damaged."""

    def __init__(self, stream: av.VideoStream, first_image: av.VideoFrame | None) -> None:
        codec = stream.codec_context
        self._scaler = VideoReformatter()
        self._color_converter = VideoReformatter()
        self._sample_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        side_data = codec.coded_side_data
        self._crop_px: tuple[int, ...] = struct.unpack_from("<4I", side_data.get("frame_cropping", bytes(16)))
        # The orientation in an SEI message persists, but FFmpeg attaches it only to the frame that carries it.
        frame_matrix = first_image.side_data.get(SideDataType.DISPLAYMATRIX) if first_image else None
        matrix = bytes(frame_matrix) if frame_matrix else side_data.get("display_matrix")
        self._matrix = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].astype(float) if matrix else np.eye(2)
        source = first_image or codec
        self.shorter_side_px = min(self._compute_cropped_size(source.width, source.height))
        """The smaller of the picture's width and height, before scaling."""

    def convert_to_rgb(self, image: av.VideoFrame, max_side_px: int = MAX_FRAME_SIDE_PX) -> NDArray[np.uint8]:
        """Return the pixels that a player displays for `image`, scaled down to at most `max_side_px`."""
        cropped_width, cropped_height = self._compute_cropped_size(image.width, image.height)
        display_width = cropped_width * self._sample_aspect_ratio
        scale = min(1.0, max_side_px / max(display_width, cropped_height))
        width = max(1, round(display_width * scale))
        height = max(1, round(cropped_height * scale))
        source = image
        if (cropped_width, cropped_height) != (image.width, image.height):
            top, _, left, _ = self._crop_px
            source = _apply_filter(source, "crop", f"{cropped_width}:{cropped_height}:{left}:{top}:exact=1")
        if image.interlaced_frame:
            # The two fields were captured at different times, so together they show a hand twice.
            source = _apply_filter(source, "field", "top")
        if source.format.name in ("yuv420p", "yuvj420p"):
            # FFmpeg scales and converts these formats more than twice as fast in two steps as in one.
            source = self._scaler.reformat(source, width, height, threads=1)
        rgb = self._color_converter.reformat(source, width, height, "rgb24", threads=1)
        pixels = np.asarray(rgb.to_ndarray(), np.uint8)
        if image.color_trc in HDR_TRANSFERS:
            pixels = convert_to_sdr(pixels, image.color_trc)
        return np.ascontiguousarray(self._orient(pixels))

    def _compute_cropped_size(self, width: int, height: int) -> tuple[int, int]:
        top, bottom, left, right = self._crop_px
        if left + right >= width or top + bottom >= height:
            return width, height
        return width - left - right, height - top - bottom

    def _orient(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Apply the display matrix, which maps the row vector (x, y), to the nearest quarter turn."""
        matrix = self._matrix
        if abs(matrix[0, 1]) > abs(matrix[0, 0]):
            pixels = pixels.swapaxes(0, 1)
            matrix = matrix[::-1]
        return pixels[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1]


def _apply_filter(image: av.VideoFrame, name: str, arguments: str) -> av.VideoFrame:
    graph = av.filter.Graph()
    source = graph.add_buffer(width=image.width, height=image.height, format=image.format, time_base=image.time_base)
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    graph.vpush(image)
    return graph.vpull()
