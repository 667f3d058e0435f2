"""Applying a framing to the frames of a video, and mapping keypoints back to the displayed picture."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elan_isl.keypoints.boxes import convert_to_complex
from elan_isl.keypoints.detectors import Pixels
from elan_isl.regions import Framing, rotate_point
from elan_isl.video import Video
from elan_isl.video.display import MAX_FRAME_SIDE_PX


def apply_framing(video: Video, framing: Framing | None) -> None:
    """Make `video` return frames that are transformed by `framing`. None leaves it unchanged."""
    if framing:
        video.set_transform(partial(crop_frame, framing), round(framing.zoom * MAX_FRAME_SIDE_PX))


def compute_shorter_side_px(video: Video, framing: Framing | None) -> float:
    """Return the smaller of the width and height that `framing` leaves of `video`, at its full resolution."""
    if not framing:
        return video.shorter_side_px
    crop, picture = framing.crop, framing.picture
    return video.shorter_side_px * min(crop.width, crop.height) / min(picture.width, picture.height)


def crop_frame(framing: Framing, pixels: Pixels) -> Pixels:
    """Return the crop of `framing` from the displayed picture `pixels`, which may have any resolution."""
    upright = np.rot90(pixels, framing.quarter_turns)
    height, width = upright.shape[:2]
    left, top, right, bottom = map(round, framing.crop.normalize_to(framing.picture).scale_by(width, height))
    padding = ((0, 0), (max(0, -left), max(0, right - width)), (0, 0))
    return np.ascontiguousarray(
        np.pad(upright[top : max(bottom, top + 1), max(0, left) : max(right, left + 1)], padding)
    )


def restore_points(points: Any, framing: Framing, crop_width_px: Any, crop_height_px: Any) -> Any:
    """Convert the complex `points` from a crop of `framing` with the given size to pixels of the displayed picture."""
    crop = framing.crop.normalize_to(framing.picture)
    x = crop.left + crop.width * np.real(points) / crop_width_px
    y = crop.top + crop.height * np.imag(points) / crop_height_px
    displayed_points = rotate_point(x + 1j * y, -framing.quarter_turns)
    width, height = framing.displayed_size_px
    return displayed_points.real * width + 1j * displayed_points.imag * height


def restore_coordinates(rows: NDArray[np.void], framing: Framing | None) -> NDArray[np.void]:
    """Return `rows` of `FRAME_DTYPE`, which were tracked in `framing`, in the pixels of the displayed picture."""
    if not framing:
        return rows
    crop_width_px, crop_height_px = rows["picture"].T
    restored = rows.copy()
    for field in ("hands", "body", "neck", "nose"):
        # Transposing makes the frame the last axis, along which the crop's size broadcasts.
        points = restore_points(convert_to_complex(rows[field]).T, framing, crop_width_px, crop_height_px).T
        restored[field][..., 0] = points.real
        restored[field][..., 1] = points.imag
    scale = framing.crop.width / crop_width_px
    restored["hands"][..., 2] *= scale[:, None, None]
    restored["shoulder_width"] *= scale
    restored["picture"] = framing.displayed_size_px
    return restored
