"""The summaries of the commands that write suggestions: annotate and spell."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from elan_isl.cli.summaries.common import (
    REOPEN_MESSAGE,
    format_count,
    format_example_count,
    format_save_status,
    format_save_totals,
    format_skip_counts,
    format_span_warnings,
    format_tier_heading,
    format_usage,
    format_write_errors,
)
from elan_isl.cli.summaries.file_lists import RoutineLine, format_file_sections
from elan_isl.cli.summaries.videos import format_adaptations, format_segmented_tier
from elan_isl.results import AnnotatedFile, AnnotatedTier, AnnotationReport, SpellingReport
from elan_isl.spans import format_time
from elan_isl.tasks.fingerspelling.alphabet import LIMITATIONS_MESSAGE

MAX_LISTED_SPELLINGS = 10


def format_annotation_report(report: AnnotationReport, dry_run: bool) -> Iterator[str]:
    """Yield the lines that summarize the `report` of annotate, which was a dry run if `dry_run` is set."""
    yield from _format_files(report, _format_annotated_tier, dry_run)
    if report.files:
        examples = format_example_count(report.example_count, report.gloss_count)
        yield f"Learned from {examples}. {format_usage(report.usage)}"
        if report.caution:
            yield report.caution
    yield from format_adaptations(report.segmented)
    if any(file.written for file in report.files):
        yield REOPEN_MESSAGE


def format_spelling_report(report: SpellingReport, dry_run: bool) -> Iterator[str]:
    """Yield the lines that summarize the `report` of spell, which was a dry run if `dry_run` is set."""
    yield from _format_files(report, _format_spelled_tier, dry_run)
    if report.files:
        yield f"{LIMITATIONS_MESSAGE} {format_usage(report.usage)}"
    if any(file.written for file in report.files):
        yield REOPEN_MESSAGE


def _format_files(
    report: AnnotationReport | SpellingReport, format_tier: Callable[[AnnotatedTier], Iterator[str]], dry_run: bool
) -> Iterator[str]:
    segmented_files = report.segmented if isinstance(report, AnnotationReport) else ()
    segmented_tiers = {(file.path, tier.name): tier for file in segmented_files for tier in file.tiers}

    def format_file(file: AnnotatedFile) -> Iterator[str]:
        yield str(file.path)
        for tier in file.tiers:
            yield format_tier_heading(tier)
            if segmented_tier := segmented_tiers.get((file.path, tier.name)):
                yield from format_segmented_tier(segmented_tier)
            yield from format_tier(tier)
        yield format_save_status(file.written, file.backup, dry_run)

    yield from format_file_sections(map(format_file, report.files), _format_totals(report.files, dry_run))
    yield from format_write_errors(report.obstacles)


def _format_totals(files: Sequence[AnnotatedFile], dry_run: bool) -> Iterator[str]:
    tiers = [tier for file in files for tier in file.tiers]
    spans = format_count(sum(len(tier.suggestions) for tier in tiers), "span")
    suggested_count = sum(
        bool(suggestion.gloss) and suggestion.annotation_id not in tier.reviewed
        for tier in tiers
        for suggestion in tier.suggestions
    )
    yield f"{format_count(len(files), 'file')}, {spans}: {suggested_count} suggested"
    yield from format_skip_counts(sum((tier.skipped for tier in tiers), Counter()))
    yield format_save_totals([file.written for file in files], [file.backup for file in files], dry_run)


def _format_annotated_tier(tier: AnnotatedTier) -> Iterator[str]:
    processed = [suggestion for suggestion in tier.suggestions if not suggestion.skipped]
    unreviewed = [suggestion for suggestion in processed if suggestion.annotation_id not in tier.reviewed]
    suggested = [suggestion for suggestion in unreviewed if suggestion.gloss is not None]
    idle_count = sum(suggestion.is_idle_hand for suggestion in unreviewed)
    other_counts = {
        "beside a one-handed sign": idle_count,
        "unsure": len(unreviewed) - len(suggested) - idle_count,
        "left as you reviewed them": len(processed) - len(unreviewed),
        "skipped": tier.skipped.total(),
    }
    yield _format_span_counts(tier, f"{len(suggested)} suggested", other_counts)
    if count := sum(suggestion.by_group for suggestion in suggested):
        yield f"    Suggested {count} only for being in a group that you glossed: as often right as the groups are."
    yield from format_span_warnings(tier.suggestions)


def _format_spelled_tier(tier: AnnotatedTier) -> Iterator[str]:
    unreviewed = [suggestion for suggestion in tier.suggestions if suggestion.annotation_id not in tier.reviewed]
    spellings = [suggestion for suggestion in unreviewed if suggestion.gloss]
    other_counts = {
        "with no letters to read": sum(not suggestion.gloss and not suggestion.skipped for suggestion in unreviewed),
        "left as you reviewed them": len(tier.suggestions) - len(unreviewed),
        "skipped": sum(suggestion.skipped is not None for suggestion in unreviewed),
    }
    yield _format_span_counts(tier, f"{len(spellings)} fingerspelled", other_counts)
    for spelling in spellings[:MAX_LISTED_SPELLINGS]:
        yield RoutineLine(
            f"    {format_time(spelling.start_ms)}  {spelling.gloss}  {spelling.candidates_text}".rstrip()
        )
    if len(spellings) > MAX_LISTED_SPELLINGS:
        yield RoutineLine(f"    ... and {len(spellings) - MAX_LISTED_SPELLINGS} more")
    yield from format_span_warnings(unreviewed)


def _format_span_counts(tier: AnnotatedTier, first_count_text: str, other_counts: dict[str, int]) -> str:
    """Return the tier's span count, then `first_count_text`, then the nonzero `other_counts`."""
    other_text = "".join(f", {count} {label}" for label, count in other_counts.items() if count)
    return RoutineLine(f"  {format_count(len(tier.suggestions), 'span')}: {first_count_text}{other_text}")
