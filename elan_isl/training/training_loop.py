"""The sign network's training loop, for pretraining and fine-tuning, and the utilities that all training shares."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elan_isl.compute.gpu_batching import reduce_batch_size
from elan_isl.errors import SetupError
from elan_isl.options import Device
from elan_isl.tracking.sample_format import IMAGE_TIMESTEPS, SAMPLE_FIELDS, TIMESTEP_COUNT, Samples
from elan_isl.training.augmentation import (
    AugmentationConfig,
    add_tracking_noise,
    augment_images,
    augment_points,
    gather_frames,
    sample_times,
)
from elan_isl.training.sign_network import SignNetwork

logger = logging.getLogger(__name__)

SOFTMAX_MARGIN = 0.1
LABEL_SMOOTHING = 0.1
MAX_GRADIENT_NORM = 2
DEFAULT_WARMUP_FRACTION = 0.05


class Batch(NamedTuple):
    """The sign network's inputs, with the index of each span's gloss."""

    points: Tensor
    nose: Tensor
    images: Tensor | None
    labels: Tensor


@dataclass(frozen=True)
class Schedule:
    """The hyperparameters of `train_stream`."""

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    logit_scale: float = 16


class SampleSet:
    """A source of augmented batches, which holds `samples` on the device of their `labels`."""

    def __init__(self, samples: Samples, labels: Tensor) -> None:
        self.labels = labels
        self.points, self.nose, self.images = (
            torch.from_numpy(np.array(samples[field])).to(labels.device) for field in SAMPLE_FIELDS
        )

    def sample_batch(self, rows: Tensor, config: AugmentationConfig, image_timesteps: slice = IMAGE_TIMESTEPS) -> Batch:
        """Return the samples at `rows`, augmented by `config`, with hand images only at `image_timesteps`."""
        times = sample_times(rows, config)
        points = gather_frames(self.points[rows], torch.full_like(rows, TIMESTEP_COUNT), times).float()
        points, nose = augment_points(points, self.nose[rows].float(), config)
        points = add_tracking_noise(points, config)
        images = augment_images(self.images[rows], times[:, image_timesteps])
        return Batch(points, nose, images, self.labels[rows])


class GradientAccumulator:
    """Computes a batch's gradients for `optimizer`, in micro-batches after the GPU has run out of memory."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        self._max_micro_batch_size: int | None = None

    def compute_gradients(self, compute_loss: Callable[[slice], Tensor], batch_size: int) -> Tensor:
        """Set the gradients, and return the loss. `compute_loss` gives the mean over a slice of `batch_size` rows."""
        while True:
            micro_batch_size = self._max_micro_batch_size or batch_size
            losses = []
            self._optimizer.zero_grad()
            try:
                for start in range(0, batch_size, micro_batch_size):
                    batch_fraction = min(micro_batch_size, batch_size - start) / batch_size
                    loss = compute_loss(slice(start, start + micro_batch_size)) * batch_fraction
                    loss.backward()
                    losses.append(loss.detach())
                return torch.stack(losses).sum()
            except torch.OutOfMemoryError as error:
                self._max_micro_batch_size = reduce_batch_size(micro_batch_size, error)
                logger.info("The GPU is out of memory. Retrying in micro-batches of %d.", self._max_micro_batch_size)


def choose_torch_device(requested_device: Device) -> Device:
    """Resolve `requested_device` to CUDA or CPU. Raise SetupError if CUDA is requested and is not available."""
    if requested_device is not Device.CPU and torch.cuda.is_available():
        return Device.CUDA
    if requested_device is Device.CUDA:
        raise SetupError(
            "cannot train on the GPU: torch does not detect it.\n  Install torch's CUDA build, or set `device` to auto."
        )
    return Device.CPU


def supports_bfloat16(device: Device) -> bool:
    """Return whether `device` is a GPU with native bfloat16. Older GPUs only emulate it, which is slow."""
    return device is Device.CUDA and torch.cuda.is_bf16_supported(including_emulation=False)


@contextmanager
def use_fixed_seed(device: Device) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device`, and restore the caller's state on exit."""
    with torch.random.fork_rng(devices=[0] if device is Device.CUDA else []):
        torch.manual_seed(0)
        yield


def compute_learning_rate_factor(completed_fraction: float, warmup_fraction: float = DEFAULT_WARMUP_FRACTION) -> float:
    """Return the factor at `completed_fraction` of the steps: linear warmup for `warmup_fraction`, then cosine."""
    warmup_slope = 1 / warmup_fraction
    return min(warmup_slope * completed_fraction, 0.5 + 0.5 * math.cos(math.pi * completed_fraction))


def train_stream(
    network: SignNetwork, stream: str, sample_batch: Callable[[], Batch], class_centers: Tensor, schedule: Schedule
) -> Iterator[Tensor]:
    """Train one stream with an additive-margin softmax loss, and yield the loss after each step.

    Args:
        network: The network, which is updated in place. It is in evaluation mode at each yield.
        stream: One of `EMBEDDING_STREAMS`.
        sample_batch: Returns the next training batch.
        class_centers: The initial center of each gloss, of shape (glosses, EMBEDDING_SIZE). A copy is trained too.
        schedule: The hyperparameters.
    """
    class_centers = class_centers.clone().requires_grad_()
    parameters = [*network.get_submodule(stream).parameters(), class_centers]
    optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.98), weight_decay=schedule.weight_decay, fused=True)
    accumulator = GradientAccumulator(optimizer)

    def compute_loss(batch: Batch, rows: slice) -> Tensor:
        labels = batch.labels[rows]
        images = None if batch.images is None else batch.images[rows]
        embeddings = network.embed_stream(stream, batch.points[rows], batch.nose[rows], images)
        similarities = embeddings @ functional.normalize(class_centers).T
        margins = torch.zeros_like(similarities).scatter_(1, labels[:, None], SOFTMAX_MARGIN)
        logits = schedule.logit_scale * (similarities - margins)
        return functional.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)

    for step in range(1, schedule.steps + 1):
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * compute_learning_rate_factor(step / schedule.steps)
        network.train()
        batch = sample_batch()
        loss = accumulator.compute_gradients(partial(compute_loss, batch), len(batch.labels))
        torch.nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
        optimizer.step()
        network.eval()
        yield loss
