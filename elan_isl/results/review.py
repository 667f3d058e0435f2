"""The results of `accept`, `clean` and `review`."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Generic, TypeVar

from elan_isl.results.common import (
    Failure,
)


class Outcome(Enum):
    """What `accept` did with one suggestion."""

    CORRECTED = auto()
    """The span was filled with a suggestion that the user changed."""
    READ = auto()
    """The span was filled with a suggestion that the user read and did not change."""
    GUESSED = auto()
    """The span was filled with an unread suggestion, and is marked as a guess."""
    CONFIRMED = auto()
    """The user has now read an earlier guess."""
    WAITING = auto()
    """The suggestion was not accepted, because nothing shows that the user read it."""
    STALE = auto()
    """The span was split, merged or retimed after the suggestion was made."""
    STALE_EDIT = auto()
    """The suggestion is stale, and its text may be the user's, so `annotate` will not replace it."""
    CONFLICT = auto()
    """The user changed the suggestion, but the span already has a different gloss."""
    NOT_IN_VOCABULARY = auto()
    """The tier's controlled vocabulary does not contain the suggestion."""
    DUPLICATE_ID = auto()
    """The span shares its id with another annotation."""
    CLEARED = auto()
    """The suggestion was accepted earlier, and the user has since emptied the gloss."""
    EMPTIED = auto()
    """An undo emptied the gloss."""
    KEPT = auto()
    """An undo kept the gloss, because emptying it would discard the user's work."""
    RENEWED = auto()
    """A later `annotate` changed the suggestion, and the user has not saved the file since, so it is unread."""
    WITHDRAWN = auto()
    """An earlier guess was emptied, because the user cleared its suggestion."""
    FROM_OTHER_HAND = auto()
    """The span was filled with the user's correction of the same two-handed sign on the other hand's tier."""
    HANDS_DIFFER = auto()
    """The user corrected the two hands of one sign differently. It is reported besides the span's own outcome."""
    CHOSEN = auto()
    """The span was filled with the candidate that the user selected on the choice tier, or with the text there."""
    INVALID_CHOICE = auto()
    """The choice is a number that is the position of no candidate."""
    AMBIGUOUS_CHOICE = auto()
    """The user made a choice, and also changed the suggestion to a different gloss."""
    INCOMPLETE = auto()
    """The suggestion ends in an ellipsis: it is a partial candidate that the user has not completed."""
    IDLE_HAND = auto()
    """The span stays empty, because the user glossed its sign as one-handed in `review`."""


@dataclass(frozen=True, slots=True)
class Decision:
    """The outcome for one suggestion."""

    annotation_id: str
    """The id of the suggestion's span. Empty if no span has its times."""
    start_ms: int
    end_ms: int
    text: str
    outcome: Outcome


@dataclass(frozen=True)
class AcceptedTier:
    """The decisions for one gloss tier."""

    name: str
    from_tier: str | None
    """The tier of suggestions. None for an undo, or if only earlier guesses remain."""
    decisions: tuple[Decision, ...]

    def having(self, outcome: Outcome) -> list[Decision]:
        """Return the decisions that have `outcome`."""
        return [decision for decision in self.decisions if decision.outcome is outcome]


@dataclass(frozen=True)
class AcceptedFile:
    """The result of `accept` for one EAF."""

    path: Path
    tiers: tuple[AcceptedTier, ...]
    backup: Path | None = None
    """None after a dry run, or if nothing changed."""
    is_unread: bool = False
    """Whether the file was not taken as read, because it was neither named nor saved since `annotate`."""


@dataclass(frozen=True)
class CleanedFile:
    """The result of `clean` for one EAF."""

    path: Path
    removed_tiers: tuple[str, ...]
    guess_count: int
    """The number of unread guesses that remain among the glosses, still marked as guesses."""
    backup: Path | None = None
    """None after a dry run, or if nothing changed."""


ReviewedFile = TypeVar("ReviewedFile", AcceptedFile, CleanedFile)


@dataclass(frozen=True)
class ReviewReport(Generic[ReviewedFile]):
    """The result of `accept` or `clean`."""

    files: tuple[ReviewedFile, ...]
    failures: tuple[Failure, ...]
    obstacles: tuple[Failure, ...] = ()
    """The errors that would have prevented saving. Only a dry run reports them."""


@dataclass(frozen=True)
class ReviewSummary:
    """The result of `review`."""

    decision_count: int
    """The number of signs whose gloss the user set or changed."""
    unglossed_count: int
    """The number of signs that still have no gloss."""
    backups: Mapping[Path, Path]
    """The backup of each file that was saved."""
    failures: tuple[Failure, ...] = ()
    """The files that could not be read, and those with decisions that wait in the journal for the next review."""
