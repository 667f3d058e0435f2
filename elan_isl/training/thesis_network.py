"""The thesis's network for dynamic signs: a 3D CNN for each stream and hand, fused in one of three ways.

The attribute names of these modules are the tensor names in exported ONNX graphs.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from elan_isl.options import Fusion
from elan_isl.tracking.sample_format import EMBEDDING_SIZE, EMBEDDING_STREAMS
from elan_isl.training.sign_network import build_conv_tower

CHANNEL_COUNTS = (12, 24, 48)
MIN_INPUT_STD = 0.01


class Branch(nn.Module):
    """The CNN for one hand in one stream. `training_inputs` determine its input shape and standardization."""

    def __init__(self, training_inputs: Tensor) -> None:
        super().__init__()
        _, frame_count, channel_count, *_ = training_inputs.shape
        self.input_mean = float(training_inputs.mean())
        self.input_std = max(float(training_inputs.std()), MIN_INPUT_STD)
        self.blocks = build_conv_tower(channel_count, CHANNEL_COUNTS, frame_count)

    def standardize_inputs(self, inputs: Tensor) -> Tensor:
        """Return `inputs` standardized, with the channel axis moved before the frame axis."""
        return (inputs.transpose(1, 2) - self.input_mean) / self.input_std

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the flattened feature maps of `inputs`, of shape (batch, frames, channels, height, width)."""
        feature_maps: Tensor = self.blocks(self.standardize_inputs(inputs))
        return feature_maps.flatten(1)


class MultiStreamNetwork(nn.Module):
    """A gloss classifier whose last hidden layer is the embedding, so `GlossClassifier` can use it like any network.

    Args:
        training_inputs: A batch of inputs for each stream, which determines the shapes and the standardization.
        fusion: A `Fusion` value.
        dropout: The dropout rate before each classification layer.
        gloss_count: The number of classes.
    """

    def __init__(self, training_inputs: Sequence[Tensor], fusion: str, dropout: float, gloss_count: int) -> None:
        super().__init__()
        self.fusion = fusion
        self.branches = nn.ModuleList(map(Branch, _split_hands(training_inputs)))
        dense_count = 1 if fusion == Fusion.STACK else len(self.branches)
        hidden_size = EMBEDDING_SIZE // dense_count
        self.dense = nn.ModuleList(
            nn.Sequential(nn.LazyLinear(hidden_size), nn.BatchNorm1d(hidden_size)) for _ in range(dense_count)
        )
        self.classifiers = nn.ModuleList(
            nn.Sequential(nn.ReLU(), nn.Dropout(dropout), nn.LazyLinear(gloss_count))
            for _ in range(dense_count if fusion == Fusion.AVERAGE else 1)
        )
        # One forward pass initializes the lazy layers.
        self.compute_logits(*(stream_input[:2] for stream_input in training_inputs))

    def compute_hidden(self, *views: Tensor) -> list[Tensor]:
        """Return the input of each classification layer, given one of `views` for each stream."""
        feature_maps = [branch(hand) for branch, hand in zip(self.branches, _split_hands(views), strict=True)]
        if self.fusion == Fusion.STACK:
            feature_maps = [torch.cat(feature_maps, 1)]
        outputs = [dense(features) for dense, features in zip(self.dense, feature_maps, strict=True)]
        return outputs if self.fusion == Fusion.AVERAGE else [torch.cat(outputs, 1)]

    def compute_logits(self, *views: Tensor) -> list[Tensor]:
        """Return the output of each classification layer, given one of `views` for each stream."""
        pairs = zip(self.classifiers, self.compute_hidden(*views), strict=True)
        return [classifier(hidden) for classifier, hidden in pairs]

    def forward(self, *views: Tensor) -> Tensor:
        """Return embeddings of `views` in the layout of the sign network. Only the "pictures" stream is nonzero."""
        # Each part is normalized first, so the cosine similarity of two embeddings is the mean over their parts.
        parts = [functional.normalize(hidden) for hidden in self.compute_hidden(*views)]
        concatenated = functional.normalize(torch.cat(parts, 1))
        embedding = functional.pad(concatenated, (0, EMBEDDING_SIZE - concatenated.shape[1]))
        return torch.stack([embedding * (stream == "pictures") for stream in EMBEDDING_STREAMS], 1)


def _split_hands(stream_inputs: Sequence[Tensor]) -> list[Tensor]:
    return [stream_input[:, hand] for stream_input in stream_inputs for hand in range(2)]
