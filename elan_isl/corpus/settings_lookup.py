"""Finding the settings file that applies to an EAF. A copy made with `output_dir` follows that of its source."""

import logging
import os
import re
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from elan_isl.corpus.settings import SETTINGS_FILE_NAME, list_equivalent_paths
from elan_isl.eaf.copies import find_source_path, read_source_record
from elan_isl.eaf.document import read_header
from elan_isl.errors import SettingsError

logger = logging.getLogger(__name__)

# Names such as "elan-isl.toml.old" and "elan-isl-2019.toml" do not match, since they disable a file on purpose.
NEAR_MISS_PATTERN = re.compile(
    r"[.\s]*(?P<stem>[a-z][a-z\W_]{4,9}?)( ?\(\d+\)| \d)?"
    r"(?P<suffixes>(\s*[.,_-]\s*(toml|tml|tom|tmol|tolm|txt|rtf|ini|cfg|conf|ya?ml|json))*)\s*"
)
MIN_STEM_SIMILARITY = 0.85
FORMAT_LINE_PATTERN = re.compile(rb"format\s*=")
MAX_INSPECTED_BYTES = 4096


class SettingsLocation(NamedTuple):
    """The settings file of one EAF."""

    settings_path: Path | None
    rule_path: Path
    """The path that the rules' file patterns are matched with: the EAF's own, or that of its source."""


class SettingsLocator:
    """Finds settings files, and inspects each directory once."""

    def __init__(self) -> None:
        self._paths_by_directory: dict[Path, Path | None] = {}

    def locate_settings(self, path: Path) -> SettingsLocation:
        """Return the settings file for the EAF or video at `path`.

        Raises:
            SettingsError: The nearest one is misnamed, or `path` is a copy whose source's settings cannot be found.
        """
        header = read_header(path) if path.suffix.lower() == ".eaf" else None
        source_path = find_source_path(path, header)
        if not source_path:
            settings_path = self._find_nearest(path)
            if not settings_path and read_source_record(header).has_settings:
                raise SettingsError(
                    f"{path}: is a copy of a file that has settings, and that file was moved or deleted.\n"
                    f"  Put the copy in that file's corpus, or put its {SETTINGS_FILE_NAME} beside the copy."
                )
            return SettingsLocation(settings_path, path)
        source_settings_path = self._find_nearest(source_path)
        directory = path.parent.resolve()
        own_settings_path = self._find_in_directory(directory)
        if not own_settings_path or source_path.resolve().is_relative_to(directory):
            return SettingsLocation(source_settings_path, source_path)
        logger.warning("The copies in %s follow the settings file there, not that of their sources.", path.parent)
        return SettingsLocation(own_settings_path, path)

    def _find_nearest(self, path: Path) -> Path | None:
        directories = (directory for equivalent in list_equivalent_paths(path) for directory in equivalent.parents)
        return next(filter(None, map(self._find_in_directory, directories)), None)

    def _find_in_directory(self, directory: Path) -> Path | None:
        if directory not in self._paths_by_directory:
            path = directory / SETTINGS_FILE_NAME
            exists = os.path.lexists(path)
            if not exists:
                _check_no_misnamed_file(directory)
            self._paths_by_directory[directory] = path if exists else None
        return self._paths_by_directory[directory]


def find_settings_path(path: Path) -> Path | None:
    """Return the settings file for the one EAF or video at `path`, as `SettingsLocator.locate_settings` does."""
    return SettingsLocator().locate_settings(path).settings_path


def _check_no_misnamed_file(directory: Path) -> None:
    with suppress(OSError):  # An ancestor of the corpus need not be readable.
        for path in sorted(filter(_is_misnamed_settings_file, directory.iterdir())):
            raise SettingsError(
                f'{path}: is not read as settings, because its full name is "{path.name}".\n'
                f"  Rename it to {SETTINGS_FILE_NAME}."
            )


def _is_misnamed_settings_file(path: Path) -> bool:
    match = NEAR_MISS_PATTERN.fullmatch(path.name.casefold())
    if not match:
        return False
    stem = re.sub(r"[^a-z]", "", match["stem"])
    is_similar = stem == "islelan" or SequenceMatcher(None, stem, "elanisl").ratio() >= MIN_STEM_SIMILARITY
    if not is_similar or not os.path.isfile(path):
        return False
    if "toml" in match["suffixes"]:
        return True
    with path.open("rb") as file:  # "elan-isl.txt" may be the user's notes. Removing zero bytes covers UTF-16.
        return bool(FORMAT_LINE_PATTERN.search(file.read(MAX_INSPECTED_BYTES).replace(b"\0", b"")))
