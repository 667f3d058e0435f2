"""Reading dictionary clips: videos of one sign each, named by its gloss, with the hands at rest before and after."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from elan_isl.compute.fingerprints import prefetch_fingerprints
from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.bare_videos import find_eafs_and_videos, is_video
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import get_training_gloss, normalize_gloss
from elan_isl.corpus.paths import InputPaths, expand_paths
from elan_isl.corpus.settings import Settings
from elan_isl.corpus.settings_file import read_settings
from elan_isl.corpus.settings_lookup import SettingsLocator
from elan_isl.eaf.elements import Annotation
from elan_isl.eaf.media import VIDEO_SUFFIXES
from elan_isl.errors import VideoError
from elan_isl.options import Stage, StrPath
from elan_isl.results import Failure
from elan_isl.spans import Clip, TimeInterval
from elan_isl.tasks.segmentation.activity_detection import detect_signing, find_active_intervals
from elan_isl.tracking.excerpt_tracking import ExcerptTracker
from elan_isl.tracking.frame_tracking import FrameContent, FrameTrackingOptions, TrackedFrames
from elan_isl.tracking.signer_selection import SignerSelectionError
from elan_isl.tracking.span_clips import MAX_SPAN_MS, is_mostly_multi_person
from elan_isl.tracking.trajectories import build_trajectory, convert_to_interval
from elan_isl.tracking.video_windows import build_full_video_clip

SEVERAL_PEOPLE_MESSAGE = "shows more than one person.\n  Crop it to the signer."
CLIP_TRACKING = FrameTrackingOptions(min_interval_ms=100)  # This rate suffices to detect the hands rising and falling.
NUMBERED_NAME_PATTERN = re.compile(r"(?P<gloss>.+)-(?P<number>\d+)")
MIN_NUMBERED_FRACTION = 0.9
THUMBNAIL_SUFFIX = "_small"
MIN_PAUSE_BETWEEN_SIGNS_MS = 400


def find_eafs_and_clips(files: Iterable[StrPath] | StrPath) -> tuple[list[Path], dict[Path, str]]:
    """Expand `files` into the paths of EAFs, and the gloss of each dictionary clip by its path.

    The videos in a directory or a glob pattern count as dictionary clips only if it matches no EAF.
    """
    sources = list(files) if isinstance(files, Iterable) and not isinstance(files, str) else [files]
    clip_sources = [source for source in sources if is_video(Path(source)) or not _has_eafs(source)]
    clip_real_paths = set(map(os.path.realpath, expand_paths(clip_sources, suffixes=VIDEO_SUFFIXES)))
    paths = find_eafs_and_videos(sources)
    clip_paths = [path for path in paths if is_video(path) and os.path.realpath(path) in clip_real_paths]
    eaf_paths = InputPaths((path for path in paths if not is_video(path)), paths.directories)
    return eaf_paths, parse_clip_glosses(clip_paths)


def parse_clip_glosses(clip_paths: Sequence[Path]) -> dict[Path, str]:
    """Return the gloss in the file name of each of `clip_paths`, omitting thumbnails of other clips.

    Signbank names a video GLOSS-ID.mp4, and its thumbnail GLOSS-ID_small.mp4. A final number is removed as an id only
    if nearly every name has one and the numbers are unique, which they are not in HOUSE-1, HOUSE-2 and DOG-1.
    """
    thumbnail_stems = {(path.parent, path.stem + THUMBNAIL_SUFFIX) for path in clip_paths}
    names = {
        path: unquote(path.stem).removesuffix(THUMBNAIL_SUFFIX)
        for path in clip_paths
        if (path.parent, path.stem) not in thumbnail_stems
    }
    unique_names = set(names.values())
    matches = list(filter(None, map(NUMBERED_NAME_PATTERN.fullmatch, unique_names)))
    has_unique_numbers = len({match["number"] for match in matches}) == len(matches)
    has_ids = has_unique_numbers and len(matches) >= MIN_NUMBERED_FRACTION * len(unique_names)
    glosses_by_name = {match.string: match["gloss"] for match in matches} if has_ids else {}
    return {path: normalize_gloss(glosses_by_name.get(name, name)) for path, name in names.items()}


def read_dictionary_clips(
    glosses: Mapping[Path, str], resources: ComputeResources
) -> tuple[list[Recording], list[Failure]]:
    """Track the clips in `glosses`, which maps each video's path to its gloss.

    Returns:
        A recording for each usable clip, with one span that excludes the resting before and after the sign.
        A failure for each other clip.
    """
    clips, failures = open_dictionary_clips(glosses, resources)
    video_paths = {clip.video_id: path for path, clip in clips.items()}
    settings_by_clip = _read_clip_settings(clips)
    recordings = []
    tracker = ExcerptTracker(clips.values(), video_paths, CLIP_TRACKING, resources)
    for path, clip in clips.items():
        try:
            span = Annotation("1", glosses[path], *_find_sign_interval(tracker.get_frames(clip)))
        except SignerSelectionError:
            failures.append(Failure(path, SEVERAL_PEOPLE_MESSAGE))
        except VideoError as error:
            failures.append(Failure(path, str(error)))
        else:
            settings = settings_by_clip[path]
            recordings.append(Recording.from_video(path, [span], settings.spellings, settings.placeholders))
    return recordings, failures


def open_dictionary_clips(
    glosses: Mapping[Path, str], resources: ComputeResources
) -> tuple[dict[Path, Clip], list[Failure]]:
    """Return the clip of each video in `glosses` whose name and duration are valid, and a failure for each other."""
    prefetch_fingerprints(glosses, resources)
    clips = {}
    failures = []
    for done_count, (path, gloss) in enumerate(glosses.items(), 1):
        try:
            clip = build_full_video_clip(path, None, resources.cache)
            _validate_clip(clip, gloss)
            clips[path] = clip
        except VideoError as error:
            failures.append(Failure(path, str(error)))
        resources.progress(Stage.CHECKING_CLIPS, done_count, len(glosses))
    return clips, failures


def get_clip_training_glosses(glosses: Mapping[Path, str]) -> dict[Path, str]:
    """Return the label that `train` learns for each clip in `glosses`, with its settings. A placeholder's is empty."""
    labels = {}
    for path, settings in _read_clip_settings(glosses).items():
        span = Annotation("1", glosses[path])
        [span] = Recording.from_video(path, [span], settings.spellings, settings.placeholders).annotations
        labels[path] = get_training_gloss(span)
    return labels


def _read_clip_settings(clip_paths: Iterable[Path]) -> dict[Path, Settings]:
    locator = SettingsLocator()
    read_cached_settings = cache(read_settings)
    return {path: read_cached_settings(locator.locate_settings(path).settings_path) for path in clip_paths}


def _has_eafs(source: StrPath) -> bool:
    return os.path.isfile(source) or expand_paths(source) != [Path(source)]


def _validate_clip(clip: Clip, gloss: str) -> None:
    if clip.end_ms > MAX_SPAN_MS:
        raise VideoError(
            f"is too long to be a clip of one sign: the limit is {MAX_SPAN_MS // 1000} s.\n"
            "  Run elan-isl segment on it, and pass the resulting EAF."
        )
    if not gloss.isprintable():
        raise VideoError("has unprintable characters in its name, so the name cannot be a gloss.\n  Rename it.")


def _find_sign_interval(frames: TrackedFrames) -> TimeInterval:
    """Return the longest active interval of `frames`, since a clip may show its sign twice."""
    if is_mostly_multi_person((frames["view"] == FrameContent.SEVERAL_PEOPLE).sum(), len(frames)):
        raise VideoError(SEVERAL_PEOPLE_MESSAGE)
    trajectory = build_trajectory(frames)
    intervals = find_active_intervals(detect_signing(trajectory.hands), MIN_PAUSE_BETWEEN_SIGNS_MS)
    if not intervals:
        raise VideoError("shows no sign.\n  Check that the signer's hands and shoulders are in view, or leave it out.")
    longest_interval = max(intervals, key=lambda interval: interval[1] - interval[0])
    return convert_to_interval(longest_interval, trajectory.first_timestep)
