"""The summaries of the commands that precede work on a corpus: demo, check and install-plugin."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from elan_isl.cli.parameter_names import translate_parameter_names
from elan_isl.cli.summaries.common import (
    format_count,
    format_example_count,
    format_gloss_count,
    format_skip_counts,
    format_span_warnings,
    format_substitution,
    format_video,
)
from elan_isl.cli.summaries.file_lists import (
    MAX_DETAILED_FILES,
    VERBOSE_HINT,
    RoutineLine,
    format_file_sections,
    is_verbose,
)
from elan_isl.results import CacheStatus, CheckedFile, CheckedTier, CheckReport, Demonstration, format_paths
from elan_isl.spans import format_time

DEMO_ROW_FORMAT = "  {:<14}{:<15}{:<15}{}"
DEMO_CANDIDATE_COUNT = 2
MIN_FREQUENT_GLOSS_EXAMPLES = 5
MAX_LISTED_VARIANTS = 10
MAX_LISTED_TIERS = 8


def format_demonstration(demonstration: Demonstration) -> Iterator[str]:
    """Yield a table of the true and the suggested glosses in `demonstration`."""
    examples = format_example_count(demonstration.report.example_count, demonstration.report.gloss_count)
    yield "The signers are drawn and their signs are invented: this shows the steps, not the accuracy on real signing."
    yield f"Learned from {examples}, then read a signer with no glosses:\n"
    yield DEMO_ROW_FORMAT.format("Time", "Truth", "Suggested", "Best candidates")
    for true_gloss, suggestion in demonstration.answers:
        candidates = " | ".join(map(str, suggestion.candidates[:DEMO_CANDIDATE_COUNT]))
        suggested_gloss = suggestion.gloss or "(unsure)"
        yield DEMO_ROW_FORMAT.format(format_time(suggestion.start_ms), true_gloss, suggested_gloss, candidates)
    correct_count = sum(true_gloss == suggestion.gloss for true_gloss, suggestion in demonstration.answers)
    yield (
        f"\n{correct_count} of {len(demonstration.answers)} right. "
        f"Open {demonstration.unglossed_file} in ELAN to see the new tiers."
    )


def format_installation(directories: Sequence[Path]) -> Iterator[str]:
    """Yield the `directories` that the plugin was installed in, and the user's next steps."""
    for directory in directories:
        yield f"Installed the plugin in {directory}"
    yield 'Restart ELAN, open a file, and choose "elan-isl: suggest glosses" in the Recognizers tab.'
    yield "Run this command again after upgrading or moving ELAN, Python or elan-isl."


def format_uninstallation(directories: Sequence[Path]) -> Iterator[str]:
    """Yield the `directories` that the plugin was removed from."""
    for directory in directories:
        yield f"Removed the plugin from {directory}"
    if not directories:
        yield "The plugin was not installed, so there is nothing to remove."


def format_check_report(report: CheckReport, all_variants: bool) -> Iterator[str]:
    """Yield the lines that summarize the `report` of check. With `all_variants`, list every spelling variant."""
    eaf_files = [file for file in report.files if file.path not in report.clips]
    yield from format_file_sections(map(_format_checked_file, eaf_files), _format_check_totals(eaf_files))
    yield from _format_clip_glosses(report.clips)
    yield ""
    yield from _format_gloss_frequencies(report.gloss_counts)
    yield from _format_variants(report, all_variants)
    if report.gpu_fault:
        yield f"Runs on the CPU, since it {translate_parameter_names(report.gpu_fault)}"
    else:
        yield "The GPU works, and is used where it is faster than the CPU."
    if report.tracking_fault:
        cause = translate_parameter_names(report.tracking_fault).splitlines()[0]
        yield f"Could not look for the signers in the videos: {cause}"
    if report.written_settings:
        yield f"Wrote {report.written_settings}. Open it in a text editor."
    ready_count = sum(not file.faults for file in report.files)
    yield f"Ready: {ready_count} of {format_count(len(report.files), 'file')}."


def _format_check_totals(files: Sequence[CheckedFile]) -> Iterator[str]:
    tiers = [tier for file in files for tier in file.tiers]
    spans = format_count(sum(len(tier.spans) for tier in tiers), "span")
    yield f"{format_count(len(files), 'file')}, {spans}: {sum(tier.glossed_count for tier in tiers)} glossed"
    for name, file_count in Counter(tier.name for tier in tiers).most_common(MAX_LISTED_TIERS):
        yield f'  Tier "{name}" in {format_count(file_count, "file")}'
    yield from format_skip_counts(sum((tier.skipped for tier in tiers), Counter()), verb="Will skip")
    if preview_paths := [tier.preview for tier in tiers if tier.preview]:
        yield f"  Previews: {format_paths(preview_paths)}"


def _format_clip_glosses(clips: Mapping[Path, str]) -> Iterator[str]:
    if not clips:
        return
    yield f"{format_count(len(clips), 'dictionary clip')}, for train. Each name is read as a gloss:"
    listed_paths = list(clips) if is_verbose() else list(clips)[:MAX_DETAILED_FILES]
    for path in listed_paths:
        yield f'  {path}: "{clips[path]}"'
    if omitted_count := len(clips) - len(listed_paths):
        yield f"  and {omitted_count} more. {VERBOSE_HINT}"


def _format_checked_file(file: CheckedFile) -> Iterator[str]:
    yield f"{file.path}: not ready (see below)" if file.faults else str(file.path)
    if file.settings:
        yield RoutineLine(f"  Settings: {file.settings}" + "".join(f", rule {number}" for number in file.rules))
    for tier in file.tiers:
        yield from _format_checked_tier(tier)
    for name in file.properties_with_removed_text:
        yield f'  The header property "{name}" holds text that no annotation has now. elan-isl clean removes it.'
    if file.other_tiers:
        names = [f'"{name}"' for name in file.other_tiers[:MAX_LISTED_TIERS]]
        if len(file.other_tiers) > MAX_LISTED_TIERS:
            names.append(f"and {len(file.other_tiers) - MAX_LISTED_TIERS} more")
        yield RoutineLine(f"  Not read: {', '.join(names)}")


def _format_checked_tier(tier: CheckedTier) -> Iterator[str]:
    signer = f'signer "{tier.participant}"' if tier.participant else "no participant"
    hand = f", {tier.hand} hand" if tier.hand else ""
    hand += f" (the {tier.inferred_hand}, as the video shows)" if tier.inferred_hand else ""
    yield RoutineLine(f'  Tier "{tier.name}", {signer}{hand}')
    if tier.video:
        zero_offset = "" if tier.offset_ms else ", no offset"
        substitution = format_substitution(tier.substitute_for)
        video = format_video(tier.video, tier.offset_ms, tier.side, tier.region)
        yield RoutineLine(f"    Video {video}{zero_offset}{substitution}")
    if tier.context_tiers:
        yield RoutineLine("    Context from " + ", ".join(f'"{name}"' for name in tier.context_tiers))
    doubtful = f", {tier.doubted_count} doubtful" if tier.doubted_count else ""
    yield RoutineLine(f"    {format_count(len(tier.spans), 'span')}: {tier.glossed_count} glossed{doubtful}")
    yield from format_span_warnings(tier.spans, verb="Will skip")
    sampled_count = tier.glances.total()
    for skip_reason, count in tier.glances.items():
        is_majority = 2 * count > sampled_count
        if skip_reason and is_majority and not tier.fault:
            yield f"    In {count} of {format_count(sampled_count, 'span')} tried, the middle frame {skip_reason}."
            yield "      Check the video, its offset and the side: --preview shows what is tracked."
    if tier.preview:
        yield RoutineLine(f"    Preview: {tier.preview}")


def _format_gloss_frequencies(gloss_counts: Counter[str]) -> Iterator[str]:
    yield f"{format_example_count(gloss_counts.total(), len(gloss_counts))}."
    if not gloss_counts:
        return
    threshold = MIN_FREQUENT_GLOSS_EXAMPLES
    bins = {
        f"{threshold} or more examples": [count for count in gloss_counts.values() if count >= threshold],
        f"2 to {threshold - 1} examples": [count for count in gloss_counts.values() if 1 < count < threshold],
        "1 example": [count for count in gloss_counts.values() if count == 1],
    }
    for label, example_counts in bins.items():
        fraction = sum(example_counts) / gloss_counts.total()
        yield f"  With {label}: {format_gloss_count(len(example_counts))}, {fraction:.0%} of the signs"


def _format_variants(report: CheckReport, all_variants: bool) -> Iterator[str]:
    if report.variants:
        yield "These may be spellings of one gloss. Merge them in ELAN, or under [spellings] in elan-isl.toml:"
    listed_groups = report.variants if all_variants else report.variants[:MAX_LISTED_VARIANTS]
    for group in listed_groups:
        yield "  " + " | ".join(f"{gloss} ({report.gloss_counts[gloss]})" for gloss in group)
    if omitted_count := len(report.variants) - len(listed_groups):
        yield f"  and {omitted_count} more: pass --all-variants to see them"


def format_cache_status(status: CacheStatus, is_cleared: bool) -> Iterator[str]:
    """Yield the directory and the size of the cache. If `is_cleared`, `status` is from before it was emptied."""
    size = f"{status.size_bytes / 1e6:,.1f} MB"
    yield f"The cache is in {status.directory}"
    if is_cleared:
        yield f"Deleted {size}. It is empty."
    else:
        yield f"It holds {size}, of at most {status.limit_bytes / 1e6:,.0f} MB. To empty it, run elan-isl cache clear."
