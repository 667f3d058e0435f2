"""The results of `check` and `get_cache_status`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from elan_isl.errors import Skip
from elan_isl.options import Articulator, Side
from elan_isl.regions import Region
from elan_isl.results.common import Failure, Suggestion


@dataclass(frozen=True)
class CacheStatus:
    """Where the cache is, and how large it is."""

    directory: Path
    size_bytes: int
    limit_bytes: int
    """The size beyond which the least recently used entries are evicted."""


@dataclass(frozen=True)
class CheckedTier:
    """How one gloss tier is interpreted."""

    name: str
    participant: str
    hand: Articulator | None
    side: Side | None
    spans: tuple[Suggestion, ...]
    """The times and skip reasons of the spans. They have no glosses or candidates."""
    glossed_count: int
    doubted_count: int
    """The number of spans whose gloss is marked as doubtful."""
    video: Path | None = None
    """None if the video cannot be found or decoded."""
    offset_ms: int = 0
    """The video time at which ELAN's timeline starts."""
    glances: Counter[Skip | None] = field(default_factory=Counter)
    """The number of sampled frames with each skip reason. The key None counts those with a signer's raised hand."""
    preview: Path | None = None
    """The preview image, if one was written."""
    fault: str | None = None
    """The error message, if the tier cannot be processed."""
    substitute_for: str | None = None
    """The name of the missing linked video, if `video` is a substitute for it."""
    region: Region | None = None
    """The "region" setting that selected the signer."""
    signer_regions: tuple[Region, ...] = ()
    """A value of "region" for each person that `fault` lists, if it is not clear who is signing."""
    context_tiers: tuple[str, ...] = ()
    """The names of the translation and mouthing tiers whose words are evidence for this tier's glosses."""
    inferred_hand: Articulator | None = None
    """Left or right, if `hand` is a role, the tier needs a side, and the video shows it."""

    @property
    def skipped(self) -> Counter[Skip]:
        """The number of skipped spans for each reason."""
        return Counter(span.skipped for span in self.spans if span.skipped)


@dataclass(frozen=True)
class CheckedFile:
    """How one EAF is interpreted."""

    path: Path
    tiers: tuple[CheckedTier, ...] = ()
    other_tiers: tuple[str, ...] = ()
    """The names of the tiers that are not read as gloss tiers."""
    videos: tuple[str, ...] = ()
    """The names of the linked videos."""
    settings: Path | None = None
    """The settings file that applies, if there is one."""
    rules: tuple[int, ...] = ()
    """The numbers of the rules in `settings` that apply."""
    faults: tuple[str, ...] = ()
    """The error messages of the file and its tiers. If there are any, the other commands exclude the file."""
    properties_with_removed_text: tuple[str, ...] = ()
    """The header properties from release 0.1.0 that still hold a text which was removed from the annotations."""


@dataclass(frozen=True)
class CheckReport:
    """The result of `check`."""

    files: tuple[CheckedFile, ...]
    gloss_counts: Counter[str]
    """The number of examples of each gloss. A sign that several tiers or files repeat counts once."""
    variants: tuple[tuple[str, ...], ...]
    """Groups of glosses that may be spellings of one gloss, each with its most frequent member first."""
    gpu_fault: str | None
    """The reason why the GPU cannot be used. None if it works."""
    tracking_fault: str | None
    """The reason why signer detection could not run. None if it ran."""
    written_settings: Path | None
    """The settings file that `write_settings` created."""
    clips: Mapping[Path, str] = field(default_factory=dict)
    """The gloss that is read from the name of each dictionary clip. Each clip is also among `files`."""

    @property
    def failures(self) -> tuple[Failure, ...]:
        """One failure for each error message of each file."""
        return tuple(Failure(file.path, message) for file in self.files for message in file.faults)
