"""The results that several commands share."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate
from pathlib import Path

from elan_isl.errors import ModelError, Skip, get_cause_id
from elan_isl.options import Device, Side
from elan_isl.regions import Region

logger = logging.getLogger(__name__)
MAX_LISTED_FILES = 3


@dataclass(frozen=True)
class Failure:
    """A file that could not be processed and is unchanged, with the error message."""

    path: Path
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


def condense_failures(failures: Sequence[Failure]) -> list[Failure]:
    """Return `failures` with one entry for each repeated cause: its first failure, with a count and a few paths.

    A few failures with different messages are all kept, since each message has details that the user needs.
    """
    groups = defaultdict(list)
    for failure in failures:
        groups[get_cause_id(failure.message)].append(failure)
    entries = []
    for group in groups.values():
        paths = list(dict.fromkeys(failure.path for failure in group))
        has_one_message = len({failure.message for failure in group}) == 1
        if len(paths) > (1 if has_one_message else MAX_LISTED_FILES):
            message = f"{group[0].message}\n  {len(paths)} files have this error: {format_paths(paths)}."
            entries.append(Failure(paths[0], message))
        else:
            entries += group
    return entries


def format_paths(paths: Sequence[Path]) -> str:
    """Return the first few of `paths`, and the number of the others."""
    omitted_count = len(paths) - MAX_LISTED_FILES
    return ", ".join(map(str, paths[:MAX_LISTED_FILES])) + (f" and {omitted_count} more" if omitted_count > 0 else "")


@dataclass(frozen=True)
class Usage:
    """The devices that actually ran the networks."""

    device: Device
    """The device on this machine."""
    workers: Mapping[Device, int]
    """The number of cluster workers that tracked on each device. Empty if no cluster was used."""


class Caution(StrEnum):
    """The reason why most spans got no suggestion, or none that matches the corpus's glosses."""

    UNCHECKED = (
        "There are too few examples to check suggestions on spans like these, so a cautious built-in rule was used.\n"
        "  The candidates are still given. Gloss more signs, in more than one video, to get more suggestions."
    )
    UNSURE = (
        "Few spans are sure enough: in trials on your examples, showing more fell short of the precision asked for.\n"
        "  The candidates are still given. More examples help, or ask for a lower precision."
    )
    NO_MATCHING_GLOSS = (
        "None of the glosses in these files matches a gloss of the model, so its candidates count as other signs.\n"
        "  If they are spelled differently, map them under [spellings] in elan-isl.toml. If not, check the model."
    )


@dataclass(frozen=True)
class Candidate:
    """A possible gloss for a span, with its probability from 0 to 1."""

    gloss: str
    probability: float

    def __str__(self) -> str:
        # The probability is rounded down, so that a list never sums to more than 1 and no entry shows 1.00.
        return f"{self.gloss} {min(99, int(100 * self.probability)) / 100:.2f}"


@dataclass(frozen=True)
class Suggestion:
    """The model's output for one span. Times are on ELAN's timeline."""

    annotation_id: str
    start_ms: int
    end_ms: int
    gloss: str | None = None
    """The suggested gloss. None if no candidate is confident enough, or the span was skipped."""
    candidates: tuple[Candidate, ...] = ()
    """In order of decreasing probability. The remaining probability belongs to other glosses, known or unknown."""
    skipped: Skip | None = None
    """The reason why the span was not processed, if it was not."""
    by_group: bool = False
    """Whether the gloss is suggested only because the user gave it to another span of the same group."""
    partial: Candidate | None = None
    """The start of the gloss, such as "FS:…", if it is likelier than each of `candidates`. It is never suggested."""
    twin_id: str = ""
    """For the second hand of a two-handed sign, the unglossed span on the other hand's tier that leads the sign."""
    is_idle_hand: bool = False
    """Whether the span is left empty because its hand takes no part in the other hand's sign, and makes no other."""

    @property
    def candidates_text(self) -> str:
        """The candidates as they are written to a tier, as in "A 0.81 | B 0.09". `partial` comes last."""
        return " | ".join(str(candidate) for candidate in (*self.candidates, self.partial) if candidate)


@dataclass(frozen=True, slots=True)
class Occurrence:
    """One span of a corpus. Times are on ELAN's timeline."""

    path: Path
    tier: str
    participant: str
    annotation_id: str
    start_ms: int
    end_ms: int
    gloss: str
    """The tier's text, after the settings' spellings are applied. It may be empty, doubtful or an unread guess."""
    video: Path
    time_origin_ms: int
    """The video time at which ELAN's timeline starts."""
    side: Side | None
    region: Region | None = None
    """The "region" setting that selected the signer."""


def find_overlapping_suggestions(spans: Sequence[Suggestion]) -> list[Suggestion]:
    """Return those of `spans` that start before an earlier one ends, ignoring skipped spans.

    `spans` must be sorted by start time.
    """
    processed_spans = [span for span in spans if not span.skipped]
    max_ends_ms = accumulate((span.end_ms for span in processed_spans), max)
    return [span for span, end_ms in zip(processed_spans[1:], max_ends_ms, strict=False) if span.start_ms < end_ms]


def build_no_usable_spans_error(
    message: str, failures: Sequence[Failure], skipped: Mapping[Skip, int] | None = None
) -> ModelError:
    """Return an error that lists `failures` and the `skipped` counts before `message`, as they may be its cause."""
    for failure in failures:
        logger.debug("%s", failure)
    return ModelError("\n".join([*map(str, condense_failures(failures)), *format_skip_counts(skipped or {}), message]))


def format_skip_counts(skipped: Mapping[Skip, int]) -> list[str]:
    """Return a sentence for each reason in `skipped`."""
    return [f"Skipped {count} of the spans: each {reason}." for reason, count in skipped.items()]
