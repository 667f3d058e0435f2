"""The sign network in torch: a trajectory stream, a posture stream, and the thesis's four 3D-CNN image streams.

The embedding is invariant to handedness. The left hand is mirrored to look like a right hand and shares its weights, so
swapping the two hands mirrors the whole sign. Training swaps them at random, and inference averages both orders.

The attribute names of these modules are the tensor names in stored ONNX graphs, so they cannot change.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from elan_isl.keypoints.landmarks import (
    HAND_LANDMARK_COUNT,
    INDEX_TIP,
    MIDDLE_MCP,
    MIDDLE_TIP,
    PINKY_TIP,
    THUMB_TIP,
    WRIST,
)
from elan_isl.tasks.gloss_recognition.skeletons import SKELETON_CONSTANTS, draw_skeletons
from elan_isl.tracking.sample_format import (
    BONES,
    EMBEDDING_SIZE,
    EMBEDDING_STREAMS,
    HAND_IMAGE_PX,
    IMAGE_TIMESTEPS,
    TIMESTEP_COUNT,
)

KEY_LANDMARKS = (WRIST, THUMB_TIP, INDEX_TIP, MIDDLE_TIP, PINKY_TIP, MIDDLE_MCP)
HAND_CENTER_INDEX = KEY_LANDMARKS.index(MIDDLE_MCP)
# These are indices into `BONES` of two bones that start at the wrist and span the palm.
INDEX_METACARPAL = 4
PINKY_METACARPAL = 16

HAND_ENCODER_WIDTH = 192
ATTENTION_HEAD_COUNT = 4
CONV_CHANNEL_COUNTS = (16, 48, 96)


class SkeletonRenderer(nn.Module):
    """Draws skeleton images inside the network, so that training and inference cannot draw them differently."""

    def __init__(self) -> None:
        super().__init__()
        for name, value in SKELETON_CONSTANTS.items():
            self.register_buffer(name, torch.tensor(value), persistent=False)

    def forward(self, xy: Tensor) -> Tensor:
        """Return RGB images of the landmarks `xy`, of shape (..., 21, 2)."""
        images: Tensor = draw_skeletons(xy, **dict(self.named_buffers()))
        return images


class HandFeatures(nn.Module):
    """Computes each hand's shape, orientation, position, velocity and relation to the other hand, at each timestep."""

    SIZE = 63 + 60 + 3 + 36 + 12 + 12 + 12 + 2 + 12 + 36 + 1 + 1  # The terms follow the list in `forward`.
    starts: Tensor
    landmarks: Tensor
    flip: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("starts", torch.tensor([start for start, _ in BONES]), persistent=False)
        self.register_buffer("landmarks", torch.tensor(KEY_LANDMARKS), persistent=False)
        self.register_buffer("flip", torch.tensor([-1.0, 1.0]), persistent=False)

    def forward(self, points: Tensor, visibility: Tensor, nose: Tensor) -> Tensor:
        """Return features of shape (batch, 2 hands, timesteps, SIZE). The last feature is `visibility`.

        Args:
            points: Shape (batch, 2, timesteps, 21, 3).
            visibility: Shape (batch, 2, timesteps, 1). It is 1 where the hand was detected, and otherwise 0.
            nose: Shape (batch, 2, 2), mirrored like each hand.
        """
        handshape = points - points.mean(-2, keepdim=True)
        handshape = _normalize_l2(handshape.flatten(-2)).unflatten(-1, (HAND_LANDMARK_COUNT, 3)) * 6
        bones = _normalize_l2(points[..., 1:, :] - points[..., self.starts, :])
        palm_normal = _normalize_l2(
            torch.linalg.cross(bones[..., INDEX_METACARPAL, :], bones[..., PINKY_METACARPAL, :])
        )
        key_points = handshape[..., self.landmarks, :]
        key_distances = _compute_pairwise_distances(key_points, key_points)

        positions = points[..., self.landmarks, :2]
        position_sums = (positions * visibility[..., None]).sum(2, keepdim=True)
        mean_positions = position_sums / (visibility.sum(2, keepdim=True)[..., None] + 1e-3)
        previous_positions = _get_previous_timesteps(positions)
        previous_visibility = _get_previous_timesteps(visibility)
        other_positions = _swap_hands(positions * self.flip)
        other_visibility = _swap_hands(visibility)
        features = [
            handshape.flatten(-2),
            bones.flatten(-2),
            palm_normal,
            key_distances - 1.5,
            2 * positions.flatten(-2),
            3 * (positions - nose[:, :, None, None]).flatten(-2).clamp(-1, 1),
            4 * (positions - mean_positions).flatten(-2),
            3 * (positions[..., HAND_CENTER_INDEX, :] - other_positions[..., HAND_CENTER_INDEX, :]) * other_visibility,
            2 * torch.tanh(5 * (positions - previous_positions)).flatten(-2) * previous_visibility,
            2 * torch.exp(-4 * _compute_pairwise_distances(positions, other_positions)) * other_visibility,
            other_visibility,
            visibility,
        ]
        return torch.cat(features, -1) * visibility


class VariationalDropout(nn.Dropout):
    """Dropout with one mask for all timesteps, because adjacent timesteps would reveal a dropped feature."""

    def forward(self, sequence: Tensor) -> Tensor:
        """Apply dropout to `sequence`, of shape (..., timesteps, features)."""
        return sequence * super().forward(torch.ones_like(sequence[..., :1, :])) if self.training else sequence


class TransformerBlock(nn.Module):
    """A pre-norm transformer block, whose feed-forward layer includes a depthwise convolution over time."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.attend = nn.Linear(width, 3 * width)  # This projects to queries, keys and values.
        self.merge = nn.Linear(width, width)
        self.widen = nn.Linear(width, 2 * width)
        self.narrow = nn.Linear(2 * width, width)
        self.neighbours = nn.Parameter(0.3 * torch.randn(2, 2 * width))  # These weight the previous and next timestep.
        self.dropout = VariationalDropout(dropout)

    def forward(self, sequence: Tensor) -> Tensor:
        """Transform `sequence`, of shape (batch, timesteps, width)."""
        projections = self.attend(self.norms[0](sequence)).unflatten(-1, (3, ATTENTION_HEAD_COUNT, -1))
        query, key, value = projections.permute(2, 0, 3, 1, 4)
        attended = (query @ key.transpose(-1, -2) / key.shape[-1] ** 0.5).softmax(-1) @ value
        sequence = sequence + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        hidden = self.widen(self.norms[1](sequence))
        padded = functional.pad(hidden, (0, 0, 1, 1))
        hidden = hidden + self.neighbours[0] * padded[:, :-2] + self.neighbours[1] * padded[:, 2:]
        output: Tensor = sequence + self.dropout(self.narrow(functional.gelu(hidden)))
        return output


def build_hand_encoder(width: int, dropout: float = 0.1) -> nn.Sequential:
    """Return an MLP from one hand's `HandFeatures` at one timestep to `width` features. `dropout` is a probability."""
    return nn.Sequential(
        nn.Linear(HandFeatures.SIZE, 2 * width),
        nn.GELU(),
        VariationalDropout(dropout),
        nn.Linear(2 * width, width),
        nn.GELU(),
    )


class TrajectoryStream(nn.Module):
    """A transformer encoder over the timesteps of both hands' features."""

    def __init__(self, width: int = HAND_ENCODER_WIDTH, depth: int = 3, dropout: float = 0.1) -> None:
        super().__init__()
        self.hand = build_hand_encoder(width, dropout)
        self.pair = nn.Linear(2 * width, width)
        self.when = nn.Parameter(0.1 * torch.randn(TIMESTEP_COUNT, width))  # This is the positional embedding.
        self.blocks = nn.Sequential(*(TransformerBlock(width, dropout) for _ in range(depth)), nn.LayerNorm(width))
        self.head = nn.Sequential(nn.Linear(width, EMBEDDING_SIZE), nn.BatchNorm1d(EMBEDDING_SIZE, affine=False))

    def forward(self, features: Tensor) -> Tensor:
        """Return unit embeddings of `features`, the output of `HandFeatures`."""
        hands = _stack_hand_orders(self.hand(features), self.training)
        sequence = self.pair(hands.flatten(0, 1).transpose(1, 2).flatten(2)) + self.when
        return _average_hand_orders(self.head(self.blocks(sequence).mean(1)), order_count=hands.shape[1])


class PostureStream(nn.Module):
    """A linear projection of each hand's features pooled over time, for signs too short to show temporal order.

    The higher hand is assumed to be dominant, and gets most of the embedding. The other often only holds the previous
    sign.

    Args:
        encoder_width: The number of learned features that are appended at each timestep. Networks that derive from
            release 0.1.0 have 0.
    """

    NON_DOMINANT_WEIGHT = 0.2
    MISSING_HAND_Y = 1.2  # This is in shoulder widths below the shoulders.
    times: Tensor

    def __init__(self, encoder_width: int) -> None:
        super().__init__()
        self.hand = build_hand_encoder(encoder_width) if encoder_width else None
        summary_size = 3 * (HandFeatures.SIZE + encoder_width)
        self.register_buffer("times", torch.linspace(-1, 1, TIMESTEP_COUNT)[:, None], persistent=False)
        # The projections of the dominant and the non-dominant hand are computed in closed form or loaded, so they need
        # no random initialization.
        self.strong: nn.Linear = nn.utils.skip_init(nn.Linear, summary_size, 3 * EMBEDDING_SIZE // 4)
        self.weak: nn.Linear = nn.utils.skip_init(nn.Linear, summary_size, EMBEDDING_SIZE // 4)

    def summarize_hands(self, features: Tensor, hand_y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean, standard deviation and trend of `features`, for the dominant and the non-dominant hand.

        `hand_y` is each hand's vertical position at each timestep. The middle timesteps have the highest weight.
        """
        visibility = features[..., -1:]
        if self.hand is not None:
            features = torch.cat([features, self.hand(features)], -1)
        window = (1.2 - self.times * self.times).clamp(max=1)
        weights = visibility * window / ((visibility * window).sum(2, keepdim=True) + 1e-3)
        mean = (features * weights).sum(2)
        deviations = features - mean[:, :, None]
        std = ((deviations * deviations * weights).sum(2) + 1e-8).sqrt()
        summary = torch.cat([mean, 0.7 * std, (deviations * self.times * weights).sum(2)], -1)
        mean_y = ((hand_y * visibility + self.MISSING_HAND_Y * (1 - visibility)) * window).sum(2) / window.sum()
        dominance = (-3 * mean_y).softmax(1)
        return (summary * dominance).sum(1), (summary * (1 - dominance)).sum(1)

    def forward(self, features: Tensor, hand_y: Tensor) -> Tensor:
        """Return unit embeddings. `features` and `hand_y` are as in `summarize_hands`."""
        dominant, non_dominant = self.summarize_hands(features, hand_y)
        dominant = _normalize_l2(self.strong(dominant).float())
        non_dominant = _normalize_l2(self.weak(non_dominant).float())
        weight = self.NON_DOMINANT_WEIGHT
        return torch.cat([(1 - weight) ** 0.5 * dominant, weight**0.5 * non_dominant], -1)


def build_conv_tower(
    input_channel_count: int, channel_counts: tuple[int, int, int] = CONV_CHANNEL_COUNTS, frame_count: int = 6
) -> nn.Sequential:
    """Return three 3D convolution blocks, from `input_channel_count` channels to each of `channel_counts`.

    Their temporal kernel sizes together reduce `frame_count` frames to one. Pooling is only spatial.
    """
    layers: list[nn.Module] = []
    for block, (in_channels, out_channels) in enumerate(pairwise([input_channel_count, *channel_counts])):
        temporal_size = 1 + (frame_count - 1 + block) // 3
        layers += [
            nn.Conv3d(in_channels, out_channels, (temporal_size, 3, 3), padding=(0, 1, 1), bias=False),
            nn.MaxPool3d((1, 2, 2), ceil_mode=True),
            nn.BatchNorm3d(out_channels),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers)


class ImageStreams(nn.Module):
    """3D CNNs over each hand's masked grayscale images and skeleton images. The four feature maps are concatenated."""

    def __init__(self) -> None:
        super().__init__()
        self.grey = build_conv_tower(1)
        self.skeleton = build_conv_tower(3)
        # Dropping whole feature maps keeps each stream from depending on the others.
        self.stream_dropout = nn.Dropout1d(0.15)
        feature_count = 4 * CONV_CHANNEL_COUNTS[-1] * (HAND_IMAGE_PX // 8) ** 2
        self.head = nn.Sequential(
            nn.Dropout(0.7), nn.Linear(feature_count, EMBEDDING_SIZE), nn.BatchNorm1d(EMBEDDING_SIZE, affine=False)
        )

    def forward(self, images: Tensor, skeletons: Tensor) -> Tensor:
        """Return unit embeddings of `images` (batch, 2, frames, H, W) and `skeletons` (batch, 2, frames, 3, H, W)."""
        images = images.flatten(0, 1)[:, None]
        skeletons = skeletons.flatten(0, 1).transpose(1, 2)
        # RMS normalization reduces the effect of skin tone and lighting.
        images = images * torch.rsqrt((images * images).mean((-1, -2), keepdim=True) + 1)
        feature_maps = torch.stack([self.grey(images).flatten(1), self.skeleton(skeletons).flatten(1)], 1)
        hands = _stack_hand_orders(self.stream_dropout(feature_maps).unflatten(0, (-1, 2)), self.training)
        return _average_hand_orders(self.head(hands.flatten(0, 1).flatten(1)), order_count=hands.shape[1])


class SignNetwork(nn.Module):
    """Maps the inputs named in `SAMPLE_FIELDS` to a unit embedding for each of `EMBEDDING_STREAMS`.

    Args:
        use_bfloat16: Whether the learned layers use bfloat16. It is faster on a GPU and on recent server CPUs, and
            much slower on most laptops.
        posture_encoder_width: The `encoder_width` of `PostureStream`.
    """

    mirror: Tensor

    def __init__(self, use_bfloat16: bool = False, posture_encoder_width: int = 0) -> None:
        super().__init__()
        self.use_bfloat16 = use_bfloat16
        self.register_buffer("mirror", torch.tensor([[-1.0, 1, 1], [1, 1, 1]]), persistent=False)
        self.features = HandFeatures()
        self.skeletons = SkeletonRenderer()
        self.trajectory = TrajectoryStream()
        self.posture = PostureStream(posture_encoder_width)
        self.pictures = ImageStreams()

    def forward(self, points: Tensor, nose: Tensor, images: Tensor) -> Tensor:
        """Return embeddings of shape (batch, streams, EMBEDDING_SIZE) for `points`, `nose` and the hand `images`."""
        return torch.stack([self.embed_stream(stream, points, nose, images) for stream in EMBEDDING_STREAMS], 1)

    def embed_stream(self, stream: str, points: Tensor, nose: Tensor, images: Tensor | None) -> Tensor:
        """Return the part of `forward`'s output for `stream`. Only the "pictures" stream needs `images`."""
        inputs = self.build_stream_inputs(stream, points, nose, images)
        # The geometric features need float32, so autocast covers only the learned layers.
        with torch.autocast(points.device.type, torch.bfloat16, self.use_bfloat16, cache_enabled=False):
            embedding: Tensor = self.get_submodule(stream)(*inputs)
        return embedding

    def build_stream_inputs(self, stream: str, points: Tensor, nose: Tensor, images: Tensor | None) -> list[Tensor]:
        """Return the arguments of `stream`'s module, from `points`, `nose` and `images` with the left hand mirrored."""
        points = points.transpose(1, 2)
        is_missing = points[..., :1, :1].isnan()
        points = torch.where(is_missing, 0, points) * self.mirror[:, None, None]
        visibility = 1 - is_missing[..., 0].float()
        if stream == "pictures":
            assert images is not None
            images = torch.stack([images[:, :, 0].flip(-1), images[:, :, 1]], 1)
            skeletons = self.skeletons(points[:, :, IMAGE_TIMESTEPS, :, :2])
            return [images, skeletons * visibility[:, :, IMAGE_TIMESTEPS, :, None, None]]
        features = self.features(points, visibility, nose[:, None] * self.mirror[:, :2])
        return [features, points[..., 1:2].mean(-2)] if stream == "posture" else [features]


def _normalize_l2(vectors: Tensor) -> Tensor:
    return vectors * torch.rsqrt((vectors * vectors).sum(-1, keepdim=True) + 1e-8)


def _compute_pairwise_distances(first: Tensor, second: Tensor) -> Tensor:
    return (((first[..., :, None, :] - second[..., None, :, :]) ** 2).sum(-1) + 1e-6).sqrt().flatten(-2)


def _get_previous_timesteps(values: Tensor) -> Tensor:
    return torch.cat([values[:, :, :1], values[:, :, :-1]], 2)


def _swap_hands(hands: Tensor) -> Tensor:
    return torch.stack([hands[:, 1], hands[:, 0]], 1)


def _stack_hand_orders(hands: Tensor, is_training: bool) -> Tensor:
    """Convert (batch, 2, ...) to (batch, orders, 2, ...), with one random order in training and both otherwise."""
    swapped = _swap_hands(hands)
    if not is_training:
        return torch.stack([hands, swapped], 1)
    swap_mask = torch.rand(len(hands), *[1] * (hands.ndim - 1), device=hands.device) < 0.5
    return torch.where(swap_mask, swapped, hands)[:, None]


def _average_hand_orders(embeddings: Tensor, order_count: int) -> Tensor:
    return _normalize_l2(embeddings.float().unflatten(0, (-1, order_count)).mean(1))
