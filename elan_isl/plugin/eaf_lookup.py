"""Recovery from the saved EAF of what ELAN does not send: the video's offset, the tier and its participant."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import apply_spellings, mark_placeholders
from elan_isl.corpus.settings import TierSettings
from elan_isl.corpus.settings_file import read_settings
from elan_isl.corpus.settings_lookup import find_settings_path
from elan_isl.eaf.document import Document, read_media_links
from elan_isl.eaf.elements import Annotation
from elan_isl.eaf.media import LinkedVideo, find_time_origins
from elan_isl.errors import EafError, ElanIslError, VideoError
from elan_isl.plugin.pipe import Pipe
from elan_isl.plugin.protocol import read_spans
from elan_isl.plugin.source_tier import SourceTier, apply_saved_provenance, find_source_tier

logger = logging.getLogger(__name__)

NO_SAVED_EAF_WARNING = (
    "No saved .eaf file with this video's spans was found, so the rules in elan-isl.toml are not applied, and glosses "
    "that were accepted without review cannot be distinguished from yours. Save your file, or choose it under Input."
)
OFFSET_HINT = "Under Input, choose the .eaf file that you have open. Or type the video's offset (0 if it has none)."
# "2.5" and "2.000" could be seconds or milliseconds, so only "2000" and ELAN's own "2000.0" are accepted.
OFFSET_PATTERN = re.compile(r"-?[0-9]{1,9}(\.0)?")

TimeOrigins = Mapping[Path, set[int]]
"""For each EAF that links a video, the time origins of those links in milliseconds."""


def read_recording(parameters: Mapping[str, str], pipe: Pipe, spans: Sequence[Annotation] | None = None) -> Recording:
    """Return the recording that a recognizer's input describes.

    Args:
        parameters: The recognizer's parameters, of which "video", "eaf", "offset" and "spans" are read.
        pipe: Receives the messages that say which offset, video and signer are used.
        spans: The spans to use instead of the parameter "spans".
    """
    video_path = Path(parameters.get("video", ""))
    if not video_path.is_file():
        raise VideoError(
            f'Cannot find the video "{video_path}".\n  Link it again (Edit > Linked Files), and choose it.'
        )
    if spans is None:
        spans = read_spans(Path(parameters.get("spans", "")))
    user_offset_ms = _parse_offset_ms(parameters.get("offset", "").strip())
    if "eaf" in parameters:
        time_origins = _read_time_origins(Path(parameters["eaf"]), video_path)
    else:
        time_origins = _find_nearby_time_origins(video_path)

    source = find_source_tier(spans, list(time_origins))
    if source:
        recording = _build_source_recording(source, spans, video_path, pipe)
    else:
        pipe.send_message("WARNING", NO_SAVED_EAF_WARNING)
        settings_path = find_settings_path(next(iter(time_origins), video_path))
        settings = read_settings(settings_path)
        recording = Recording.from_video(video_path, spans, settings.spellings, settings.placeholders)
    if user_offset_ms is None and source and _is_offset_configured(source.tier_settings):
        pipe.send_message(
            "INFO", f"Video offset: {recording.video.origin_ms} ms, following {source.file.settings.path}."
        )
        return recording
    offset_ms = _select_offset_ms(user_offset_ms, time_origins, video_path, pipe)
    return replace(recording, video=replace(recording.video, origin_ms=offset_ms))


def _is_offset_configured(settings: TierSettings) -> bool:
    return bool(settings.video) or settings.offset_ms is not None


def _build_source_recording(source: SourceTier, spans: Sequence[Annotation], video_path: Path, pipe: Pipe) -> Recording:
    """Return the recording of `source` with `spans`. Its offset is valid only if `_is_offset_configured`."""
    file = source.file
    settings = source.tier_settings
    video = file.select_video(source.tier) if settings.video else LinkedVideo(video_path, settings.offset_ms or 0)
    if not video.path.samefile(video_path):
        pipe.send_message("WARNING", f'Reading "{video.path}", not the chosen video, as set in {file.settings.path}.')
    if settings.side:
        pipe.send_message("INFO", f"Tracking the signer on the {settings.side} of the image.")
    if settings.region:
        pipe.send_message("INFO", f"Tracking the signer in the region {settings.region} of the image.")
    saved_recording = file.build_recording(source.tier, video, context_tiers=None)
    marked_spans = mark_placeholders(apply_saved_provenance(spans, source.annotations), saved_recording.placeholders)
    annotations = apply_spellings(marked_spans, saved_recording.spellings)
    recording = replace(saved_recording, annotations=annotations, participant=source.participant)
    if source.shares_spans and source.matches_both_hands:
        pipe.send_message("INFO", "Both hands' tiers have these spans, so each is read as the whole sign.")
        return replace(recording, hand=None, other_hand_annotations=())
    return recording if source.shares_spans else replace(recording, tier="", hand=None, other_hand_annotations=())


def _parse_offset_ms(text: str) -> int | None:
    if not text:
        return None
    if not OFFSET_PATTERN.fullmatch(text):
        raise ElanIslError(f'The offset "{text}" is not whole milliseconds.\n  Type 2500 for 2.5 s, or leave it empty.')
    return int(float(text))


def _read_time_origins(eaf_path: Path, video_path: Path) -> TimeOrigins:
    try:
        links = Document.read_file(eaf_path).root.iterfind("HEADER/MEDIA_DESCRIPTOR")
        origins_ms = find_time_origins(video_path, links, eaf_path)
    except EafError as error:
        raise EafError(f"{eaf_path}: {error}") from error
    if not origins_ms:
        raise EafError(
            f'{eaf_path}: does not link "{video_path.name}".\n  Save it in ELAN, or choose the file that you have open.'
        )
    return {eaf_path: origins_ms}


def _find_nearby_time_origins(video_path: Path) -> TimeOrigins:
    time_origins = {}
    for eaf_path in _find_nearby_eafs(video_path):
        if origins_ms := find_time_origins(video_path, read_media_links(eaf_path), eaf_path):
            time_origins[eaf_path] = origins_ms
    return time_origins


def _find_nearby_eafs(video_path: Path) -> Iterator[Path]:
    """Yield the EAFs in the video's directory, in its parent, and in the immediate subdirectories of both."""
    video_directory = video_path.absolute().parent
    roots = [video_directory, video_directory.parent]
    children = [child for root in roots for child in _list_directory(root)]
    for directory in dict.fromkeys([*roots, *children]):
        yield from (path for path in _list_directory(directory) if path.suffix.lower() == ".eaf")


def _list_directory(directory: Path) -> list[Path]:
    """Return the entries that are not hidden, or none if `directory` is a file or is unreadable."""
    try:
        return sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    except OSError as error:
        if not isinstance(error, NotADirectoryError):
            logger.debug("Cannot search %s for EAFs: %s", directory, error)
        return []


def _select_offset_ms(user_offset_ms: int | None, time_origins: TimeOrigins, video_path: Path, pipe: Pipe) -> int:
    """Return `user_offset_ms`, or else the offset on which all of `time_origins` agree."""
    links = [(eaf_path, origin_ms) for eaf_path, origins in time_origins.items() for origin_ms in sorted(origins)]
    saved_offsets_ms = {origin_ms for _, origin_ms in links}
    link_lines = "".join(f"  {origin_ms} ms in {eaf_path}\n" for eaf_path, origin_ms in links)
    if user_offset_ms is not None:
        pipe.send_message("INFO", f"Video offset: {user_offset_ms} ms, as typed in the settings.")
        if links and user_offset_ms not in saved_offsets_ms:
            pipe.send_message(
                "WARNING", f"The saved files have a different offset. Clear that setting to use it.\n{link_lines}"
            )
        return user_offset_ms
    if not links:
        raise EafError(
            f'No saved .eaf file near "{video_path}" links it, so its offset is unknown. Save your file.\n'
            f"  {OFFSET_HINT}"
        )
    if len(saved_offsets_ms) > 1:
        raise EafError(
            f'The files that link "{video_path.name}" disagree about its offset:\n{link_lines}  {OFFSET_HINT}'
        )
    eaf_path, origin_ms = links[0]
    pipe.send_message("INFO", f"Video offset: {origin_ms} ms, as saved in {eaf_path}, which links this video.")
    return origin_ms
