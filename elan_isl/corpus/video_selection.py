"""Selecting the video that shows a tier's signer. An ambiguous choice is an error."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from elan_isl.corpus.settings import SETTINGS_FILE_NAME, SETTINGS_HINT, TierSettings
from elan_isl.corpus.video_lookup import AmbiguousVideoError, VideoFinder, VideoQuery, matches_video_pattern
from elan_isl.eaf.copies import find_source_path
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Element, get_tier_name
from elan_isl.eaf.media import (
    LinkedVideo,
    find_video_links,
    fold_file_name,
    get_link_file_name,
    get_time_origin,
    list_candidate_paths,
    resolve_link,
)
from elan_isl.errors import VideoError
from elan_isl.tiers.gloss_tiers import find_user_tiers, get_participant

logger = logging.getLogger(__name__)

MAX_LISTED_REJECTIONS = 3
FORMAT_PATTERN = re.compile(r"\*\.\w+")


@dataclass(frozen=True)
class VideoSelector:
    """Selects a video for each tier of one EAF."""

    document: Document
    finder: VideoFinder
    media_directories: Sequence[Path]
    settings_directory: Path

    def select_video(
        self, tier: Element, participant: str, settings: TierSettings, override_path: Path | None = None
    ) -> LinkedVideo:
        """Return the video of one tier, with its time origin.

        Args:
            tier: The tier, whose spans a video that is not at its linked path must contain.
            participant: The tier's participant, which selects among several linked videos by file name.
            settings: The tier's settings, which take precedence over the links.
            override_path: The caller's video, which takes precedence over `settings`.

        Raises:
            VideoError: The video is missing or ambiguous.
        """
        if override_path:
            if not os.path.isfile(override_path):
                raise VideoError(f'cannot find the video "{override_path}".\n  Check the path given to `video`.')
            return self._attach_time_origin(override_path, settings)
        if settings.video:
            return self._find_configured_video(settings.video, tier, participant, settings)
        if not self._links:
            raise VideoError(
                f'links no video.\n  Link one in ELAN (Edit > Linked Files), or set "video" in {SETTINGS_FILE_NAME}.'
            )
        return self._find_linked_video(self._select_link(tier, participant, settings), tier, settings)

    @property
    def _links(self) -> list[Element]:
        return find_video_links(self.document.root)

    def _format_link_names(self) -> str:
        return ", ".join(map(get_link_file_name, self._links))

    def _select_link(self, tier: Element, participant: str, settings: TierSettings) -> Element:
        participants = {fold_file_name(get_participant(tier)) for tier in self.document.tiers}
        other_participants = participants - {"", fold_file_name(participant)}
        links = self._links
        other_participant_links = [
            link for link in links if any(_has_participant_name(link, other) for other in other_participants)
        ]
        participant_links = [link for link in links if participant and _has_participant_name(link, participant)]
        # A video that is named for this participant alone is preferred to one that is named for several.
        exclusive_links = [link for link in participant_links if link not in other_participant_links]
        for candidates in (participant_links, exclusive_links):
            if len(candidates) == 1:
                return candidates[0]
        # A file's only video applies to every tier, unless it is named for another participant and no location is set.
        if len(links) == 1 and (settings.location or not (participant and other_participant_links)):
            return links[0]
        # With several participants, a missing video may be this participant's unless the names say otherwise.
        has_one_signer = (
            len({fold_file_name(get_participant(other)) for other in find_user_tiers(self.document)} - {""}) < 2
        )
        candidates = participant_links or (links if has_one_signer and not other_participant_links else [])
        if (link := self._find_only_existing_link(candidates, tier, settings)) is not None:
            return link
        raise VideoError(
            f'it is not clear which video shows the signer of tier "{get_tier_name(tier)}".\n'
            f"  Its videos: {self._format_link_names()}\n"
            f'  Set "video" for that tier {SETTINGS_HINT}.'
        )

    def _find_only_existing_link(
        self, links: Sequence[Element], tier: Element, settings: TierSettings
    ) -> Element | None:
        """Return the one of `links` whose video exists, if it contains the spans of `tier`."""
        queries = [self._build_query(link, tier, settings) for link in links]
        matches = [(query, result) for query in queries if (result := self.finder.find_video(query)).path]
        # One file may match several links: its own, and as the substitute for another format.
        if len({os.path.realpath(result.path or "") for _, result in matches}) != 1:
            return None
        query, result = min(matches, key=lambda match: match[1].is_substitute)
        equal_links = [other.link for other, match in matches if match.is_substitute == result.is_substitute]
        if len(set(map(get_time_origin, equal_links))) > 1:
            return None
        if result.path and self.finder.check_duration(result.path, query.span_ends_ms, is_substitute=True):
            return None
        logger.warning(
            '%s: only "%s" was found of the videos %s, so it is used.',
            self.document.path,
            result.path,
            ", ".join(map(get_link_file_name, links)),
        )
        return query.link

    def _build_query(self, link: Element, tier: Element, settings: TierSettings) -> VideoQuery:
        origin_ms = _get_origin_ms(link, settings)
        # A tier that `segment` has just created has no spans, but the other tiers share its timeline.
        times = self.document.get_span_times(tier) or set().union(
            *map(self.document.get_span_times, self.document.tiers)
        )
        last_time_ms = self.document.last_time_ms
        return VideoQuery(
            link=link,
            eaf=self.document.path,
            source_path=find_source_path(self.document.path, self.document.root.find("HEADER")),
            media_directories=self.media_directories,
            span_ends_ms=sorted(end_ms + origin_ms for _, end_ms in times),
            timeline_end_ms=last_time_ms and last_time_ms + origin_ms,
            confirmed_pattern=settings.video or "",
        )

    def _find_linked_video(self, link: Element, tier: Element, settings: TierSettings) -> LinkedVideo:
        name = get_link_file_name(link)
        query = self._build_query(link, tier, settings)
        result = self.finder.find_video(query)
        cause = f'cannot find the video "{name}" for tier "{get_tier_name(tier)}".\n'
        if not result.path and result.rejections:
            rejections = list(result.rejections.items())[:MAX_LISTED_REJECTIONS]
            reasons = "".join(f'  "{path}" is not used: {reason}.\n' for path, reason in rejections)
            if result.unconfirmed_path:
                raise VideoError(
                    f"{cause}{reasons}  If it is the same recording, link it in ELAN, or put "
                    f'video = "*{result.unconfirmed_path.suffix}" in a [[rule]] {SETTINGS_HINT}.'
                )
            raise VideoError(f'{cause}{reasons}  Link the right file in ELAN, or set "video" {SETTINGS_HINT}.')
        if not result.path:
            elan_paths = list_candidate_paths(link, query.source_path or query.eaf)
            directories = dict.fromkeys([*(path.parent for path in elan_paths), *self.media_directories])
            raise VideoError(
                f"{cause}  Looked in: {', '.join(map(str, directories))}\n"
                "  Pass `media_dirs` with the directory that contains it, or link it again in ELAN."
            )
        if result.is_substitute:
            report_substitute(self.document.path, result.path, name)
        return LinkedVideo(result.path, _get_origin_ms(link, settings), name if result.is_substitute else None)

    def _find_configured_video(
        self, pattern: str, tier: Element, participant: str, settings: TierSettings
    ) -> LinkedVideo:
        """Interpret `pattern` as a linked video's name, a path from the settings directory, or a substitute's name."""
        matching_links = [link for link in self._links if matches_video_pattern(get_link_file_name(link), pattern)]
        path = self.settings_directory / pattern
        if not matching_links and not os.path.isfile(path):
            matching_links = [link for link in self._links if self._has_matching_substitute(link, tier, settings)]
            if len(matching_links) > 1 and (link := self._select_link(tier, participant, settings)) in matching_links:
                matching_links = [link]
            # A corpus may be only partly converted, so a pattern that names just a format need not match every file.
            if not matching_links and self._links and FORMAT_PATTERN.fullmatch(pattern):
                logger.warning(
                    '%s: no video matches the setting video = "%s", so its link is used.', self.document.path, pattern
                )
                matching_links = [self._select_link(tier, participant, settings)]
        if len(matching_links) == 1:
            [link] = matching_links
            if not os.path.isfile(path):
                return self._find_linked_video(link, tier, settings)
            if resolve_link(link, self.document.path):
                with suppress(AmbiguousVideoError):  # The setting then says which of the files is meant.
                    return self._find_linked_video(link, tier, settings)
        if len(matching_links) < 2 and os.path.isfile(path):
            return self._attach_time_origin(path, settings)
        raise VideoError(
            f'{SETTINGS_FILE_NAME} gives tier "{get_tier_name(tier)}" the video "{pattern}", which matches '
            f"{'several linked videos' if matching_links else 'no linked video and no file'}.\n"
            f"  Its videos: {self._format_link_names() or 'none'}\n"
            f'  Set "video" to one of those, or to a path from {self.settings_directory}.'
        )

    def _has_matching_substitute(self, link: Element, tier: Element, settings: TierSettings) -> bool:
        result = self.finder.find_video(self._build_query(link, tier, settings))
        paths = [result.path] if result.path else result.rejections
        return any(matches_video_pattern(path.name, settings.video or "") for path in paths)

    def _attach_time_origin(self, video: Path, settings: TierSettings) -> LinkedVideo:
        """Return `video` with the offset in `settings`, or else with that of the link that it replaces."""
        if settings.offset_ms is not None:
            return LinkedVideo(video, settings.offset_ms)
        links = self._links
        same_file_links = [link for link in links if self._is_link_to(link, video)]
        same_stem_links = [link for link in links if _get_folded_stem(link) == fold_file_name(video.stem)]
        origins_ms = set(map(get_time_origin, same_file_links or same_stem_links or links))
        if len(origins_ms) > 1:
            raise VideoError(
                f'its videos have different offsets, and "{video.name}" could replace any of them.\n'
                f'  Link that video in ELAN, or set "offset_ms" in {SETTINGS_FILE_NAME}.'
            )
        return LinkedVideo(video, origins_ms.pop() if origins_ms else 0)

    def _is_link_to(self, link: Element, video: Path) -> bool:
        path = resolve_link(link, self.document.path)
        return path is not None and path.samefile(video)


def report_substitute(eaf: Path, video: Path, linked_name: str) -> None:
    """Log the notice that `video` replaces the missing file `linked_name` of `eaf`."""
    logger.warning(
        '%s: "%s" is used as a substitute for the missing "%s". Check that it is the same recording.',
        eaf,
        video,
        linked_name,
    )


def _get_origin_ms(link: Element, settings: TierSettings) -> int:
    return get_time_origin(link) if settings.offset_ms is None else settings.offset_ms


def _get_folded_stem(link: Element) -> str:
    return fold_file_name(Path(get_link_file_name(link)).stem)


def _has_participant_name(link: Element, participant: str) -> bool:
    """Return whether `participant` is a word in the file name of `link`, so that "S1" does not match "x_S12"."""
    word_pattern = rf"(?<![^\W_]){re.escape(fold_file_name(participant))}(?![^\W_])"
    return bool(re.search(word_pattern, _get_folded_stem(link)))
