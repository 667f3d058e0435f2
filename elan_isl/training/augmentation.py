"""Batched data augmentation that imitates variation between signers, coarticulation and tracking errors.

Points have the shape (batch, timesteps, 2 hands, 21 landmarks, 3), and distances are in shoulder widths. A missing hand
is NaN, which the arithmetic propagates.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from elan_isl.keypoints.landmarks import HAND_LANDMARK_COUNT
from elan_isl.tasks.gloss_recognition.skeletons import BONES_PER_FINGER, FINGER_COUNT
from elan_isl.tracking.sample_format import TIMESTEP_COUNT

MAX_DEEP_TRIM_FRACTION = 0.35
# A hand that is missing in more than this fraction of the timesteps may be replaced by an idle hand.
MIN_IDLE_HAND_MISSING_FRACTION = 0.7


@dataclass(frozen=True)
class AugmentationConfig:
    """The strength of each augmentation. A probability applies to each clip."""

    max_trim_fraction: float = 0.15
    deep_trim_probability: float = 0.3
    blend_probability: float = 0.3
    rotation_std: float = 0.2
    scale_std: float = 0.12
    translation_std: float = 0.08
    finger_std: float = 0.1
    jitter_std: float = 0.006
    tracking_error_rate: float = 0.2
    idle_hand_probability: float = 0.25


# Corpus spans are already trimmed and coarticulated, so they need less of that than dictionary clips do.
CORPUS_AUGMENTATION = AugmentationConfig(deep_trim_probability=0.1, blend_probability=0.1, idle_hand_probability=0.1)


def sample_uniform(batch: Tensor, *shape: int) -> Tensor:
    """Return uniform values from 0 to 1 of `shape` for each row of `batch`, on its device."""
    return torch.rand(len(batch), *shape, device=batch.device)


def sample_normal(batch: Tensor, *shape: int) -> Tensor:
    """Return standard normal values of `shape` for each row of `batch`, on its device."""
    return torch.randn(len(batch), *shape, device=batch.device)


def sample_times(batch: Tensor, config: AugmentationConfig) -> Tensor:
    """Return `TIMESTEP_COUNT` increasing times from 0 to 1 for each row of `batch`, randomly trimmed and warped.

    A deep trim, whose probability is in `config`, keeps only the middle of a sign, as corpus spans do.
    """
    is_deep_trim = sample_uniform(batch, 1) < config.deep_trim_probability
    max_trim = torch.where(is_deep_trim, MAX_DEEP_TRIM_FRACTION, config.max_trim_fraction)
    start_trim, end_trim = (sample_uniform(batch, 2) * max_trim).split(1, dim=1)
    even_times = (torch.arange(TIMESTEP_COUNT, device=batch.device) + 0.5) / TIMESTEP_COUNT
    warped_times = even_times + 0.08 * sample_normal(batch, 1).clamp(-2, 2) * torch.sin(torch.pi * even_times)
    warped_times = warped_times + 0.03 * sample_normal(batch, 1).clamp(-2, 2) * torch.sin(2 * torch.pi * even_times)
    times: Tensor = start_trim + (1 - start_trim - end_trim) * warped_times
    return times


def gather_frames(clips: Tensor, lengths: Tensor, times: Tensor) -> Tensor:
    """Return the frames of the padded `clips` at `times`, which are fractions of their unpadded `lengths`."""
    frame_indices = (times.clamp(0, 0.999) * lengths[:, None]).long()
    return clips[torch.arange(len(clips), device=clips.device)[:, None], frame_indices]


def augment_points(points: Tensor, nose: Tensor, config: AugmentationConfig) -> tuple[Tensor, Tensor]:
    """Return `points` and `nose` with the signer's build, the viewpoint and the adjacent signs varied by `config`."""
    points = _add_idle_hand(_blend_with_adjacent_signs(points, config), config)

    # Vary the shape, size and orientation of each hand around its center.
    centers = points.mean(-2, keepdim=True)
    offsets = _perturb_fingers(points - centers, config)
    offsets = offsets * torch.exp(config.scale_std * sample_normal(points, 1, 1, 1, 1))
    rotation_noise = 0.7 * sample_normal(points, 1, 1, 3) + 0.7 * sample_normal(points, 1, 2, 3)
    offsets = offsets @ build_rotation_matrices(config.rotation_std * rotation_noise)

    # Vary the amplitude of the movement.
    mean_centers = centers.nanmean(1, keepdim=True)
    amplitudes = torch.exp(2 * config.scale_std * sample_normal(points, 1, 1, 1, 1) - config.scale_std / 2)
    centers = mean_centers + (centers - mean_centers) * amplitudes

    # Apply an affine transform in the image plane.
    identity = torch.eye(2, device=points.device)
    transform_noise = 0.7 * sample_normal(points, 1, 1) * identity + 0.5 * sample_normal(points, 2, 2)
    transform = identity + config.scale_std * transform_noise
    hand_shift = config.translation_std * (sample_normal(points, 1, 1, 1, 2) + 0.3 * sample_normal(points, 1, 2, 1, 2))
    body_shift = config.translation_std * sample_normal(points, 2)
    xy = (centers + offsets)[..., :2] @ transform[:, None, None] + 0.7 * hand_shift + body_shift[:, None, None, None]
    depth = (offsets[..., 2:] - offsets[..., :1, 2:]) * torch.exp(0.2 * sample_normal(points, 1, 1, 1, 1))
    return torch.cat([xy, depth], -1), (nose[:, None] @ transform)[:, 0] + body_shift


def add_tracking_noise(points: Tensor, config: AugmentationConfig) -> Tensor:
    """Return `points` with jitter, swapped hands and missing hands, at the rates in `config`."""
    landmark_jitter = sample_normal(points, TIMESTEP_COUNT, 2, HAND_LANDMARK_COUNT, 3)
    hand_jitter = 2 * sample_normal(points, TIMESTEP_COUNT, 2, 1, 3) * (sample_uniform(points, 1, 1, 1, 1) < 0.5)
    points = points + config.jitter_std * 2 * sample_uniform(points, 1, 1, 1, 1) * (landmark_jitter + hand_jitter)
    is_swapped = sample_uniform(points, TIMESTEP_COUNT, 1, 1, 1) < config.tracking_error_rate / 10
    points = torch.where(is_swapped, points.flip(2), points)
    timestep_draws = sample_uniform(points, TIMESTEP_COUNT, 2, 1, 1)
    missing_rates = 2 * config.tracking_error_rate * sample_uniform(points, 1, 2, 1, 1) ** 3
    return torch.where(timestep_draws < missing_rates, torch.nan, points)


def augment_images(images: Tensor, times: Tensor) -> Tensor:
    """Return the hand `images` (batch, timesteps, 2, height, width) at `times`, with a random warp and gamma."""
    frames = gather_frames(images, times.new_full([len(times)], TIMESTEP_COUNT), times).float()
    transform = torch.eye(2, 3, device=images.device) + 0.06 * sample_normal(images, 2, 3)
    grid = functional.affine_grid(transform, list(frames.flatten(1, 2).shape), align_corners=False)
    warped = functional.grid_sample(frames.flatten(1, 2), grid, align_corners=False).float()
    gamma = torch.exp(0.25 * sample_normal(images, 1, 1, 1))
    augmented: Tensor = 255 * (warped / 255) ** gamma
    return augmented.reshape(frames.shape)


def build_rotation_matrices(rotation_vectors: Tensor) -> Tensor:
    """Convert axis-angle vectors of shape (..., 3) to matrices, by Rodrigues' formula."""
    angle = rotation_vectors.norm(dim=-1)[..., None, None] + 1e-6
    identity = torch.eye(3, device=rotation_vectors.device).expand(*rotation_vectors.shape, 3)
    skew = torch.linalg.cross(rotation_vectors[..., None, :].expand_as(identity), identity) / angle
    matrices: Tensor = identity + angle.sin() * skew + (1 - angle.cos()) * skew @ skew
    return matrices


def _perturb_fingers(points: Tensor, config: AugmentationConfig) -> Tensor:
    """Randomly rotate and scale each finger around its base."""
    wrist = points[..., :1, :]
    fingers = points[..., 1:, :].unflatten(-2, (FINGER_COUNT, BONES_PER_FINGER))
    bases = fingers[..., :1, :]
    rotations = build_rotation_matrices(config.finger_std * sample_normal(points, 1, 2, FINGER_COUNT, 3))
    scales = torch.exp(0.7 * config.finger_std * sample_normal(points, 1, 1, FINGER_COUNT, 1, 1))
    fingers = bases + ((fingers - bases) @ rotations) * scales
    return torch.cat([wrist, fingers.flatten(-3, -2)], -2)


def _blend_with_adjacent_signs(points: Tensor, config: AugmentationConfig) -> Tensor:
    """Imitate coarticulation: blend each clip's start with another clip's end, and its end with a third's start."""
    times = torch.linspace(0, 1, TIMESTEP_COUNT, device=points.device)[:, None, None, None]
    for batch_shift, timestep, distance_to_boundary in ((1, TIMESTEP_COUNT - 4, times), (3, 3, 1 - times)):
        adjacent_pose = points.roll(batch_shift, 0)[:, timestep : timestep + 1]
        blend_duration = 0.1 + 0.3 * sample_uniform(points, 1, 1, 1, 1)
        weight = (1 - distance_to_boundary / blend_duration).relu() * sample_uniform(points, 1, 1, 1, 1)
        weight = weight * (sample_uniform(points, 1, 1, 1, 1) < config.blend_probability)
        points = torch.where(adjacent_pose.isnan(), points, points + weight * (adjacent_pose - points))
    return points


def _add_idle_hand(points: Tensor, config: AugmentationConfig) -> Tensor:
    """Replace some missing hands by a low and nearly static hand from another clip.

    In conversation the non-dominant hand seldom leaves the frame: it rests, or holds the previous sign.
    """
    static_pose = points[:, 2:3]
    movement = (points - static_pose).roll(2, 0).nan_to_num()
    idle_points = static_pose.roll(2, 0) + 0.15 * sample_uniform(points, 1, 1, 1, 1) * movement
    y_shift = 0.55 + 0.7 * sample_uniform(points, 1, 1, 1, 1) - idle_points[..., 1:2].mean(-2, keepdim=True)
    idle_points = idle_points + functional.pad(y_shift, (1, 1))
    is_unused = points[..., :1, :1].isnan().float().mean(1, keepdim=True) > MIN_IDLE_HAND_MISSING_FRACTION
    is_selected = sample_uniform(points, 1, 1, 1, 1) < 2 * config.idle_hand_probability
    return torch.where(is_unused & is_selected, idle_points, points)
