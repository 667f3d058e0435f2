"""The summaries of review, and of the commands that follow a review in ELAN: accept and clean."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from elan_isl.cli.summaries.common import (
    DRY_RUN_MESSAGE,
    REOPEN_MESSAGE,
    format_count,
    format_gloss_count,
    format_save_totals,
    format_time_range,
    format_write_errors,
)
from elan_isl.cli.summaries.file_lists import (
    MAX_DETAILED_FILES,
    VERBOSE_HINT,
    RoutineLine,
    format_file_sections,
    is_verbose,
)
from elan_isl.results import (
    AcceptedFile,
    AcceptedTier,
    CleanedFile,
    Outcome,
    ReviewedFile,
    ReviewReport,
    ReviewSummary,
    format_paths,
)
from elan_isl.spans import format_time

ACCEPTED_OUTCOME_LABELS = {
    Outcome.CORRECTED: "that you changed",
    Outcome.CHOSEN: "that you chose",
    Outcome.READ: "that you read",
    Outcome.FROM_OTHER_HAND: "that you changed on the other hand",
    Outcome.GUESSED: "unread, as guesses",
}
LISTED_OUTCOME_HEADINGS = {
    Outcome.STALE: "Skipped {} as stale: the span was split, merged or retimed. Suggest again, and read the result.",
    Outcome.STALE_EDIT: "Skipped {} as stale, with text that may be yours. Type the gloss in ELAN.",
    Outcome.CONFLICT: "Skipped {} that you changed: the span has another gloss, which is never written over.",
    Outcome.NOT_IN_VOCABULARY: "Skipped {} that the tier's vocabulary lacks. Add the entry, or type the gloss in ELAN.",
    Outcome.INCOMPLETE: "Skipped {} with an ellipsis at the end. Replace it with the rest of the gloss.",
    Outcome.INVALID_CHOICE: "Skipped {} whose choice is no candidate's position. Type a numeral's gloss in its span.",
    Outcome.AMBIGUOUS_CHOICE: "Skipped {} whose choice differs from the suggestion that you changed. Clear either one.",
    Outcome.DUPLICATE_ID: "Skipped {} with an id that another annotation shares. Type the gloss in ELAN.",
    Outcome.CLEARED: "Skipped {} that you removed from the glosses after an earlier accept.",
    Outcome.IDLE_HAND: "Skipped {} whose sign you glossed as one-handed on the review page.",
    Outcome.RENEWED: "Skipped {} that a later annotate changed. Read the file in ELAN, save it, and accept again.",
    Outcome.WITHDRAWN: "Withdrew {} guessed earlier, whose suggestion you cleared.",
    Outcome.HANDS_DIFFER: "Found {} that you changed differently on the other hand. Each hand keeps its own text.",
    Outcome.KEPT: "Kept {} that you have worked on since.",
}
"""The outcomes whose spans are listed individually. Each heading takes the span count."""


def format_accept_report(
    report: ReviewReport[AcceptedFile], reviewed_until_ms: int | None, undo: bool, dry_run: bool
) -> Iterator[str]:
    """Yield the lines that summarize `report`. The other arguments are those that accept was called with."""
    if reviewed_until_ms is not None:
        yield f"Taking the spans that end by {format_time(reviewed_until_ms)} as read."
    listed_files = [file for file in report.files if not _is_entirely_unread(file)]
    sections = (_format_accepted_file(file, undo, dry_run) for file in listed_files)
    yield from format_file_sections(sections, _format_accept_totals(listed_files, undo, dry_run))
    if unread_paths := [file.path for file in report.files if file.is_unread]:
        yield f"Left {format_count(len(unread_paths), 'file')} as unread, not saved in ELAN since annotate:"
        if is_verbose() or len(unread_paths) <= MAX_DETAILED_FILES:
            yield from (f"  {path}" for path in unread_paths)
        else:
            yield f"  {format_paths(unread_paths)}. {VERBOSE_HINT}"
        yield "  If you did read one, save it in ELAN, or pass it by its own name."
    yield from _format_footer(report)


def format_clean_report(report: ReviewReport[CleanedFile], dry_run: bool) -> Iterator[str]:
    """Yield the lines that summarize the `report` of clean, which was a dry run if `dry_run` is set."""
    sections = (_format_cleaned_file(file, dry_run) for file in report.files)
    yield from format_file_sections(sections, _format_clean_totals(report.files, dry_run))
    yield from _format_footer(report)


def _format_cleaned_file(file: CleanedFile, dry_run: bool) -> Iterator[str]:
    yield str(file.path)
    if file.removed_tiers:
        names = ", ".join(f'"{name}"' for name in file.removed_tiers)
        yield RoutineLine(f"  {'Would remove' if dry_run else 'Removed'} {names}")
    else:
        yield RoutineLine("  It has no generated tiers.")
    if file.guess_count:
        guesses = format_count(file.guess_count, "unread guess", "unread guesses")
        yield f"  Its glosses include {guesses}, still marked as such. accept --undo empties them."
    yield _format_backup_status(file.backup, dry_run)


def _format_clean_totals(files: Sequence[CleanedFile], dry_run: bool) -> Iterator[str]:
    tiers = format_count(sum(len(file.removed_tiers) for file in files), "tier")
    yield f"{format_count(len(files), 'file')}: {'would remove' if dry_run else 'removed'} {tiers}"
    yield _format_backup_totals(files, dry_run)


def _is_entirely_unread(file: AcceptedFile) -> bool:
    decisions = (decision for tier in file.tiers for decision in tier.decisions)
    return file.is_unread and all(decision.outcome is Outcome.WAITING for decision in decisions)


def _format_accepted_file(file: AcceptedFile, undo: bool, dry_run: bool) -> Iterator[str]:
    yield str(file.path)
    if not file.tiers:
        yield RoutineLine("  It has no glosses that accept filled." if undo else "  It has no suggestions.")
    for tier in file.tiers:
        yield from _format_accepted_tier(tier, undo, dry_run)
    yield _format_backup_status(file.backup, dry_run)


def _format_accept_totals(files: Sequence[AcceptedFile], undo: bool, dry_run: bool) -> Iterator[str]:
    decisions = tuple(decision for file in files for tier in file.tiers for decision in tier.decisions)
    yield f"{format_count(len(files), 'file')}:"
    yield from _format_outcome_counts(AcceptedTier("", None, decisions), undo, dry_run)
    yield _format_backup_totals(files, dry_run)


def _format_backup_totals(files: Sequence[AcceptedFile | CleanedFile], dry_run: bool) -> str:
    return format_save_totals([file.path for file in files if file.backup], [file.backup for file in files], dry_run)


def _format_accepted_tier(tier: AcceptedTier, undo: bool, dry_run: bool) -> Iterator[str]:
    source = f', from "{tier.from_tier}"' if tier.from_tier else ""
    yield RoutineLine(f'  Tier "{tier.name}"{source}')
    yield from map(RoutineLine, _format_outcome_counts(tier, undo, dry_run))
    for outcome, heading in LISTED_OUTCOME_HEADINGS.items():
        decisions = tier.having(outcome)
        if decisions:
            yield f"    {heading.format(len(decisions))}"
        for decision in decisions:
            yield f'      {format_time_range(decision)} "{decision.text}"'


def _format_outcome_counts(tier: AcceptedTier, undo: bool, dry_run: bool) -> Iterator[str]:
    if undo:
        yield f"  {'Would empty' if dry_run else 'Emptied'} {format_gloss_count(len(tier.having(Outcome.EMPTIED)))}"
    else:
        yield from _format_accepted_counts(tier, dry_run)


def _format_accepted_counts(tier: AcceptedTier, dry_run: bool) -> Iterator[str]:
    counts = {label: len(tier.having(outcome)) for outcome, label in ACCEPTED_OUTCOME_LABELS.items()}
    total = f"  {'Would fill' if dry_run else 'Filled'} {format_count(sum(counts.values()), 'span')}"
    breakdown = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
    yield f"{total}: {breakdown}" if breakdown else total
    if tier.having(Outcome.GUESSED):
        yield "    A guess is neither learned from nor scored until you edit it, or read it and pass --reviewed."
    if confirmed_count := len(tier.having(Outcome.CONFIRMED)):
        yield f"    Counting {format_count(confirmed_count, 'earlier guess', 'earlier guesses')} as read."
    if waiting_count := len(tier.having(Outcome.WAITING)):
        yield f"    Left {waiting_count} untouched. Once you have read them, pass --reviewed or --reviewed-until TIME."


def _format_backup_status(backup_path: Path | None, dry_run: bool) -> str:
    if backup_path:
        return RoutineLine(f"  Saved. Backup: {backup_path}")
    return RoutineLine(DRY_RUN_MESSAGE if dry_run else "  Nothing to save.")


def _format_footer(report: ReviewReport[ReviewedFile]) -> Iterator[str]:
    yield from format_write_errors(report.obstacles)
    if any(file.backup for file in report.files):
        yield REOPEN_MESSAGE


def format_review_address(address: str) -> Iterator[str]:
    """Yield the lines that announce the page at `address`."""
    yield f"Review at {address}"
    yield "  Glosses are saved as you go. Press Ctrl-C here to finish."


def format_review_summary(summary: ReviewSummary) -> Iterator[str]:
    """Yield the lines that describe `summary`."""
    yield f"Glossed {format_count(summary.decision_count, 'sign')}; {summary.unglossed_count} still without a gloss."
    for path, backup_path in summary.backups.items():
        yield f"  Saved {path}, with the backup {backup_path}"
    if summary.backups:
        yield REOPEN_MESSAGE
