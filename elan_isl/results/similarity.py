"""The results of `cluster`, `search` and `audit`."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from elan_isl.errors import Skip
from elan_isl.results.common import Failure, Occurrence


@dataclass(frozen=True)
class Group:
    """A cluster of similar unglossed spans."""

    label: str
    members: tuple[Occurrence, ...]
    """The most typical member is first."""


@dataclass(frozen=True)
class LabelledFile:
    """An EAF whose spans were given group labels."""

    path: Path
    left: frozenset[str]
    """The ids of the spans whose label the user had changed. Those were not overwritten."""
    written: Path | None
    """None after a dry run, or if nothing changed."""
    backup: Path | None


@dataclass(frozen=True)
class ClusterReport:
    """The result of `cluster`."""

    groups: tuple[Group, ...]
    """In order of decreasing size."""
    span_count: int
    """The number of unglossed spans that were compared."""
    files: tuple[LabelledFile, ...]
    page: Path | None
    """The HTML page of the groups, if one was written."""
    skipped: Counter[Skip]
    failures: tuple[Failure, ...]
    obstacles: tuple[Failure, ...] = ()
    """The errors that would have prevented saving. Only a dry run reports them."""


@dataclass(frozen=True)
class Hit:
    """A span, or an interval of video with no span, that is similar to the query."""

    span: Occurrence
    """Where there is no span, its `annotation_id` and `gloss` are empty."""
    likeness: float
    """The similarity: 1 for an identical sign, and about 0 for an unrelated one. It is not a probability."""
    in_translation: bool = False
    """Whether the translation or mouthing there has a word of the gloss that was searched for."""


@dataclass(frozen=True)
class MarkedFile:
    """An EAF in which hits were marked."""

    path: Path
    tiers: tuple[str, ...]
    """The names of the tiers that hold the hits, one for each signer."""
    written: Path | None
    """None if the file had these tiers already."""
    backup: Path | None


@dataclass(frozen=True)
class SearchReport:
    """The result of `search`."""

    query: tuple[Occurrence, ...]
    """The query spans, excluding any examples in a model. They are never among the hits."""
    hits: tuple[Hit, ...]
    """In order of decreasing similarity, except that a hit that is `in_translation` ranks higher."""
    span_count: int
    """The number of spans that were searched."""
    skipped: Counter[Skip]
    failures: tuple[Failure, ...]
    stretch_ms: int = 0
    """The duration of the video with no spans that was searched."""
    unreadable_ms: int = 0
    """The duration in and around that video which is damaged or shows several people, and so has no hits."""
    files: tuple[MarkedFile, ...] = ()
    """The files that `write_tier` marked the hits in."""


@dataclass(frozen=True)
class Suspect:
    """A span whose gloss may be wrong."""

    span: Occurrence
    fit: float
    """The probability of its gloss given the other examples, or of a new gloss if it is the only example."""
    likelier: str
    """The other gloss that the span most resembles."""
    likelier_fit: float
    """The probability of `likelier`."""
    example_count: int
    """The number of other spans with its gloss."""


@dataclass(frozen=True)
class Twins:
    """Two glosses whose spans look like one sign."""

    glosses: tuple[str, str]
    example_counts: tuple[int, int]
    likeness: float
    """The similarity of the two glosses' spans."""
    examples: tuple[Occurrence, Occurrence]
    """The most typical span of each gloss."""


class DriftKind(StrEnum):
    """A way in which typed glosses drift."""

    SPELLING = "near-duplicate spelling"
    PREFIX = "malformed prefix"
    OTHER_HAND = "two-handed marker with nothing on the other hand"


@dataclass(frozen=True)
class Drift:
    """A gloss whose text is probably mistyped."""

    kind: DriftKind
    gloss: str
    expected: str
    """The text that was probably meant. Empty if it is unknown."""
    spans: tuple[Occurrence, ...]


@dataclass(frozen=True)
class AuditReport:
    """The result of `audit`."""

    suspects: tuple[Suspect, ...]
    """The most doubtful span is first."""
    twins: tuple[Twins, ...]
    """The most probable pair is first."""
    span_count: int
    """The number of glossed spans that were compared."""
    skipped: Counter[Skip]
    failures: tuple[Failure, ...]
    drift: tuple[Drift, ...] = ()
    """Malformed prefixes come first, then two-handed markers, then spellings."""
