"""Trains one of the thesis's networks from scratch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elan_isl.errors import ModelError
from elan_isl.options import Device, Experiment, Preset, Progress
from elan_isl.tasks.gloss_recognition.embedder import build_network_inputs
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tracking.sample_format import HAND_IMAGE_PX, Samples
from elan_isl.training.augmentation import CORPUS_AUGMENTATION
from elan_isl.training.holdout import MIN_TRAINING_EXAMPLES, mark_fitted_signs, split_holdout
from elan_isl.training.onnx_io import trace_network
from elan_isl.training.thesis_network import MultiStreamNetwork
from elan_isl.training.training_loop import (
    GradientAccumulator,
    SampleSet,
    choose_torch_device,
    compute_learning_rate_factor,
    supports_bfloat16,
    use_fixed_seed,
)

EPOCHS = 30
BATCH_SIZE = 32
MAX_STEP_COUNT = 6000
STANDARDIZATION_SAMPLE_COUNT = 256

# The thesis uses ten variants of a span: the original, four rotations, and five with salt-and-pepper noise.
# Each is (rotation in degrees, fraction of noisy pixels).
THESIS_AUGMENTATIONS = [(0, 0), (-10, 0), (-5, 0), (5, 0), (10, 0), *5 * [(0, 0.05)]]


@dataclass(frozen=True)
class TrainingPreset:
    """The hyperparameters that a `Preset` selects."""

    create_optimizer: Callable[..., torch.optim.Optimizer]
    use_cosine_schedule: bool
    dropout: float
    augment_samples: Callable[[Samples, np.random.Generator], Samples]


def _apply_thesis_augmentation(samples: Samples, rng: np.random.Generator) -> Samples:
    augmented = samples.copy()
    center_px = (HAND_IMAGE_PX - 1) / 2
    variants = rng.choice(THESIS_AUGMENTATIONS, len(samples))
    for sample, (degrees, noise_fraction) in zip(augmented, variants, strict=True):
        rotation = cv2.getRotationMatrix2D((center_px, center_px), degrees, 1)
        sample["points"][..., :2] = sample["points"][..., :2] @ rotation[:, :2].T
        images = sample["pictures"].reshape(-1, HAND_IMAGE_PX, HAND_IMAGE_PX)
        images[:] = [cv2.warpAffine(image, rotation, image.shape) for image in images]
        noise_mask = rng.random(images.shape, np.float32) < noise_fraction
        images[noise_mask] = 255 * rng.integers(2, size=noise_mask.sum())
    return augmented


def _apply_corpus_augmentation(samples: Samples, rng: np.random.Generator) -> Samples:
    """Augment `samples` as fine-tuning does. That draws from torch's generator, so `rng` is unused."""
    rows = torch.arange(len(samples))
    batch = SampleSet(samples, labels=rows).sample_batch(rows, CORPUS_AUGMENTATION, image_timesteps=slice(None))
    assert batch.images is not None
    augmented = samples.copy()
    augmented["points"] = batch.points
    augmented["nose"] = batch.nose
    augmented["pictures"] = batch.images
    return augmented


TRAINING_PRESETS: dict[str, TrainingPreset] = {
    Preset.USUAL: TrainingPreset(
        create_optimizer=partial(torch.optim.AdamW, lr=3e-3, weight_decay=0.05),
        use_cosine_schedule=True,
        dropout=0.3,
        augment_samples=_apply_corpus_augmentation,
    ),
    Preset.THESIS: TrainingPreset(
        create_optimizer=partial(torch.optim.SGD, lr=0.01, momentum=0.9),
        use_cosine_schedule=False,
        dropout=0.7,
        augment_samples=_apply_thesis_augmentation,
    ),
}


class ThesisModel:
    """A thesis network, which the constructor trains. Some examples are held out, so that it can be calibrated.

    Args:
        experiment: The architecture and the preset.
        examples: The labeled spans, with their samples. The attribute `examples` holds them with the new embeddings.
        device: The requested training device.
        progress: Called after each training step.
        stage: The stage name that is passed to `progress`.

    Raises:
        ModelError: There are too few examples or glosses.
    """

    def __init__(
        self, experiment: Experiment, examples: Examples, device: Device, progress: Progress, stage: str = "Training"
    ) -> None:
        self._experiment = experiment
        self.device = choose_torch_device(device)
        examples = replace(examples, signs=[replace(sign, fitted=False) for sign in examples.signs])
        _, train_mask = split_holdout(examples)
        training_examples = examples.select_rows(train_mask)
        if len(examples) < MIN_TRAINING_EXAMPLES or training_examples.gloss_count < 2:
            raise ModelError(
                f"a network cannot be trained on {len(examples)} examples of {examples.gloss_count} glosses.\n"
                f"  It needs at least {MIN_TRAINING_EXAMPLES} examples, of two glosses or more."
            )
        with use_fixed_seed(self.device):
            self.network = self._train_network(training_examples, partial(progress, stage))
        self.examples = self.embed_examples(replace(examples, signs=mark_fitted_signs(examples.signs, train_mask)))

    @torch.no_grad()
    def embed_examples(self, spans: Examples) -> Examples:
        """Return `spans` with this network's embeddings, rounded to float16 as a model file stores them."""
        assert spans.samples is not None
        batches = np.array_split(spans.samples, math.ceil(len(spans) / BATCH_SIZE))
        embeddings = torch.cat([self.network(*self.build_inputs(batch)) for batch in batches])
        return replace(spans, embeddings=embeddings.half().float().cpu().numpy())

    def export_graph(self) -> bytes:
        """Return the network as a serialized ONNX graph."""
        return bytes(trace_network(self.network, self._experiment.input_names).SerializeToString())

    def build_inputs(self, samples: Samples) -> list[Tensor]:
        """Return the input of each stream for `samples`, on the network's device."""
        arrays = build_network_inputs(samples, self._experiment.input_names)
        return [torch.from_numpy(array).to(self.device.value) for array in arrays]

    def _train_network(self, examples: Examples, report_step: Callable[[int, int], None]) -> MultiStreamNetwork:
        samples = examples.samples
        assert samples is not None
        preset = TRAINING_PRESETS[self._experiment.preset]
        rng = np.random.default_rng(0)
        labels = np.unique([sign.gloss for sign in examples.signs], return_inverse=True)[1]
        standardization_samples = samples[rng.permutation(len(samples))[:STANDARDIZATION_SAMPLE_COUNT]]
        standardization_inputs = [tensor.cpu() for tensor in self.build_inputs(standardization_samples)]
        network = MultiStreamNetwork(
            standardization_inputs, self._experiment.fusion, preset.dropout, examples.gloss_count
        )
        network.to(self.device.value, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        optimizer = preset.create_optimizer(network.parameters())
        accumulator = GradientAccumulator(optimizer)
        step_count = min(MAX_STEP_COUNT, math.ceil(EPOCHS * len(samples) / BATCH_SIZE))

        def compute_loss(batch_samples: Samples, batch_labels: Tensor, rows: slice) -> Tensor:
            with torch.autocast(self.device.value, torch.bfloat16, supports_bfloat16(self.device)):
                outputs = network.compute_logits(*self.build_inputs(batch_samples[rows]))
                return torch.stack([functional.cross_entropy(logits, batch_labels[rows]) for logits in outputs]).sum()

        for step in range(1, step_count + 1):
            if preset.use_cosine_schedule:
                factor = compute_learning_rate_factor(step / step_count)
                optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * factor
            rows = rng.integers(len(samples), size=BATCH_SIZE)
            batch_labels = torch.from_numpy(labels[rows]).to(self.device.value)
            batch_samples = preset.augment_samples(samples[rows], rng)
            accumulator.compute_gradients(partial(compute_loss, batch_samples, batch_labels), BATCH_SIZE)
            optimizer.step()
            report_step(step, step_count)
        return network.eval()
