"""Builds the input of each stream of a thesis network from samples, for both training and inference.

An input has the shape (samples, 2 hands, frames, channels, height, width), with values from -1 to 1.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.options import ThesisStream
from elan_isl.tasks.gloss_recognition.skeletons import SKELETON_CONSTANTS, draw_skeletons
from elan_isl.tracking.sample_format import HAND_IMAGE_PX, TIMESTEP_COUNT, FloatArray, Samples, compute_hand_square

Image = NDArray[np.uint8]
FlowEstimator = Callable[[Image, Image, FloatArray], Any]

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)[:, None, None]
FLOW_SCALE_PX = 16  # Optical flow is divided by this before tanh limits its range.
MAX_CORNER_COUNT = 24


class HandFrames(NamedTuple):
    """Arrays whose shapes start with (samples, 2 hands, frames). A missing hand is all zeros."""

    xy: FloatArray
    visibility_mask: NDArray[np.bool_]
    images: Image


def build_thesis_input(stream: str, frame_count: int, samples: Samples) -> FloatArray:
    """Return the input of `stream` for `samples`, at `frame_count` evenly spaced timesteps."""
    timesteps = (2 * np.arange(frame_count) + 1) * TIMESTEP_COUNT // (2 * frame_count)
    xy = samples["points"][:, timesteps].swapaxes(1, 2)[..., :2].astype(np.float32)
    hands = HandFrames(
        xy=np.nan_to_num(xy),
        visibility_mask=~np.isnan(xy[..., 0, 0]),
        images=samples["pictures"][:, timesteps].swapaxes(1, 2),
    )
    return THESIS_INPUT_BUILDERS[stream](hands)


def _build_hand_images(hands: HandFrames) -> FloatArray:
    return (hands.images[:, :, :, None] / 127.5 - 1).astype(np.float32)


def _build_color_skeletons(hands: HandFrames) -> FloatArray:
    images = np.zeros((*hands.visibility_mask.shape, 3, HAND_IMAGE_PX, HAND_IMAGE_PX), np.float32)
    images[hands.visibility_mask] = draw_skeletons(hands.xy[hands.visibility_mask], **SKELETON_CONSTANTS)
    return np.asarray(2 * images.clip(0, 1) - 1)


def _build_gray_skeletons(hands: HandFrames) -> FloatArray:
    images: FloatArray = (_build_color_skeletons(hands) * LUMA_WEIGHTS).sum(3, keepdims=True)
    return images


def _build_keypoint_matrix(hands: HandFrames) -> FloatArray:
    """Return one row for each landmark, with x and y as the channels."""
    return np.tanh(hands.xy.swapaxes(-1, -2))[..., None]


def _build_optical_flow(estimate_flow: FlowEstimator, hands: HandFrames) -> FloatArray:
    """Return the flow from the previous frame into each frame.

    The images are crops that follow the hand, so the crop's own displacement is passed to `estimate_flow` to add back.
    """
    centers, side_lengths = compute_hand_square(hands.xy)
    displacements_px = (np.diff(centers, axis=2) * HAND_IMAGE_PX / side_lengths[:, :, :-1])[..., 0, :]
    flow = np.zeros((*hands.images.shape, 2), np.float32)
    for sample, hand, frame in np.argwhere(hands.visibility_mask[:, :, 1:] & hands.visibility_mask[:, :, :-1]):
        previous_image, image = hands.images[sample, hand, frame : frame + 2]
        flow[sample, hand, frame + 1] = estimate_flow(previous_image, image, displacements_px[sample, hand, frame])
    return np.tanh(np.moveaxis(flow, -1, 3) / FLOW_SCALE_PX)


def _estimate_farneback_flow(previous_image: Image, image: Image, displacement_px: FloatArray) -> Any:
    """Return the dense flow inside the hand's mask."""
    flow = np.zeros((*previous_image.shape, 2), np.float32)
    cv2.calcOpticalFlowFarneback(
        previous_image, image, flow, pyr_scale=0.5, levels=1, winsize=7, iterations=2, poly_n=5, poly_sigma=1.1, flags=0
    )
    return (flow + displacement_px) * (previous_image > 0)[..., None]


def _estimate_lucas_kanade_flow(previous_image: Image, image: Image, displacement_px: FloatArray) -> Any:
    """Return a flow field that is zero except at the tracked corners."""
    flow = np.zeros((*previous_image.shape, 2), np.float32)
    corners = cv2.goodFeaturesToTrack(previous_image, MAX_CORNER_COUNT, qualityLevel=0.01, minDistance=3)
    if corners is not None:
        moved_corners, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
            previous_image, image, corners, corners.copy(), winSize=(9, 9), maxLevel=1
        )
        x, y = corners.reshape(-1, 2).T.astype(int)
        flow[y, x] = ((moved_corners - corners).reshape(-1, 2) + displacement_px) * is_tracked.reshape(-1, 1)
    return flow


THESIS_INPUT_BUILDERS: dict[str, Callable[[HandFrames], FloatArray]] = {
    ThesisStream.HANDS: _build_hand_images,
    ThesisStream.SKELETONS: _build_color_skeletons,
    ThesisStream.GREY_SKELETONS: _build_gray_skeletons,
    ThesisStream.KEYPOINTS: _build_keypoint_matrix,
    ThesisStream.DENSE_FLOW: partial(_build_optical_flow, _estimate_farneback_flow),
    ThesisStream.SPARSE_FLOW: partial(_build_optical_flow, _estimate_lucas_kanade_flow),
}
