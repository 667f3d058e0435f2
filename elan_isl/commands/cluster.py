"""The command that groups the unglossed spans that look alike."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from elan_isl.commands.file_batch import SavePlan
from elan_isl.commands.interrupts import note_changes_on_interrupt
from elan_isl.commands.run_context import RunContext
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.paths import expand_paths
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import normalize_text
from elan_isl.eaf.header_records import LabelTierKind, format_annotator
from elan_isl.errors import ElanIslError
from elan_isl.options import DEFAULT_SIMILARITY, Device, Progress, StrPath, ignore_progress
from elan_isl.reports.gallery import Section, Tile, write_gallery
from elan_isl.reports.html_page import check_page_destination
from elan_isl.results import ClusterReport, Group, LabelledFile
from elan_isl.storage.sources import find_corpus_directory
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan, EmbeddingResult
from elan_isl.tasks.gloss_recognition.examples import concatenate_streams
from elan_isl.tasks.similarity.clustering import cluster_vectors, compute_min_similarity
from elan_isl.tasks.similarity.occurrences import build_occurrence, iter_embedded_spans
from elan_isl.tiers.label_tiers import RUN_ID_SEPARATOR, LabelWriter

PAGE_INTRODUCTION = (
    "Each group is probably one sign, but check: some members will be wrong. Gloss the first of each in ELAN, "
    "and elan-isl annotate suggests that gloss for the rest."
)

SignSpans = list[EmbeddedSpan]
"""The spans that mark one sign. There are several if both hands' tiers, or two files, mark it."""


def cluster(
    files: Iterable[StrPath] | StrPath,
    *,
    model: StrPath | None = None,
    tiers: Sequence[str] = (),
    media_dirs: Sequence[StrPath] = (),
    likeness: float = DEFAULT_SIMILARITY,
    page: StrPath | None = None,
    dry_run: bool = False,
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> ClusterReport:
    """Group the empty spans of all files, and write each span's group to a tier named `TIER-group`.

    A file that fails is left unchanged, and is listed in the report's `failures`.

    Args:
        files: EAF files, directories or glob patterns.
        model: A model made by `train`. By default, the bundled network is used.
        tiers: The names of the gloss tiers. By default, they are detected.
        media_dirs: Additional directories to search for videos.
        likeness: How similar the members of a group must be, between 0 and 1. Higher gives smaller, purer groups.
        page: An HTML page to write, with a thumbnail of each span.
        dry_run: Whether to leave the EAFs unchanged. `page` is written in either case.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    if not 0 < likeness < 1:
        raise ElanIslError(
            f"`likeness` is {likeness:g}.\n  Pass a value between 0 and 1, such as {DEFAULT_SIMILARITY}."
        )
    if page:
        check_page_destination(Path(page))
    paths = expand_paths(files)
    with RunContext(device, jobs, scheduler, progress) as context:
        recordings = context.load_recordings(paths, tiers, media_dirs)
        gloss_model = context.load_model(model, recordings)
        save_plan = SavePlan(context, paths, dry_run=dry_run)
        # A group must not depend on members whose label cannot be saved.
        embedded = context.embed_spans(
            save_plan.select_writable(recordings), gloss_model, lambda span: not normalize_text(span.annotation.value)
        )
        if not len(embedded.examples):
            raise context.build_error(
                "there is no empty span to group.\n  Make spans with elan-isl segment, or check `tiers`.",
                embedded.skipped,
            )
        min_similarity = compute_min_similarity(likeness, gloss_model.embedder.graph)
        signs_by_label = _find_groups(embedded, min_similarity, progress)
        groups = tuple(
            Group(label, tuple(build_occurrence(spans[0]) for spans in signs))
            for label, signs in signs_by_label.items()
        )
        with note_changes_on_interrupt(paths):
            labelled_files = _save_labels(save_plan, embedded.recordings, signs_by_label)
            if page:
                sections = [
                    Section(f"{group.label}: {len(group.members)} signs", list(map(Tile, group.members)))
                    for group in groups
                ]
                title = "Signs that look alike"
                sources = context.get_sources(paths)
                context.failures += write_gallery(
                    Path(page), title, PAGE_INTRODUCTION, sections, context.resources, sources
                )
    return ClusterReport(
        groups=groups,
        span_count=len({sign.identity for sign in embedded.examples.signs}),
        files=labelled_files,
        page=Path(page) if page else None,
        skipped=embedded.skipped,
        failures=tuple(context.failures),
        obstacles=save_plan.obstacles,
    )


def choose_page_directory(files: Iterable[StrPath] | StrPath) -> Path:
    """Return the deepest directory that contains the EAFs of `files`, or that of the first if they are far apart."""
    paths = [path for path in expand_paths(files) if os.path.isfile(path)]
    if not paths:
        return Path()  # No page is written, since there is no span to group.
    directory = find_corpus_directory(paths) or paths[0].parent
    return directory.relative_to(Path.cwd()) if directory.is_relative_to(Path.cwd()) else directory


def _find_groups(embedded: EmbeddingResult, min_similarity: float, progress: Progress) -> dict[str, list[SignSpans]]:
    spans_by_identity = defaultdict(list)
    rows_by_identity = {}
    for span, row in iter_embedded_spans(embedded):
        spans_by_identity[span.sign.identity].append(span)
        rows_by_identity[span.sign.identity] = row
    signs = list(spans_by_identity.values())
    vectors = concatenate_streams(embedded.examples.embeddings[list(rows_by_identity.values())])
    groups = cluster_vectors(vectors, min_similarity, progress)
    digit_count = len(str(len(groups)))  # Zero padding makes ELAN sort the labels by group size.
    return {f"G{number:0{digit_count}}": [signs[row] for row in rows] for number, rows in enumerate(groups, 1)}


def _save_labels(
    save_plan: SavePlan, recordings: Sequence[Recording], signs_by_label: Mapping[str, list[SignSpans]]
) -> tuple[LabelledFile, ...]:
    labels_by_span = {span: label for label, signs in signs_by_label.items() for spans in signs for span in spans}
    labels = {recording: {annotation.id: "" for annotation in recording.annotations} for recording in recordings}
    for span, label in labels_by_span.items():
        labels[span.recording][span.annotation.id] = label
    # Every run numbers its groups from 1, so a label identifies a group only together with the run's id.
    run_digest = hashlib.sha256(repr([(span.sign, label) for span, label in labels_by_span.items()]).encode())
    annotator = format_annotator(RUN_ID_SEPARATOR + run_digest.hexdigest()[:8])

    def write_file(document: Document, file_labels: Mapping[Recording, dict[str, str]]) -> LabelledFile:
        writer = LabelWriter(document, LabelTierKind.GROUP, annotator)
        edited_ids: set[str] = set()
        for recording, tier_labels in file_labels.items():
            edited_ids |= writer.write_labels(recording.tier, tier_labels)
        return LabelledFile(document.path, frozenset(edited_ids), *save_plan.save_revision(writer))

    return save_plan.save_files(labels, write_file)
