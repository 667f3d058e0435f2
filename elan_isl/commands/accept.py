"""The command that fills empty spans from reviewed suggestions."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from elan_isl.commands.file_batch import revise_files
from elan_isl.corpus.paths import expand_paths
from elan_isl.corpus.recordings import Corpus
from elan_isl.eaf.elements import Element
from elan_isl.eaf.revision import Revision
from elan_isl.errors import ElanIslError
from elan_isl.options import Progress, StrPath, ignore_progress
from elan_isl.results import AcceptedFile, ReviewReport
from elan_isl.tiers.acceptance import AcceptancePolicy, revise_accepted_glosses


def accept(
    files: Iterable[StrPath] | StrPath,
    *,
    reviewed: bool = False,
    reviewed_until_ms: int | None = None,
    min_confidence: float | None = None,
    undo: bool = False,
    tiers: Sequence[str] | str = (),
    from_tiers: Sequence[str] | str = (),
    dry_run: bool = False,
    progress: Progress = ignore_progress,
) -> ReviewReport[AcceptedFile]:
    """Fill empty spans with the suggestions that the user edited or chose. An existing gloss is never overwritten.

    A file that fails is left unchanged, and is listed in the report's `failures`.

    Args:
        files: EAF files, directories or glob patterns.
        reviewed: Whether the user has read every suggestion, so that unedited ones are accepted too. A file
            from a directory or a pattern counts as read only if it was saved since `annotate`.
        reviewed_until_ms: The same, for only the spans that end by this time. It needs exactly one file.
        min_confidence: Also accept unread suggestions with at least this probability, marked as guesses.
        undo: Whether to empty the glosses that were accepted earlier and have not been edited since.
        tiers: The names of the gloss tiers to fill. By default, all that have suggestions.
        from_tiers: The names of the suggestion tiers to use, if a gloss tier has several.
        dry_run: Whether to compute the report without saving any EAF.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    arguments = [files] if isinstance(files, str | os.PathLike) else list(files)
    paths = expand_paths(arguments, keep_copies=True)
    named_paths = set(map(os.path.realpath, arguments))
    policy = AcceptancePolicy(reviewed, reviewed_until_ms, min_confidence)
    tier_names = [tiers] if isinstance(tiers, str) else tiers
    from_tier_names = [from_tiers] if isinstance(from_tiers, str) else from_tiers
    has_partial_policy = reviewed_until_ms is not None or min_confidence is not None
    if undo and (from_tier_names or reviewed or has_partial_policy):
        raise ElanIslError("`undo` reverts all that accept filled.\n  Combine it only with `tiers` or `dry_run`.")
    if reviewed and has_partial_policy:
        raise ElanIslError(
            "`reviewed` says that you read every suggestion.\n"
            "  Pass it without `reviewed_until_ms` and `min_confidence`."
        )
    if reviewed_until_ms is not None and len(paths) > 1:
        raise ElanIslError(
            f"`reviewed_until_ms` is a time in one file, and {len(paths)} were given.\n  Run them one at a time."
        )
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise ElanIslError(f"`min_confidence` is {min_confidence:g}.\n  Pass a probability from 0 to 1, such as 0.9.")

    def accept_file(revision: Revision) -> AcceptedFile:
        document = revision.document
        is_declared_read = reviewed or reviewed_until_ms is not None
        is_unread = is_declared_read and os.path.realpath(document.path) not in named_paths and document.is_unsaved
        file_policy = replace(policy, reviewed=False, reviewed_until_ms=None) if is_unread else policy
        # The settings are read on first use, since only a file with several runs of the plugin needs them.
        get_corpus_file = cache(lambda: Corpus([document.path], ()).apply_settings(document))

        def are_hands(tier: Element, other_tier: Element) -> bool:
            return get_corpus_file().are_paired(tier, other_tier)

        accepted_file = revise_accepted_glosses(revision, file_policy, tier_names, from_tier_names, undo, are_hands)
        return replace(accepted_file, is_unread=is_unread)

    return revise_files(paths, accept_file, dry_run, progress)
