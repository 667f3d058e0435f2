"""Surveys of a few frames spread over a video, which find the people in it. `signer_selection.py` chooses among them.

Most videos show one person who fills the picture, which the quick survey confirms. The others get the full survey.
"""

import json
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.keypoints import landmarks
from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.boxes import Box
from elan_isl.keypoints.detectors import Body, Pixels
from elan_isl.keypoints.people import (
    add_people,
    are_different_people,
    get_image_region,
    is_cut_off,
    split_into_tiles,
)
from elan_isl.regions import Region
from elan_isl.spans import Clip
from elan_isl.tracking.jobs import ClipExtractor
from elan_isl.video import Frame, Video

QUICK_FRAME_COUNT_RANGE = (3, 12)
QUICK_INTERVAL_MS = 30_000
FULL_FRAME_COUNT_RANGE = (12, 24)
FULL_INTERVAL_MS = 5000
MIN_SURVEY_DURATION_MS = 500
TRUNCATION_STEP = 0.8  # The surveyed duration shrinks by this factor until its last frame is intact.
TILED_FRAME_STRIDE = 4  # The full survey searches the tiles of every fourth frame.
MAX_COARSE_TILE_PX = 480
FINE_TILE_PX = 240
MIN_PRESENCE = 0.3
"""The fraction of the frames in which a person must be detected with confidence."""
MIN_UPRIGHT_PRESENCE = 0.75
"""Below this, other rotations are tried, since a sideways person is taken for an upright one in some frames."""
MIN_NORMAL_SIZE = 0.125
"""The shoulder width, as a fraction of the picture's longer side, below which the face detector is unreliable."""

# These are in shoulder widths from the neck.
SIGNING_SPACE = Region(-1.8, -1.5, 1.8, 1.7)
HEAD = Region(-0.5, -1.3, 0.5, 0)
TORSO_AND_ARMS = Region(-1.1, -0.3, 1.1, 4)
MAX_RAISED_WRIST_Y = 1.0
MIN_EDGE_DISTANCE = 0.6

MOTION_IMAGE_STRIDE = 4
MOTION_THUMBNAIL_PX = 48
MOTION_BOX_SIDE = 1.6  # The unit is the shoulder width.
MAX_NOISE_LEVELS = 20
MAX_STILL_FRACTION = 0.005

Sightings = dict[int, Body]
"""One person's body, by the index of each frame in which it was detected."""


class Person(NamedTuple):
    """One person in a survey. The unit is the pixel of the upright picture, and positions are the usual ones."""

    neck_x: float
    neck_y: float
    shoulder_width: float
    signing_space: Sequence[float]
    """The edges of a region that contains the hands in all frames."""
    presence: float
    """The fraction of the frames in which the person was detected with confidence."""
    cut_off_fraction: float
    """The fraction of the detections in which a shoulder is outside the picture, or nearly so."""
    is_moving: bool
    raises_hand: bool

    @property
    def face(self) -> complex:
        return complex(self.neck_x, self.neck_y - self.shoulder_width / 2)

    @property
    def chin(self) -> complex:
        return complex(self.neck_x, self.neck_y - self.shoulder_width / 4)

    def locate_region(self, region: Region) -> Region:
        """Convert `region` from shoulder widths from the neck to pixels."""
        return _locate_region(region, complex(self.neck_x, self.neck_y), self.shoulder_width)


class Survey(NamedTuple):
    """The result of the full survey."""

    quarter_turns: int
    """The counterclockwise rotation that makes the displayed picture upright."""
    picture: Region
    """The upright picture, in pixels."""
    people: list[Person]
    """In order from left to right."""

    @classmethod
    def from_array(cls, array: NDArray[np.uint8]) -> "Survey":
        """Parse a result of `FULL_SURVEY`."""
        quarter_turns, picture, people = json.loads(array.tobytes())
        return cls(quarter_turns, Region(*picture), [Person(*fields) for fields in people])


def is_small(shoulder_width: float, picture: Region) -> bool:
    """Return whether a person of `shoulder_width` is too small to be tracked in the whole `picture`."""
    return shoulder_width < MIN_NORMAL_SIZE * max(picture.width, picture.height)


def find_survey_times_ms(video: Video) -> list[float]:
    """Return the times of the full survey's frames, which cover the part of `video` that can be decoded."""
    duration_ms = video.find_end_time_ms()
    while True:
        times_ms = _spread_times_ms(duration_ms, FULL_INTERVAL_MS, FULL_FRAME_COUNT_RANGE)
        if duration_ms < MIN_SURVEY_DURATION_MS or video.read_frame(times_ms[-1]):
            return times_ms
        duration_ms *= TRUNCATION_STEP


def _spread_times_ms(duration_ms: float, interval_ms: int, count_range: tuple[int, int]) -> list[float]:
    count = int(np.clip(duration_ms // interval_ms, *count_range))
    # The spacing is uneven, so that the frames do not all fall into the pauses of a regular word list.
    offsets = 0.2 + 0.6 * ((0.5 + 0.618 * np.arange(count)) % 1)
    return [float(index + offset) * duration_ms / count for index, offset in enumerate(offsets)]


def _get_quick_times_ms(clip: Clip, video: Video) -> list[float]:
    return _spread_times_ms(video.declared_duration_ms, QUICK_INTERVAL_MS, QUICK_FRAME_COUNT_RANGE)


def _get_full_times_ms(clip: Clip, video: Video) -> list[float]:
    return find_survey_times_ms(video)


def _run_quick_survey(clip: Clip, frames: list[Frame]) -> TrackerGenerator[NDArray[np.bool_]]:
    """Return whether each of `frames` shows one upright person of normal size, and nobody else who moves."""
    images = _get_images(frames)
    if len(images) < QUICK_FRAME_COUNT_RANGE[0]:
        return np.array([False])
    picture = get_image_region(images[0])
    bodies = []
    for pixels in images:
        people = yield from add_people(pixels, [picture], [])
        if len(people) != 1 or is_small(people[0].shoulder_width, picture) or _is_at_edge(people[0], pixels):
            return np.array([False])
        bodies += people
    if all(body.is_low_confidence for body in bodies):
        return np.array([False])
    for index, pixels in enumerate(images[1:], 1):
        tiles = _find_tiles_with_motion(pixels, images[index - 1], [bodies[index], bodies[index - 1]])
        if len((yield from add_people(pixels, tiles, [bodies[index]]))) > 1:
            return np.array([False])
    return np.array([True])


def _find_tiles_with_motion(pixels: Pixels, other_pixels: Pixels, known_bodies: list[Body]) -> list[Region]:
    """Return the tiles in which the two images differ outside `known_bodies`. No other tile can hold a signer."""
    tiles = _get_coarse_tiles(get_image_region(pixels))
    step = MOTION_IMAGE_STRIDE
    motion_mask = cv2.absdiff(pixels[::step, ::step, 1], other_pixels[::step, ::step, 1]) > MAX_NOISE_LEVELS

    def select_cells(region: Region) -> NDArray[np.bool_]:
        left, top, right, bottom = (max(0, round(edge / step)) for edge in region)
        return motion_mask[top:bottom, left:right]

    for body in known_bodies:
        for region in (HEAD, TORSO_AND_ARMS):
            select_cells(_locate_region(region, body.neck, body.shoulder_width))[:] = False
    return [tile for tile in tiles if select_cells(tile).mean() > MAX_STILL_FRACTION]


def _run_full_survey(clip: Clip, frames: list[Frame]) -> TrackerGenerator[NDArray[np.uint8]]:
    """Return a serialized `Survey`. If `clip.location` is a region in fractions, it is searched more finely."""
    images = _get_images(frames)
    region = clip.location if isinstance(clip.location, Region) else None
    survey = Survey(0, Region(0, 0, 1, 1), [])
    if images:
        survey = yield from _survey_images(images, 0, region)
    if images and _get_max_presence(survey) < MIN_UPRIGHT_PRESENCE:
        surveys = []
        for quarter_turns, fine_region in ((0, Region(0, 0, 1, 1)), (1, region), (2, region), (3, region)):
            surveys.append((yield from _survey_images(images, quarter_turns, fine_region)))
            if _get_max_presence(surveys[-1]) >= MIN_UPRIGHT_PRESENCE:
                break
        best_survey = max([survey, *surveys], key=_get_max_presence)
        survey = best_survey if _get_max_presence(best_survey) >= MIN_PRESENCE else survey
    return np.frombuffer(json.dumps(survey).encode(), np.uint8)


def _survey_images(images: list[Pixels], quarter_turns: int, fine_region: Region | None) -> TrackerGenerator[Survey]:
    """Search some of `images` throughout, then look in all of them wherever somebody was found."""
    images = [np.ascontiguousarray(np.rot90(pixels, quarter_turns)) for pixels in images]
    picture = get_image_region(images[0])
    tiles = [picture, *_get_coarse_tiles(picture)]
    if fine_region:
        area = fine_region.rotate_by(quarter_turns).scale_by(picture.width, picture.height)
        area = area.extend_to(Region(area.left - 1, area.top - 1, area.right + 1, area.bottom + 1))
        tiles += split_into_tiles(area, max(FINE_TILE_PX, max(area.width, area.height) / 5))
    people_by_frame = []
    for index, pixels in enumerate(images):
        is_tiled = index % TILED_FRAME_STRIDE == min(1, len(images) - 1)
        frame_tiles = tiles if is_tiled else [] if quarter_turns else [picture]
        people_by_frame.append((yield from add_people(pixels, frame_tiles, [])))
    for sightings in _group_by_position(people_by_frame):
        body = _get_typical_body(sightings)
        tile = _locate_region(SIGNING_SPACE, body.neck, body.shoulder_width)
        for index, pixels in enumerate(images):
            if all(are_different_people(body, other) for other in people_by_frame[index]):
                people_by_frame[index] = yield from add_people(pixels, [tile], people_by_frame[index])
    people = map(partial(_describe_person, images), _join_across_cuts(_group_by_position(people_by_frame)))
    return Survey(quarter_turns, picture, sorted(people))


def _get_images(frames: list[Frame]) -> list[Pixels]:
    """Return the images of the distinct `frames` that have the size of the middle one."""
    return [
        frame.pixels for frame in dict.fromkeys(frames) if frame.pixels.shape == frames[len(frames) // 2].pixels.shape
    ]


def _get_coarse_tiles(picture: Region) -> list[Region]:
    """Return the tiles of `picture`, or none if they would hardly enlarge it."""
    longer_side_px = max(picture.width, picture.height)
    side_px = float(np.clip(0.45 * longer_side_px, FINE_TILE_PX, MAX_COARSE_TILE_PX))
    return split_into_tiles(picture, side_px) if longer_side_px > 1.25 * side_px else []


def _get_max_presence(survey: Survey) -> float:
    return max((person.presence for person in survey.people), default=0)


def _get_typical_body(sightings: Sightings) -> Body:
    return sorted(sightings.values(), key=lambda body: body.neck.real)[len(sightings) // 2]


def _group_by_position(people_by_frame: list[list[Body]]) -> list[Sightings]:
    groups: list[Sightings] = []
    for index, people in enumerate(people_by_frame):
        for body in people:
            matches = (
                group
                for group in groups
                if index not in group and not are_different_people(body, _get_typical_body(group))
            )
            if group := next(matches, None):
                group[index] = body
            else:
                groups.append({index: body})
    return groups


def _join_across_cuts(groups: list[Sightings]) -> list[list[Sightings]]:
    """Join the groups that share no frame: they are one person who moved, or people who are shown one at a time."""
    people: list[list[Sightings]] = []
    for group in sorted(groups, key=len, reverse=True):
        matches = (person for person in people if all(group.keys().isdisjoint(other) for other in person))
        if person := next(matches, None):
            person.append(group)
        else:
            people.append([group])
    return people


def _describe_person(images: list[Pixels], groups: list[Sightings]) -> Person:
    """Summarize the sightings of one person in `groups`, of which the first is the largest."""
    sightings = {index: body for group in groups for index, body in group.items()}
    bodies = sightings.values()
    neck = _get_typical_body(groups[0]).neck
    shoulder_width = float(np.median([body.shoulder_width for body in groups[0].values()]))
    spaces = [_locate_region(SIGNING_SPACE, body.neck, body.shoulder_width) for body in bodies]
    return Person(
        neck_x=neck.real,
        neck_y=neck.imag,
        shoulder_width=shoulder_width,
        signing_space=Region.from_points(corner for space in spaces for corner in space.corners),
        presence=sum(not body.is_low_confidence for body in bodies) / len(images),
        cut_off_fraction=sum(_is_at_edge(body, images[0]) for body in bodies) / len(bodies),
        is_moving=_has_motion([images[index] for index in sightings], Box(neck, MOTION_BOX_SIDE * shoulder_width)),
        raises_hand=any(_is_wrist_raised(body, index) for body in bodies for index in landmarks.BODY_WRISTS),
    )


def _has_motion(images: list[Pixels], box: Box) -> bool:
    size = (MOTION_THUMBNAIL_PX, MOTION_THUMBNAIL_PX)
    crops = (box.crop_image(pixels, 3 * MOTION_THUMBNAIL_PX) for pixels in images)
    thumbnails = [cv2.resize(crop, size, interpolation=cv2.INTER_AREA) for crop in crops]
    return bool((np.ptp(np.stack(thumbnails), axis=0) > MAX_NOISE_LEVELS).mean() > MAX_STILL_FRACTION)


def _is_at_edge(body: Body, pixels: Pixels) -> bool:
    """Return whether a shoulder is outside `pixels`, or so near a side that it will be in other frames."""
    edge_distance_px = min(body.neck.real, pixels.shape[1] - body.neck.real)
    return is_cut_off(body, pixels) or edge_distance_px < MIN_EDGE_DISTANCE * body.shoulder_width


def _is_wrist_raised(body: Body, landmark_index: int) -> bool:
    depth_px = (body.points[landmark_index] - body.neck).imag
    return bool(body.visibility[landmark_index] > 0 and depth_px < MAX_RAISED_WRIST_Y * body.shoulder_width)


def _locate_region(region: Region, neck: complex, shoulder_width: float) -> Region:
    return Region.from_points(neck + shoulder_width * corner for corner in region.corners)


QUICK_SURVEY = ClipExtractor(
    name="quick surveys",
    version=1,
    dtype=np.dtype(np.bool_),
    get_frame_times_ms=_get_quick_times_ms,
    track_clip=_run_quick_survey,
    allows_missing_frames=True,
    allows_damaged_frames=True,
)
FULL_SURVEY = ClipExtractor(
    name="full surveys",
    version=1,
    dtype=np.dtype(np.uint8),
    get_frame_times_ms=_get_full_times_ms,
    track_clip=_run_full_survey,
    allows_missing_frames=True,
    allows_damaged_frames=True,
)
