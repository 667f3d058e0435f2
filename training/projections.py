"""Solve the output layers of the posture and image streams in closed form.

Each layer is a PCA followed by regularized whitening of the differences between two spans of one gloss.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from elan_isl.tracking.sample_format import EMBEDDING_SIZE
from elan_isl.training.sign_network import HAND_ENCODER_WIDTH, PostureStream, SignNetwork
from training.clip_sampler import PairSampler, SamplingConfig, SpanBatch

SAMPLING = SamplingConfig(
    source_weights=(1,), transition_probability=0.8, whole_clip_probability=0.25, image_augmentation_strength=0.5
)
POSTURE_PAIR_COUNT = 6400
IMAGE_PAIR_COUNT = 2240
BATCH_PAIR_COUNT = 32
SHRINKAGE = 0.3
WEIGHT_RMS = 0.03  # the output is normalized, so this only sets the relative size of a fine-tuning step


def collect_features(
    sampler: PairSampler, pair_count: int, extract: Callable[[SpanBatch], Tensor], stream: str
) -> Tensor:
    """Return `extract` of `pair_count` pairs from `sampler` for `stream`, with shape (2, pair_count, ...)."""
    batches = (
        sampler.sample_batch(BATCH_PAIR_COUNT, stream == "pictures") for _ in range(pair_count // BATCH_PAIR_COUNT)
    )
    return torch.cat([extract(spans).unflatten(0, (2, -1)) for spans in batches], 1)


def solve_projection(pairs: Tensor, output_size: int) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a layer fitted to `pairs`. A random rotation equalizes its output variances."""
    features = pairs.flatten(0, 1)
    mean = features.mean(0)
    components = torch.svd_lowrank(features - mean, output_size + 20, 3)[2][:, :output_size]
    variances, directions = torch.linalg.eigh(((pairs[0] - pairs[1]) @ components).T.cov())
    rotation = torch.linalg.qr(torch.randn_like(directions)).Q
    projection = (components @ directions / (variances + SHRINKAGE * variances.mean()).sqrt()) @ rotation
    projection *= WEIGHT_RMS / projection.square().mean().sqrt()
    return projection.T, -mean @ projection


@torch.no_grad()
def fit_posture(network: SignNetwork, sampler: PairSampler, pair_count: int = POSTURE_PAIR_COUNT) -> None:
    """Replace the posture stream of `network` by one with a copy of the trajectory stream's hand encoder."""
    posture = PostureStream(HAND_ENCODER_WIDTH).to(network.mirror.device).eval()
    assert posture.hand is not None
    posture.hand.load_state_dict(network.trajectory.hand.state_dict())

    def extract_summaries(spans: SpanBatch) -> Tensor:
        return torch.stack(posture.summarize_hands(*network.build_stream_inputs("posture", *spans)), 1)

    pairs = collect_features(sampler, pair_count, extract_summaries, "posture")
    for index, layer in enumerate((posture.strong, posture.weak)):
        weight, bias = solve_projection(pairs[:, :, index], layer.out_features)
        layer.load_state_dict({"weight": weight, "bias": bias})
    network.posture = posture


@torch.no_grad()
def fit_image_head(network: SignNetwork, sampler: PairSampler, pair_count: int = IMAGE_PAIR_COUNT) -> None:
    """Fit the image head of `network`. It averages both hand orders, so it is linear in the sum of their features."""
    _, layer, norm = network.pictures.head
    assert isinstance(layer, nn.Linear) and isinstance(norm, nn.BatchNorm1d)
    head_inputs: list[Tensor] = []

    def extract_maps(spans: SpanBatch) -> Tensor:
        network.embed_stream("pictures", *spans)
        return head_inputs.pop()[::2].float().view(len(spans.points), 2, -1).sum(1)

    with layer.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0])):
        pairs = collect_features(sampler, pair_count, extract_maps, "pictures")
    weight, bias = solve_projection(pairs, EMBEDDING_SIZE)
    layer.load_state_dict({"weight": weight.repeat(1, 2), "bias": bias})
    assert norm.running_mean is not None and norm.running_var is not None
    norm.running_mean.zero_()
    norm.running_var.fill_((pairs @ weight.T + bias).var())
