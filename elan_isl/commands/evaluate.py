"""The command that scores suggestions against existing glosses, on spans that the model did not learn from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from elan_isl.commands.run_context import RunContext
from elan_isl.commands.span_scores import SpanScores
from elan_isl.corpus.corpus_file import get_configured_prefixes
from elan_isl.corpus.paths import expand_paths
from elan_isl.errors import ElanIslError, Skip
from elan_isl.options import (
    DEFAULT_PRECISION,
    Device,
    Experiment,
    Progress,
    Stage,
    StrPath,
    check_precision,
    ignore_progress,
)
from elan_isl.reports.csv_table import get_table_file
from elan_isl.reports.evaluation import write_evaluation_report, write_evaluation_table
from elan_isl.reports.html_page import check_page_destination
from elan_isl.results import Evaluation
from elan_isl.tasks.gloss_recognition.breakdowns import (
    estimate_accuracy,
    estimate_accuracy_by_example_count,
    estimate_accuracy_by_sign_type,
    estimate_accuracy_by_signer,
)
from elan_isl.tasks.gloss_recognition.cross_validation import assign_folds, group_by_time
from elan_isl.tasks.gloss_recognition.embedding import EmbeddedSpan, has_gloss
from elan_isl.tasks.gloss_recognition.examples import Examples, find_overlapping_examples
from elan_isl.tasks.gloss_recognition.gloss_overlap import check_gloss_overlap
from elan_isl.tasks.gloss_recognition.held_out import Split, rank_split, replay_split
from elan_isl.tasks.gloss_recognition.metrics import (
    compute_accuracy,
    compute_coverage,
    compute_mean_class_accuracy,
    compute_precision,
    compute_roc_auc,
    compute_stream_accuracies,
)
from elan_isl.tasks.gloss_recognition.selection import select_caution
from elan_isl.training import require_torch

MIN_PARTICIPANT_COUNT = 3
"""With this many participants, folds are always divided by participant."""


def evaluate(
    files: Iterable[StrPath] | StrPath,
    *,
    model: StrPath | None = None,
    tiers: Sequence[str] = (),
    context_tiers: Sequence[str] | None = None,
    media_dirs: Sequence[StrPath] = (),
    precision: float = DEFAULT_PRECISION,
    experiment: Experiment | None = None,
    replay: bool = False,
    report: StrPath | None = None,
    csv: StrPath | None = None,
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> Evaluation:
    """Measure how often the candidates and suggestions match the glosses in the files.

    Args:
        files: EAF files, directories or glob patterns.
        model: The model to score. By default, the bundled network is cross-validated on the files.
        tiers: The names of the gloss tiers. By default, they are detected.
        context_tiers: The translation and mouthing tiers, whose words are evidence. By default, they are detected.
        media_dirs: Additional directories to search for videos.
        precision: The target fraction of suggestions that are correct, from 0.5 to 0.99.
        experiment: A thesis network to cross-validate, which is trained from scratch for each fold.
        replay: Whether to rank each held-out file in time order, learning each span after ranking it.
        report: An HTML page to write.
        csv: A CSV file to write each span's result to.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    check_precision(precision)
    if experiment and model:
        raise ElanIslError("a model's network cannot be changed.\n  Omit either `model` or `experiment`.")
    if experiment:
        require_torch("training a network")
    if report:
        check_page_destination(Path(report))
    if csv:
        get_table_file(Path(csv)).check_destination()
    if csv and report and Path(csv).resolve() == Path(report).resolve():
        raise ElanIslError(f"{csv}: is passed as both `csv` and `report`.\n  Pass two different paths.")
    with RunContext(device, jobs, scheduler, progress) as context:
        paths = expand_paths(files)
        recordings = context.load_recordings(paths, tiers, media_dirs, context_tiers=context_tiers)
        gloss_model = context.load_model(model, recordings)
        embedded = context.embed_spans(recordings, gloss_model, has_gloss, keep_samples=bool(experiment))

    distinct_spans = list({_get_identity(span): span for span in embedded.spans}.values())
    overlaps = find_overlapping_examples([span.sign for span in distinct_spans], gloss_model.examples.signs)
    unseen_spans = [span for span, rows in zip(distinct_spans, overlaps, strict=True) if not len(rows)]
    test_spans = [span for span in unseen_spans if not isinstance(span.outcome, Skip)]
    if len(unseen_spans) < len(distinct_spans) and not test_spans:
        raise context.build_error(
            "the model learned from all of these spans, so none can be scored fairly.\n"
            "  Pass other files, or omit `model` to cross-validate."
        )
    if len(test_spans) < (1 if model else 2):
        raise context.build_error(
            "there are too few glossed spans to score.\n  Pass files that have glosses.", embedded.skipped
        )

    examples = embedded.examples.select_rows(np.array([span.outcome for span in test_spans]))
    if model:
        method = f"model {gloss_model.name}, on spans that it did not learn from"
        splits: Iterable[Split] = [Split(gloss_model.examples, examples, test_spans)]
    else:
        grouping, groups = _choose_groups(test_spans)
        folds = assign_folds(groups)
        method = f"{folds.max() + 1}-fold cross-validation by {grouping}"
        method += f", of a new network ({experiment})" if experiment else ""
        splits = _iter_fold_splits(context, test_spans, examples, folds, experiment)
    if replay:
        method += "; each file is replayed in order, and each span is learned after it is ranked"

    glosses = [sign.gloss for sign in gloss_model.examples.signs] + [span.sign.gloss for span in unseen_spans]
    scores = SpanScores(glosses, get_configured_prefixes(recordings), counts_keystrokes=replay)
    for span in unseen_spans:
        if isinstance(span.outcome, Skip):
            scores.add_skipped_span(span)
    core_count = context.hardware.core_count
    for split in splits:
        if replay:
            results = replay_split(split, gloss_model.calibrations, core_count, progress)
        else:
            results = rank_split(split, gloss_model.calibrations, core_count)
        scores.add_fold(split, results, precision)

    predictions = scores.predictions
    scored_spans = sorted(scores.spans, key=lambda scored: (scored.span.path, scored.span.start_ms, scored.span.tier))
    non_lexical_spans = [span for span in scored_spans if span.sign_type]
    caution = select_caution(scores.rankings, scores.selections)
    evaluation = Evaluation(
        method=method,
        span_count=len(predictions),
        top1=compute_accuracy(predictions),
        top5=compute_accuracy(predictions, 5),
        mean_class_accuracy=compute_mean_class_accuracy(predictions),
        roc_auc=compute_roc_auc(predictions),
        precision=compute_precision(predictions),
        coverage=compute_coverage(predictions),
        caution=check_gloss_overlap(gloss_model.examples, embedded.examples) or caution,
        known=fmean(prediction.is_in_vocabulary for prediction in predictions),
        stream_top1=compute_stream_accuracies(predictions),
        already_learned=len(distinct_spans) - len(unseen_spans),
        tiers=embedded.tiers,
        skipped=embedded.skipped,
        failures=tuple(context.failures),
        overall=estimate_accuracy(scored_spans),
        by_sign_type=estimate_accuracy_by_sign_type(scored_spans),
        by_example_count=estimate_accuracy_by_example_count(scored_spans),
        by_signer=estimate_accuracy_by_signer(scored_spans),
        folds=tuple(scores.folds),
        keystrokes=scores.sum_keystrokes(),
        spans=tuple(scored_spans),
        non_lexical=estimate_accuracy(non_lexical_spans) if non_lexical_spans else None,
    )
    if csv:
        write_evaluation_table(Path(csv), scored_spans, context.get_sources(paths))
    if report:
        write_evaluation_report(Path(report), evaluation, predictions, precision, context.get_sources(paths))
    return evaluation


def _iter_fold_splits(
    context: RunContext,
    spans: list[EmbeddedSpan],
    examples: Examples,
    folds: NDArray[np.int_],
    experiment: Experiment | None,
) -> Iterator[Split]:
    fold_count = folds.max() + 1
    for fold in range(fold_count):
        training_examples = examples.select_rows(folds != fold)
        test_examples = examples.select_rows(folds == fold)
        if experiment:
            from elan_isl.training.thesis_training import ThesisModel

            # The classifier excludes overlapping examples for each query, but a trained network cannot.
            overlaps = find_overlapping_examples(training_examples.signs, test_examples.signs)
            training_examples = training_examples.select_rows([not len(rows) for rows in overlaps])
            stage = f"Training {fold + 1} of {fold_count}"
            device = context.hardware.requested_device
            thesis_model = ThesisModel(experiment, training_examples, device, context.progress, stage)
            training_examples = thesis_model.examples
            test_examples = thesis_model.embed_examples(test_examples)
        yield Split(training_examples, test_examples, list(compress(spans, folds == fold)))
        context.progress(Stage.SCORING, fold + 1, fold_count)


def _get_identity(span: EmbeddedSpan) -> object:
    """Return a key that is equal for a span that several files repeat, so that it is scored once."""
    return span if span.annotation.skip_reason else span.sign.identity


def _choose_groups(spans: Sequence[EmbeddedSpan]) -> tuple[str, list[str]]:
    """Return a description of the strictest grouping that `spans` allow, and the group of each span."""
    participants = [span.recording.participant.casefold() for span in spans]
    videos = [span.sign.video for span in spans]  # Two files that annotate one video count as one recording.
    participant_count = len(set(participants)) if all(participants) else 0
    video_count = len(set(videos))
    if participant_count >= MIN_PARTICIPANT_COUNT or (participant_count == 2 and video_count <= 2):
        return "participant", participants
    if video_count > 1:
        reason = "too few participants" if all(participants) else "some tiers name no participant"
        return f"file ({reason}; expect less on a new signer)", videos
    time_groups = group_by_time([span.sign for span in spans])
    return "stretch of time (only one recording; expect less on a new one)", time_groups
