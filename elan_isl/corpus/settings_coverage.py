"""Comparing a settings file with all EAFs in and below its directory, to report the settings that match nothing.

Each scan stops as soon as everything has matched.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

from elan_isl.corpus.glosses import normalize_gloss
from elan_isl.corpus.paths import walk_files
from elan_isl.corpus.settings import Rule, Settings, has_wildcard, matches_pattern
from elan_isl.corpus.spellings import Spellings
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import get_annotation_value, get_tier_name, iter_annotations
from elan_isl.errors import EafError, SettingsError
from elan_isl.tiers.gloss_tiers import find_user_tiers, get_participant, infer_participant, quote_names

logger = logging.getLogger(__name__)

MAX_LISTED_NAMES = 8


def check_rule_files_exist(rules: Sequence[Rule], directory: Path) -> None:
    """Raise SettingsError if the file pattern of one of `rules` matches no EAF in or below `directory`."""
    unmatched_rules = [rule for rule in rules if rule.file != "*"]
    for eaf in walk_files(directory):
        relative_path = eaf.relative_to(directory)
        unmatched_rules = [rule for rule in unmatched_rules if not rule.covers_file(relative_path)]
        if not unmatched_rules:
            break
    if unmatched_rules:
        rule = unmatched_rules[0]
        raise SettingsError(
            f'rule {rule.number} is for "{rule.file}", and no such EAF is in or below this directory.\n'
            "  Correct the name, with its .eaf, or delete the rule."
        )


def check_tiers_exist(settings: Settings, new_tier_names: Collection[str] = ()) -> None:
    """Raise SettingsError if a rule, or a pattern in "tiers" or "context_tiers", matches no tier of the corpus.

    Args:
        settings: The settings to check. A rule for one named file is checked when that file is opened.
        new_tier_names: The tiers that the run may create. If there are any, "tiers" may be meant for later runs.
    """
    if not settings.path:
        return
    patterns = [*([] if new_tier_names else settings.tiers), *(settings.context_tiers or ())]
    rules = [
        rule
        for rule in settings.rules
        if has_wildcard(rule.file) and not any(rule.covers_tier(name, "") for name in new_tier_names)
    ]
    rules = [rule for rule in rules if (rule.tier, rule.participant) != ("*", "*")]
    if not patterns and not rules:
        return
    tier_names: set[str] = set()
    participants: set[str] = set()
    for document in _iter_documents(settings.path.parent):
        file_rules = settings.get_rules(document.path)
        for tier in find_user_tiers(document):
            name = get_tier_name(tier)
            participant = get_participant(tier) or infer_participant(document, tier)
            tier_names.add(name)
            participants.add(participant)
            patterns = [pattern for pattern in patterns if not matches_pattern(name, pattern)]
            rules = [rule for rule in rules if not (rule in file_rules and rule.covers_tier(name, participant))]
        if not patterns and not rules:
            return
    if not tier_names and not new_tier_names:  # No file is readable, which is reported for each file.
        return
    if patterns:
        key = "tiers" if patterns[0] in settings.tiers else "context_tiers"
        raise SettingsError(
            f'{settings.path}: "{patterns[0]}" in "{key}" matches no tier in or below this directory.\n'
            f"  Its tiers: {_format_similar_names(patterns[0], tier_names)}\n"
            "  Correct the name, or delete it."
        )
    rule = rules[0]
    conditions = {"file": rule.file, "tier": rule.tier, "participant": rule.participant}
    description = " and ".join(f'{key} "{pattern}"' for key, pattern in conditions.items() if pattern != "*")
    raise SettingsError(
        f"{settings.path}: rule {rule.number} is for {description}, and matches no tier in or below this directory.\n"
        f"  Tiers: {_format_similar_names(rule.tier, {*tier_names, *new_tier_names})}\n"
        f"  Participants: {_format_similar_names(rule.participant, participants - {''})}\n"
        "  Correct the rule, or delete it."
    )


def find_spelling_patterns(variants: Iterable[str], directory: Path) -> set[str]:
    """Return the `variants` in which * is a wildcard: those that no gloss in or below `directory` equals.

    Many corpora mark a modified sign with *, and the variant "DOG*" must then not match "DOGMA".
    """
    patterns = {variant for variant in variants if "*" in variant}
    for document in _iter_documents(directory) if patterns else ():
        patterns -= _collect_values(document)
        if not patterns:
            break
    return patterns


def report_unmatched_settings(settings: Settings) -> None:
    """Log a notice for each media directory and spelling variant in `settings` that matches nothing.

    Neither is an error: a drive may be unplugged, and a variant may remain only in a model.
    """
    for directory in settings.media_directories:
        if not os.path.isdir(directory):
            logger.warning('%s: "%s" in "media_dirs" is not a directory.', settings.path, directory)
    if settings.path and settings.spellings:
        _report_spellings(settings.path, settings.spellings)


def _report_spellings(settings_path: Path, spellings: Spellings) -> None:
    matches: dict[str | None, set[str]] = defaultdict(set)
    for document in _iter_documents(settings_path.parent):
        for value in _collect_values(document):
            if variant := spellings.find_variant(value):
                matches[variant].add(value)
        if not spellings.patterns and len(matches) == len(spellings):
            break
    if unmatched_variants := [variant for variant in spellings if variant not in matches]:
        logger.warning(
            "%s: nothing in or below this directory matches %s in [spellings].\n"
            "  Check the spelling and its case, unless it is for a model's glosses.",
            settings_path,
            _format_names(unmatched_variants),
        )
    for pattern in filter(matches.__contains__, spellings.patterns):
        names = _format_names(sorted(matches[pattern]))
        logger.warning('%s: "%s" in [spellings] reads %s as "%s".', settings_path, pattern, names, spellings[pattern])


def _iter_documents(directory: Path) -> Iterator[Document]:
    for path in walk_files(directory):
        try:
            yield Document.read_file(path)
        except EafError as error:
            logger.debug("%s is not compared with the settings: %s", path, error)


def _collect_values(document: Document) -> set[str]:
    values = {get_annotation_value(span) for tier in find_user_tiers(document) for span in iter_annotations(tier)}
    return set(map(normalize_gloss, values))


def _format_similar_names(pattern: str, names: Collection[str]) -> str:
    ordered_names = sorted(names) if pattern == "*" else get_close_matches(pattern, names, len(names) or 1, cutoff=0)
    return _format_names(ordered_names) or "none"


def _format_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return quote_names(names[:MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
