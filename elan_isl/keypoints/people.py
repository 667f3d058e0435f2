"""Detecting the people in an image."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from elan_isl.keypoints import landmarks
from elan_isl.keypoints.batched_tracking import TrackerGenerator
from elan_isl.keypoints.detectors import Body, Detection, Pixels, estimate_body, run_detector
from elan_isl.keypoints.weights import KeypointNetwork
from elan_isl.regions import Region

MIN_FOREGROUND_RATIO = 0.6  # A person who is smaller than this fraction of the largest is in the background.
MIN_CONFIDENT_FACE_SCORE = 0.75
MAX_SINGLE_CAMERA_ASPECT_RATIO = 2
TILE_WIDTH_FRACTION = 0.6  # The two tiles overlap, so that both contain a face in the center of the image.
MIN_TILE_OVERLAP = 0.2
MIN_NECK_DISTANCE = 0.7  # The unit is the shoulder width.


def find_people(pixels: Pixels, face_zone: Region | None = None) -> TrackerGenerator[list[Body]]:
    """Return the people in the foreground of `pixels`, the nearest first.

    `face_zone`, in fractions of the image, excludes the people whose faces are outside it.
    """
    image = get_image_region(pixels)
    tiles = [image]
    if image.width > MAX_SINGLE_CAMERA_ASPECT_RATIO * image.height:
        # The detector would downscale a wide image until faces are too small.
        tile_width = round(TILE_WIDTH_FRACTION * image.width)
        tiles = [image._replace(right=tile_width), image._replace(left=image.width - tile_width)]
    faces = yield from detect_faces(pixels, tiles)
    if face_zone:
        faces = [face for face in faces if face_zone.scale_by(image.width, image.height).contains_point(face.center)]
    accepted_faces: list[Detection] = []
    people: list[Body] = []
    for face in sorted(faces, key=lambda face: -face.side):
        if accepted_faces and face.side < MIN_FOREGROUND_RATIO * accepted_faces[0].side:
            break
        body = yield from estimate_person(pixels, face)
        if body and not is_cut_off(body, pixels) and all(are_different_people(body, other) for other in people):
            accepted_faces.append(face)
            people.append(body)
    return people


def add_people(pixels: Pixels, tiles: Iterable[Region], known: list[Body]) -> TrackerGenerator[list[Body]]:
    """Return the `known` people followed by the others in `tiles` of `pixels`, however small or cut off they are."""
    people = list(known)
    faces = yield from detect_faces(pixels, tiles)
    for face in sorted(faces, key=lambda face: -face.score):
        if all(abs(face.center - other.nose) > MIN_NECK_DISTANCE * other.shoulder_width / 2 for other in people):
            body = yield from estimate_person(pixels, face)
            if body and all(are_different_people(body, other) for other in people):
                people.append(body)
    return people


def detect_faces(pixels: Pixels, tiles: Iterable[Region]) -> TrackerGenerator[list[Detection]]:
    """Search each of `tiles`, which are in pixels and overlap the image `pixels`. A face may be returned repeatedly."""
    faces = []
    for tile in tiles:
        left, top, right, bottom = map(round, tile.intersect_with(get_image_region(pixels)))
        origin = complex(left, top)
        tile_faces = yield from run_detector(KeypointNetwork.PERSON, pixels[top:bottom, left:right])
        faces += [replace(face, center=face.center + origin, points=face.points + origin) for face in tile_faces]
    return faces


def estimate_person(pixels: Pixels, face: Detection) -> TrackerGenerator[Body | None]:
    """Return the body of `face` in `pixels`, or None if it is implausible, as when a hand was taken for a face."""
    body = yield from estimate_body(pixels, face.get_body_box())
    is_plausible = (
        body
        and body.shoulder_width > 0.6 * face.side
        and (body.neck - body.nose).imag > 0.15 * body.shoulder_width
        and _is_visible(body, landmarks.BODY_NOSE, pixels)
        and any(_is_visible(body, index, pixels) for index in landmarks.BODY_SHOULDERS)
    )
    return replace(body, is_low_confidence=face.score < MIN_CONFIDENT_FACE_SCORE) if body and is_plausible else None


def is_cut_off(body: Body, pixels: Pixels) -> bool:
    """Return whether a shoulder of `body` is outside the image `pixels`, or is hidden."""
    return not all(_is_visible(body, index, pixels) for index in landmarks.BODY_SHOULDERS)


def are_different_people(body: Body, other: Body) -> bool:
    """Return whether `body` and `other` are too far apart to be the same person."""
    return abs(body.neck - other.neck) > MIN_NECK_DISTANCE * max(body.shoulder_width, other.shoulder_width)


def get_image_region(pixels: Pixels) -> Region:
    """Return the region of the whole image `pixels`, in pixels."""
    return Region(0, 0, pixels.shape[1], pixels.shape[0])


def split_into_tiles(area: Region, side_px: float) -> list[Region]:
    """Return overlapping tiles of at most `side_px` that cover `area`."""

    def compute_starts(start: float, end: float) -> list[float]:
        last_start = max(start, end - side_px)
        step_count = math.ceil((last_start - start) / ((1 - MIN_TILE_OVERLAP) * side_px))
        return list(np.linspace(start, last_start, step_count + 1))

    return [
        Region(left, top, left + side_px, top + side_px).intersect_with(area)
        for top in compute_starts(area.top, area.bottom)
        for left in compute_starts(area.left, area.right)
    ]


def _is_visible(body: Body, landmark_index: int, pixels: Pixels) -> bool:
    is_inside = get_image_region(pixels).contains_point(complex(body.points[landmark_index]))
    return is_inside and body.visibility[landmark_index] > 0
