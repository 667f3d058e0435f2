"""The results of `export_keypoints`."""

from dataclasses import dataclass
from pathlib import Path

from elan_isl.options import Side
from elan_isl.regions import Region
from elan_isl.results.common import Failure, Usage


@dataclass(frozen=True)
class Export:
    """The exported files for one signer in one video."""

    source: Path
    """The EAF or video that was passed in."""
    video: Path
    time_origin_ms: int
    side: Side | None
    frame_count: int
    frames_with_hands: int
    """The number of frames with a raised hand."""
    keypoints: Path
    """The .npz file of keypoints."""
    time_series: Path
    """The XML file of wrist heights and speeds."""
    damaged: tuple[tuple[int, int], ...] = ()
    """The start and end of each skipped stretch where the video is damaged or cut short, in ms of video time."""
    region: Region | None = None
    """The "region" setting that selected the signer."""


@dataclass(frozen=True)
class ExportReport:
    """The result of `export_keypoints`."""

    exports: tuple[Export, ...]
    failures: tuple[Failure, ...]
    usage: Usage
