"""Detecting tiers of one file whose different regions or sides select the same person."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from pathlib import Path

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.settings import SETTINGS_HINT
from elan_isl.errors import VideoError
from elan_isl.regions import Framing
from elan_isl.tracking.extraction import find_framings
from elan_isl.tracking.signer_selection import SignerKey


def find_shared_signer_errors(
    recordings: Iterable[Recording], get_framing: Callable[[Recording], Framing | VideoError | None]
) -> dict[Path, str]:
    """Return a message for each file in which two of `recordings` have different locations but one signer.

    `get_framing` is called only for the recordings that share a video with one that has another location.
    """
    recordings_by_video = defaultdict(list)
    for recording in recordings:
        if recording.location:
            recordings_by_video[recording.path, recording.video.path].append(recording)
    return {
        first.path: (
            f'tiers "{first.tier}" and "{second.tier}" have different settings for who is signing, but both select '
            f'the same person in "{first.video.path.name}".\n'
            f'  Correct a "region" {SETTINGS_HINT}, or give both tiers the same one if they have one signer.'
        )
        for video_recordings in recordings_by_video.values()
        for first, second in combinations(video_recordings, 2)
        if first.location != second.location and _have_same_signer(get_framing(first), get_framing(second))
    }


def survey_shared_signers(video_ids: Mapping[Recording, str], resources: ComputeResources) -> dict[Path, str]:
    """Return `find_shared_signer_errors` for the keys of `video_ids`, with cached surveys that use `resources`."""

    def get_framing(recording: Recording) -> Framing | VideoError | None:
        key = SignerKey(video_ids[recording], recording.location)
        return find_framings([key], {key.video_id: recording.video.path}, resources)[key]

    return find_shared_signer_errors(video_ids, get_framing)


def _have_same_signer(first: Framing | VideoError | None, second: Framing | VideoError | None) -> bool:
    if not (isinstance(first, Framing) and isinstance(second, Framing) and first.signer_face and second.signer_face):
        return False
    overlap = first.signer_face.intersect_with(second.signer_face)
    return min(overlap.width, overlap.height) > 0
