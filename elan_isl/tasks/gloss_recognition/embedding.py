"""The embeddings of the spans of recordings. Every command that compares signs starts here."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import is_doubted
from elan_isl.eaf.elements import Annotation
from elan_isl.errors import Skip, VideoError
from elan_isl.options import Stage
from elan_isl.results import Failure
from elan_isl.spans import Clip, Sign
from elan_isl.tasks.gloss_recognition.embedder import Embedder
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tracking.chunk_samples import extract_samples
from elan_isl.tracking.dominant_hands import infer_tier_sides
from elan_isl.tracking.extraction import get_cache_version
from elan_isl.tracking.jobs import ExtractionResult
from elan_isl.tracking.sample_format import EMBEDDING_SIZE, EMBEDDING_STREAMS, SAMPLE_DTYPE, Samples
from elan_isl.tracking.sampling import SAMPLE_EXTRACTOR
from elan_isl.tracking.span_clips import SpanClip, extract_spans

EMBEDDING_BATCH_SIZE = 64


@dataclass(frozen=True)
class EmbeddedSpan:
    """One span of an EmbeddingResult."""

    recording: Recording
    annotation: Annotation
    sign: Sign
    outcome: int | Skip
    """The span's row in the result's `examples`, or the reason that it has none."""


@dataclass(frozen=True)
class EmbeddingResult:
    """The outcome of `embed_spans`. A file that failed has no recordings, spans or examples in it."""

    recordings: list[Recording]
    spans: list[EmbeddedSpan]
    examples: Examples
    """The embedding of each span that was not skipped, whether or not it has a gloss."""
    doubted_signs: list[Sign]
    """The spans whose gloss has a question mark or is a placeholder."""
    failures: list[Failure]
    tier_keys: set[tuple[str, str]]
    """The `Sign.video` and `Sign.tier` of each of `recordings`, and of the empty tiers of their files."""

    @property
    def skipped(self) -> Counter[Skip]:
        """The number of spans that were skipped for each reason."""
        return Counter(span.outcome for span in self.spans if isinstance(span.outcome, Skip))

    @property
    def tiers(self) -> Counter[str]:
        """The number of files in which each tier was read."""
        return Counter(recording.tier for recording in self.recordings)


class _ClipEmbedding(NamedTuple):
    embedding: bytes
    sample: bytes
    """Empty unless samples are kept."""


def has_gloss(span: SpanClip) -> bool:
    """Return whether `span` has a gloss to learn from. It is a `span_filter` for `embed_spans`."""
    return bool(span.sign.gloss)


def embed_spans(
    recordings: Sequence[Recording],
    embedder: Embedder,
    resources: ComputeResources,
    span_filter: Callable[[SpanClip], bool] | None = None,
    keep_samples: bool = False,
) -> EmbeddingResult:
    """Track and embed the spans of `recordings`, using cached results where they exist.

    Args:
        recordings: The tiers to process.
        embedder: The sign network.
        resources: The hardware, cache and progress callback.
        span_filter: Selects the spans to process. By default, all are selected.
        keep_samples: Whether the examples also hold the network's inputs, which training needs.
    """
    embed_clips = partial(_embed_clips, embedder, resources, keep_samples)
    extracted = extract_spans(recordings, embed_clips, resources, span_filter, infer_tier_sides(recordings, resources))
    spans = []
    signs: list[Sign] = []
    rows: list[_ClipEmbedding] = []
    for span, result in extracted.results.items():
        outcome = result if isinstance(result, Skip) else len(rows)
        spans.append(EmbeddedSpan(span.recording, span.annotation, span.sign, outcome))
        if not isinstance(result, Skip):
            signs.append(span.sign)
            rows.append(result)
    embeddings = np.frombuffer(b"".join(row.embedding for row in rows), "<f2").astype(np.float32)
    samples = np.frombuffer(b"".join(row.sample for row in rows), SAMPLE_DTYPE) if keep_samples else None
    return EmbeddingResult(
        recordings=extracted.recordings,
        spans=spans,
        examples=Examples(signs, embeddings.reshape(-1, len(EMBEDDING_STREAMS), EMBEDDING_SIZE), samples),
        doubted_signs=[
            span.sign for span in extracted.all_spans if is_doubted(span.annotation) and not span.annotation.skip_reason
        ],
        failures=extracted.failures,
        tier_keys=extracted.tier_keys,
    )


def _embed_clips(
    embedder: Embedder,
    resources: ComputeResources,
    keep_samples: bool,
    clips: list[Clip],
    video_paths: Mapping[str, Path],
) -> Iterator[tuple[Clip, _ClipEmbedding | Skip | VideoError]]:
    # Embeddings are cached separately, since a sample is twenty times as large and is slow to read.
    cache = resources.cache.open_namespace("embeddings", get_cache_version(SAMPLE_EXTRACTOR.version))
    embeddings: dict[Clip, bytes] = {}
    clips_needing_samples = []
    cached_embeddings = cache.iterate_values([(*clip.cache_key, embedder.id) for clip in clips])
    for done, (clip, embedding) in enumerate(zip(clips, cached_embeddings, strict=True), 1):
        if embedding:
            embeddings[clip] = embedding
        if embedding and not keep_samples:
            yield clip, _ClipEmbedding(embedding, b"")
        else:
            clips_needing_samples.append(clip)
        resources.progress(Stage.READING_CACHE, done, len(clips))

    def iterate_batches() -> Iterator[tuple[tuple[list[Clip], dict[Clip, ExtractionResult]], Samples]]:
        while batch := dict(islice(results, EMBEDDING_BATCH_SIZE)):
            samples = {
                clip: result.tobytes()
                for clip, result in batch.items()
                if isinstance(result, np.ndarray) and clip not in embeddings
            }
            yield (list(samples), batch), np.frombuffer(b"".join(samples.values()), SAMPLE_DTYPE)

    with (
        closing(extract_samples(clips_needing_samples, video_paths, resources)) as results,
        closing(embedder.embed_batches(iterate_batches(), resources)) as embedded_batches,
    ):
        for (new_clips, batch), rows in embedded_batches:
            for clip, row in zip(new_clips, rows, strict=True):
                embeddings[clip] = row.astype("<f2").tobytes()
                cache.set_value((*clip.cache_key, embedder.id), embeddings[clip])
            for clip, result in batch.items():
                if isinstance(result, Skip | VideoError):
                    yield clip, result
                else:
                    yield clip, _ClipEmbedding(embeddings[clip], result.tobytes() if keep_samples else b"")
