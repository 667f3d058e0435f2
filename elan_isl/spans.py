"""Time intervals: their overlap, their text form, and the two interval types that identify part of a video.

Timeline time is the time that ELAN shows. Video time is timeline time plus the video's time origin.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Generic, NamedTuple, Protocol, TypeVar

from elan_isl.options import Articulator
from elan_isl.regions import Framing, Region, SignerLocation

# Seconds have at most three digits: "5000" probably means milliseconds, and must not be parsed as seconds.
TIME_PATTERN = re.compile(r"(?:(?:([0-9]{1,3}):)?([0-9]{1,3}):(?=[0-5][0-9]\b))?([0-9]{1,3})(?:[.,]([0-9]{1,3}))?")


ContextWords = tuple[tuple[str, int], ...]
"""The words of a translation or mouthing near a span, each with its distance from the span in milliseconds."""


class HasTimes(Protocol):
    """Any object with a start time and an end time."""

    @property
    def start_ms(self) -> int: ...
    @property
    def end_ms(self) -> int: ...


class TimeInterval(NamedTuple):
    """A half-open interval in milliseconds."""

    start_ms: int
    end_ms: int

    @property
    def duration_ms(self) -> int:
        return self.end_ms - self.start_ms

    def shift_by(self, offset_ms: int) -> "TimeInterval":
        """Return this interval with `offset_ms` added to both ends."""
        return TimeInterval(self.start_ms + offset_ms, self.end_ms + offset_ms)


class Clip(NamedTuple):
    """An interval of a video, in video time. It is the unit of tracking and of caching."""

    video_id: str
    """The fingerprint of the video's content."""
    start_ms: int
    end_ms: int
    location: SignerLocation | None = None
    """Which of several people to track."""
    hand: Articulator | None = None
    """The only hand to keep, left or right. None keeps both."""
    framing: Framing | None = None
    """How the frames are transformed. `extract_clips` derives it from `location`, for its workers only."""
    from_chunks: bool = False
    """Whether the sample is assembled from the chunks of whole-video tracking, instead of being tracked itself."""

    @property
    def cache_key(self) -> tuple[object, ...]:
        """The fields that a cached result depends on."""
        return self.video_id, self.start_ms, self.end_ms, self.location, self.hand, self.from_chunks

    @property
    def face_zone(self) -> Region | None:
        """The part of each transformed frame, in fractions, to which the signer's face is restricted."""
        return self.framing.face_zone if self.framing else None


@dataclass(frozen=True)
class Sign:
    """One token of a sign, in video time. The field names are keys in the model file."""

    gloss: str
    """Empty if the span has no gloss to learn from."""
    video: str
    """The fingerprint of the video, followed by the signer's side or region if one is set."""
    start_ms: int
    end_ms: int
    tier: str
    """A hash of the tier's name."""
    participant: str
    """A hash of the participant's name. Empty if the tier has no participant."""
    fitted: bool = False
    """Whether the network was fine-tuned on this token, which excludes it from calibration."""
    entry: str = ""
    """The name of the gloss's controlled vocabulary and its entry id, if it has them."""
    context: ContextWords = field(default=(), compare=False, repr=False)

    @property
    def signer(self) -> str:
        """The participant, or the video if the tier has no participant."""
        return self.participant or self.video

    @property
    def identity(self) -> tuple[str, str, int, int]:
        """A key that is equal for a token that several files or tiers repeat."""
        return self.gloss, self.video, self.start_ms, self.end_ms


def compute_overlap_ms(first: HasTimes, second: HasTimes) -> int:
    """Return the duration that `first` and `second` share, which is 0 if they touch or are disjoint."""
    return max(0, min(first.end_ms, second.end_ms) - max(first.start_ms, second.start_ms))


def compute_iou(first: HasTimes, second: HasTimes) -> float:
    """Return the intersection over union of `first` and `second`, from 0 to 1."""
    overlap_ms = compute_overlap_ms(first, second)
    union_ms = (first.end_ms - first.start_ms) + (second.end_ms - second.start_ms) - overlap_ms
    return overlap_ms / max(1, union_ms)


def overlaps_half_of_shorter(first: HasTimes, second: HasTimes) -> bool:
    """Return whether `first` and `second` share at least half the duration of the shorter one."""
    shorter_ms = min(first.end_ms - first.start_ms, second.end_ms - second.start_ms)
    return 2 * compute_overlap_ms(first, second) >= shorter_ms


Item = TypeVar("Item", bound=HasTimes)


class IntervalIndex(Generic[Item]):
    """Finds the items that overlap an interval by binary search."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = sorted(items, key=lambda item: item.start_ms)
        self._starts_ms = [item.start_ms for item in self._items]
        self._cumulative_max_ends_ms = list(accumulate((item.end_ms for item in self._items), max))

    def find_overlapping(self, interval: HasTimes) -> Iterator[Item]:
        """Yield the items that overlap `interval`, the latest start first. Items that only touch it are excluded."""
        for index in reversed(range(bisect_left(self._starts_ms, interval.end_ms))):
            if self._cumulative_max_ends_ms[index] <= interval.start_ms:
                return
            if self._items[index].end_ms > interval.start_ms:
                yield self._items[index]


def format_time(time_ms: int) -> str:
    """Return `time_ms` as ELAN shows it, such as "00:12:30.500"."""
    seconds, milliseconds = divmod(abs(time_ms), 1000)
    sign = "-" if time_ms < 0 else ""
    return f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{milliseconds:03}"


def parse_time(text: str) -> int | None:
    """Return the milliseconds in a `text` such as "00:12:30.500", "12:30" or "7.5", or None if it is not a time."""
    match = TIME_PATTERN.fullmatch(text.strip())
    if not match:
        return None
    hours, minutes, seconds, fraction = match.groups("0")
    return ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 1000 + int(fraction.ljust(3, "0"))
