"""Continue training one stream of a network on pairs of spans that resemble continuous signing."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from elan_isl.options import Device
from elan_isl.training.onnx_io import load_network
from elan_isl.training.training_loop import choose_torch_device, compute_learning_rate_factor, supports_bfloat16
from training.clip_archive import read_archive
from training.clip_sampler import ClipDataset, PairSampler, SamplingConfig

CHECKPOINT_INTERVAL = 100  # steps
CONTRASTIVE_SCALE = 10
IMAGE_HEAD_DROPOUT = 0.5
MAX_GRADIENT_NORM = 2


@dataclass(frozen=True)
class RunConfig:
    """The hyperparameters of one training run."""

    stream: str
    step_count: int
    schedule_step_count: int
    """The length of the cosine schedule. A smaller `step_count` stops before the learning rate has decayed."""
    pair_count: int
    learning_rate: float
    sampling: SamplingConfig


SAMPLING = SamplingConfig(
    source_weights=(1, 3),
    transition_probability=0.8,
    same_clip_probability=0.4,
    synthetic_pair_count=32,
    drift_std=0.15,
    raised_idle_probability=0.5,
)
STROKE_SAMPLING = replace(SAMPLING, source_weights=(0, 1), whole_clip_probability=0.15, same_clip_probability=0.6)
CONFIGS = {
    "trajectory-mixed": RunConfig("trajectory", 500, 2400, 48, 1e-3, SAMPLING),
    "trajectory-strokes": RunConfig("trajectory", 300, 300, 48, 1e-3, STROKE_SAMPLING),
    "pictures": RunConfig(
        "pictures", 200, 200, 24, 6e-4, SamplingConfig(source_weights=(0, 1), same_clip_probability=0.3)
    ),
}


def compute_contrastive_loss(embeddings: Tensor) -> Tensor:
    """InfoNCE over unit vectors, in which the positive of a row is the same row of the batch's other half."""
    indices = torch.arange(len(embeddings), device=embeddings.device)
    logits = (CONTRASTIVE_SCALE * embeddings @ embeddings.T).masked_fill(indices[:, None] == indices, -1e4)
    return functional.cross_entropy(logits, indices.roll(len(indices) // 2))


def train_stream(config: RunConfig, initial_path: Path, output_path: Path, archive_paths: list[Path]) -> None:
    """Train one stream, and save its weights at every `CHECKPOINT_INTERVAL`.

    Args:
        config: The stream and its hyperparameters.
        initial_path: The ONNX graph to start from.
        output_path: The checkpoint, which each later one overwrites.
        archive_paths: The clip archives, in the order of `config.sampling.source_weights`.
    """
    torch.manual_seed(0)
    training_device = choose_torch_device(Device.AUTO)
    device = torch.device(training_device.value)
    sampler = PairSampler(ClipDataset(list(map(read_archive, archive_paths)), device), config.sampling)
    network = load_network(initial_path.read_bytes())
    network.pictures.head[0] = nn.Dropout(IMAGE_HEAD_DROPOUT)
    network.pictures.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    network.use_bfloat16 = supports_bfloat16(training_device)
    stream = network.to(device).train().get_submodule(config.stream)
    optimizer = torch.optim.AdamW(stream.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True)
    for step in range(1, config.step_count + 1):
        learning_rate_factor = compute_learning_rate_factor(step / config.schedule_step_count)
        optimizer.param_groups[0]["lr"] = config.learning_rate * learning_rate_factor
        optimizer.zero_grad()
        spans = sampler.sample_batch(config.pair_count, config.stream == "pictures")
        loss = compute_contrastive_loss(network.embed_stream(config.stream, *spans))
        loss.backward()
        nn.utils.clip_grad_norm_(stream.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
        if step % CHECKPOINT_INTERVAL == 0 or step == config.step_count:
            torch.save(stream.state_dict(), output_path)
            print(f"step {step}: loss {loss:.2f}", flush=True)


def main() -> None:
    """Write one stream's checkpoint."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", choices=CONFIGS)
    parser.add_argument("initial_path", type=Path, help="the .onnx graph to start from")
    parser.add_argument("output_path", type=Path, help="the .pt checkpoint to write")
    parser.add_argument("archive_paths", type=Path, nargs=2, help="the archives of the keypoints and of the tracks")
    arguments = parser.parse_args()
    train_stream(CONFIGS[arguments.config], arguments.initial_path, arguments.output_path, arguments.archive_paths)


if __name__ == "__main__":
    main()
