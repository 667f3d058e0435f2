"""The results of `segment`."""

from dataclasses import dataclass
from pathlib import Path

from elan_isl.options import Articulator, Convention, Side, Signing
from elan_isl.regions import Region
from elan_isl.results.common import Failure, Usage
from elan_isl.results.training import Adaptation


@dataclass(frozen=True)
class SegmentedTier:
    """The spans that were proposed for one tier."""

    name: str
    video: Path
    time_origin_ms: int
    side: Side | None
    signing: Signing
    """The requested type of signing, or the detected type if none was requested."""
    spans: tuple[tuple[int, int], ...]
    """The start and end of each proposed span, in milliseconds on ELAN's timeline."""
    kept_count: int
    """The number of spans that the user created or edited, which are unchanged."""
    crowded_ms: int
    """The duration that was skipped because more than one person was in view."""
    damaged: tuple[tuple[int, int], ...] = ()
    """The start and end of each skipped stretch where the video is damaged or cut short, in ms of video time."""
    substitute_for: str | None = None
    """The name of the missing linked video, if `video` is a substitute for it."""
    region: Region | None = None
    """The "region" setting that selected the signer."""
    hand: Articulator | None = None
    """The hand, left or right, whose signs the tier got. None if it got the signs of both."""
    convention: Convention | None = None
    """Touching or stroke. None for the segmenter of a model from release 0.1.0, which does not record it."""
    learned_span_count: int = 0
    """The number of the user's spans from which the convention was inferred."""
    adaptation: "Adaptation | None" = None
    """The result of adapting the segmenter to the user's spans for this run. None if that was not tried."""


@dataclass(frozen=True)
class SegmentedFile:
    """The result of `segment` for one EAF."""

    path: Path
    tiers: tuple[SegmentedTier, ...]
    written: Path | None
    """None after a dry run, or if the file already contained these spans."""
    backup: Path | None
    """None for a new file, or if nothing was written."""


@dataclass(frozen=True)
class SegmentationReport:
    """The result of `segment`."""

    files: tuple[SegmentedFile, ...]
    adapted: bool
    """Whether the model's own segmenter was used instead of the bundled one."""
    failures: tuple[Failure, ...]
    usage: Usage
    obstacles: tuple[Failure, ...] = ()
    """The errors that would have prevented saving. Only a dry run reports them."""
