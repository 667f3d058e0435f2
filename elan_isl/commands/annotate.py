"""The main command: suggest glosses for the spans of EAF files, and save them as new tiers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from elan_isl.commands.file_batch import SavePlan
from elan_isl.commands.run_context import RunContext
from elan_isl.commands.span_drafts import DraftSavePlan, SpanDrafts
from elan_isl.corpus.bare_videos import find_eafs_and_videos
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.corpus.paths import expand_paths
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import normalize_text
from elan_isl.eaf.header_records import format_annotator
from elan_isl.eaf.pfsx import create_view_settings
from elan_isl.errors import ElanIslError
from elan_isl.options import DEFAULT_PRECISION, Device, Progress, StrPath, check_precision, ignore_progress
from elan_isl.results import AnnotatedFile, AnnotatedTier, AnnotationReport, SegmentedFile, Suggestion
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan, EmbeddingResult
from elan_isl.tasks.gloss_recognition.gloss_overlap import check_gloss_overlap
from elan_isl.tasks.gloss_recognition.hand_suggestions import assign_hand_suggestions
from elan_isl.tasks.gloss_recognition.inference import SuggestionResult, add_partial_candidates, suggest_glosses
from elan_isl.tasks.gloss_recognition.model_file import Model
from elan_isl.tiers.suggestion_writer import SuggestionWriter

NO_EXAMPLES_MESSAGE = (
    "there is no gloss to learn from, so nothing can be suggested.\n"
    "  Gloss a few signs in ELAN (one example of each is enough to start) and run again,\n"
    "  or use a `model` made by elan-isl train."
)


def annotate(
    files: Iterable[StrPath] | StrPath,
    *,
    model: StrPath | None = None,
    tiers: Sequence[str] = (),
    context_tiers: Sequence[str] | None = None,
    media_dirs: Sequence[StrPath] = (),
    video: StrPath | None = None,
    precision: float = DEFAULT_PRECISION,
    only_empty: bool = False,
    dry_run: bool = False,
    output_dir: StrPath | None = None,
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
    segment: bool = False,
) -> AnnotationReport:
    """Add tiers of suggested glosses to EAF files, learning from the glosses that they already have.

    A file that fails is left unchanged, and is listed in the report's `failures`.

    Args:
        files: EAF files, directories or glob patterns.
        model: A model made by `train`. By default, the bundled network is used.
        tiers: The names of the gloss tiers. By default, they are detected.
        context_tiers: The translation and mouthing tiers, whose words are evidence. By default, they are detected.
        media_dirs: Additional directories to search for videos.
        video: A video to use instead of the linked one, if there is only one file.
        precision: The target fraction of suggestions that are correct, from 0.5 to 0.99.
        only_empty: Whether to leave out the spans that have a gloss.
        dry_run: Whether to compute the report without saving any EAF.
        output_dir: A directory in which to save copies, leaving the files unchanged.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
        segment: Whether to propose spans first, as `segment` does: in the files that have none, or else on `tiers` in
            every file. `files` may then include videos, each of which gets a new EAF.

    Raises:
        ElanIslError: If the whole run fails, for example because there is no gloss to learn from.
    """
    check_precision(precision)
    if segment and video:
        raise ElanIslError("`segment` cannot take `video`.\n  Link that video in ELAN, or pass it as a file.")
    paths = find_eafs_and_videos(files, output_dir) if segment else expand_paths(files, output_dir)
    with RunContext(device, jobs, scheduler, progress) as context:
        segmented_files: tuple[SegmentedFile, ...] = ()
        if segment:
            drafts = SpanDrafts(context, paths, tiers, context_tiers, media_dirs)
            gloss_model = context.load_model(model, drafts.recordings)
            _check_has_examples(context, drafts.recordings, gloss_model)
            save_plan: SavePlan = DraftSavePlan(context, drafts, output_dir, dry_run)
            segmented_files = drafts.segment_files(model, device, jobs, scheduler)
            recordings = drafts.recordings
        else:
            recordings = context.load_recordings(paths, tiers, media_dirs, video, context_tiers=context_tiers)
            gloss_model = context.load_model(model, recordings)
            save_plan = SavePlan(context, paths, output_dir, dry_run)
        result = SuggestionResult()
        if save_plan.select_writable(recordings):
            # A file that cannot be saved still contributes its glosses as examples.
            result = annotate_recordings(context, recordings, gloss_model, precision, only_empty)
        annotated_files = save_plan.save_files(result.suggestions, partial(_write_file, save_plan, gloss_model.name))
    return AnnotationReport(
        files=annotated_files,
        failures=tuple(context.failures),
        example_count=result.example_count,
        gloss_count=result.gloss_count,
        usage=context.hardware.usage,
        obstacles=save_plan.obstacles,
        caution=result.caution,
        segmented=segmented_files,
    )


def annotate_recordings(
    context: RunContext, recordings: Sequence[Recording], model: Model, precision: float, only_empty: bool = False
) -> SuggestionResult:
    """Suggest glosses without saving them. The recordings' own glosses join the model's examples for this run.

    Args:
        context: The run, which receives the files that fail.
        recordings: The tiers to annotate.
        model: The network, and any examples from training.
        precision: The target fraction of suggestions that are correct, from 0.5 to 0.99.
        only_empty: Whether to leave out the spans that have a gloss.
    """
    _check_has_examples(context, recordings, model)
    embedded = context.embed_spans(recordings, model)
    if not embedded.recordings:
        return SuggestionResult()
    new_examples = embedded.examples.select_glossed()
    examples = model.examples.merge_updates(new_examples, embedded.doubted_signs)
    if not len(examples):
        raise context.build_error(NO_EXAMPLES_MESSAGE, embedded.skipped)
    # The model's calibrations were fitted to its own examples, so new examples need new calibrations.
    calibrations = None if len(new_examples) else model.calibrations
    classifier = GlossClassifier(examples, calibrations, context.hardware.core_count)
    spans = [span for span in embedded.spans if not (only_empty and normalize_text(span.annotation.value))]

    def suggest(queries: EmbeddingResult, query_spans: Sequence[EmbeddedSpan]) -> SuggestionResult:
        return add_partial_candidates(suggest_glosses(queries, query_spans, classifier, precision), queries, examples)

    result = assign_hand_suggestions(suggest(embedded, spans), embedded, model, context.resources, suggest)
    caution = check_gloss_overlap(model.examples, new_examples) or result.caution
    return replace(result, example_count=len(examples), gloss_count=examples.gloss_count, caution=caution)


def build_annotated_tier(
    recording: Recording, suggestions: Iterable[Suggestion], reviewed_ids: Iterable[str]
) -> AnnotatedTier:
    """Return the report of `recording`, with its `suggestions` and the ids of the spans that the user had edited."""
    return AnnotatedTier(
        name=recording.tier,
        video=recording.video.path,
        time_origin_ms=recording.video.origin_ms,
        suggestions=tuple(suggestions),
        reviewed=frozenset(reviewed_ids),
        side=recording.side,
        substitute_for=recording.video.substitute_for,
        region=recording.region,
    )


def _check_has_examples(context: RunContext, recordings: Sequence[Recording], model: Model) -> None:
    annotations = (annotation for recording in recordings for annotation in recording.annotations)
    if not len(model.examples) and not any(map(get_training_gloss, annotations)):
        raise context.build_error(NO_EXAMPLES_MESSAGE)


def _write_file(
    save_plan: SavePlan, model_name: str, document: Document, suggestions: Mapping[Recording, list[Suggestion]]
) -> AnnotatedFile:
    writer = SuggestionWriter(document, format_annotator(f", model {model_name}"))
    annotated_tiers = []
    for recording, tier_suggestions in suggestions.items():
        texts = {
            suggestion.annotation_id: (suggestion.gloss or "", suggestion.candidates_text)
            for suggestion in tier_suggestions
        }
        twin_ids = {suggestion.annotation_id: suggestion.twin_id for suggestion in tier_suggestions}
        reviewed_ids = writer.write_suggestions(recording.tier, texts, twin_ids)
        annotated_tiers.append(build_annotated_tier(recording, tier_suggestions, reviewed_ids))
    written_path, backup_path = save_plan.save_revision(writer)
    if not save_plan.dry_run:
        source_paths = save_plan.get_source_paths(document.path)
        create_view_settings(save_plan.get_destination(document.path), writer.generated_tiers, source_paths)
    return AnnotatedFile(document.path, tuple(annotated_tiers), written_path, backup_path)
