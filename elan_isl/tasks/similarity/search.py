"""Nearest-neighbor search: the spans, and the windows of bare video, that are most similar to a query."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.resources import ComputeResources
from elan_isl.errors import VideoError
from elan_isl.results import Failure, Hit, Occurrence, SearchReport
from elan_isl.spans import Clip, TimeInterval, compute_overlap_ms
from elan_isl.tasks.gloss_recognition.embedder import Embedder
from elan_isl.tasks.similarity.candidates import CANDIDATE_DTYPE, WINDOW_ROW, rank_candidates
from elan_isl.tasks.similarity.search_index import TierIndex, count_skipped_spans
from elan_isl.tasks.similarity.stretches import clip_stretches
from elan_isl.tasks.similarity.translations import SentenceMatcher
from elan_isl.tasks.similarity.window_index import WindowIndex, list_blocks
from elan_isl.tracking.sample_format import FloatArray
from elan_isl.tracking.video_windows import build_full_video_clip

TRANSLATION_WEIGHT = 0.1
"""What an exact match of the gloss's word in the sentence adds to a similarity, for ranking only."""
EXAMPLE_MARGIN_MS = 100
"""A window this close to an example is usually the rest of that token."""


@dataclass(frozen=True, eq=False)
class Query:
    """The examples of the sign to search for."""

    spans: Sequence[tuple[TierIndex, int]]
    """Examples from the corpus, each as a tier's index and a row of it."""
    model_vectors: Sequence[NDArray[np.float32]] = ()
    """The vectors of examples from a model."""
    gloss: str = ""
    """The gloss whose words to look for in translations."""

    @property
    def occurrences(self) -> tuple[Occurrence, ...]:
        """The location of each of `spans`."""
        return tuple(tier_index.get_occurrence(row) for tier_index, row in self.spans)

    @property
    def vector(self) -> NDArray[np.float32]:
        """The mean of the examples' vectors. Its dot product with a span's vector is that span's mean similarity."""
        span_vectors = [tier_index.vectors[row] for tier_index, row in self.spans]
        mean_vector: NDArray[np.float32] = np.mean([*span_vectors, *self.model_vectors], axis=0, dtype=np.float32)
        return mean_vector


class Search:
    """One search, which starts with the spans of `tier_indexes` as its candidates.

    Args:
        queries: The examples of each sign. A candidate is scored by the sign that it matches best.
        tier_indexes: The tiers to search.
        other_signers: Whether to exclude the signers of the queries' spans.
    """

    def __init__(self, queries: Sequence[Query], tier_indexes: Sequence[TierIndex], other_signers: bool) -> None:
        self._queries = queries
        self._query_spans = [span for query in queries for span in query.spans]
        self._query_matrix = np.transpose([query.vector for query in queries])
        self._all_indexes = tier_indexes
        excluded_ids = {key for index, _ in self._query_spans for key in _get_signer_ids(index) if other_signers}
        self._indexes = [index for index in tier_indexes if not excluded_ids & _get_signer_ids(index)]
        matcher = SentenceMatcher([query.gloss for query in queries])
        self._sentence_matches = [matcher.match_sentences(index.sentences) for index in self._indexes]
        self._candidates = [np.zeros(0, CANDIDATE_DTYPE)]
        self._errors: dict[Path, str] = {}
        self._stretch_ms = 0
        self._unreadable_ms = 0
        for tier_number, index in enumerate(self._indexes):
            if len(index.vectors):
                similarities = index.vectors.astype(np.float32) @ self._query_matrix
                self._add_candidates(tier_number, np.arange(len(similarities)), index.times_ms, similarities)

    def add_stretches(self, embedder: Embedder, resources: ComputeResources) -> None:
        """Add the windows in the tiers' stretches. Those not yet indexed are built with `embedder` and `resources`."""
        stretches_by_tier = {}
        tier_numbers_by_block = defaultdict(list)
        video_clips: dict[Clip, Clip] = {}
        video_paths = {}
        for tier_number, index in enumerate(self._indexes):
            if not index.stretches:
                continue
            try:
                video_clip = build_full_video_clip(Path(index.video), index.location, resources.cache)
            except VideoError as error:
                self._errors[index.path] = str(error)
                continue
            video_paths[video_clip.video_id] = Path(index.video)
            stretches = clip_stretches(index.stretches, index.time_origin_ms, video_clip.end_ms)
            stretches_by_tier[tier_number] = np.array(stretches, np.int64).reshape(-1, 2)
            for block_clip in list_blocks(video_clip, stretches):
                tier_numbers_by_block[block_clip].append(tier_number)
                video_clips[block_clip] = video_clip

        for block_clip, block in WindowIndex(embedder, resources).iter_blocks(video_clips, video_paths):
            tier_numbers = tier_numbers_by_block[block_clip]
            if isinstance(block, VideoError):
                self._errors |= {self._indexes[tier_number].path: str(block) for tier_number in tier_numbers}
                continue
            self._unreadable_ms += block.unreadable_ms
            similarities = block.compute_similarities(self._query_matrix)
            times_ms = block.windows["times_ms"]
            for tier_number in tier_numbers:
                stretches_ms = stretches_by_tier[tier_number]
                self._stretch_ms += int(np.diff(stretches_ms.clip(block_clip.start_ms, block_clip.end_ms)).sum())
                mask = _is_within_stretches(times_ms, stretches_ms)
                timeline_times_ms = times_ms[mask] - self._indexes[tier_number].time_origin_ms
                self._add_candidates(tier_number, WINDOW_ROW, timeline_times_ms, similarities[mask])

    def build_report(self, limit: int) -> SearchReport:
        """Return the best `limit` candidates. One that overlaps an example or a better hit is suppressed."""
        example_intervals = defaultdict(list)
        for index, row in self._query_spans:
            interval = TimeInterval(*index.times_ms[row].tolist()).shift_by(index.time_origin_ms)
            example_intervals[index.signer_video_id].append(interval)
        hit_intervals: defaultdict[str, list[TimeInterval]] = defaultdict(list)
        hits: list[Hit] = []
        for index, hit in rank_candidates(self._candidates, self._indexes):
            if len(hits) >= limit:
                break
            interval = TimeInterval(hit.span.start_ms, hit.span.end_ms).shift_by(index.time_origin_ms)
            margin_ms = 0 if hit.span.annotation_id else EXAMPLE_MARGIN_MS
            is_example = _overlaps_any(interval, example_intervals[index.signer_video_id], margin_ms)
            if not is_example and not _overlaps_any(interval, hit_intervals[index.signer_video_id], 0):
                hit_intervals[index.signer_video_id].append(interval)
                hits.append(hit)
        return SearchReport(
            query=tuple(occurrence for query in self._queries for occurrence in query.occurrences),
            hits=tuple(hits),
            span_count=sum(len(index.vectors) for index in self._all_indexes),
            skipped=count_skipped_spans(self._all_indexes),
            failures=tuple(Failure(path, message) for path, message in self._errors.items()),
            stretch_ms=self._stretch_ms,
            unreadable_ms=self._unreadable_ms,
        )

    def _add_candidates(
        self, tier_number: int, rows: NDArray[np.intp] | int, times_ms: NDArray[np.int64], similarities: FloatArray
    ) -> None:
        """Keep the best column of `similarities` for each candidate, so that its vector need not stay in memory."""
        evidence = self._sentence_matches[tier_number].compute_evidence(times_ms, len(self._queries))
        scores = similarities + TRANSLATION_WEIGHT * evidence
        best_cells = np.arange(len(times_ms)), scores.argmax(axis=1)
        candidates = np.zeros(len(times_ms), CANDIDATE_DTYPE)
        candidates["tier"] = tier_number
        candidates["row"] = rows
        candidates["times_ms"] = times_ms
        candidates["similarity"] = similarities[best_cells]
        candidates["score"] = scores[best_cells]
        candidates["in_translation"] = evidence[best_cells] > 0
        self._candidates.append(candidates)


def _get_signer_ids(tier_index: TierIndex) -> set[str]:
    """Return the participant of `tier_index`, if it has one, and the id of its video and location."""
    return {tier_index.participant.casefold(), tier_index.signer_video_id} - {""}


def _overlaps_any(interval: TimeInterval, others: Sequence[TimeInterval], margin_ms: int) -> bool:
    padded = TimeInterval(interval.start_ms - margin_ms, interval.end_ms + margin_ms)
    # The comparison of start times detects duplicates of a span that has no duration.
    return any(compute_overlap_ms(padded, other) or interval.start_ms == other.start_ms for other in others)


def _is_within_stretches(times_ms: NDArray[np.int64], stretches_ms: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return whether each of `times_ms` lies wholly in one of the sorted, disjoint `stretches_ms`."""
    stretch_rows = np.searchsorted(stretches_ms[:, 0], times_ms[:, 0], side="right") - 1
    mask: NDArray[np.bool_] = (stretch_rows >= 0) & (times_ms[:, 1] <= stretches_ms[stretch_rows, 1])
    return mask
