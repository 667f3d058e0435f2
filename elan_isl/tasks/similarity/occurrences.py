"""Converting embedded spans to the `Occurrence` records that search, cluster and audit report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.gloss_drift import find_gloss_drift
from elan_isl.corpus.glosses import normalize_gloss
from elan_isl.eaf.elements import Annotation
from elan_isl.errors import Skip
from elan_isl.results import Drift, DriftKind, Occurrence
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan, EmbeddingResult


def iter_embedded_spans(embedding_result: EmbeddingResult) -> Iterator[tuple[EmbeddedSpan, int]]:
    """Yield each span of `embedding_result` that was not skipped, with its row in the result's examples."""
    return ((span, span.outcome) for span in embedding_result.spans if not isinstance(span.outcome, Skip))


def build_occurrence(span: EmbeddedSpan) -> Occurrence:
    """Build the record that locates `span` in its file and its video."""
    return locate_annotation(span.recording, span.annotation)


def list_drift(recordings: Sequence[Recording], limit: int) -> list[Drift]:
    """Return at most `limit` drifted glosses of each kind in `recordings`, each with its spans."""
    spans_by_key = defaultdict(list)
    for recording, annotation, kind, expected in find_gloss_drift(recordings):
        span = locate_annotation(recording, annotation)
        spans_by_key[kind, span.gloss, expected].append(span)
    drift = [Drift(*key, spans=tuple(spans)) for key, spans in spans_by_key.items()]
    drift.sort(key=lambda item: -len(item.spans))
    kinds = (DriftKind.PREFIX, DriftKind.OTHER_HAND, DriftKind.SPELLING)
    return [item for kind in kinds for item in [item for item in drift if item.kind is kind][:limit]]


def locate_annotation(recording: Recording, annotation: Annotation) -> Occurrence:
    """Build the record that locates `annotation` of `recording` in its file and its video."""
    return Occurrence(
        path=recording.path,
        tier=recording.tier,
        participant=recording.participant,
        annotation_id=annotation.id,
        start_ms=annotation.start_ms,
        end_ms=annotation.end_ms,
        gloss=normalize_gloss(annotation.value),
        video=recording.video.path,
        time_origin_ms=recording.video.origin_ms,
        side=recording.side,
        region=recording.region,
    )
