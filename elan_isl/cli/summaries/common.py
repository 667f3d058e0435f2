"""Phrases and lines that the summaries of several commands share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from elan_isl.cli.parameter_names import translate_parameter_names
from elan_isl.cli.summaries.file_lists import RoutineLine, select_failures
from elan_isl.errors import Skip
from elan_isl.options import Device, Side
from elan_isl.regions import Region
from elan_isl.results import (
    AnnotatedTier,
    Failure,
    SegmentedTier,
    Suggestion,
    Usage,
    find_overlapping_suggestions,
    format_paths,
)
from elan_isl.spans import HasTimes, format_time

MAX_LISTED_SPANS = 3
DEVICE_NAMES = {Device.CPU: "CPU", Device.CUDA: "GPU"}
REOPEN_MESSAGE = "If a file is open in ELAN, close it without saving and open it again: ELAN does not notice changes."
DRY_RUN_MESSAGE = "  Dry run: nothing was written."


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` followed by `singular` or `plural`. The default plural appends "s"."""
    if count == 1:
        return f"{count} {singular}"
    return f"{count} {plural or singular + 's'}"


def format_gloss_count(gloss_count: int) -> str:
    """Return `gloss_count` with its noun, as in "4 glosses"."""
    return format_count(gloss_count, "gloss", "glosses")


def format_example_count(example_count: int, gloss_count: int) -> str:
    """Return `example_count` and `gloss_count` as in "24 examples of 4 glosses"."""
    return f"{format_count(example_count, 'example')} of {format_gloss_count(gloss_count)}"


def format_time_range(span: HasTimes) -> str:
    """Return the start and end times of `span` in ELAN's notation."""
    return f"{format_time(span.start_ms)}-{format_time(span.end_ms)}"


def format_video(path: Path, offset_ms: int, side: Side | None, region: Region | None) -> str:
    """Return the quoted video `path`, followed by the signer's `side` or `region` and `offset_ms` if they are set."""
    text = f'"{path}"'
    if side:
        text += f", the signer on the {side}"
    if region:
        text += f", the signer in the region {region}"
    if offset_ms:
        text += f", offset {offset_ms} ms"
    return text


def format_substitution(linked_name: str | None) -> str:
    """Return the phrase that marks a video as the substitute for `linked_name`, or "" if that is None."""
    return f' (a substitute for "{linked_name}")' if linked_name else ""


def format_tier_heading(tier: AnnotatedTier | SegmentedTier) -> str:
    """Return the line that names `tier` and its video."""
    video = format_video(tier.video, tier.time_origin_ms, tier.side, tier.region)
    return RoutineLine(f'  Tier "{tier.name}", video {video}{format_substitution(tier.substitute_for)}')


def format_usage(usage: Usage) -> str:
    """Return a sentence that names the device and the cluster workers in `usage`."""
    device_name = DEVICE_NAMES[usage.device]
    if not usage.workers:
        return f"Ran on the {device_name}."
    workers = " and ".join(
        format_count(count, f"{DEVICE_NAMES[device]} worker") for device, count in sorted(usage.workers.items())
    )
    return f"Tracked on {workers} of the cluster, and ran the rest on this machine's {device_name}."


def format_save_status(written_path: Path | None, backup_path: Path | None, dry_run: bool) -> str:
    """Return the line that names `written_path` or `backup_path`, or says why nothing was written."""
    if written_path:
        return RoutineLine(f"  Saved. Backup: {backup_path}" if backup_path else f"  Saved as {written_path}")
    return RoutineLine(DRY_RUN_MESSAGE if dry_run else "  Already up to date.")


def format_save_totals(written_paths: Sequence[Path | None], backup_paths: Sequence[Path | None], dry_run: bool) -> str:
    """Return one line in place of `format_save_status` for each of `written_paths` and `backup_paths`."""
    if dry_run:
        return DRY_RUN_MESSAGE
    saved_paths = list(filter(None, written_paths))
    if not saved_paths:
        return "  Nothing to save."
    backup_path = next(filter(None, backup_paths), None)
    backups = f" Backups are in {backup_path.parent.name}, beside each file." if backup_path else ""
    return f"  Saved {format_count(len(saved_paths), 'file')}: {format_paths(saved_paths)}.{backups}"


def format_write_errors(write_errors: Sequence[Failure]) -> Iterator[str]:
    """Yield one entry for each cause of the `write_errors` that a dry run predicted."""
    for error in select_failures(write_errors):
        yield f"A real run would not save {error.path}: {translate_parameter_names(error.message)}"


def format_skip_counts(skip_counts: Mapping[Skip, int], verb: str = "Skipped") -> Iterator[str]:
    """Yield one line for each skip reason in `skip_counts`, starting with `verb`."""
    for reason, count in skip_counts.items():
        yield f"  {verb} {_format_skip_count(reason, count)}"


def format_span_warnings(spans: Sequence[Suggestion], verb: str = "Skipped") -> Iterator[str]:
    """Yield lines that locate the skipped and the overlapping `spans`. Each line about a skip starts with `verb`."""
    for reason, count in Counter(span.skipped for span in spans if span.skipped).items():
        locations = _format_span_locations([span for span in spans if span.skipped is reason])
        yield RoutineLine(f"    {verb} {_format_skip_count(reason, count)} ({locations})")
    if overlapping_spans := find_overlapping_suggestions(spans):
        yield f"    Check the spans that overlap an earlier one ({_format_span_locations(overlapping_spans)})"


def _format_skip_count(reason: Skip, count: int) -> str:
    return f"{count}: {'it' if count == 1 else 'each'} {reason}"


def _format_span_locations(spans: Sequence[Suggestion]) -> str:
    """List the first spans by their times, or by their ids if they have no times."""
    locations = [
        format_time_range(span) if span.start_ms or span.end_ms else span.annotation_id
        for span in spans[:MAX_LISTED_SPANS]
    ]
    if len(spans) > MAX_LISTED_SPANS:
        locations.append("...")
    return ", ".join(locations)
