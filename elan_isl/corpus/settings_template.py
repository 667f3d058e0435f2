"""Writing a settings template from a check report. Every setting in it is commented out, so it changes no result."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from elan_isl.corpus.settings import SETTINGS_FILE_NAME, SETTINGS_FORMAT, get_unresolved_path
from elan_isl.corpus.settings_lookup import find_settings_path
from elan_isl.errors import SettingsError, Skip
from elan_isl.results import CheckedFile, CheckedTier, CheckReport
from elan_isl.storage.atomic_writes import create_file

HEADER = f"""\
# Settings of elan-isl, for the EAF files in and below this directory.
# To use a line, remove the # at its start. Then run elan-isl check again.
format = {SETTINGS_FORMAT}
"""
RULES_HELP = """
# A rule is for the tiers that match its file, tier and participant. Leave one out to match all. A later rule wins.
#   video          the name of a linked video, or a path from this directory
#   offset_ms      the time in the video when ELAN's timeline is at 0
#   side           "left" or "right": where the signer is in the image, as you see it
#   region         [left, top, right, bottom], from 0 to 1: the part of the image with the signer, instead of a side
#   hand           "left", "right", "dominant" or "non-dominant", if the tier's name does not say
#   dominant_hand  "left" or "right"
"""
EXAMPLE_RULE = ('file = "example.eaf"', "offset_ms = 350")
EXAMPLE_VARIANTS = ("INDEX+me", "INDEX-Me")


def choose_settings_path(paths: Sequence[Path]) -> Path:
    """Return the path for a new settings file, in the deepest directory that contains all `paths`.

    Raises:
        SettingsError: A settings file already applies to one of `paths`, or they have no common directory.
    """
    eafs = [get_unresolved_path(path) for path in paths if os.path.isfile(path)]
    for eaf in eafs:
        if existing_path := find_settings_path(eaf):
            raise SettingsError(
                f"{existing_path}: exists, and will not be replaced.\n  Edit it, or rename it to create a new one."
            )
    if len({eaf.anchor for eaf in eafs}) != 1:
        reason = "the files are on several drives" if eafs else "no EAF file was found"
        raise SettingsError(
            f"{reason}, so there is no directory for {SETTINGS_FILE_NAME}.\n  Pass the directory of one corpus."
        )
    return Path(os.path.commonpath([eaf.parent for eaf in eafs]), SETTINGS_FILE_NAME)


def write_settings_template(path: Path, report: CheckReport, media_dirs: Sequence[Path]) -> None:
    """Create the settings file `path`, listing `media_dirs` and a rule for each unresolved tier in `report`."""
    text = "".join(f"{line}\n" for line in _generate_lines(path.parent, report, media_dirs))
    sources = [file.path for file in report.files if os.path.isfile(file.path)]
    sources += [tier.video for file in report.files for tier in file.tiers if tier.video]
    try:
        create_file(path, text.encode(errors="replace"), sources=sources)
    except OSError as error:
        raise SettingsError(
            f"{path}: cannot be written: {error.strerror}.\n  Check the directory's permissions."
        ) from error


def _generate_lines(directory: Path, report: CheckReport, media_dirs: Sequence[Path]) -> Iterator[str]:
    yield HEADER
    yield "# The tiers with the signs. In any name here, * stands for any text."
    tier_names = dict.fromkeys(tier.name for file in report.files for tier in file.tiers)
    yield f"# tiers = {_format_toml_array(tier_names or ['Gloss*'])}\n"
    yield "# The tiers with translations or mouthings. Write [] to use none."
    context_names = dict.fromkeys(name for file in report.files for tier in file.tiers for name in tier.context_tiers)
    yield f"# context_tiers = {_format_toml_array(context_names)}\n"
    yield "# Directories in and below which to look for videos."
    media_paths = [media_directory.absolute().as_posix() for media_directory in media_dirs]
    yield f"# media_dirs = {_format_toml_array(media_paths or ['D:/Videos'])}"
    yield RULES_HELP
    rules = [
        _format_rule(directory, file, tier) for file in report.files for tier in file.tiers if _needs_rule(file, tier)
    ]
    for rule_lines in dict.fromkeys(rules or [EXAMPLE_RULE]):
        yield "".join(f"# {line}\n" for line in ["[[rule]]", *rule_lines])
    yield "# Each gloss, with the spellings to count as that gloss. Your EAF files keep their own spellings."
    yield "[spellings]"
    for gloss, *variants in report.variants or [EXAMPLE_VARIANTS]:
        yield f"# {_format_toml_string(gloss)} = {_format_toml_array(variants)}"


def _needs_rule(file: CheckedFile, tier: CheckedTier) -> bool:
    return bool(tier.fault or _is_video_shared(file, tier) or tier.skipped[Skip.WHICH_HAND])


def _is_video_shared(file: CheckedFile, tier: CheckedTier) -> bool:
    participants = {other.participant.casefold() for other in file.tiers if other.video == tier.video} - {""}
    return bool(tier.video) and len(participants) > 1


def _format_rule(directory: Path, file: CheckedFile, tier: CheckedTier) -> tuple[str, ...]:
    """Return the lines of a rule for `tier`. Its values are empty, which is an error until the user fills them in."""
    relative_path = get_unresolved_path(file.path).relative_to(directory)
    lines = [f"file = {_format_toml_string('./' + relative_path.as_posix())}"]
    if tier.participant:
        lines.append(f"participant = {_format_toml_string(tier.participant)}")
    else:
        lines.append(f"tier = {_format_toml_string(tier.name)}")
    if not tier.video:
        lines.append(f'video = ""  # it links {_format_toml_array(file.videos)}')
    elif tier.signer_regions and (len(tier.signer_regions) != 2 or not _is_video_shared(file, tier)):
        lines.append(f"region = []  # one of {', '.join(map(str, tier.signer_regions))}")
    elif _is_video_shared(file, tier) or tier.glances[Skip.SEVERAL_PEOPLE]:
        lines.append('side = ""  # left or right')
    elif tier.fault:
        lines.append('offset_ms = ""  # a number, with no quotes')
    if tier.skipped[Skip.WHICH_HAND]:
        lines.append('dominant_hand = ""  # left or right')
    return tuple(lines)


def _format_toml_array(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_format_toml_string, texts))}]"


def _format_toml_string(text: str) -> str:
    # A JSON string is valid TOML, except that TOML also requires the DEL character to be escaped.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
