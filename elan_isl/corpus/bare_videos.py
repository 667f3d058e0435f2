"""Resolving videos and their signers for the commands that need no spans, and so also accept a video with no EAF."""

import logging
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from elan_isl.corpus.corpus_file import CorpusFile
from elan_isl.corpus.paths import EAF_SUFFIXES, InputPaths, expand_paths
from elan_isl.corpus.recordings import Corpus
from elan_isl.corpus.settings_file import read_settings
from elan_isl.corpus.settings_lookup import SettingsLocator
from elan_isl.corpus.video_lookup import normalize_stem
from elan_isl.eaf.document import Document, read_media_links
from elan_isl.eaf.elements import Element
from elan_isl.eaf.media import VIDEO_SUFFIXES, LinkedVideo, get_link_file_name, resolve_link, resolve_relative_link
from elan_isl.errors import EafError, VideoError
from elan_isl.options import SIGNS_TIER, StrPath
from elan_isl.regions import SignerLocation
from elan_isl.tiers.span_proposals import SpanWriter

logger = logging.getLogger(__name__)


class SignerVideo(NamedTuple):
    """One signer in one video."""

    video: LinkedVideo
    location: SignerLocation | None


def is_video(path: Path) -> bool:
    """Return whether `path` has the suffix of a video file."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def get_eaf_path(path: Path) -> Path:
    """Return the path of the EAF beside the video `path`, or `path` itself if it is not a video."""
    return path.with_suffix(".eaf") if is_video(path) else path


def get_eaf_paths(paths: InputPaths) -> InputPaths:
    """Return the `get_eaf_path` of each of `paths`."""
    return InputPaths(map(get_eaf_path, paths), paths.directories)


def find_eafs_and_videos(files: Iterable[StrPath] | StrPath, excluded_directory: StrPath | None = None) -> InputPaths:
    """Expand `files` to EAFs and videos, omitting each video that one of those EAFs links, or gets from a rule.

    No search enters `excluded_directory`.
    """
    paths = expand_paths(files, excluded_directory, suffixes={*EAF_SUFFIXES, *VIDEO_SUFFIXES})
    if not any(map(is_video, paths)):
        return paths
    eafs = [path for path in paths if not is_video(path)]
    linked_paths = set()
    unresolved_stems = set()
    for eaf in eafs:
        for link in read_media_links(eaf):
            if video := resolve_link(link, eaf):
                linked_paths.add(os.path.realpath(video))
                linked_paths.add(os.path.realpath(resolve_relative_link(link, eaf, video) or video))
            else:  # The video may have been moved or converted, so it is matched by its stem.
                unresolved_stems.add(normalize_stem(get_link_file_name(link)))

    def is_linked(video: Path) -> bool:
        return os.path.realpath(video) in linked_paths or normalize_stem(video.name) in unresolved_stems

    bare_videos = {path for path in paths if is_video(path) and not is_linked(path)}
    configured_paths = set(map(os.path.realpath, _iter_configured_videos(eafs))) if bare_videos else set()
    bare_videos = {video for video in bare_videos if os.path.realpath(video) not in configured_paths}
    return InputPaths((path for path in paths if not is_video(path) or path in bare_videos), paths.directories)


def create_blank_document(video: Path) -> Document:
    """Return an empty EAF that links `video`. Nothing is written to disk."""
    from elan_isl.eaf import creating  # It imports pympi, which is slow to load.

    if not os.path.isfile(video):
        raise VideoError("is not a file.\n  Check its name and the current directory.")
    eaf = get_eaf_path(video)
    return Document(eaf, creating.serialize_eaf(creating.create_eaf(eaf, video)))


def find_signer_videos(path: Path, corpus: Corpus) -> list[SignerVideo]:
    """Return the distinct signers of the gloss tiers of `path`, which is an EAF or a video in `corpus`.

    If there is no gloss tier, return the signer of the tier that `segment` would create.
    """
    if is_video(path):
        document = create_blank_document(path)
    else:
        file = corpus.open_file(path)
        try:
            tiers = corpus.select_tiers(file)
        except EafError as error:
            if corpus.has_tier_names:
                raise
            logger.debug("%s: using the default signer, because no gloss tier was selected: %s", path, error)
        else:
            return _list_signer_videos(file, tiers)
        document = file.document
    return _list_signer_videos(*corpus.open_revision(SpanWriter(document, [SIGNS_TIER])))


def _iter_configured_videos(eafs: Iterable[Path]) -> Iterator[Path]:
    locator = SettingsLocator()
    read_cached_settings = cache(read_settings)
    for settings_path, rule_path in map(locator.locate_settings, eafs):
        for rule in read_cached_settings(settings_path).get_rules(rule_path):
            if settings_path and rule.tier_settings.video:
                yield settings_path.parent / rule.tier_settings.video


def _list_signer_videos(file: CorpusFile, tiers: list[Element]) -> list[SignerVideo]:
    signer_videos = (SignerVideo(file.select_video(tier), file.get_tier_settings(tier).location) for tier in tiers)
    return list(dict.fromkeys(signer_videos))
