"""The words of translations and mouthings that lie near each span."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from elan_isl.eaf.elements import Annotation
from elan_isl.spans import ContextWords, HasTimes
from elan_isl.tiers.words import split_words

MAX_WORD_DISTANCE_MS = 8000
MAX_WORD_COUNT = 40
"""The maximum number of words for one span. The nearest are kept."""


class ContextIndex:
    """The words of the context `annotations`, each at a time interpolated from its position in its annotation."""

    def __init__(self, annotations: Iterable[Annotation]) -> None:
        timed_words = sorted(word for annotation in annotations for word in _interpolate_word_times(annotation))
        self._times_ms = [time_ms for time_ms, _ in timed_words]
        self._words = [word for _, word in timed_words]

    def find_words(self, span: HasTimes) -> ContextWords:
        """Return the distinct words near `span`, each with the distance of its nearest occurrence."""
        middle_ms = (span.start_ms + span.end_ms) // 2
        first = bisect_left(self._times_ms, middle_ms - MAX_WORD_DISTANCE_MS)
        last = bisect_right(self._times_ms, middle_ms + MAX_WORD_DISTANCE_MS)
        all_distances_ms = [abs(time_ms - middle_ms) for time_ms in self._times_ms[first:last]]
        nearby_words = sorted(zip(all_distances_ms, self._words[first:last], strict=True))
        distances_ms: dict[str, int] = {}
        for distance_ms, word in nearby_words[:MAX_WORD_COUNT]:
            distances_ms.setdefault(word, distance_ms)
        return tuple(distances_ms.items())


def _interpolate_word_times(annotation: Annotation) -> list[tuple[int, str]]:
    words = [] if annotation.skip_reason else split_words(annotation.value)
    duration_ms = annotation.end_ms - annotation.start_ms
    return [
        (annotation.start_ms + round(duration_ms * (index + 0.5) / len(words)), word)
        for index, word in enumerate(words)
    ]
