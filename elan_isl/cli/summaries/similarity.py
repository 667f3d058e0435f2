"""The summaries of the commands that compare signs: cluster, search and audit."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from elan_isl.cli.summaries.common import (
    REOPEN_MESSAGE,
    format_count,
    format_skip_counts,
    format_time_range,
    format_write_errors,
)
from elan_isl.reports.video_damage import format_unreadable_video
from elan_isl.results import AuditReport, ClusterReport, Occurrence, SearchReport, Suspect, Twins
from elan_isl.spans import format_time

MAX_LISTED_GROUPS = 10
PRIVACY_MESSAGE = "It shows the people in your videos."


def format_cluster_report(report: ClusterReport, dry_run: bool) -> Iterator[str]:
    """Yield the lines that summarize the `report` of cluster, which was a dry run if `dry_run` is set."""
    yield from format_skip_counts(report.skipped)
    grouped_count = sum(len(group.members) for group in report.groups)
    spans = format_count(report.span_count, "unglossed span")
    yield f"Put {grouped_count} of {spans} in {format_count(len(report.groups), 'group')}."
    for group in report.groups[:MAX_LISTED_GROUPS]:
        yield f"  {group.label}  {len(group.members):4} signs, such as {_format_location(group.members[0])}"
    if len(report.groups) > MAX_LISTED_GROUPS:
        yield f"  and {len(report.groups) - MAX_LISTED_GROUPS} more"
    if not report.groups:
        yield "No two are alike enough. Give more files, or a lower --likeness."
    if edited_count := sum(len(file.left) for file in report.files):
        yield f"Left {format_count(edited_count, 'group name')} as you had changed them."
    if backup_paths := [file.backup for file in report.files if file.backup]:
        yield from _format_backups(backup_paths)
    elif dry_run:
        yield "Dry run: no EAF was changed."
    yield from format_write_errors(report.obstacles)
    if report.page:
        yield f"Open {report.page} in a browser to see the groups. {PRIVACY_MESSAGE}"


def format_search_report(
    report: SearchReport, glosses: Sequence[str], csv: Path | None, page: Path | None
) -> Iterator[str]:
    """Yield the query and the hits in `report`. The other arguments are those that search was called with."""
    yield from format_skip_counts(report.skipped)
    if report.unreadable_ms:
        yield format_unreadable_video(report.unreadable_ms)
    yield f"Searched {_format_search_scope(report)} for {_format_query(report.query, glosses)}."
    if report.hits:
        rows = [
            (
                f"{hit.likeness:.2f}{' *' if hit.in_translation else ''}",
                hit.span.gloss,
                hit.span.participant,
                _format_location(hit.span),
            )
            for hit in report.hits
        ]
        yield from _format_table(("Likeness", "Gloss", "Signer", "Where"), rows)
    else:
        yield "There is no other sign to list."
    if any(hit.in_translation for hit in report.hits):
        yield "* The translation has the word, so this ranks higher."
    for file in report.files:
        tier_names = ", ".join(f'"{name}"' for name in file.tiers)
        yield f"{file.path}: the hits are on {tier_names}."
    yield from _format_backups([file.backup for file in report.files if file.backup])
    yield from _format_output_paths(csv, page)


def format_audit_report(report: AuditReport, csv: Path | None, page: Path | None) -> Iterator[str]:
    """Yield the tables of `report`, and the output paths `csv` and `page` if they are set."""
    yield from format_skip_counts(report.skipped)
    spans = format_count(report.span_count, "glossed span")
    yield f"Compared {spans}. These fit their gloss least, but may well be right:"
    suspect_rows = [_format_suspect_row(suspect) for suspect in report.suspects]
    yield from _format_table(("Gloss", "Fit", "Other examples", "Looks like", "Where"), suspect_rows)
    if report.twins:
        yield "These pairs of glosses look like one sign. They may differ in what is not seen here, such as the mouth:"
        pair_rows = [_format_gloss_pair_row(pair) for pair in report.twins]
        yield from _format_table(("Likeness", "Gloss (examples)", "Gloss (examples)"), pair_rows)
    else:
        yield "No two glosses look like one sign."
    if report.drift:
        yield "The text of these glosses may have drifted:"
        drift_rows = [
            (item.gloss, str(len(item.spans)), item.kind, item.expected, _format_location(item.spans[0]))
            for item in report.drift
        ]
        yield from _format_table(("Gloss", "Spans", "Drift", "Perhaps", "Where"), drift_rows)
    yield from _format_output_paths(csv, page)


def _format_backups(backup_paths: Sequence[Path]) -> Iterator[str]:
    if backup_paths:
        yield f"Saved {format_count(len(backup_paths), 'file')}, with backups in {backup_paths[0].parent.name}."
        yield REOPEN_MESSAGE


def _format_search_scope(report: SearchReport) -> str:
    spans = format_count(report.span_count, "span")
    video = f"{format_time(report.stretch_ms).partition('.')[0]} of video"
    if not report.stretch_ms:
        return spans
    return f"{spans} and {video}" if report.span_count else video


def _format_query(query_spans: Sequence[Occurrence], glosses: Sequence[str]) -> str:
    if any(glosses):
        noun = "that gloss" if len(glosses) == 1 else "those glosses"
        exclusion = f", leaving out the {len(query_spans)} with {noun}" if query_spans else ""
        return " or ".join(f'"{gloss}"' for gloss in glosses) + exclusion
    span = query_spans[0]
    gloss_suffix = f" ({span.gloss})" if span.gloss else ""
    return f"{span.path}, {format_time_range(span)}{gloss_suffix}"


def _format_suspect_row(suspect: Suspect) -> list[str]:
    return [
        suspect.span.gloss,
        f"{suspect.fit:.3f}",
        str(suspect.example_count),
        f"{suspect.likelier} {suspect.likelier_fit:.2f}",
        _format_location(suspect.span),
    ]


def _format_gloss_pair_row(pair: Twins) -> list[str]:
    glosses = [f"{gloss} ({count})" for gloss, count in zip(pair.glosses, pair.example_counts, strict=True)]
    return [f"{pair.likeness:.2f}", *glosses]


def _format_output_paths(csv: Path | None, page: Path | None) -> Iterator[str]:
    if csv:
        yield f"Saved {csv}"
    if page:
        yield f"Open {page} in a browser to see them. {PRIVACY_MESSAGE}"


def _format_location(span: Occurrence) -> str:
    """Return the file and time of `span` in the syntax that `--like` accepts. Bare video needs an end too."""
    end = "" if span.annotation_id else f"-{format_time(span.end_ms)}"
    return f"{span.path}@{format_time(span.start_ms)}{end}"


def _format_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    column_widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        yield f"  {'  '.join(map(str.ljust, row, column_widths))}".rstrip()
