"""Sets of embedded spans, and the overlap test that keeps a span's own label out of its ranking."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elan_isl.spans import Sign, overlaps_half_of_shorter
from elan_isl.tasks.gloss_recognition.timelines import MIN_DUPLICATE_VIDEO_ANNOTATION_COUNT, TimelineIndex
from elan_isl.tracking.sample_format import EMBEDDING_STREAMS, FloatArray, Samples

STREAM_WEIGHTS = {"trajectory": 0.4, "posture": 0.45, "pictures": 0.15}


@dataclass(frozen=True, eq=False)
class Examples:
    """Spans with their embeddings, one row for each span. It holds both labeled examples and query spans."""

    signs: Sequence[Sign]
    embeddings: NDArray[np.float32]
    """Shape (signs, streams, EMBEDDING_SIZE)."""
    samples: Samples | None = None
    """The network's inputs, which only training needs."""

    def __len__(self) -> int:
        return len(self.signs)

    @property
    def gloss_count(self) -> int:
        """The number of distinct glosses."""
        return len({sign.gloss for sign in self.signs})

    @property
    def streams(self) -> list[str]:
        """The streams with nonzero embeddings. A thesis network has only the "pictures" stream."""
        return [stream for index, stream in enumerate(EMBEDDING_STREAMS) if self.embeddings[:, index].any()]

    def select_rows(self, selector: Sequence[bool] | NDArray[Any]) -> "Examples":
        """Return the rows given by `selector`, which is a boolean mask or an array of indices."""
        rows = np.arange(len(self))[selector] if len(selector) else np.zeros(0, int)
        samples = None if self.samples is None else self.samples[rows]
        return Examples([self.signs[row] for row in rows], self.embeddings[rows], samples)

    def select_stream(self, stream: str) -> "Examples":
        """Return a copy in which the embeddings of every stream except `stream` are zero."""
        stream_mask = np.array([[name == stream] for name in EMBEDDING_STREAMS])
        return Examples(self.signs, self.embeddings * stream_mask)

    def select_glossed(self) -> "Examples":
        """Return the rows that have a gloss, without duplicates."""
        row_by_identity = {sign.identity: row for row, sign in enumerate(self.signs) if sign.gloss}
        return self.select_rows(np.array(list(row_by_identity.values())))

    def remove_context(self) -> "Examples":
        """Return a copy whose signs have no context words."""
        return replace(self, signs=[replace(sign, context=()) for sign in self.signs])

    def merge_updates(self, new_examples: "Examples", doubted_signs: Sequence[Sign] = ()) -> "Examples":
        """Return these examples with `new_examples` appended and the outdated versions of those removed.

        Args:
            new_examples: Each replaces any existing example of the same annotation, so a corrected gloss is forgotten.
            doubted_signs: Spans whose gloss is now marked as uncertain. Each only removes its existing example.
        """
        updates = [*new_examples.signs, *doubted_signs]
        outdated_rows: set[int] = set()
        updated_signs = []
        for sign, rows in zip(updates, find_overlapping_examples(updates, self.signs), strict=True):
            outdated_rows.update(row for row in rows if _is_same_annotation(sign, self.signs[row]))
            updated_signs.append(replace(sign, fitted=any(self.signs[row].fitted for row in rows)))
        retained = self.select_rows([row not in outdated_rows for row in range(len(self))])
        samples = None
        if retained.samples is not None and new_examples.samples is not None:
            samples = np.concatenate([retained.samples, new_examples.samples])
        return Examples(
            signs=[*retained.signs, *updated_signs[: len(new_examples)]],
            embeddings=np.concatenate([retained.embeddings, new_examples.embeddings]),
            samples=samples,
        )

    def remove_deleted(
        self, tier_keys: Set[tuple[str, str]], current_signs: Sequence[Sign], former_signs: Sequence[Sign] = ()
    ) -> "Examples":
        """Return these examples without those that their tier no longer has.

        Args:
            tier_keys: The `video` and `tier` of each tier that was read. Examples from other tiers are retained.
            current_signs: The glossed spans of those tiers, including any that could not be tracked.
            former_signs: The examples before `merge_updates`, which may have those tiers under another `video`.
        """
        identities = {sign.identity for sign in current_signs}
        tier_keys = {*tier_keys, *_find_former_tier_keys(former_signs, current_signs)}
        return self.select_rows(
            [(sign.video, sign.tier) not in tier_keys or sign.identity in identities for sign in self.signs]
        )


def find_overlapping_examples(queries: Sequence[Sign], examples: Sequence[Sign]) -> list[NDArray[np.intp]]:
    """Return, for each of `queries`, the sorted indices of the `examples` that overlap it in the same video.

    Spans that only touch do not overlap. Copies of a video count as the same video.
    """
    overlapping_rows = []
    for sign, timeline in zip(queries, TimelineIndex(examples).get_timelines(queries), strict=True):
        gaps_before_ms, gaps_after_ms = timeline.compute_gaps_ms(sign)
        overlapping_rows.append(np.sort(timeline.rows[(gaps_before_ms < 0) & (gaps_after_ms < 0)]))
    return overlapping_rows


def concatenate_streams(embeddings: FloatArray) -> FloatArray:
    """Return one unit vector for each row of `embeddings`, with its streams weighted by `STREAM_WEIGHTS`."""
    vectors: FloatArray = embeddings * compute_vector_scales(embeddings)[..., None]
    return vectors.reshape(len(embeddings), -1)


def compute_vector_scales(embeddings: FloatArray) -> FloatArray:
    """Return the factor by which `concatenate_streams` scales each stream of `embeddings`, as (rows, streams)."""
    weights = np.array([STREAM_WEIGHTS[stream] for stream in EMBEDDING_STREAMS], np.float32)
    norms = np.sqrt(np.einsum("rse,rse->rs", embeddings, embeddings) @ weights)
    scales: FloatArray = np.sqrt(weights) / (norms[:, None] + 1e-6)
    return scales


def _find_former_tier_keys(former_signs: Sequence[Sign], current_signs: Sequence[Sign]) -> set[tuple[str, str]]:
    """Return the `video` and `tier` that the tiers of `current_signs` have in `former_signs`.

    `video` changes when a video is converted, or when the signer's side or region is set or adjusted.
    """

    def get_annotation_key(sign: Sign) -> tuple[str, str, str, int, int]:
        return sign.tier, sign.participant, sign.gloss, sign.start_ms, sign.end_ms

    def get_tier_key(sign: Sign) -> tuple[str, str, str]:
        return sign.video.partition(" ")[0], sign.tier, sign.participant

    annotation_keys = set(map(get_annotation_key, current_signs))
    current_tier_keys = set(map(get_tier_key, current_signs))
    shared_counts = Counter(
        (sign.video, sign.tier) for sign in former_signs if get_annotation_key(sign) in annotation_keys
    )
    return {
        (sign.video, sign.tier)
        for sign in former_signs
        if shared_counts[sign.video, sign.tier] >= MIN_DUPLICATE_VIDEO_ANNOTATION_COUNT
        # With no participant, another file may have a tier of this name for another person in the same video.
        or (get_tier_key(sign) in current_tier_keys and (sign.participant or shared_counts[sign.video, sign.tier]))
    }


def _is_same_annotation(new: Sign, old: Sign) -> bool:
    """Return whether `new` is a version of `old`, and not an adjacent span whose boundary has moved into it."""
    if (new.start_ms, new.end_ms, new.gloss) == (old.start_ms, old.end_ms, old.gloss):
        return True
    # Without this test, a span of zero duration would match a nearby span that only its padding overlaps.
    is_disjoint = new.end_ms < old.start_ms or old.end_ms < new.start_ms
    return new.tier == old.tier and not is_disjoint and overlaps_half_of_shorter(new, old)
