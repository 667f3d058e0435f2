"""The summaries of the commands that train and score models: train, evaluate and train-letters."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields
from pathlib import Path

from elan_isl.cli.parameter_names import translate_parameter_names
from elan_isl.cli.summaries.common import (
    DEVICE_NAMES,
    format_count,
    format_example_count,
    format_skip_counts,
    format_usage,
)
from elan_isl.options import Experiment
from elan_isl.results import Accuracy, Adaptation, Evaluation, FineTuning, LetterTrainingReport, TrainingReport
from elan_isl.tasks.fingerspelling.alphabet import LETTERS


def format_training_report(report: TrainingReport, quick: bool, experiment: Experiment | None) -> Iterator[str]:
    """Yield the lines that summarize `report`. The other arguments are those that train was called with."""
    yield from _format_tier_file_counts(report.tiers)
    yield from format_skip_counts(report.skipped)
    yield format_usage(report.usage)
    if report.fine_tuning:
        yield from _format_fine_tuning(report.fine_tuning)
    elif experiment:
        yield f"Trained a new network: {experiment}."
    elif not quick:
        yield "There are too few new examples to fine-tune on and check the result, so the network is as it was."
    if report.clips:
        clip_path, gloss = next(iter(report.clips.items()))
        clips = format_count(len(report.clips), "dictionary clip")
        yield f'Read {clips}, such as "{clip_path.name}" for the gloss "{gloss}".'
    if report.deleted_count:
        yield f"Removed {format_count(report.deleted_count, 'example')} that these files no longer have."
    if report.adaptation:
        yield _format_adaptation(report.adaptation)
    yield f"Saved {report.model}: {format_example_count(report.example_count, report.gloss_count)}."


def format_evaluation(evaluation: Evaluation, report_path: Path | None, csv_path: Path | None) -> Iterator[str]:
    """Yield the metrics of `evaluation`, and `report_path` and `csv_path` if those files were written."""
    yield from _format_tier_file_counts(evaluation.tiers)
    yield from format_skip_counts(evaluation.skipped)
    if evaluation.already_learned:
        yield f"Left out {format_count(evaluation.already_learned, 'span')} that the model learned from."
    yield f"Scored {format_count(evaluation.span_count, 'span')}: {evaluation.method}."
    precision = "-" if evaluation.precision is None else f"{evaluation.precision:.1%}"
    yield f"  Top-1      {evaluation.top1:6.1%}  the first candidate is right"
    yield f"  Top-5      {evaluation.top5:6.1%}  one of the five candidates is right"
    yield f"  Coverage   {evaluation.coverage:6.1%}  get a suggestion"
    yield f"  Precision  {precision:>6}  of those suggestions are right"
    yield f"  Known      {evaluation.known:6.1%}  could be read, and have a gloss with an example"
    roc_auc = "" if evaluation.roc_auc is None else f", ROC AUC {evaluation.roc_auc:.3f}"
    yield f"Mean class accuracy {evaluation.mean_class_accuracy:.1%}{roc_auc}."
    if len(evaluation.stream_top1) > 1:
        streams = ", ".join(f"{stream} {accuracy:.1%}" for stream, accuracy in evaluation.stream_top1.items())
        yield f"Top-1 of each stream alone: {streams}."
    if keystrokes := evaluation.keystrokes:
        yield (
            f"Keystrokes saved: {keystrokes.saved_fraction:.1%} "
            f"({keystrokes.aided_count:,} instead of {keystrokes.unaided_count:,})."
        )
    yield from _format_accuracy_table(evaluation)
    if evaluation.caution:
        yield evaluation.caution
    if csv_path:
        yield f"Saved the table as {csv_path}"
    if report_path:
        yield f"Saved the report as {report_path}"


def format_evaluation_json(evaluation: Evaluation) -> str:
    """Return the fields of `evaluation`, except `spans`, as a JSON object. Enum members become lowercase names."""
    values = {field.name: getattr(evaluation, field.name) for field in fields(evaluation) if field.name != "spans"}
    values["caution"] = evaluation.caution.name.lower() if evaluation.caution else None
    values["skipped"] = {reason.name.lower(): count for reason, count in evaluation.skipped.items()}
    values["failures"] = [
        {"path": str(failure.path), "message": translate_parameter_names(failure.message)}
        for failure in evaluation.failures
    ]
    return json.dumps(values, indent=2, default=asdict)


def format_letter_training_report(report: LetterTrainingReport) -> Iterator[str]:
    """Yield the lines that summarize the `report` of train-letters."""
    spans = format_count(report.span_counts.total(), "span")
    yield f"Read {spans} of {format_count(len(report.span_counts), 'letter')}."
    yield from format_skip_counts(report.skipped)
    if report.unknown_letters:
        yield f"Left out the spans of {' '.join(report.unknown_letters.upper())}: moving letters cannot be learned."
    if missing_letters := " ".join(letter.upper() for letter in LETTERS if letter not in report.span_counts):
        yield f"There is no span of {missing_letters}. Retraining can make those worse, and that was not checked."
    if report.held_out_count:
        held_out_spans = format_count(report.held_out_count, "held-out span")
        yield f"Frames read rightly in {held_out_spans}: {report.before:.1%} before, {report.after:.1%} after."
    else:
        yield "No letter has three spans, so none could be held out to check the result."
    if not report.kept:
        yield "That is worse, so the model keeps the weights as they were."
    yield f"Saved {report.model}. Pass it to spell with --model."


def _format_accuracy_table(evaluation: Evaluation) -> Iterator[str]:
    overall_groups = {"all": evaluation.overall, "non-lexical": evaluation.non_lexical}
    sections: dict[str, Mapping[str, Accuracy]] = {
        "Overall": {name: group for name, group in overall_groups.items() if group},
        "By sign type": evaluation.by_sign_type,
        "By examples": evaluation.by_example_count,
        "By signer": evaluation.by_signer,
    }
    rows: list[tuple[str, object, list[object]]] = []
    for heading, accuracies in sections.items():
        rows.append((heading, "Spans", ["Top-1", "Top-5", "Unseen gloss", "Gloss or prefix"]))
        for name, group in accuracies.items():
            rows.append((f"  {name}", group.span_count, [group.top1, group.top5, group.unseen, group.gloss_or_prefix]))
    name_width = max(len(row[0]) for row in rows)
    # Without sign types, the last column would repeat top-5.
    column_count = None if evaluation.non_lexical else -1
    for name, span_count, cells in rows:
        yield f"{name:<{name_width}} {span_count:>6} " + " ".join(f"{cell!s:>20}" for cell in cells[:column_count])
    yield f"In parentheses are {evaluation.interval_method}."


def _format_tier_file_counts(file_counts: Mapping[str, int]) -> Iterator[str]:
    for tier_name, file_count in file_counts.items():
        yield f'Read tier "{tier_name}" in {format_count(file_count, "file")}.'


def _format_fine_tuning(fine_tuning: FineTuning) -> Iterator[str]:
    held_out_spans = format_count(fine_tuning.held_out_count, "held-out span")
    yield (
        f"Fine-tuned on the {DEVICE_NAMES[fine_tuning.device]}. Top-1 on {held_out_spans}: "
        f"{fine_tuning.top1_before:.1%} before, {fine_tuning.top1_after:.1%} after."
    )
    yield (
        f"Rightly suggested: {fine_tuning.rightly_suggested_before:.1%} before, "
        f"{fine_tuning.rightly_suggested_after:.1%} after."
    )
    if not fine_tuning.kept:
        yield "That is no gain, so the model keeps the network as it was."


def _format_adaptation(adaptation: Adaptation) -> str:
    return (
        f"Tried the segmenter on {format_count(adaptation.span_count, 'span')} of yours: "
        f"F1 {adaptation.f1_before:.1%} as it was, {adaptation.f1_after:.1%} adapted. "
        f"The model has it {'adapted' if adaptation.kept else 'as it was'}."
    )
