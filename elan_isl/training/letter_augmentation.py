"""Data augmentation for the letter network, whose training images are grayscale forearms on a black background."""

from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from elan_isl.tasks.fingerspelling.hand_crops import HAND_CROP_PX
from elan_isl.tasks.fingerspelling.inputs import INPUT_PX, MARGIN_PX
from elan_isl.tracking.sample_format import FloatArray

INPUT_SHAPE = (INPUT_PX, INPUT_PX)
BLACK_THRESHOLD = 12  # A pixel with a lower gray level is background.
MIN_BLACK_BACKGROUND_FRACTION = 0.3
MORPHOLOGY_KERNEL = np.ones((3, 3), np.uint8)
SKIN_PATCH_PX = 48
MIN_DOWNSAMPLED_PX = 22
FEATURE_DROPOUT_RATE = 0.2
GRID_Y, GRID_X = np.mgrid[-1 : 1 : INPUT_PX * 1j, -1 : 1 : INPUT_PX * 1j].astype(np.float32)


def augment_letter_image(image: NDArray[np.uint8], other_image: NDArray[np.uint8], rng: Generator) -> FloatArray:
    """Return the hand crop `image` with its geometry, lighting, background and quality varied by `rng`.

    Part of `other_image` may appear in the background, because a face or an arm is often behind the hand.
    """
    hand, alpha = _warp_randomly(image, rng)
    mean_brightness = float(hand.sum() / (alpha.sum() + 1)) + 0.01
    relative_brightness = hand / (mean_brightness * alpha + 1e-3)
    light_gradient = 0.25 * rng.normal() * GRID_X + 0.25 * rng.normal() * GRID_Y
    lighting = np.exp(light_gradient + 0.2 * rng.random() * _generate_smooth_noise(5, rng))
    composite = relative_brightness ** rng.uniform(0.45, 1.4) * lighting * alpha
    if rng.random() < 0.7:
        composite += (1 - alpha) * generate_background(other_image, rng)
    exposed = np.minimum(composite * rng.uniform(0.25, 0.65), 1)
    return np.asarray(_degrade_image(exposed, rng), np.float32)


def augment_letter_points(points: FloatArray, rng: Generator) -> FloatArray:
    """Return the (hands, 21, 3) `points` with their proportions, handedness, rotation and jitter varied by `rng`."""
    hand_count = len(points)
    fingers = points[:, 1:].reshape(hand_count, 5, 4, 3)
    bases = fingers[:, :, :1]
    fingers = bases + (fingers - bases) * rng.normal(1, 0.05, (hand_count, 5, 1, 1))
    scaled = np.concatenate([points[:, :1], fingers.reshape(hand_count, 20, 3)], axis=1)
    scaled *= rng.normal(1, (0.06, 0.06, 0.15), (hand_count, 1, 3))
    scaled[..., 0] *= rng.choice([-1, 1], (hand_count, 1))
    rotated = scaled @ Rotation.from_rotvec(rng.normal(0, (0.15, 0.2, 0.1), (hand_count, 3))).as_matrix()
    jitter = rng.normal(size=points.shape) * rng.uniform(0, 0.01, (hand_count, 1, 1))
    return np.asarray(rotated + jitter, np.float32)


def augment_letter_features(features: NDArray[np.float16], rng: Generator) -> FloatArray:
    """Return `features` with inverted dropout, drawn from `rng`."""
    keep_mask = rng.random(features.shape, np.float32) > FEATURE_DROPOUT_RATE
    return np.asarray(features.astype(np.float32) * keep_mask / (1 - FEATURE_DROPOUT_RATE), np.float32)


def compute_alpha_mask(image: NDArray[np.uint8]) -> FloatArray:
    """Return the hand's opacity at each pixel of `image`. It is 1 everywhere unless the background is black."""
    alpha = np.ones(image.shape, np.float32)
    if (image < BLACK_THRESHOLD).mean() > MIN_BLACK_BACKGROUND_FRACTION:
        # On and outside the outline, opacity is estimated as brightness relative to the brightest adjacent pixel.
        outside_mask = cv2.erode(image, MORPHOLOGY_KERNEL) < BLACK_THRESHOLD
        local_maximum = np.maximum(cv2.dilate(image, MORPHOLOGY_KERNEL), np.float32(3 * BLACK_THRESHOLD))
        alpha[outside_mask] = (image / local_maximum)[outside_mask]
    return alpha


def generate_background(other_image: NDArray[np.uint8], rng: Generator) -> Any:
    """Return a background of patches and texture drawn from `rng`, in units of the hand's mean brightness.

    It sometimes includes skin from `other_image`.
    """
    log_brightness = np.full(INPUT_SHAPE, rng.normal(-0.25, 0.65), np.float32)
    for _ in range(rng.integers(4)):
        patch = _generate_smooth_noise(int(rng.integers(2, 7)), rng) * rng.uniform(2, 20)
        log_brightness += np.clip(patch, 0, 1) * rng.normal(0, 0.45)
    log_brightness += _generate_smooth_noise(int(rng.integers(4, 40)), rng) * 0.3 * rng.random() ** 3
    background = np.exp(log_brightness)
    if rng.random() < 0.25:
        top, left = rng.integers(HAND_CROP_PX // 2, size=2)
        rotated = np.rot90(other_image, int(rng.integers(4)))
        skin = cv2.resize(rotated[top : top + SKIN_PATCH_PX, left : left + SKIN_PATCH_PX], INPUT_SHAPE)
        skin_brightness = skin / (np.float32(1) + skin.max()) * rng.uniform(0.6, 1.4)
        background = np.where(skin > BLACK_THRESHOLD, skin_brightness, background)
    return background


def _warp_randomly(image: NDArray[np.uint8], rng: Generator) -> tuple[Any, Any]:
    """Apply a random affine transform, flip and elastic deformation. Return the image and its alpha mask."""
    angle_std = 0.5 if rng.random() < 0.07 else 0.12
    # Multiplication by this complex number is a rotation and a scaling.
    factor = np.exp(1j * rng.normal(0, angle_std) + rng.normal(0, 0.07))
    matrix = np.array([[factor.real, -factor.imag], [factor.imag, factor.real]]) + rng.normal(0, 0.05, (2, 2))
    matrix[:, 0] *= rng.choice([-1, 1])
    coordinate_maps = []
    for x_weight, y_weight in matrix.tolist():
        deformed = x_weight * GRID_X + y_weight * GRID_Y + 0.025 * _generate_smooth_noise(5, rng) + rng.normal(0, 0.04)
        coordinate_maps.append(deformed * (HAND_CROP_PX / 2 - MARGIN_PX) + (HAND_CROP_PX - 1) / 2)
    map_x, map_y = coordinate_maps
    warped_image, warped_alpha = (
        cv2.remap(layer, map_x, map_y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        for layer in (image, compute_alpha_mask(image))
    )
    return warped_image.astype(np.float32) / 255, warped_alpha


def _degrade_image(image: Any, rng: Generator) -> Any:
    """Apply random motion blur, downsampling and sensor noise."""
    if rng.random() < 0.12:
        blur_kernel = cv2.line(np.zeros((7, 7), np.float32), (3, 3), rng.integers(7, size=2).tolist(), (1,))
        image = cv2.filter2D(image, -1, blur_kernel / blur_kernel.sum())
    size_px = int(rng.integers(MIN_DOWNSAMPLED_PX, INPUT_PX)) if rng.random() < 0.35 else INPUT_PX
    downsampled = cv2.resize(image, (size_px, size_px), interpolation=cv2.INTER_AREA)
    downsampled += rng.standard_normal((size_px, size_px), np.float32) * 0.02 * rng.random() ** 3
    return cv2.resize(downsampled, INPUT_SHAPE)


def _generate_smooth_noise(grid_size: int, rng: Generator) -> Any:
    noise = rng.standard_normal((grid_size, grid_size), np.float32)
    return cv2.resize(noise, INPUT_SHAPE, interpolation=cv2.INTER_CUBIC)
