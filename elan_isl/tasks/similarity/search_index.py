"""The search index: the spans and embedding vectors of each file, cached so that a search need not parse the corpus."""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.bare_videos import get_eaf_path, is_video
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.paths import InputPaths
from elan_isl.corpus.recordings import resolve_context_tiers
from elan_isl.corpus.settings import get_absolute_path
from elan_isl.corpus.settings_lookup import SettingsLocator
from elan_isl.corpus.signer_tiers import SignerCorpus
from elan_isl.corpus.video_selection import report_substitute
from elan_isl.eaf.document import MAX_EAF_MB, read_media_links
from elan_isl.eaf.elements import read_limited_file
from elan_isl.eaf.media import resolve_link
from elan_isl.errors import EafError, ElanIslError, Skip
from elan_isl.options import Side, StrPath
from elan_isl.regions import Region, SignerLocation
from elan_isl.results import Failure, Occurrence
from elan_isl.spans import TimeInterval
from elan_isl.storage.cache import Cache
from elan_isl.storage.file_status import FileStatus, get_status_if_readable
from elan_isl.tasks.gloss_recognition.embedder import Embedder
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan, EmbeddingResult, embed_spans
from elan_isl.tasks.gloss_recognition.examples import STREAM_WEIGHTS, concatenate_streams
from elan_isl.tasks.similarity.occurrences import build_occurrence
from elan_isl.tasks.similarity.stretches import find_stretches
from elan_isl.tasks.similarity.translations import Sentence, list_sentences
from elan_isl.tracking.extraction import get_cache_version
from elan_isl.tracking.sampling import SAMPLE_EXTRACTOR
from elan_isl.tracking.span_clips import format_signer_video_id, get_video_id
from elan_isl.version import VERSION

INDEX_VERSION = 4
"""Increment this when TierIndex changes."""
FILE_BATCH_SIZE = 50
"""The number of files that are indexed at once. It bounds the memory, and what an interrupted run loses."""


@dataclass(frozen=True, eq=False)
class TierIndex:
    """The spans of one tier that were not skipped. Each list and array has one row for each span."""

    path: Path
    tier: str
    participant: str
    video: str
    time_origin_ms: int
    side: str
    region: Sequence[float] | None
    video_id: str
    annotation_ids: list[str]
    values: list[str]
    glosses: list[str]
    """The values, but empty where one is doubted or is an unread guess."""
    skipped: dict[str, int]
    """The number of skipped spans, by the name of the Skip member."""
    stretches: Sequence[Sequence[int]]
    """The start and end of each stretch in timeline time. Only the first tier of each signer has them."""
    sentences: Sequence[Sentence]
    naming_id: str
    """Equal for tiers whose settings rename a model's glosses alike, and empty if they rename none."""
    times_ms: NDArray[np.int64]
    """The start and end in timeline time, with shape (spans, 2)."""
    vectors: NDArray[np.float16]
    substitute_for: str | None = None

    @property
    def location(self) -> SignerLocation | None:
        """The setting that selects the signer among the people in the video."""
        return Region(*self.region) if self.region else Side(self.side) if self.side else None

    @cached_property
    def signer_video_id(self) -> str:
        """Identifies one person in one video, wherever that video is stored."""
        return format_signer_video_id(self.video_id, self.location)

    def get_occurrence(self, row: int) -> Occurrence:
        """Return the span in `row`."""
        return self.locate_interval(
            TimeInterval(*self.times_ms[row].tolist()), self.annotation_ids[row], self.values[row]
        )

    def locate_interval(self, interval: TimeInterval, annotation_id: str = "", value: str = "") -> Occurrence:
        """Return `interval` of this tier's timeline, with the `annotation_id` and `value` of its span if it has one."""
        return Occurrence(
            path=self.path,
            tier=self.tier,
            participant=self.participant,
            annotation_id=annotation_id,
            start_ms=interval.start_ms,
            end_ms=interval.end_ms,
            gloss=value,
            video=Path(self.video),
            time_origin_ms=self.time_origin_ms,
            side=Side(self.side) if self.side else None,
            region=Region(*self.region) if self.region else None,
        )


def count_skipped_spans(indexes: Iterable[TierIndex]) -> Counter[Skip]:
    """Return the number of spans that were left out of `indexes` for each reason."""
    counts: Counter[Skip] = Counter()
    for index in indexes:
        counts.update({Skip[name]: count for name, count in index.skipped.items()})
    return counts


def build_tier_indexes(embedded: EmbeddingResult, cache: Cache) -> list[TierIndex]:
    """Return an index for each recording of `embedded`. `cache` holds the fingerprints of their videos."""
    spans_by_recording = defaultdict(list)
    for span in embedded.spans:
        spans_by_recording[span.recording].append(span)
    stretches = find_stretches(embedded.recordings)
    return [
        _build_tier_index(recording, spans_by_recording[recording], stretches.get(recording, []), embedded, cache)
        for recording in embedded.recordings
    ]


def load_index(
    paths: InputPaths,
    tiers: Sequence[str],
    context_tiers: Sequence[str] | None,
    media_dirs: Sequence[StrPath],
    embedder: Embedder,
    resources: ComputeResources,
) -> tuple[list[TierIndex], list[Failure]]:
    """Return the index of each tier, and the files that failed. A file with no spans has an index with no rows.

    A file is indexed again if it, its settings, its vocabulary or its videos have changed.

    Args:
        paths: The EAF files, and the videos that have none.
        tiers: The names of the tiers to index. By default, they are detected.
        context_tiers: The patterns of the translation tiers' names. If None, the settings or detection select them.
        media_dirs: Additional directories to search for videos.
        embedder: The sign network.
        resources: The hardware, cache and progress callback.
    """
    version = f"{VERSION} {INDEX_VERSION} {get_cache_version(SAMPLE_EXTRACTOR.version)}"
    cache = resources.cache.open_namespace("search index", version)
    parameters = (STREAM_WEIGHTS, embedder.id, tiers, context_tiers, list(map(os.path.abspath, media_dirs)))
    locator = SettingsLocator()
    input_digests = {
        path: _compute_input_digest(path, locator.locate_settings(get_eaf_path(path)).settings_path) for path in paths
    }
    indexes_by_path: dict[Path, list[TierIndex]] = {}
    for path in paths:
        cached_value = cache.get_value((get_absolute_path(path), *parameters))
        if cached_value and (indexes := _deserialize_indexes(cached_value, path, input_digests[path])):
            indexes_by_path[path] = indexes
            for index in indexes:
                if index.substitute_for:
                    report_substitute(path, Path(index.video), index.substitute_for)

    failures: list[Failure] = []
    stale_paths = [path for path in paths if path not in indexes_by_path]
    for recordings in _read_batches(stale_paths, paths, tiers, context_tiers, media_dirs, failures):
        # A video that is replaced after this point makes the stored index out of date.
        statuses = {dependency: get_status_if_readable(dependency) for dependency in _list_dependencies(recordings)}
        embedded = embed_spans(recordings, embedder, resources)
        failures += embedded.failures
        for index in build_tier_indexes(embedded, resources.cache):
            indexes_by_path.setdefault(index.path, []).append(index)
        for path in dict.fromkeys(recording.path for recording in embedded.recordings):
            dependencies = _list_dependencies([recording for recording in recordings if recording.path == path])
            file_statuses = {dependency: statuses[dependency] for dependency in dependencies}
            value = _serialize_indexes(indexes_by_path[path], input_digests[path], file_statuses)
            cache.set_value((get_absolute_path(path), *parameters), value, compress=False)
    return _exclude_linked_videos([index for path in paths for index in indexes_by_path.get(path, ())]), failures


def _read_batches(
    stale_paths: Sequence[Path],
    paths: InputPaths,
    tiers: Sequence[str],
    context_tiers: Sequence[str] | None,
    media_dirs: Sequence[StrPath],
    failures: list[Failure],
) -> Iterator[list[Recording]]:
    """Yield the recordings of each batch of `stale_paths`, and append the files that cannot be read to `failures`."""
    if not stale_paths:
        return
    corpus = SignerCorpus(paths, tiers, media_dirs)
    corpus.report_unmatched_settings()
    context_tiers = resolve_context_tiers([path for path in paths if not is_video(path)], context_tiers)
    for start in range(0, len(stale_paths), FILE_BATCH_SIZE):
        recordings = []
        for path in stale_paths[start : start + FILE_BATCH_SIZE]:
            try:
                recordings += corpus.read_signers(path, context_tiers)
            except ElanIslError as error:
                failures.append(Failure(path, str(error)))
        yield recordings


def _exclude_linked_videos(indexes: Sequence[TierIndex]) -> list[TierIndex]:
    """Omit each bare video that is a copy of one that an EAF uses, since that file has its spans and its signers."""
    linked_ids = {index.video_id for index in indexes if not is_video(index.path)}
    return [index for index in indexes if not (is_video(index.path) and index.video_id in linked_ids)]


def _build_tier_index(
    recording: Recording,
    all_spans: list[EmbeddedSpan],
    stretches: Sequence[TimeInterval],
    embedded: EmbeddingResult,
    cache: Cache,
) -> TierIndex:
    spans = [span for span in all_spans if not isinstance(span.outcome, Skip)]
    rows = [span.outcome for span in all_spans if not isinstance(span.outcome, Skip)]
    vectors = concatenate_streams(embedded.examples.embeddings[rows]) if rows else np.zeros((0, 0))
    return TierIndex(
        path=recording.path,
        tier=recording.tier,
        participant=recording.participant,
        video=str(recording.video.path.absolute()),
        time_origin_ms=recording.video.origin_ms,
        side=recording.side or "",
        region=recording.region,
        video_id=get_video_id(recording.video.path, cache),
        annotation_ids=[span.annotation.id for span in spans],
        values=[build_occurrence(span).gloss for span in spans],
        glosses=[span.sign.gloss for span in spans],
        skipped=Counter(span.outcome.name for span in all_spans if isinstance(span.outcome, Skip)),
        stretches=stretches,
        sentences=list_sentences(recording.context_annotations),
        naming_id=_compute_naming_id(recording),
        times_ms=np.array([span.annotation.times for span in spans], np.int64).reshape(-1, 2),
        vectors=vectors.astype(np.float16),
        substitute_for=recording.video.substitute_for,
    )


def _compute_naming_id(recording: Recording) -> str:
    # The language of a vocabulary is inferred from the glosses, so every file that has one matters.
    naming = (recording.spellings, recording.placeholders, recording.path.absolute() if recording.vocabulary else None)
    return hashlib.sha256(repr(naming).encode()).hexdigest() if any(naming) else ""


def _compute_input_digest(input_path: Path, settings_path: Path | None) -> str:
    """Return a hash of the settings file, and unless the input is a video, of it and of where its links resolve to."""
    eaf_path = None if is_video(input_path) else input_path
    digest = hashlib.sha256()
    with suppress(OSError, EafError):  # The error is reported when the file is read for indexing.
        for path in filter(None, (eaf_path, settings_path)):
            digest.update(read_limited_file(path, MAX_EAF_MB))
        linked_paths = [resolve_link(link, eaf_path) for link in read_media_links(eaf_path)] if eaf_path else []
        digest.update(repr(([path and os.path.realpath(path) for path in linked_paths], settings_path)).encode())
    return digest.hexdigest()


def _list_dependencies(recordings: Sequence[Recording]) -> list[Path]:
    paths = [recording.video.path for recording in recordings]
    return paths + [path for recording in recordings if recording.vocabulary for path in recording.vocabulary.files]


def _serialize_indexes(indexes: list[TierIndex], input_digest: str, statuses: Mapping[Path, FileStatus]) -> bytes:
    """Return a line of JSON, followed by the arrays."""
    excluded_fields = ("path", "times_ms", "vectors", "signer_video_id")
    header = {
        "input_digest": input_digest,
        "dependencies": {str(path.absolute()): status for path, status in statuses.items()},
        "fields": [
            {name: value for name, value in vars(index).items() if name not in excluded_fields} for index in indexes
        ],
        "shapes": [index.vectors.shape for index in indexes],
    }
    arrays = (array.tobytes() for index in indexes for array in (index.times_ms, index.vectors))
    return b"".join([json.dumps(header).encode(), b"\n", *arrays])


def _deserialize_indexes(value: bytes, path: Path, input_digest: str) -> list[TierIndex]:
    """Return the indexes in `value`, or an empty list if they are out of date."""
    offset = value.index(b"\n") + 1
    header: dict[str, Any] = json.loads(value[:offset])
    if header["input_digest"] != input_digest:
        return []
    if any(get_status_if_readable(Path(name)) != tuple(status) for name, status in header["dependencies"].items()):
        return []
    indexes = []
    for fields, (span_count, vector_size) in zip(header["fields"], header["shapes"], strict=True):
        times_ms = np.frombuffer(value, np.int64, 2 * span_count, offset).reshape(span_count, 2)
        offset += times_ms.nbytes
        vectors = np.frombuffer(value, np.float16, span_count * vector_size, offset).reshape(span_count, vector_size)
        offset += vectors.nbytes
        indexes.append(TierIndex(path, **fields, times_ms=times_ms, vectors=vectors))
    return indexes
