"""The results of `annotate`, `spell` and `demo`."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from elan_isl.errors import Skip
from elan_isl.options import Device, Side
from elan_isl.regions import Region
from elan_isl.results.common import Caution, Failure, Suggestion, Usage, find_overlapping_suggestions
from elan_isl.results.segmentation import SegmentedFile


@dataclass(frozen=True)
class AnnotatedTier:
    """The suggestions for the spans of one tier."""

    name: str
    video: Path
    time_origin_ms: int
    """The video time at which ELAN's timeline starts."""
    suggestions: tuple[Suggestion, ...]
    reviewed: frozenset[str]
    """The ids of the spans whose suggestion the user had changed, cleared or deleted, or that have a choice.

    Those were not overwritten.
    """
    side: Side | None = None
    """The signer's position in the video, if it shows two people."""
    substitute_for: str | None = None
    """The name of the missing linked video, if `video` is a substitute for it."""
    region: Region | None = None
    """The "region" setting that selected the signer."""

    @property
    def skipped(self) -> Counter[Skip]:
        """The number of skipped spans for each reason."""
        return Counter(suggestion.skipped for suggestion in self.suggestions if suggestion.skipped)

    @property
    def overlapping(self) -> list[Suggestion]:
        """The spans that start inside an earlier one. ELAN does not allow that, but they were still processed."""
        return find_overlapping_suggestions(self.suggestions)


@dataclass(frozen=True)
class AnnotatedFile:
    """The suggestions for one EAF."""

    path: Path
    tiers: tuple[AnnotatedTier, ...]
    written: Path | None
    """The file or its copy. None after a dry run, or if the file already contained these suggestions."""
    backup: Path | None
    """None unless the file was changed in place."""


@dataclass(frozen=True)
class AnnotationReport:
    """The result of `annotate`."""

    files: tuple[AnnotatedFile, ...]
    failures: tuple[Failure, ...]
    example_count: int
    """The number of glossed examples that the suggestions are based on."""
    gloss_count: int
    """The number of distinct glosses among those examples."""
    usage: Usage
    obstacles: tuple[Failure, ...] = ()
    """The errors that would have prevented saving. Only a dry run reports them."""
    caution: Caution | None = None
    segmented: tuple["SegmentedFile", ...] = ()
    """The spans that the parameter `segment` proposed. They are saved with `files`, so none of these is `written`."""

    @property
    def device(self) -> Device:
        """The device that ran the networks on this machine."""
        return self.usage.device


@dataclass(frozen=True)
class SpellingReport:
    """The result of `spell`."""

    files: tuple[AnnotatedFile, ...]
    """Each suggestion's gloss is its letters, as in "d.o.g.", or None. Its candidates are from the word list."""
    failures: tuple[Failure, ...]
    usage: Usage
    obstacles: tuple[Failure, ...] = ()
    """The errors that would have prevented saving. Only a dry run reports them."""

    @property
    def device(self) -> Device:
        """The device that ran the networks on this machine."""
        return self.usage.device


@dataclass(frozen=True)
class Demonstration:
    """The result of `demo`."""

    report: AnnotationReport
    unglossed_file: Path
    answers: tuple[tuple[str, Suggestion], ...]
    """The true gloss and the suggestion for each span of `unglossed_file`."""
