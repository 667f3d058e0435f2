"""The option types and default values that callers pass in. This module imports only the standard library."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from elan_isl.errors import ElanIslError

StrPath = str | os.PathLike[str]

DEFAULT_PRECISION = 0.8
PRECISION_PERCENTS = range(50, 100)
"""The precisions that can be requested, in percent. A value between two of them is rounded up."""
MIN_SUGGESTED_PERCENT = 30
"""A gloss with a lower probability than this is never suggested, at any precision."""

SIGNS_TIER = "Signs"
"""The default name of the tier that `segment` writes."""
DEFAULT_SIMILARITY = 0.55
DEFAULT_HIT_COUNT = 20
DEFAULT_SEGMENTER_MINUTES = 2.0

Progress = Callable[[str, int, int], None]
"""A callback that receives the stage name, the completed step count and the total step count."""


class Stage(StrEnum):
    """The stages that are passed to a `Progress` callback. Training stages, which name a stream, are plain strings."""

    CHECKING_CLIPS = "Checking clips"
    CHECKING_FILES = "Checking"
    CHECKING_VIDEOS = "Checking videos"
    CLUSTERING = "Grouping"
    COMPARING = "Comparing"
    DECODING_LETTERS = "Reading letters"
    DOWNLOADING_NETWORKS = "Fetching the keypoint networks (once)"
    EXTRACTING_THUMBNAILS = "Making pictures"
    FINDING_SIGNERS = "Finding the signers"
    INDEXING_VIDEO = "Indexing video with no spans"
    READING_CACHE = "Recalling earlier work"
    RENDERING_SIGNERS = "Drawing the signers"
    REPLAYING = "Replaying"
    REVISING_FILES = "Files"
    SCORING = "Scoring"
    TRACKING_FRAMES = "Tracking frames"
    TRACKING_HANDS = "Tracking hands"
    WAITING_FOR_WORKERS = "Waiting for the cluster's workers"
    WRITING = "Writing"


def ignore_progress(stage: str, done: int, total: int) -> None:
    """Discard a progress update. This is the default `Progress` callback."""


def check_precision(precision: float) -> None:
    """Raise `ElanIslError` if `precision` is outside the range of `PRECISION_PERCENTS`."""
    minimum = PRECISION_PERCENTS[0] / 100
    maximum = PRECISION_PERCENTS[-1] / 100
    if not minimum <= precision <= maximum:
        raise ElanIslError(f"the precision is {precision:g}.\n  Give one from {minimum} to {maximum}: 0.8 means 80%.")


class Signing(StrEnum):
    """The type of signing in a video, which determines how it is segmented."""

    AUTO = "auto"
    """The type is detected for each video."""
    RUNNING = "running"
    """Signing is continuous, as in a story or a conversation."""
    ISOLATED = "isolated"
    """The hands come to rest after each sign, as in a word list."""


class Convention(StrEnum):
    """How much of running signing the spans cover."""

    AUTO = "auto"
    """The convention of the model or of the user's own spans. Without either, the spans touch."""
    TOUCHING = "touching"
    """A span includes the movement into its sign, and ends where the next one starts."""
    STROKE = "stroke"
    """A span covers only the sign itself, and the transitions between signs are gaps."""


class Device(StrEnum):
    """The processor that runs the networks."""

    AUTO = "auto"
    """An NVIDIA GPU if one works, and otherwise the CPU."""
    CPU = "cpu"
    CUDA = "cuda"


class Side(StrEnum):
    """The position of a signer in the video frame, from the viewer's perspective."""

    LEFT = "left"
    RIGHT = "right"


class Articulator(StrEnum):
    """The hand that a tier describes. Left and right are the signer's own."""

    LEFT = "left"
    RIGHT = "right"
    DOMINANT = "dominant"
    NON_DOMINANT = "non-dominant"

    @property
    def other(self) -> "Articulator":
        """The opposite hand: left for right, and dominant for non-dominant."""
        pair = HANDS_BY_SIDE if self in HANDS_BY_SIDE else HANDS_BY_ROLE
        return pair[1 - pair.index(self)]


HANDS_BY_SIDE = (Articulator.LEFT, Articulator.RIGHT)
"""The hands in the order of the hand axis of a sample."""
HANDS_BY_ROLE = (Articulator.DOMINANT, Articulator.NON_DOMINANT)

FRAME_COUNTS = range(4, 9)
"""The valid values of `Experiment.frames`."""


class ThesisStream(StrEnum):
    """An input type of a thesis network. Each becomes two network streams, one for each hand."""

    HANDS = "hands"
    SKELETONS = "skeletons"
    GREY_SKELETONS = "grey-skeletons"
    KEYPOINTS = "keypoints"
    DENSE_FLOW = "dense-flow"
    SPARSE_FLOW = "sparse-flow"


class Fusion(StrEnum):
    """The method by which a thesis network combines its streams."""

    STACK = "stack"
    """The streams' last feature maps are stacked."""
    JOIN = "join"
    """Each stream has a dense layer, and their outputs are concatenated."""
    AVERAGE = "average"
    """Each stream is trained as a separate classifier, and their scores are averaged."""


class Preset(StrEnum):
    """The set of hyperparameters with which a thesis network is trained."""

    USUAL = "usual"
    THESIS = "thesis"


@dataclass(frozen=True)
class Experiment:
    """The configuration of a thesis network, which is trained from scratch.

    The defaults are the thesis's best network. Enum members may be given as strings, and `streams` as one
    comma-separated string. An invalid value raises `ElanIslError`.
    """

    streams: Sequence[ThesisStream | str] = (ThesisStream.HANDS, ThesisStream.SKELETONS)
    frames: int = 6
    fusion: Fusion | str = Fusion.STACK
    preset: Preset | str = Preset.USUAL

    def __post_init__(self) -> None:
        names = self.streams.split(",") if isinstance(self.streams, str) else self.streams
        selected_streams = {parse_choice(ThesisStream, name) for name in names or [""]}
        if self.frames not in FRAME_COUNTS:
            raise ElanIslError(f"cannot use {self.frames} frames.\n  Give {FRAME_COUNTS[0]} to {FRAME_COUNTS[-1]}.")
        object.__setattr__(self, "streams", tuple(stream for stream in ThesisStream if stream in selected_streams))
        object.__setattr__(self, "fusion", parse_choice(Fusion, self.fusion))
        object.__setattr__(self, "preset", parse_choice(Preset, self.preset))

    def __str__(self) -> str:
        return f"{' + '.join(self.streams)}, {self.frames} frames, fusion {self.fusion}, preset {self.preset}"

    @property
    def input_names(self) -> list[str]:
        """The names of the network's ONNX inputs, one for each stream."""
        return [format_input_name(stream, self.frames) for stream in self.streams]


def format_input_name(stream: str, frames: int) -> str:
    """Return the ONNX input name for `stream` with `frames` frames. Model files store this name."""
    return f"{stream}, {frames} frames"


Choice = TypeVar("Choice", bound=StrEnum)


def parse_choice(enum_type: type[Choice], value: str) -> Choice:
    """Return the member of `enum_type` that has `value`, ignoring case and surrounding whitespace.

    Raises:
        ElanIslError: No member has that value.
    """
    try:
        return enum_type(str(value).strip().lower())
    except ValueError:
        type_name = enum_type.__name__.removeprefix("Thesis").lower()
        raise ElanIslError(f'there is no {type_name} "{value}".\n  Choose from: {", ".join(enum_type)}.') from None
