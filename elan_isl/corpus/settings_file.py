"""Parsing and validating the settings file.

Every invalid setting is an error, because ignoring one would silently give wrong results.
"""

import json
import logging
import os
import re
import tomllib
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from elan_isl.corpus.glosses import normalize_gloss
from elan_isl.corpus.settings import SETTINGS_FORMAT, Rule, Settings, TierSettings
from elan_isl.corpus.settings_coverage import check_rule_files_exist, find_spelling_patterns
from elan_isl.corpus.spellings import Spellings
from elan_isl.errors import SettingsError
from elan_isl.options import HANDS_BY_SIDE, Articulator, Side
from elan_isl.regions import Region

logger = logging.getLogger(__name__)

TOP_LEVEL_KEYS = ("format", "tiers", "context_tiers", "media_dirs", "placeholders", "prefixes", "rule", "spellings")
TIER_SETTINGS_KEYS = tuple(vars(TierSettings()))
RULE_KEYS = ("file", "tier", "participant", *TIER_SETTINGS_KEYS)
MAX_SETTINGS_MB = 10
MAX_OFFSET_MS = 10**9
MAX_REGION_PX = 10**5
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\ufffe\uffff]")
STRING_OR_SPACE_PATTERN = re.compile(r"""(?P<string>"(?:\\.|[^"\\\n])*"|'[^'\n]*')|[^\S\n]|[\u200b\ufeff]""")
QUOTED_INTEGER_PATTERN = re.compile(r" *[+-]?[0-9]{1,12} *")
PATH_SEPARATOR_HINT = "Write a path with / and not \\."

TomlTable = dict[str, Any]
Choice = TypeVar("Choice", bound=StrEnum)


def read_settings(path: Path | None) -> Settings:
    """Return the settings in `path`, or the defaults if it is None. Raise SettingsError if they are invalid."""
    if path is None:
        return Settings()
    logger.debug("Reading the settings in %s", path)
    try:
        return _parse_settings(path, _read_toml(path))
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from error


def _read_toml(path: Path) -> TomlTable:
    try:
        if path.stat().st_size > MAX_SETTINGS_MB * 10**6:
            raise SettingsError(f"is over the limit of {MAX_SETTINGS_MB} MB.\n  Check that it is the right file.")
        content = path.read_bytes()
        return tomllib.loads(_normalize_whitespace(content.decode(json.detect_encoding(content))))
    except OSError as error:
        raise SettingsError(f"cannot be read: {error.strerror}.\n  Check its permissions.") from error
    except UnicodeDecodeError as error:
        raise SettingsError("is not Unicode text.\n  Save it again, with UTF-8 as the encoding.") from error
    except (ValueError, RecursionError) as error:
        raise SettingsError(
            f"is not valid TOML: {error}.\n"
            f'  Save it as plain text, with names in straight "quotes". {PATH_SEPARATOR_HINT}'
        ) from error


def _normalize_whitespace(text: str) -> str:
    """Replace what TOML forbids but pasted text often has: CR line ends, and Unicode spaces outside of strings."""
    return STRING_OR_SPACE_PATTERN.sub(lambda match: match["string"] or " ", re.sub(r"\r+\n?", "\n", text))


def _unquote_integer(value: Any) -> Any:
    return int(value) if isinstance(value, str) and QUOTED_INTEGER_PATTERN.fullmatch(value) else value


def _parse_settings(path: Path, table: TomlTable) -> Settings:
    version = _unquote_integer(table.get("format"))
    if type(version) is int and version > SETTINGS_FORMAT:
        raise SettingsError(
            f"is in format {version}, and this elan-isl reads format {SETTINGS_FORMAT}.\n  Upgrade elan-isl."
        )
    _check_keys(table, TOP_LEVEL_KEYS, "the file")
    if table and (type(version) is not int or version != SETTINGS_FORMAT):
        raise SettingsError(f'has no valid "format" setting.\n  Make its first line: format = {SETTINGS_FORMAT}')
    rule_tables = table.get("rule", [])
    if not isinstance(rule_tables, list) or not all(isinstance(rule_table, dict) for rule_table in rule_tables):
        raise SettingsError('"rule" is not a list of rules.\n  Start each with the line [[rule]], in double brackets.')
    settings = Settings(
        path=path,
        tiers=_parse_strings(table.get("tiers", []), '"tiers"'),
        media_directories=tuple(
            path.parent / _parse_path(text) for text in _parse_strings(table.get("media_dirs", []), '"media_dirs"')
        ),
        rules=tuple(_parse_rule(number, rule_table) for number, rule_table in enumerate(rule_tables, 1)),
        spellings=_parse_spellings(table.get("spellings", {}), path.parent),
        context_tiers=_parse_strings(table["context_tiers"], '"context_tiers"') if "context_tiers" in table else None,
        placeholders=_parse_strings(table.get("placeholders", []), '"placeholders"'),
        prefixes=_parse_strings(table["prefixes"], '"prefixes"') if "prefixes" in table else None,
    )
    check_rule_files_exist(settings.rules, path.parent)
    return settings


def _parse_rule(number: int, table: TomlTable) -> Rule:
    location = f"rule {number}"
    _check_keys(table, RULE_KEYS, location)
    strings = {
        key: _parse_string(value, f'"{key}" in {location}')
        for key, value in table.items()
        if key not in ("offset_ms", "region")
    }
    offset_ms = _unquote_integer(table.get("offset_ms"))
    if offset_ms is not None and (type(offset_ms) is not int or abs(offset_ms) > MAX_OFFSET_MS):
        raise SettingsError(
            f'"offset_ms" in {location} is not an integer number of milliseconds.\n'
            "  Write 2500 for 2.5 s, with no quotes."
        )

    def parse_choice(key: str, choices: Sequence[Choice]) -> Choice | None:
        if key not in strings:
            return None
        for choice in choices:
            if choice == strings[key].strip().lower():
                return choice
        raise SettingsError(f'"{key}" in {location} is "{strings[key]}".\n  Write one of: {", ".join(choices)}.')

    tier_settings = TierSettings(
        video=_parse_path(strings["video"]) if "video" in strings else None,
        offset_ms=offset_ms,
        side=parse_choice("side", list(Side)),
        hand=parse_choice("hand", list(Articulator)),
        dominant_hand=parse_choice("dominant_hand", HANDS_BY_SIDE),
        region=_parse_region(table["region"], location) if "region" in table else None,
    )
    if tier_settings.side and tier_settings.region:
        raise SettingsError(f'{location} sets both "side" and "region".\n  Delete one of them.')
    if tier_settings == TierSettings():
        raise SettingsError(
            f"{location} sets nothing.\n  Give it one of: {', '.join(TIER_SETTINGS_KEYS)}. Or delete it."
        )
    return Rule(
        number=number,
        file=_parse_path(strings.get("file", "*")),
        tier=strings.get("tier", "*"),
        participant=strings.get("participant", "*"),
        tier_settings=tier_settings,
    )


def _parse_region(value: object, location: str) -> Region:
    if (
        isinstance(value, list)
        and len(value) == len(Region._fields)
        and all(type(edge) in (int, float) for edge in value)
    ):
        region = Region(*value)
        # Values up to 100 may be percentages, so they are not accepted as pixels.
        are_pixels = all(type(edge) is int for edge in region) and 100 < max(region) <= MAX_REGION_PX
        is_ordered = 0 <= region.left < region.right and 0 <= region.top < region.bottom
        if is_ordered and (are_pixels or not region.is_in_pixels):
            return Region(*map(float, region))
    raise SettingsError(
        f'"region" in {location} is not [left, top, right, bottom], as fractions from 0 to 1 of the picture.\n'
        "  Write region = [0.5, 0, 1, 0.5] for the upper right quarter, or paste a line that elan-isl check lists."
    )


def _parse_spellings(table: object, directory: Path) -> Spellings:
    if not isinstance(table, dict):
        raise SettingsError('"spellings" is not a table.\n  Put the spellings under the line [spellings].')
    for key in table:
        if key in (*TOP_LEVEL_KEYS, *RULE_KEYS):
            raise SettingsError(
                f'"{key}" is under [spellings], where it would be a gloss.\n'
                "  Move it to the top of the file, or into a [[rule]]."
            )
    spellings: dict[str, str] = {}
    for key, variants in table.items():
        gloss = normalize_gloss(_parse_string(key, "a gloss in [spellings]"))
        for variant in map(normalize_gloss, (gloss, *_parse_strings(variants, f'"{key}" in [spellings]'))):
            if "?" in variant:
                raise SettingsError(
                    f'"{variant}" in [spellings] has a question mark, so it is never learned.\n  Delete it.'
                )
            if spellings.setdefault(variant, gloss) != gloss:
                raise SettingsError(
                    f'[spellings] maps "{variant}" to both "{spellings[variant]}" and "{gloss}".\n  Keep one of them.'
                )
    glosses_by_variant = {variant: gloss for variant, gloss in spellings.items() if variant != gloss}
    return Spellings(glosses_by_variant, find_spelling_patterns(glosses_by_variant, directory))


def _parse_string(value: object, location: str) -> str:
    if not isinstance(value, str) or not normalize_gloss(value):
        raise SettingsError(f'{location} is empty, or is not text.\n  Fill it in, between "quotes".')
    if CONTROL_CHARACTER_PATTERN.search(value):  # TOML reads a line break and a tab in "D:\new\takes".
        raise SettingsError(f"{location} has a control character, such as \\n or \\t.\n  {PATH_SEPARATOR_HINT}")
    return value


def _parse_strings(values: object, location: str) -> tuple[str, ...]:
    return tuple(_parse_string(value, location) for value in (values if isinstance(values, list) else [values]))


def _parse_path(text: str) -> str:
    text = text.strip().replace("\\", "/")
    # The settings file may be untrusted, and Windows sends the user's credentials to the host of a UNC path.
    if text.startswith("//"):
        raise SettingsError(f'"{text}" is on another computer.\n  Give it a drive letter, or pass it to `media_dirs`.')
    return os.path.expanduser(text)  # noqa: PTH111  (Path would drop the "./" of a pattern.)


def _check_keys(table: TomlTable, allowed_keys: Collection[str], location: str) -> None:
    for key in table:
        if key in allowed_keys:
            continue
        if key in TOP_LEVEL_KEYS:
            hint = "Move it above the first [[rule]]."
        elif key in RULE_KEYS:
            hint = "Put it under a line [[rule]]."
        elif similar_keys := get_close_matches(key.lower(), allowed_keys, 1):
            hint = f'Did you mean "{similar_keys[0]}"?'
        else:
            hint = f"Use only: {', '.join(allowed_keys)}."
        raise SettingsError(f'{location} has the unknown setting "{key}".\n  {hint}')
