"""The command that makes a model file from the glosses in EAF files, or from dictionary clips."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from elan_isl.commands.run_context import RunContext
from elan_isl.errors import ElanIslError, ModelError
from elan_isl.options import DEFAULT_SEGMENTER_MINUTES, Device, Experiment, Progress, StrPath, ignore_progress
from elan_isl.results import FineTuning, TrainingReport
from elan_isl.storage.model_archive import ModelOrigin, compute_base_digest
from elan_isl.tasks.gloss_recognition.classifier import GlossClassifier
from elan_isl.tasks.gloss_recognition.embedding import has_gloss
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.model_file import MAX_EXAMPLES, MODEL_ARCHIVE, Model, save_model
from elan_isl.tasks.segmentation.adaptation import adapt_segmenter
from elan_isl.tasks.segmentation.dictionary_clips import find_eafs_and_clips, read_dictionary_clips
from elan_isl.tasks.segmentation.network import load_bundled_segmenter
from elan_isl.training import require_torch


def train(
    files: Iterable[StrPath] | StrPath,
    output: StrPath,
    *,
    tiers: Sequence[str] = (),
    context_tiers: Sequence[str] | None = None,
    media_dirs: Sequence[StrPath] = (),
    start_from: StrPath | None = None,
    quick: bool = False,
    experiment: Experiment | None = None,
    segmenter_minutes: float = DEFAULT_SEGMENTER_MINUTES,
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> TrainingReport:
    """Save a model of the glosses in the files.

    Args:
        files: EAF files, directories or glob patterns. A directory with videos and no EAF holds dictionary clips,
            each named by its gloss.
        output: The model file to write.
        tiers: The names of the gloss tiers. By default, they are detected.
        context_tiers: The translation and mouthing tiers, whose words are evidence. By default, they are detected.
            With an empty list, the model stores no context words.
        media_dirs: Additional directories to search for videos.
        start_from: A model whose network and examples to start from. Examples that were deleted from a tier that is
            read are removed.
        quick: Whether to skip fine-tuning, which needs torch.
        experiment: A thesis network to train from scratch, instead of fine-tuning.
        segmenter_minutes: The maximum duration of video to adapt the segmenter on.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    output_path = Path(output)
    MODEL_ARCHIVE.check_destination(output_path)
    base_digest = compute_base_digest(output_path, start_from)
    _check_options(quick, experiment, segmenter_minutes)
    with RunContext(device, jobs, scheduler, progress) as context:
        eaf_paths, clip_glosses = find_eafs_and_clips(files)
        recordings = context.load_recordings(eaf_paths, tiers, media_dirs, context_tiers=context_tiers)
        clip_recordings, clip_failures = read_dictionary_clips(clip_glosses, context.resources)
        recordings += clip_recordings
        context.failures += clip_failures
        model = context.load_model(start_from, recordings, with_samples=True)
        new_example_count = sum(bool(span.value) for recording in recordings for span in recording.annotations)
        if len(model.examples) + new_example_count > MAX_EXAMPLES:
            raise ModelError(f"a model holds at most {MAX_EXAMPLES:,} examples.\n  Train on fewer files.")

        embedded = context.embed_spans(recordings, model, has_gloss, keep_samples=True)
        merged_examples = model.examples.merge_updates(embedded.examples.select_glossed(), embedded.doubted_signs)
        current_signs = [span.sign for span in embedded.spans]
        examples = merged_examples.remove_deleted(embedded.tier_keys, current_signs, model.examples.signs)
        if context_tiers is not None and not context_tiers:
            examples = examples.remove_context()  # The examples of `start_from` may have context words too.
        deleted_count = len(merged_examples) - len(examples)
        if not len(examples) or not (len(embedded.examples) or len(examples) < len(model.examples)):
            raise context.build_error(
                "there is no gloss to learn from, so no model was made.\n  Gloss some signs in ELAN, or check `tiers`.",
                embedded.skipped,
            )
        if base_digest is None:
            context.check_model_replaceable(output_path)

        graph, examples, fine_tuning = _train_network(context, model, examples, quick, experiment)
        eaf_recordings = [recording for recording in embedded.recordings if recording.path not in clip_glosses]
        segmenter, adaptation = adapt_segmenter(
            model.segmenter or load_bundled_segmenter(), eaf_recordings, segmenter_minutes, context.resources
        )
        calibrations = GlossClassifier(examples, None, context.hardware.core_count).get_calibrations()
        origin = ModelOrigin(context.source_paths, base_digest)
        save_model(output_path, graph, examples, calibrations, segmenter or model.segmenter, origin)
    return TrainingReport(
        model=output_path,
        example_count=len(examples),
        gloss_count=examples.gloss_count,
        fine_tuning=fine_tuning,
        tiers=Counter(recording.tier for recording in eaf_recordings),
        skipped=embedded.skipped,
        failures=tuple(context.failures),
        adaptation=adaptation,
        clips={span.recording.path: span.sign.gloss for span in embedded.spans if span.recording.path in clip_glosses},
        usage=context.hardware.usage,
        deleted_count=deleted_count,
    )


def _check_options(quick: bool, experiment: Experiment | None, segmenter_minutes: float) -> None:
    if not segmenter_minutes >= 0:  # The negation also rejects NaN.
        raise ElanIslError(f"`segmenter_minutes` is {segmenter_minutes:g}.\n  Pass 0 or more.")
    if experiment and quick:
        raise ElanIslError("`quick` trains no network.\n  Omit either `quick` or `experiment`.")
    if experiment:
        require_torch("training a network")
    elif not quick:
        require_torch("fine-tuning", "\n  Or pass `quick`, which needs nothing more.")


def _train_network(
    context: RunContext, model: Model, examples: Examples, quick: bool, experiment: Experiment | None
) -> tuple[bytes, Examples, FineTuning | None]:
    """Return the graph to save, `examples` as that graph embeds them, and the outcome of any fine-tuning."""
    if quick:
        return model.embedder.graph, examples, None
    if experiment:
        from elan_isl.training.thesis_training import ThesisModel

        thesis_model = ThesisModel(experiment, examples, context.hardware.requested_device, context.progress)
        return thesis_model.export_graph(), thesis_model.examples, None
    from elan_isl.training.fine_tuning import fine_tune_network

    return fine_tune_network(model.embedder, examples, context.hardware, context.progress)
