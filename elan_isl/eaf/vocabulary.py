"""Controlled vocabularies, inside an EAF or in a local external controlled vocabulary (ECV) file.

A URL is never fetched.
"""

import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from elan_isl.eaf.copies import find_source_path
from elan_isl.eaf.elements import (
    Element,
    find_by_attribute,
    get_annotation_value,
    get_element_text,
    get_linguistic_type,
    iter_annotations,
    normalize_text,
    parse_limited_xml,
    read_limited_file,
)
from elan_isl.eaf.urls import find_path_on_own_share, is_network_path, normalize_slashes, strip_file_scheme
from elan_isl.errors import EafError

logger = logging.getLogger(__name__)

MAX_ECV_MB = 100
REMOTE_URL_PATTERN = re.compile(
    r"(?:\w\w+:)?//(?!localhost/|[A-Za-z]:/|\.\.?/)(?P<host>[^/:]+)[^/]*/(?P<path>[^?#]*)",
)

Entries = list[tuple[str, dict[str, str]]]
"""Each entry's id, with its text by language. Before EAF 2.8, entries have no language and usually no id."""


@dataclass(frozen=True)
class Vocabulary:
    """The controlled vocabulary of one tier, in that tier's language."""

    name: str
    glosses: Mapping[str, str]
    """The text of each entry, by entry id."""
    texts: frozenset[str] | None
    """All allowed texts, or None if the ECV was not found. Then `glosses` has only entries that the tier links to."""
    files: tuple[Path, ...] = ()
    """The paths that are searched for the ECV."""
    language: str = ""
    """The language of `glosses` and `texts`."""
    entries: Entries = field(default_factory=list)
    """The entries in all languages."""

    def select_language(self, language: str) -> "Vocabulary":
        """Return this vocabulary in `language`. An entry with no text in that language keeps its first text."""
        if not self.entries or language == self.language:
            return self
        return replace(_build_vocabulary(self.name, self.entries, language), files=self.files)

    def translate_gloss(self, gloss: str) -> str:
        """Return the text of the entry that has `gloss` in another language, or else `gloss`."""
        if self.texts is None or gloss in self.texts:
            return gloss
        return self._glosses_by_translation.get(gloss, gloss)

    def resolve_entry(self, text: str, entry_id: str = "") -> tuple[str, str]:
        """Return the text and entry id that ELAN would give an annotation that stores `text` and `entry_id`.

        A known `entry_id` determines the text. Otherwise the entry is looked up by `text`, in any language.
        """
        if not normalize_text(text):
            return text, ""
        if entry_id and self.texts is None:
            return text, entry_id
        if entry_id in self.glosses:
            return self.glosses[entry_id], entry_id
        if (translation := self.translate_gloss(normalize_text(text))) != normalize_text(text):
            text = translation
        return text, self._entry_ids_by_text.get(normalize_text(text), "")

    def get_entry_key(self, entry_id: str) -> str:
        """Return `entry_id` qualified by the vocabulary's name. An id such as "cveid0" occurs in many vocabularies."""
        return f"{self.name}#{entry_id}"

    def lacks_gloss(self, gloss: str) -> bool:
        """Return whether `gloss` is not in the vocabulary. If the ECV was not found, every gloss is allowed."""
        return self.texts is not None and self.translate_gloss(normalize_text(gloss)) not in self.texts

    @cached_property
    def _glosses_by_translation(self) -> dict[str, str]:
        """The gloss for each text in any language, without the texts that several entries share."""
        entry_counts = Counter(text for _, texts in self.entries for text in set(texts.values()))
        return {
            text: self.glosses[entry_id]
            for entry_id, texts in self.entries
            for text in texts.values()
            if entry_id and entry_counts[text] == 1
        }

    @cached_property
    def _entry_ids_by_text(self) -> dict[str, str]:
        """The inverse of `glosses`, without the texts that several entries share."""
        entry_counts = Counter(self.glosses.values())
        return {text: entry_id for entry_id, text in self.glosses.items() if entry_counts[text] == 1}


@dataclass(frozen=True)
class GlossFilter:
    """Allows the glosses in a tier's vocabulary, and any others that the user has entered on that tier."""

    vocabulary: Vocabulary | None = None
    user_glosses: frozenset[str] = frozenset()

    def allows_gloss(self, gloss: str) -> bool:
        """Return whether `gloss` may be written to the tier."""
        return not (self.vocabulary and self.vocabulary.lacks_gloss(gloss)) or gloss in self.user_glosses


def get_vocabulary_name(tier: Element) -> str:
    """Return the name of the controlled vocabulary of `tier`, or "" if it has none."""
    root = tier.getroottree().getroot()
    linguistic_type = find_by_attribute(root, "LINGUISTIC_TYPE", "LINGUISTIC_TYPE_ID", get_linguistic_type(tier))
    return "" if linguistic_type is None else linguistic_type.get("CONTROLLED_VOCABULARY_REF", "")


def read_vocabulary(eaf_path: Path, tier: Element) -> Vocabulary | None:
    """Return the controlled vocabulary of `tier` in the EAF at `eaf_path`, or None if it has none.

    Raises:
        EafError: The vocabulary's ECV file exists, but is invalid or unreadable.
    """
    root = tier.getroottree().getroot()
    name = get_vocabulary_name(tier)
    declaration = find_by_attribute(root, "CONTROLLED_VOCABULARY", "CV_ID", name) if name else None
    if declaration is None:
        return None
    link = find_by_attribute(root, "EXTERNAL_REF", "EXT_REF_ID", declaration.get("EXT_REF", ""))
    ecv_paths = () if link is None else _list_ecv_paths(link.get("VALUE", ""), eaf_path, root)
    entries = _parse_entries(declaration) if link is None else _read_external_entries(ecv_paths, name)
    usage_counts = _count_entry_usage(tier)
    if entries is None:
        # The most frequent text of each entry comes last, so that it overwrites the others.
        linked_glosses = {entry_id: text for (entry_id, text), _ in reversed(usage_counts.most_common()) if entry_id}
        return Vocabulary(name=name, glosses=linked_glosses, texts=None, files=ecv_paths)
    language = _select_language(entries, tier.get("LANG_REF", ""), {text for _, text in usage_counts})
    return replace(_build_vocabulary(name, entries, language), files=ecv_paths)


def _build_vocabulary(name: str, entries: Entries, language: str) -> Vocabulary:
    localized_entries = [(entry_id, texts.get(language) or next(iter(texts.values()))) for entry_id, texts in entries]
    return Vocabulary(
        name=name,
        glosses={entry_id: text for entry_id, text in localized_entries if entry_id},
        texts=frozenset(text for _, text in localized_entries),
        language=language,
        entries=entries,
    )


def _count_entry_usage(tier: Element) -> Counter[tuple[str, str]]:
    """Count the nonempty annotations on `tier` by their entry id and normalized text."""
    usages = (
        (annotation.get("CVE_REF", ""), normalize_text(get_annotation_value(annotation)))
        for annotation in iter_annotations(tier)
    )
    return Counter((entry_id, text) for entry_id, text in usages if text)


def _select_language(entries: Entries, tier_language: str, tier_texts: set[str]) -> str:
    """Return `tier_language` if `entries` have it, and otherwise the language that matches the most `tier_texts`.

    On a tier with no language, ELAN uses the user's preferred language, which the file does not record.
    """
    match_counts: Counter[str] = Counter()
    for _, texts in entries:
        match_counts.update({language: int(text in tier_texts) for language, text in texts.items()})
    if tier_language in match_counts:
        return tier_language
    return max(match_counts, key=match_counts.__getitem__, default="")


def _parse_entries(vocabulary: Element) -> Entries:
    entries = []
    for entry in vocabulary.iterchildren("CV_ENTRY_ML", "CV_ENTRY"):
        texts = {}
        for value in [entry] if entry.tag == "CV_ENTRY" else entry.findall("CVE_VALUE"):
            if text := normalize_text(get_element_text(value)):
                texts[value.get("LANG_REF", "")] = text
        if texts:
            entries.append((entry.get("CVE_ID", ""), texts))
    return entries


def _read_external_entries(ecv_paths: tuple[Path, ...], name: str) -> Entries | None:
    for ecv_path in filter(os.path.isfile, ecv_paths):
        status = ecv_path.stat()
        entries_by_name = _read_ecv(ecv_path.absolute(), (status.st_mtime_ns, status.st_size))
        if name in entries_by_name:
            logger.debug('Using %s for the vocabulary "%s"', ecv_path, name)
            return entries_by_name[name]
    logger.info('Cannot find the vocabulary "%s" in: %s', name, ", ".join(map(str, ecv_paths)))
    logger.warning(
        'The external vocabulary "%s" was not found, so glosses are not checked against it or linked to it.\n'
        '  Put "%s" beside the EAF, or open the EAF in ELAN once while online.',
        name,
        ecv_paths[-1].name,
    )
    return None


@lru_cache(maxsize=4)
def _read_ecv(ecv_path: Path, cache_key: object) -> dict[str, Entries]:
    """Return the vocabularies in `ecv_path` by name. A corpus shares one ECV, so it is read once per `cache_key`."""
    try:
        root = parse_limited_xml(read_limited_file(ecv_path, MAX_ECV_MB), MAX_ECV_MB)
        if root.tag != "CV_RESOURCE":
            raise EafError("is not an ECV file.\n  Replace it with a new copy.")
    except EafError as error:
        raise EafError(f'its vocabulary "{ecv_path}" {error}') from error
    return {element.get("CV_ID", ""): _parse_entries(element) for element in root.iter("CONTROLLED_VOCABULARY")}


def _list_ecv_paths(url: str, eaf_path: Path, root: Element) -> tuple[Path, ...]:
    """Return the local paths for `url`. For a copy, those of its source come first."""
    eaf_paths = filter(None, (find_source_path(eaf_path, root.find("HEADER")), eaf_path))
    return tuple(dict.fromkeys(ecv_path for path in eaf_paths for ecv_path in _iter_ecv_paths(url, path)))


def _iter_ecv_paths(url: str, eaf_path: Path) -> Iterator[Path]:
    """Yield the local paths for `url`: the linked file, ELAN's offline copy, and then a file next to `eaf_path`."""
    url = normalize_slashes(url)
    remote_match = REMOTE_URL_PATTERN.match(url)
    path = remote_match["path"] if remote_match else strip_file_scheme(url)
    cache_directory = _get_elan_cache_directory() / (remote_match["host"] if remote_match else "localfile_system")
    for variant in dict.fromkeys([path, unquote(path)]):
        if not remote_match and not is_network_path(variant):
            yield eaf_path.parent / variant
        elif share_path := find_path_on_own_share(url, eaf_path.parent.resolve()):
            yield Path(share_path)
        yield cache_directory / variant.lstrip("/\\")
        yield eaf_path.parent / PurePosixPath(normalize_slashes(variant)).name


def _get_elan_cache_directory() -> Path:
    data_directory = "~/Library/Preferences/ELAN" if sys.platform == "darwin" else "~/.elan_data"
    # Path.expanduser raises if the user has no home directory.
    return Path(os.path.expanduser(data_directory), "CVCACHE")  # noqa: PTH111
