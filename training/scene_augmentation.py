"""Domain randomization for ISL-HS, whose videos show a grayscale hand on black.

Each hand is tinted, composited onto a random background and tracked again, so that its keypoints and features resemble
those of color video.
"""

from collections.abc import Mapping

import cv2
import numpy as np

from elan_isl.compute.onnx_runtime import Network
from elan_isl.keypoints.batched_tracking import run_trackers
from elan_isl.keypoints.boxes import Box, convert_to_complex
from elan_isl.keypoints.detectors import Hand, Pixels, estimate_hands
from elan_isl.keypoints.landmarks import HAND_LANDMARK_COUNT
from elan_isl.keypoints.weights import KeypointNetwork
from elan_isl.tasks.fingerspelling.hand_crops import HAND_CROP_PX, HandCrops, fill_hand_crop
from elan_isl.training.letter_augmentation import compute_alpha_mask, generate_background

LIGHT_SKIN_RGB = np.array([235, 190, 170])
DARK_SKIN_RGB = np.array([95, 60, 42])
MIRROR_PROBABILITY = 0.65  # It exceeds one half because the source images are all of right hands.
PADDING_PX = 24
SCENE_PX = HAND_CROP_PX + 2 * PADDING_PX
# The tracking box is jittered by these standard deviations. The shift is a fraction of its side.
BOX_SHIFT_STD = 0.025
BOX_LOG_SCALE_STD = 0.07
BOX_ROTATION_STD_RADIANS = 0.12


def retrack_in_scenes(
    hand_crops: HandCrops, networks: Mapping[KeypointNetwork, Network], rng: np.random.Generator
) -> HandCrops:
    """Track each of `hand_crops` with `networks` in a scene drawn from `rng`, and return the crops with a detection."""
    augmented_crops = hand_crops.copy()
    detected_mask = np.zeros(len(hand_crops), bool)
    for row, hand_crop in enumerate(hand_crops):
        x_sign = -1 if rng.random() < MIRROR_PROBABILITY else 1
        scene = _render_scene(np.pad(hand_crop["image"][:, ::x_sign], PADDING_PX, "edge"), rng)
        points = convert_to_complex(hand_crop["points"] * (x_sign, 1, 1)) * HAND_CROP_PX + SCENE_PX * (0.5 + 0.5j)
        source_hand = Hand(points, depth=np.zeros(HAND_LANDMARK_COUNT), presence=1, handedness=1, source_pixels=scene)
        box = _jitter_box(source_hand.get_tracking_box(), rng)
        [[hand]] = run_trackers([estimate_hands(scene, [box], close_up=True)], networks)
        if hand:
            fill_hand_crop(augmented_crops[row], scene, hand)
            detected_mask[row] = True
    return augmented_crops[detected_mask]


def _jitter_box(box: Box, rng: np.random.Generator) -> Box:
    shift = complex(*rng.normal(0, BOX_SHIFT_STD, 2))
    log_scale, rotation = rng.normal(0, (BOX_LOG_SCALE_STD, BOX_ROTATION_STD_RADIANS), 2)
    return Box(box.center + shift * box.top_edge, box.top_edge * np.exp(complex(log_scale, rotation)))


def _render_scene(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Return an RGB image of the hand in `image`, with a random skin tone, background, resolution and sensor noise."""
    alpha = compute_alpha_mask(image)
    shading = image / (image.sum() / alpha.sum() * alpha + 0.1)
    skin_rgb = (LIGHT_SKIN_RGB + rng.random() ** 1.5 * (DARK_SKIN_RGB - LIGHT_SKIN_RGB)) * rng.normal(1, 0.05, 3)
    foreground = (shading ** rng.uniform(0.5, 1.2) * alpha)[..., None] * skin_rgb * rng.uniform(0.6, 1)
    background = sum(
        generate_background(image[PADDING_PX:, PADDING_PX:], rng)[..., None] * rng.normal(80, 22, 3) for _ in range(2)
    )
    scene = foreground + (1 - alpha[..., None]) * cv2.resize(np.asarray(background), image.shape)
    side_px = round(SCENE_PX * min(1, rng.uniform(0.3, 1.4)))
    downsampled = cv2.resize(scene, (side_px, side_px), interpolation=cv2.INTER_AREA)
    downsampled += rng.normal(0, 5 * rng.random() ** 2, downsampled.shape)
    return np.asarray(cv2.resize(downsampled, image.shape).clip(0, 255), np.uint8)
