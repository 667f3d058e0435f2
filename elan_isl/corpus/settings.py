"""The corpus settings, and matching their rules to files and tiers.

In a pattern only * and ? are special, because the names of tiers and files often contain brackets.
"""

import os
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from elan_isl.corpus.spellings import Spellings
from elan_isl.eaf.elements import normalize_text
from elan_isl.options import Articulator, Side
from elan_isl.regions import Region, SignerLocation

SETTINGS_FILE_NAME = "elan-isl.toml"
SETTINGS_FORMAT = 1
SETTINGS_HINT = f"in {SETTINGS_FILE_NAME} (elan-isl check --write-settings creates one)"


@dataclass(frozen=True)
class TierSettings:
    """The settings of one tier. None defers to the EAF. The field names are keys in the settings file."""

    video: str | None = None
    offset_ms: int | None = None
    side: Side | None = None
    hand: Articulator | None = None
    dominant_hand: Articulator | None = None
    region: Region | None = None

    @property
    def location(self) -> SignerLocation | None:
        """The setting that selects the signer among the people in the video."""
        return self.region or self.side

    def merge_overrides(self, overrides: "TierSettings") -> "TierSettings":
        """Return a copy with each field that `overrides` sets replaced. `side` and `region` replace each other."""
        base = replace(self, side=None, region=None) if overrides.location else self
        return replace(base, **{key: value for key, value in vars(overrides).items() if value is not None})


@dataclass(frozen=True)
class Rule:
    """The settings for the tiers that match the patterns `file`, `tier` and `participant`."""

    number: int
    """The position in the settings file, from 1."""
    file: str
    tier: str
    participant: str
    tier_settings: TierSettings

    def covers_file(self, relative_path: Path) -> bool:
        """Return whether this rule matches the EAF at `relative_path` from the settings directory.

        A pattern with no slash matches the file name in any directory.
        """
        name = relative_path.as_posix() if "/" in self.file else relative_path.name
        return matches_pattern_ignoring_case(name, self.file.removeprefix("./"))

    def covers_tier(self, name: str, participant: str) -> bool:
        """Return whether this rule matches the tier with `name` and `participant`."""
        return matches_pattern(name, self.tier) and matches_pattern_ignoring_case(participant, self.participant)


@dataclass(frozen=True)
class Settings:
    """The content of one settings file."""

    path: Path | None = None
    """The absolute path, or None if the corpus has no settings file."""
    tiers: tuple[str, ...] = ()
    media_directories: tuple[Path, ...] = ()
    rules: tuple[Rule, ...] = ()
    spellings: Spellings = field(default_factory=lambda: Spellings({}))
    """The canonical gloss for each spelling variant."""
    placeholders: tuple[str, ...] = ()
    """The patterns of further values that name no sign."""
    prefixes: tuple[str, ...] | None = None
    """The prefixes that name a sign's type, or None to learn them from the glosses."""
    context_tiers: tuple[str, ...] | None = None
    """The patterns of the names of translation and mouthing tiers, or None to detect them."""

    def get_rules(self, eaf: Path) -> list[Rule]:
        """Return the rules whose file pattern matches `eaf`, in order."""
        if not self.path:
            return []
        directory = self.path.parent
        relative_paths = [
            path.relative_to(directory) for path in list_equivalent_paths(eaf) if directory in path.parents
        ]
        return [rule for rule in self.rules if any(map(rule.covers_file, relative_paths))]


def get_absolute_path(eaf: Path) -> Path:
    """Resolve the directory of `eaf`. If `eaf` itself is a symbolic link it is not followed, as in the video search."""
    return eaf.absolute().parent.resolve() / eaf.name


def get_unresolved_path(eaf: Path) -> Path:
    """Return the absolute path of `eaf` with its links to directories kept, unless ".." then changes its meaning."""
    path = Path(os.path.abspath(eaf))  # noqa: PTH100  (Path.absolute keeps "..".)
    is_equivalent = path == eaf.absolute() or get_absolute_path(path) == get_absolute_path(eaf)
    return path if is_equivalent else get_absolute_path(eaf)


def list_equivalent_paths(eaf: Path) -> list[Path]:
    """Return the resolved and the unresolved path of `eaf`. The latter is in the corpus that links its directory."""
    return list(dict.fromkeys([get_absolute_path(eaf), get_unresolved_path(eaf)]))


def matches_pattern(name: str, pattern: str) -> bool:
    """Return whether `name` matches `pattern` case-sensitively, since tier names may differ only in case."""
    return fnmatchcase(normalize_text(name), normalize_text(pattern).replace("[", "[[]"))


def matches_pattern_ignoring_case(name: str, pattern: str) -> bool:
    """Return whether `name` matches `pattern` case-insensitively."""
    return matches_pattern(name.casefold(), pattern.casefold())


def has_wildcard(pattern: str) -> bool:
    """Return whether `pattern` contains * or ?."""
    return "*" in pattern or "?" in pattern
