"""The summaries of the commands that process whole videos: segment and keypoints."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from textwrap import indent

from elan_isl.cli.summaries.common import (
    REOPEN_MESSAGE,
    format_count,
    format_save_status,
    format_save_totals,
    format_tier_heading,
    format_usage,
    format_video,
    format_write_errors,
)
from elan_isl.cli.summaries.file_lists import RoutineLine, format_file_sections
from elan_isl.options import Convention, Signing
from elan_isl.reports.segmentation import format_run_adaptation, format_span_choices
from elan_isl.reports.video_damage import format_video_damage
from elan_isl.results import Export, ExportReport, SegmentationReport, SegmentedFile, SegmentedTier

SIGNING_LABELS = {Signing.RUNNING: "running signing", Signing.ISOLATED: "signs made one at a time"}


def format_segmentation_report(
    report: SegmentationReport, model: Path | None, signing: Signing, convention: Convention, dry_run: bool
) -> Iterator[str]:
    """Yield the lines that summarize `report`. The other arguments are those that segment was called with."""
    sections = (_format_segmented_file(file, dry_run) for file in report.files)
    yield from format_file_sections(sections, _format_segmentation_totals(report.files, dry_run))
    yield from format_write_errors(report.obstacles)
    if report.files:
        yield format_usage(report.usage)
        if model and not report.adapted:
            kind = "of its own" if convention is Convention.AUTO else f"for --convention {convention}"
            yield f"{model} has no segmenter {kind}, so the bundled one was used."
    yield from format_adaptations(report.files)
    signing_types = {tier.signing for file in report.files for tier in file.tiers if tier.spans}
    if signing is Signing.AUTO and Signing.ISOLATED in signing_types:
        yield "If spans hold several signs each, run this again with --signing running."
    if any(file.backup for file in report.files):
        yield REOPEN_MESSAGE


def format_export_report(report: ExportReport) -> Iterator[str]:
    """Yield the frame counts and the output files of each export in `report`."""
    yield from format_file_sections(map(_format_export, report.exports), _format_export_totals(report.exports))
    if report.exports:
        yield format_usage(report.usage)
        yield "To see a time series in ELAN, add it under Edit > Linked Files > Linked Secondary Files."


def _format_export(export: Export) -> Iterator[str]:
    yield f"{export.source}: video {format_video(export.video, export.time_origin_ms, export.side, export.region)}"
    yield RoutineLine(f"  {format_count(export.frame_count, 'frame')}, {export.frames_with_hands} with a raised hand")
    if export.damaged:
        yield indent(format_video_damage(export.damaged), "  ")
    yield RoutineLine(f"  Saved {export.keypoints} and {export.time_series}")


def _format_export_totals(exports: Sequence[Export]) -> Iterator[str]:
    frames = format_count(sum(export.frame_count for export in exports), "frame")
    hand_frame_count = sum(export.frames_with_hands for export in exports)
    yield f"{format_count(len(exports), 'export')}: {frames}, {hand_frame_count} with a raised hand"
    yield f"  Saved in {exports[0].keypoints.parent}"


def format_adaptations(files: Sequence[SegmentedFile]) -> Iterator[str]:
    """Yield a line for each distinct adaptation of the segmenter that was tried for `files`."""
    adaptations = (tier.adaptation for file in files for tier in file.tiers if tier.adaptation)
    yield from map(format_run_adaptation, dict.fromkeys(adaptations))


def _format_segmented_file(file: SegmentedFile, dry_run: bool) -> Iterator[str]:
    yield str(file.path)
    for tier in file.tiers:
        yield format_tier_heading(tier)
        yield from format_segmented_tier(tier)
    yield format_save_status(file.written, file.backup, dry_run)


def format_segmented_tier(tier: SegmentedTier) -> Iterator[str]:
    """Yield the number of spans that were proposed on `tier`, and any video that was passed over."""
    span_line = f"  {_format_proposed_spans(tier)}"
    yield RoutineLine(span_line) if tier.spans or tier.kept_count else span_line
    if tier.damaged:
        yield indent(format_video_damage(tier.damaged), "    ")
    if tier.crowded_ms:
        yield f"    Passed over {tier.crowded_ms / 1000:.1f} s in which more than one person is in view."


def _format_segmentation_totals(files: Sequence[SegmentedFile], dry_run: bool) -> Iterator[str]:
    span_count = sum(len(tier.spans) for file in files for tier in file.tiers)
    yield f"{format_count(len(files), 'file')}: {format_count(span_count, 'span')} proposed"
    yield format_save_totals([file.written for file in files], [file.backup for file in files], dry_run)


def _format_proposed_spans(tier: SegmentedTier) -> str:
    if tier.spans:
        median_ms = median(end_ms - start_ms for start_ms, end_ms in tier.spans)
        spans = format_count(len(tier.spans), "span")
        text = f"{spans}, typically {median_ms:.0f} ms, as {SIGNING_LABELS[tier.signing]}."
        text = " ".join([text, *format_span_choices(tier)])
    elif tier.kept_count:
        text = "Found no other sign."
    else:
        text = "Found no sign. Check that a signer's hands are in view."
    if tier.kept_count:
        text += f" Left {format_count(tier.kept_count, 'span')} of yours as they were."
    return text
