"""Sample spans that resemble continuous signing from dictionary clips, without host synchronization."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elan_isl.tracking.sample_format import HAND_IMAGE_PX, TIMESTEP_COUNT
from elan_isl.training.augmentation import (
    AugmentationConfig,
    add_tracking_noise,
    augment_points,
    build_rotation_matrices,
    sample_normal,
    sample_uniform,
)
from training.clip_archive import Arrays

MISSING_HAND_Y = 1.5  # shoulder widths below the shoulders
STROKE_TOLERANCE = 0.12  # shoulder widths below the median height of the higher hand
POINT_AUGMENTATION = AugmentationConfig(blend_probability=0)  # The sampler adds its own transitions.


@dataclass(frozen=True)
class SamplingConfig:
    """How clips are drawn, trimmed and augmented."""

    source_weights: tuple[int, ...]
    """The integer sampling weight of a clip from each archive."""
    whole_clip_probability: float = 0.3
    min_stroke_fraction: float = 0.3
    transition_probability: float = 0.5
    max_transition_fraction: float = 0.4
    same_clip_probability: float = 0.0
    synthetic_pair_count: int = 0
    min_depth_scale: float = 0.5
    """The tracker underestimates depth in low-resolution video."""
    drift_std: float = 0.0
    """The standard deviation of a linear displacement over the span, in shoulder widths."""
    raised_idle_probability: float = 0.0
    image_augmentation_strength: float = 1.0


class SpanBatch(NamedTuple):
    """The inputs of the sign network."""

    points: Tensor
    nose: Tensor
    images: Tensor | None


class ClipDataset:
    """The frames of all clips as flat tensors. Clips are mirrored so that the higher hand is the right hand."""

    def __init__(self, archives: Sequence[Arrays], device: torch.device) -> None:
        arrays = {name: np.concatenate([archive[name] for archive in archives]) for name in archives[0]}
        self.sources = np.repeat(np.arange(len(archives)), [len(archive["gloss"]) for archive in archives])
        frame_counts = arrays["frame_count"]
        offsets = np.cumsum(frame_counts) - frame_counts
        hand_y = np.nan_to_num(arrays["points"][..., 1].mean(-1), nan=MISSING_HAND_Y)
        is_left = np.diff(np.add.reduceat(hand_y, offsets))[:, 0] > 0
        mirrored = np.repeat(is_left, frame_counts)
        arrays["points"][mirrored] = arrays["points"][mirrored, ::-1] * np.array([-1, 1, 1], np.float32)
        arrays["pictures"][mirrored] = arrays["pictures"][mirrored, ::-1, :, ::-1]
        arrays["nose"][is_left, 0] *= -1
        strokes = np.array([find_stroke(clip) for clip in np.split(hand_y.min(1), offsets[1:])], np.float32)
        labels = np.unique(arrays["gloss"], return_inverse=True)[1]
        self.label_count = int(labels.max()) + 1
        columns = (arrays["points"], arrays["pictures"], arrays["nose"].astype(np.float32), strokes, labels)
        self.points, self.images, self.nose, self.strokes, self.labels = (torch.tensor(c).to(device) for c in columns)
        self.offsets, self.frame_counts = (torch.tensor(c).to(device) for c in (offsets, frame_counts))

    def read_spans(self, indices: Tensor, times: Tensor, with_images: bool) -> SpanBatch:
        """Interpolate the points at `times`, which are (N, timesteps) fractions of each clip's duration."""
        frame_counts, offsets = self.frame_counts[indices, None], self.offsets[indices, None]
        positions = torch.minimum((times * frame_counts - 0.5).clamp(min=0), frame_counts - 1)
        lower, upper, nearest = (offsets + p.long() for p in (positions, positions.ceil(), positions.round()))
        points = torch.lerp(self.points[lower], self.points[upper], positions.frac()[..., None, None, None])
        points = torch.where(points.isnan(), self.points[nearest], points)
        return SpanBatch(points, self.nose[indices], self.images[nearest[:, 1::2]].float() if with_images else None)


def find_stroke(hand_y: np.ndarray) -> tuple[float, float]:
    """Return the start and end, as fractions of the clip, of the part between raising and lowering the hand."""
    raised = np.flatnonzero(hand_y <= np.median(hand_y) + STROKE_TOLERANCE)
    return raised[0] / len(hand_y), (raised[-1] + 1) / len(hand_y)


class PairSampler:
    """A batch has two halves. Row `i` of each half shows the same gloss."""

    def __init__(self, clips: ClipDataset, sampling: SamplingConfig) -> None:
        self.clips, self.sampling = clips, sampling
        weights = np.array(sampling.source_weights)[clips.sources]
        table = torch.from_numpy(np.repeat(np.arange(len(weights)), weights)).to(clips.labels.device)
        self._table = table[clips.labels[table].argsort(stable=True)]
        self._label_sizes = clips.labels[table].bincount(minlength=clips.label_count)
        self._label_offsets = self._label_sizes.cumsum(0) - self._label_sizes

    def sample_batch(self, pair_count: int, with_images: bool) -> SpanBatch:
        """Return `pair_count` real pairs, followed in each half by the synthetic pairs."""
        first = self._sample_indices(pair_count)
        labels = self.clips.labels[first]
        ranks = torch.randint(2**30, [pair_count], device=first.device) % self._label_sizes[labels]
        second = self._table[self._label_offsets[labels] + ranks]
        second = torch.where(sample_uniform(first) < self.sampling.same_clip_probability, first, second)
        points, nose, images = self._sample_spans(torch.cat([first, second]), with_images)
        if count := self.sampling.synthetic_pair_count:
            points, nose = points.unflatten(0, (2, -1)), nose.unflatten(0, (2, -1))
            points = torch.cat([points, synthesize_pairs(points[:, :count])], 1).flatten(0, 1)
            nose = torch.cat([nose, nose[:, :count]], 1).flatten(0, 1)
        if self.sampling.raised_idle_probability:
            points = raise_idle_hand(points, self.sampling.raised_idle_probability)
        points, nose = augment_points(points, nose, POINT_AUGMENTATION)
        times = torch.linspace(-0.5, 0.5, TIMESTEP_COUNT, device=points.device)[:, None, None, None]
        displacement = (
            self.sampling.drift_std
            * times
            * (sample_normal(points, 1, 1, 1, 2) + 0.5 * sample_normal(points, 1, 2, 1, 2))
        )
        depth_scale = torch.exp(math.log(self.sampling.min_depth_scale) * sample_uniform(points, 1, 1, 1, 1))
        points = torch.cat([points[..., :2] + displacement, points[..., 2:] * depth_scale], -1)
        points = add_tracking_noise(points, POINT_AUGMENTATION)
        if images is not None:
            images = augment_hand_images(images, self.sampling.image_augmentation_strength)
            images = images * ~points[:, 1::2, :, :1, :1].isnan()
        return SpanBatch(points, nose, images)

    def _sample_indices(self, count: int) -> Tensor:
        return self._table[torch.randint(len(self._table), [count], device=self._table.device)]

    def _sample_spans(self, indices: Tensor, with_images: bool) -> SpanBatch:
        sampling = self.sampling
        is_whole = sample_uniform(indices, 1) < sampling.whole_clip_probability
        stroke_start, stroke_end = self.clips.strokes[indices].split(1, 1)
        length = (stroke_end - stroke_start) * torch.exp(
            math.log(sampling.min_stroke_fraction) * sample_uniform(indices, 1)
        )
        start = stroke_start + (stroke_end - stroke_start - length) * sample_uniform(indices, 1)
        start = torch.where(is_whole, 0.15 * sample_uniform(indices, 1), start)
        length = torch.where(is_whole, 1 - start - 0.15 * sample_uniform(indices, 1), length)

        # A span shorter than TIMESTEP_COUNT frames repeats frames.
        frame_count = torch.where(
            is_whole, TIMESTEP_COUNT, (4 + 16 * sample_uniform(indices, 1)).floor().clamp(max=TIMESTEP_COUNT)
        )
        timesteps = (torch.arange(TIMESTEP_COUNT, device=indices.device) + 0.5) / TIMESTEP_COUNT
        timesteps = ((timesteps * frame_count).floor() + 0.5) / frame_count
        has_transition = (sample_uniform(indices, 2) < sampling.transition_probability) & ~is_whole
        lead_in, lead_out = (
            has_transition * sample_uniform(indices, 2) * sampling.max_transition_fraction + 1e-4
        ).split(1, 1)
        lead_out = 0.6 * lead_out
        times = ((timesteps - 0.7 * lead_in) / (1 - 0.7 * (lead_in + lead_out))).clamp(0, 1)
        times = times + 0.08 * sample_normal(indices, 1).clamp(-2, 2) * torch.sin(torch.pi * times)
        times = times + 0.03 * sample_normal(indices, 1).clamp(-2, 2) * torch.sin(2 * torch.pi * times)
        points, nose, images = self.clips.read_spans(indices, start + length * times, with_images)

        for distance, stroke_edge in ((timesteps / lead_in, 1), ((1 - timesteps) / lead_out, 0)):
            neighbours = self._sample_indices(len(indices))
            time = 0.6 * self.clips.strokes[neighbours, stroke_edge, None] + 0.2
            other = self.clips.read_spans(neighbours, time.expand(-1, 2), with_images)
            weight = ((1 - distance).relu() * (0.4 + 0.6 * sample_uniform(indices, 1)))[..., None, None, None]
            target = other.points[:, :1]
            points = torch.where(target.isnan(), points, points + weight * (target - points))
            if images is not None and other.images is not None:
                images = torch.lerp(images, other.images, weight[:, 1::2] * ~target[..., :1, :1].isnan())
        return SpanBatch(points, nose, images)


def synthesize_pairs(points: Tensor) -> Tensor:
    """Change one sign parameter equally in both halves of `points`, of shape (2, N, timesteps, 2, 21, 3)."""
    batch = points[0]
    center = points.mean(-2, keepdim=True)
    shape = points - center
    choice = sample_uniform(batch, 1, 1, 1, 1)
    other_shape = shape.roll(1, 1)
    shape = torch.where((choice < 0.55) & ~other_shape.isnan(), other_shape, shape)
    rotation = build_rotation_matrices(
        (0.9 + 0.7 * sample_uniform(batch, 1, 1, 1)) * functional.normalize(sample_normal(batch, 1, 1, 3), dim=-1)
    )
    shape = torch.where((choice >= 0.55) & (choice < 0.75), shape @ rotation, shape)
    shift = functional.pad(0.45 * functional.normalize(sample_normal(batch, 1, 1, 1, 2), dim=-1), (0, 1))
    points = center + shape + shift * ((choice >= 0.75) & (choice < 0.9))
    return torch.where(choice >= 0.9, points.flip(2), points)


def raise_idle_hand(points: Tensor, probability: float) -> Tensor:
    """Replace an absent or resting left hand by the mirrored right hand of another span, slowed and at chest height."""
    other = points[:, :, 1].roll(5, 0)
    other = torch.cat([-other[..., :1], other[..., 1:]], -1)
    mean = other.nanmean(1, keepdim=True)
    other = mean + 0.5 * sample_uniform(points, 1, 1, 1) * (other - mean).nan_to_num()
    position = torch.cat([0.25 + 0.2 * sample_normal(points, 1, 1, 1), 0.2 + 0.8 * sample_uniform(points, 1, 1, 1)], -1)
    other = other + functional.pad(position - mean[..., :2].mean(-2, keepdim=True), (0, 1))
    is_idle = points[:, :, 0, :, 1].nan_to_num(MISSING_HAND_Y).mean((1, 2)) > 1
    is_replaced = (is_idle & (sample_uniform(points) < probability))[:, None, None, None]
    return torch.stack([torch.where(is_replaced, other, points[:, :, 0]), points[:, :, 1]], 2)


def augment_hand_images(images: Tensor, strength: float) -> Tensor:
    """Apply a random affine map, blur, gamma, contrast and noise to (N, timesteps, 2, px, px) crops."""
    shape, crops = images.shape, images.flatten(1, 2) / 255
    angle = 0.2 * strength * sample_normal(crops)
    zero = torch.zeros_like(angle)
    transform = torch.stack([angle.cos(), -angle.sin(), zero, angle.sin(), angle.cos(), zero], 1).reshape(-1, 2, 3)
    transform = transform + 0.05 * strength * sample_normal(crops, 2, 3)
    axis = (torch.arange(HAND_IMAGE_PX, device=crops.device) + 0.5) * 2 / HAND_IMAGE_PX - 1
    grid = transform[:, None, None, :, 0] * axis[:, None] + transform[:, None, None, :, 1] * axis[:, None, None]
    crops = functional.grid_sample(crops, grid + transform[:, None, None, :, 2], align_corners=False)
    mask = (crops * 12).clamp(max=1)
    crops = torch.lerp(crops, functional.avg_pool2d(crops, 3, 1, 1), sample_uniform(crops, 1, 1, 1) * min(strength, 1))
    crops = crops.clamp(min=0) ** torch.exp(0.35 * strength * sample_normal(crops, 1, 1, 1))
    crops = torch.lerp(crops, 0.5 * mask, strength * (0.7 * sample_uniform(crops, 1, 1, 1) - 0.25))
    shading = functional.interpolate(sample_normal(crops, 1, 4, 4), HAND_IMAGE_PX, mode="bilinear")
    crops = crops * (1 + 0.15 * strength * shading) + 0.015 * strength * torch.randn_like(crops)
    return (255 * crops.clamp(0, 1) * mask).reshape(shape)
