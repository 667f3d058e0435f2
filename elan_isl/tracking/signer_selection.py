"""Deciding once for a recording who is signing, and the framing in which that person is tracked.

With one plausible signer, that person is tracked. With several, a setting must select exactly one.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from elan_isl.corpus.settings import SETTINGS_HINT
from elan_isl.errors import Skip, VideoError
from elan_isl.keypoints.people import MIN_FOREGROUND_RATIO, get_image_region
from elan_isl.options import Side
from elan_isl.regions import Framing, Region, SignerLocation, rotate_point
from elan_isl.spans import Clip
from elan_isl.tracking.jobs import ClipExtractor, ExtractionResult
from elan_isl.tracking.survey import (
    FULL_SURVEY,
    MIN_PRESENCE,
    QUICK_SURVEY,
    Person,
    Survey,
    find_survey_times_ms,
    is_small,
)
from elan_isl.video import open_video
from elan_isl.video.containers import MAX_PIXEL_COUNT

MIN_CUT_OFF_FRACTION = 0.2
TARGET_SHOULDER_WIDTH_PX = 200  # A smaller signer is cropped from a frame of higher resolution, if the video has it.
REGION_DECIMAL_COUNT = 2

# These are in shoulder widths from the neck.
MIN_CROP = Region(-1.1, -1.1, 1.1, 1.0)
MIN_FACE_ZONE = Region(-0.6, -1.1, 0.6, 0.1)
INNER_FACE = Region(-0.15, -0.7, 0.15, -0.3)

ClipRunner = Callable[[ClipExtractor, list[Clip]], Iterable[tuple[Clip, ExtractionResult]]]
"""Runs an extractor on clips, and yields each clip with its result."""


class SignerKey(NamedTuple):
    """A video with the setting that selects its signer."""

    video_id: str
    location: SignerLocation | None

    @classmethod
    def from_clip(cls, clip: Clip) -> "SignerKey":
        """Return the key of the signer of `clip`."""
        return cls(clip.video_id, clip.location)


class SignerSelectionError(VideoError):
    """The settings do not select exactly one signer. `regions` has one for each person that the message lists."""

    def __init__(self, message: str, regions: Sequence[Region] = ()) -> None:
        super().__init__(message)
        self.regions = tuple(regions)


def select_signers(
    keys: Iterable[SignerKey], video_paths: Mapping[str, Path], run_clips: ClipRunner
) -> dict[SignerKey, Framing | VideoError | None]:
    """Return the framing of each signer, or the reason why there is none. None means that the whole picture is right.

    Args:
        keys: The videos, each with the setting that selects its signer.
        video_paths: The path of each `video_id`.
        run_clips: Runs the surveys.
    """
    outcomes: dict[SignerKey, Framing | VideoError | None] = dict.fromkeys(keys)
    quick_results = run_clips(QUICK_SURVEY, [Clip(key.video_id, 0, 0) for key in outcomes if not key.location])
    normal_keys = {
        SignerKey.from_clip(clip) for clip, result in quick_results if isinstance(result, np.ndarray) and result.all()
    }
    survey_clips = {}
    for key in outcomes:
        try:
            if isinstance(key.location, Region):
                region = _convert_to_fractions(key.location, video_paths[key.video_id])
                survey_clips[key] = Clip(key.video_id, 0, 0, region)
            elif key not in normal_keys:
                survey_clips[key] = Clip(key.video_id, 0, 0)
        except VideoError as error:
            outcomes[key] = error
    results = dict(run_clips(FULL_SURVEY, list(dict.fromkeys(survey_clips.values()))))
    for key, clip in survey_clips.items():
        result = results[clip]
        if isinstance(result, np.ndarray):
            video_name = video_paths[key.video_id].name
            outcomes[key] = choose_framing(Survey.from_array(result), clip.location or key.location, video_name)
        else:
            outcomes[key] = VideoError(f"the video {result}.") if isinstance(result, Skip) else result
    return outcomes


def choose_framing(
    survey: Survey, location: SignerLocation | None, video_name: str
) -> Framing | SignerSelectionError | None:
    """Return the framing of the signer in `survey`, or None if the whole picture is right.

    Args:
        survey: The people in the video.
        location: The setting that selects one of them. A region must be in fractions.
        video_name: The name for the error, which is returned unless there is exactly one signer.
    """
    people = [person for person in survey.people if person.presence >= MIN_PRESENCE]
    area = _get_area(survey, people, location)
    signers = _find_plausible_signers([person for person in people if area.contains_point(person.face)])
    if len(signers) > 1:
        return _build_selection_error(survey, signers, people, location, video_name)
    if signers:
        return _frame_signer(survey, signers[0], people, area, location)
    if not location:
        return None
    is_anybody_detected = any(area.contains_point(person.face) for person in survey.people)
    if isinstance(location, Region) and people and not is_anybody_detected:
        return _build_selection_error(survey, [], people, location, video_name)
    # The signer may be in frames that were not surveyed. A region may also show hands with no body.
    needs_face = isinstance(location, Side) or bool(people)
    crop = _round_outward(area, survey.picture)
    return Framing(survey.quarter_turns, survey.picture, crop, face_zone=Region(0, 0, 1, 1) if needs_face else None)


def format_several_people_error(video_name: str) -> str:
    """Return the message for a video in which the tracker found several people in most clips, unlike the survey."""
    return (
        f'"{video_name}" shows more than one person, and it is not clear who is signing.\n'
        f'  Set "side" or "region" {SETTINGS_HINT}.'
    )


def _convert_to_fractions(region: Region, video_path: Path) -> Region:
    if not region.is_in_pixels:
        return region
    with open_video(video_path) as video:
        time_ms = find_survey_times_ms(video)[-1]
        video.set_transform(None, max_side_px=MAX_PIXEL_COUNT)
        frame = video.read_frame(time_ms)
    picture = get_image_region(frame.pixels) if frame else Region(0, 0, 0, 0)
    if region.intersect_with(picture) != region:
        raise SignerSelectionError(
            f'"region" is {region}, but "{video_path.name}" has only {picture.width} by {picture.height} pixels.\n'
            "  Write [left, top, right, bottom], as fractions from 0 to 1 of the picture."
        )
    return region.normalize_to(picture)


def _find_plausible_signers(people: list[Person]) -> list[Person]:
    """Exclude still images of people, and people in the background who never raise a hand."""
    people = [person for person in people if person.is_moving] or people
    min_width = MIN_FOREGROUND_RATIO * max((person.shoulder_width for person in people), default=0)
    return [person for person in people if person.raises_hand or person.shoulder_width >= min_width]


def _get_area(survey: Survey, people: list[Person], location: SignerLocation | None) -> Region:
    """Return the part of the upright picture that `location` names, in pixels.

    The sides meet midway between exactly two people, and otherwise at the center.
    """
    picture = survey.picture
    if isinstance(location, Region):
        return location.rotate_by(survey.quarter_turns).scale_by(picture.width, picture.height)
    if not location:
        return picture
    pair = next((group for group in (_find_plausible_signers(people), people) if len(group) == 2), None)
    dividing_x = (pair[0].neck_x + pair[1].neck_x) / 2 if pair else picture.width / 2
    return picture._replace(right=dividing_x) if location is Side.LEFT else picture._replace(left=dividing_x)


def _frame_signer(
    survey: Survey, signer: Person, people: list[Person], area: Region, location: SignerLocation | None
) -> Framing | None:
    space = Region(*signer.signing_space)
    crop = survey.picture
    if signer.cut_off_fraction >= MIN_CUT_OFF_FRACTION:
        # The tracker requires both shoulders to be inside the image, so black columns are added.
        crop = crop._replace(left=min(0, space.left), right=max(crop.right, space.right))
    bounds = crop
    has_others = len(people) > 1
    if has_others or is_small(signer.shoulder_width, survey.picture):
        crop = crop.intersect_with(space)
    if isinstance(location, Region):
        crop = crop.intersect_with(area.extend_to(signer.locate_region(MIN_CROP)))
    crop = _round_outward(crop, _round_outward(bounds))
    face_zone = None
    if has_others or location:
        zone = area.extend_to(signer.locate_region(MIN_FACE_ZONE))
        face_zone = _exclude_others(zone.intersect_with(crop), signer, people).normalize_to(crop)
    if crop == survey.picture and not face_zone and not survey.quarter_turns:
        return None
    # The crop stays within the size of a whole frame, which bounds the memory of a clip.
    max_zoom = max(survey.picture) / max(crop.width, crop.height)
    zoom = max(1, min(max_zoom, TARGET_SHOULDER_WIDTH_PX / signer.shoulder_width))
    return Framing(survey.quarter_turns, survey.picture, crop, zoom, face_zone, signer.locate_region(INNER_FACE))


def _exclude_others(region: Region, person: Person, people: list[Person]) -> Region:
    """Shrink `region` to a line between `person` and each other one of `people` whose face is in it or near it."""
    for other in people:
        overlap = region.intersect_with(other.locate_region(MIN_FACE_ZONE))
        if other is person or min(overlap.width, overlap.height) <= 0:
            continue
        offset = other.chin - person.chin
        border = person.chin + offset * person.shoulder_width / (person.shoulder_width + other.shoulder_width)
        if abs(offset.real) >= abs(offset.imag):
            limit = region._replace(right=border.real) if offset.real > 0 else region._replace(left=border.real)
        else:
            limit = region._replace(bottom=border.imag) if offset.imag > 0 else region._replace(top=border.imag)
        region = region.intersect_with(limit)
    return region


def _round_outward(region: Region, bounds: Region | None = None) -> Region:
    rounded = Region(*map(math.floor, region[:2]), *map(math.ceil, region[2:]))
    return rounded.intersect_with(bounds or rounded)


def _build_selection_error(
    survey: Survey, signers: list[Person], people: list[Person], location: SignerLocation | None, video_name: str
) -> SignerSelectionError:
    """Return the error for a `location` that has the plausible `signers`, of which there are several or none."""
    if not signers:
        cause = f'"{video_name}" shows nobody in the "region" that is set.'
    elif location:
        where = "in the region that is set" if isinstance(location, Region) else f"on the {location}"
        cause = f'"{video_name}" shows more than one person {where}, and it is not clear who is signing.'
    else:
        cause = f'"{video_name}" shows more than one person, and it is not clear who is signing.'
    remedy = 'Set "side" to left or right, or paste' if len(signers) == 2 and not location else "Paste"
    listed_people = signers or people
    regions = [_suggest_region(survey, person, people) for person in listed_people]
    lines = [cause, f"  {remedy} the signer's line into a [[rule]] {SETTINGS_HINT}:"]
    for number, (person, region) in enumerate(zip(listed_people, regions, strict=True), 1):
        lines.append(f"    region = {region}  # person {number}, {_describe_position(survey, person)}")
    lines.append("  To see them numbered in the picture, run elan-isl check --preview DIRECTORY on this file.")
    return SignerSelectionError("\n".join(lines), regions)


def _suggest_region(survey: Survey, person: Person, people: list[Person]) -> Region:
    """Return the value of the "region" setting that selects `person`."""
    region = _exclude_others(Region(*person.signing_space).intersect_with(survey.picture), person, people)
    displayed_region = region.normalize_to(survey.picture).rotate_by(-survey.quarter_turns)
    return Region(*(abs(round(edge, REGION_DECIMAL_COUNT)) for edge in displayed_region))


def _describe_position(survey: Survey, person: Person) -> str:
    face = complex(person.face.real / survey.picture.width, person.face.imag / survey.picture.height)
    face = rotate_point(face, -survey.quarter_turns)
    return f"whose face is {face.real:.0%} from the left and {face.imag:.0%} from the top"
