"""The HTML report of an evaluation, whose markup is in `templates/evaluation.html`, and the table of its spans."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from elan_isl.errors import PARAMETER_NAME_PATTERN
from elan_isl.reports.charts import build_confusion_matrix, build_precision_curve
from elan_isl.reports.csv_table import CellValue, write_csv_table
from elan_isl.reports.html_page import format_percent, write_page
from elan_isl.results import Accuracy, Evaluation, ScoredSpan, condense_failures
from elan_isl.storage.sources import Sources
from elan_isl.tasks.gloss_recognition.breakdowns import LEXICAL_TYPE_NAME
from elan_isl.tasks.gloss_recognition.classifier import CANDIDATE_COUNT
from elan_isl.tasks.gloss_recognition.metrics import (
    Prediction,
    compute_accuracy,
    compute_coverage,
    compute_precision,
    group_predictions,
)
from elan_isl.version import VERSION

MAX_LISTED_CONFUSIONS = 3
RESULT_COLUMNS = ("true_gloss", "sign_type", "fold", "example_count", "top1", "top5", "suggested", "skipped")
KEYSTROKE_COLUMNS = ("unaided_keystrokes", "aided_keystrokes")
PARTIAL_COLUMNS = ("partial_candidate", "partial_probability", "gloss_or_prefix")
CANDIDATE_COLUMNS = tuple(
    f"{name}_{rank}" for rank in range(1, CANDIDATE_COUNT + 1) for name in ("candidate", "probability")
)


def write_evaluation_table(path: Path, spans: Sequence[ScoredSpan], sources: Sources) -> None:
    """Write one row for each of `spans`, which come from `sources`, to the CSV file `path`."""
    rows = [(scored.span, _build_table_cells(scored)) for scored in spans]
    write_csv_table(path, rows, [*RESULT_COLUMNS, *KEYSTROKE_COLUMNS, *CANDIDATE_COLUMNS, *PARTIAL_COLUMNS], sources)


def write_evaluation_report(
    path: Path, result: Evaluation, answers: Sequence[Prediction], precision: float, sources: Sources
) -> None:
    """Write a page with the overall metrics, two charts, the split, and the metrics of each group of spans.

    Args:
        path: The HTML file to write.
        result: The overall metrics.
        answers: The prediction for each scored span.
        precision: The precision that was requested, from 0 to 1.
        sources: The files that were scored.
    """
    stream_accuracies = [*result.stream_top1.items(), ("all together", result.top1)]
    failures = condense_failures(list(map(sources.redact_failure, result.failures)))
    overall_groups = {"All": result.overall, "Non-lexical": result.non_lexical}
    write_page(
        path,
        "evaluation.html",
        sources,
        evaluation=result,
        failures=[_format_parameter_names(str(failure)) for failure in failures],
        version=VERSION,
        requested_precision=precision,
        curve=build_precision_curve(answers),
        matrix=build_confusion_matrix(answers),
        gloss_rows=_build_gloss_rows(answers),
        sign_type_rows=_build_accuracy_rows(result.by_sign_type),
        example_count_rows=_build_accuracy_rows(result.by_example_count),
        signer_rows=_build_accuracy_rows(result.by_signer),
        overall_rows=_build_accuracy_rows({name: group for name, group in overall_groups.items() if group}),
        fold_rows=[
            [number, fold.example_count, fold.span_count, ", ".join(fold.signers)]
            for number, fold in enumerate(result.folds, 1)
        ],
        stream_rows=[[stream, format_percent(accuracy)] for stream, accuracy in stream_accuracies],
    )


def _build_table_cells(span: ScoredSpan) -> list[CellValue]:
    cells: list[CellValue] = [
        span.true_gloss,
        span.sign_type or LEXICAL_TYPE_NAME,
        span.fold or "",
        "" if span.example_count is None else span.example_count,
        int(span.is_correct()),
        int(span.is_correct(5)),
        int(span.is_suggested),
        span.skipped.name.lower() if span.skipped else "",
        span.keystrokes.unaided_count if span.keystrokes else "",
        span.keystrokes.aided_count if span.keystrokes else "",
    ]
    for candidate in span.candidates:
        cells += [candidate.gloss, candidate.probability]
    cells += [""] * (len(CANDIDATE_COLUMNS) - 2 * len(span.candidates))
    cells += [span.partial.gloss, span.partial.probability] if span.partial else ["", ""]
    return [*cells, int(span.has_gloss_or_prefix)]


def _format_parameter_names(message: str) -> str:
    """Return `message` with each backticked parameter name as plain words, since a page belongs to no front end."""
    return PARAMETER_NAME_PATTERN.sub(lambda match: f"the {match[1].replace('_', ' ')} option", message)


def _build_accuracy_rows(accuracies: Mapping[str, Accuracy]) -> list[list[object]]:
    """Return one row of the template's `accuracy_table` for each of `accuracies`."""
    return [
        [
            name,
            group.span_count,
            group.top1,
            group.top5,
            group.gloss_or_prefix,
            group.unseen,
            group.coverage,
            group.precision or "-",
        ]
        for name, group in accuracies.items()
    ]


def _build_gloss_rows(predictions: Sequence[Prediction]) -> list[list[str]]:
    return [
        [
            group_name,
            str(len(group)),
            format_percent(compute_accuracy(group)),
            format_percent(compute_accuracy(group, 5)),
            format_percent(compute_coverage(group)),
            format_percent(compute_precision(group)),
            _format_frequent_confusions(group),
        ]
        for group_name, group in group_predictions(predictions, lambda prediction: prediction.true_gloss).items()
    ]


def _format_frequent_confusions(predictions: Sequence[Prediction]) -> str:
    counts = Counter(prediction.gloss for prediction in predictions if prediction.gloss and not prediction.is_correct())
    return ", ".join(f"{gloss} ({count})" for gloss, count in counts.most_common(MAX_LISTED_CONFUSIONS))
