"""Decoding the frames of a span into a sequence of letters, which is empty if the hand is not fingerspelling."""

from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from elan_isl.keypoints.landmarks import MIDDLE_MCP, WRIST
from elan_isl.options import Device
from elan_isl.tasks.fingerspelling.alphabet import LETTERS
from elan_isl.tasks.fingerspelling.hand_crops import HAND_CROP_DTYPE, HandCrops, has_hand
from elan_isl.tasks.fingerspelling.network import LetterNetwork
from elan_isl.tracking.sample_format import BoolArray, FloatArray

COPIED_FIELDS = ["time_ms", "x_axis", "palm_center", "other_palm_center", "neck", "shoulder_width"]
LETTER_FRAME_DTYPE = np.dtype(
    [
        *((name, HAND_CROP_DTYPE[name]) for name in COPIED_FIELDS),
        ("palm_length_px", "<f4"),
        ("log_probabilities", "<f4", len(LETTERS)),
    ]
)
"""The time and geometry of a hand crop, with the log-probability of each of `LETTERS`."""
LetterFrames = NDArray[np.void]

# A fingerspelling hand is raised, upright, apart from the other hand, and nearly stationary.
MAX_SPEED_PALMS_PER_SECOND = 6.0
MAX_SINGLE_LETTER_SPEED_PALMS_PER_SECOND = 2.0  # This is stricter, because many signs are one moving handshape.
MAX_SINGLE_LETTER_MOVING_FRACTION = 0.5
MIN_HAND_Y = -1.0  # The unit is the shoulder width, and y increases downward from the neck.
MAX_HAND_Y = 0.8
MAX_TILT_RADIANS = np.radians(55)
TILT_EXEMPT_LETTERS = [LETTERS.index(letter) for letter in "mn"]  # The wrist bends in these letters.
MIN_OTHER_HAND_DROP_PALMS = 1.5

# Many signs have the handshapes of up to three letters, so such a reading needs more evidence: near certainty, no
# motion at all, or a steady hand in neutral space, away from the head. X and y are in shoulder widths from the neck.
MAX_SIGN_HANDSHAPES = 3
MAX_ALTERNATING_LETTERS = 4  # Two handshapes that alternate more often than in "mama" are a repeated movement.
CERTAIN_PROBABILITY = 0.93
MAX_MOTIONLESS_RANGE_PALMS = 0.03
MIN_NEUTRAL_Y = -0.35
FACE_HALF_WIDTH = 0.35
MAX_FACE_Y = 0.1
MAX_VERTICAL_RANGE_PALMS = 2.0
MIN_UNCERTAIN_LETTER_PROBABILITY = 0.7
MAX_UNCERTAIN_LETTER_MOVING_FRACTION = 0.3

# A frame's weight rises linearly from 0 to 1 between these probabilities of its best letter.
ZERO_WEIGHT_PROBABILITY = 0.3
FULL_WEIGHT_PROBABILITY = 0.7
MIN_LETTER_MS = 50
MIN_FRACTION_OF_STRONGEST_RUN = 0.2  # A brief letter beside a long hold is probably a misclassification.
MIN_SPELLED_FRACTION = 0.3


def score_hand_crops(hand_crops: HandCrops, network: LetterNetwork, device: Device) -> LetterFrames:
    """Classify `hand_crops` with `network` on `device`, and keep only the fields that decoding needs."""
    frames = np.zeros(len(hand_crops), LETTER_FRAME_DTYPE)
    frames[COPIED_FIELDS] = hand_crops[COPIED_FIELDS]
    palm_vectors = hand_crops["points"][:, MIDDLE_MCP] - hand_crops["points"][:, WRIST]
    frames["palm_length_px"] = np.linalg.norm(palm_vectors, axis=1) * abs(hand_crops["x_axis"])
    frames["log_probabilities"] = network.compute_log_probabilities(hand_crops, device)
    return frames


def decode_letters(frames: LetterFrames, duration_ms: int) -> FloatArray:
    """Return a row of log-probabilities for each letter spelled in a span.

    Args:
        frames: The span's frames, of which at least one must show a hand.
        duration_ms: The span's duration.
    """
    log_probabilities = frames["log_probabilities"]
    speeds = _compute_speeds(frames)
    best_probabilities = np.exp(log_probabilities.max(1))
    confidences = np.interp(best_probabilities, (ZERO_WEIGHT_PROBABILITY, FULL_WEIGHT_PROBABILITY), (0, 1))
    weights = confidences * _detect_spelling_pose(frames, speeds)
    min_run_fraction = min(MIN_LETTER_MS / max(duration_ms, 1), MIN_SPELLED_FRACTION)
    runs = _find_letter_runs(log_probabilities.argmax(1), weights, min_run_fraction * len(frames))

    if sum(weights[run].sum() for run in runs) < MIN_SPELLED_FRACTION * len(frames):
        runs = []
    letter_rows = np.array(
        [np.average(log_probabilities[run], axis=0, weights=weights[run]) for run in runs], np.float32
    )
    if not runs or _is_lexical_sign(letter_rows, frames, np.concatenate(runs), speeds):
        return np.zeros((0, len(LETTERS)), np.float32)
    return letter_rows


def _is_lexical_sign(
    letter_rows: FloatArray, frames: LetterFrames, letter_frame_indices: NDArray[np.int64], speeds: NDArray[np.float64]
) -> bool:
    """Return whether decoded letters are more probably the handshapes of a sign.

    Args:
        letter_rows: The log-probabilities of each letter.
        frames: All frames of the span.
        letter_frame_indices: The indices of the frames that show the letters.
        speeds: The hand's speed in each of `frames`.
    """
    handshape_count = len(set(letter_rows.argmax(1)))
    if handshape_count > MAX_SIGN_HANDSHAPES:
        return False
    is_single_letter = len(letter_rows) == 1
    moving_fraction = np.mean((speeds > MAX_SINGLE_LETTER_SPEED_PALMS_PER_SECOND) & _has_body(frames))
    is_moving_letter = is_single_letter and moving_fraction > MAX_SINGLE_LETTER_MOVING_FRACTION
    is_alternating = handshape_count == 2 and len(letter_rows) > 2
    if is_moving_letter or (is_alternating and len(letter_rows) > MAX_ALTERNATING_LETTERS):
        return True
    letter_frames = frames[letter_frame_indices]
    located_frames = letter_frames[_has_body(letter_frames)]
    probability = np.exp(letter_rows.max(1)).mean()
    # Without a body, the hand's location is unknown, and the video is most likely a close-up of letters.
    if not len(located_frames) or probability >= CERTAIN_PROBABILITY or _is_motionless(frames):
        return False
    is_weak = probability < MIN_UNCERTAIN_LETTER_PROBABILITY or moving_fraction > MAX_UNCERTAIN_LETTER_MOVING_FRACTION
    return bool((is_single_letter or is_alternating) and is_weak) or not _is_in_neutral_space(located_frames)


def _is_motionless(frames: LetterFrames) -> bool:
    """Return whether the hand is at one position in all of `frames`, as in a photograph."""
    distances_px = abs(frames["palm_center"] - frames["palm_center"][0])
    return bool(np.all(distances_px < MAX_MOTIONLESS_RANGE_PALMS * frames["palm_length_px"]))


def _is_in_neutral_space(frames: LetterFrames) -> bool:
    """Return whether the hand stays at one height, neither beside the head nor in front of the face."""
    positions = (frames["palm_center"] - frames["neck"]) / frames["shoulder_width"]
    hand_y = np.median(positions.imag)
    is_at_face = abs(np.median(positions.real)) < FACE_HALF_WIDTH and hand_y < MAX_FACE_Y
    vertical_range_palms = np.ptp(frames["palm_center"].imag) / np.median(frames["palm_length_px"])
    return bool(hand_y >= MIN_NEUTRAL_Y and not is_at_face and vertical_range_palms <= MAX_VERTICAL_RANGE_PALMS)


def _has_body(frames: LetterFrames) -> BoolArray:
    return np.asarray(frames["shoulder_width"] > 0)


def _compute_speeds(frames: LetterFrames) -> NDArray[np.float64]:
    """Return the hand's speed in each frame by central differences, in palm lengths per second."""
    indices = np.arange(len(frames))
    previous_frames = frames.take(indices - 1, mode="clip")
    next_frames = frames.take(indices + 1, mode="clip")
    elapsed_seconds = np.maximum(next_frames["time_ms"] - previous_frames["time_ms"], 1) / 1000
    distances_px = abs(next_frames["palm_center"] - previous_frames["palm_center"])
    return np.asarray(distances_px / np.nanmedian(frames["palm_length_px"]) / elapsed_seconds)


def _detect_spelling_pose(frames: LetterFrames, speeds: NDArray[np.float64]) -> BoolArray:
    """Return a mask of the frames in which the hand's position, tilt and speed fit fingerspelling.

    Each condition rejects a frame when true, so a measurement that is NaN rejects nothing.
    """
    hand_y = (frames["palm_center"] - frames["neck"]).imag / frames["shoulder_width"]
    is_out_of_range = (hand_y < MIN_HAND_Y) | (hand_y > MAX_HAND_Y)
    other_hand_drop_px = (frames["other_palm_center"] - frames["palm_center"]).imag
    is_two_handed = other_hand_drop_px / np.nanmedian(frames["palm_length_px"]) < MIN_OTHER_HAND_DROP_PALMS
    # Without a body, the camera's orientation is unknown, so the tilt is not tested.
    has_tilt_limit = _has_body(frames) & ~np.isin(frames["log_probabilities"].argmax(1), TILT_EXEMPT_LETTERS)
    is_tilted = has_tilt_limit & (abs(np.angle(frames["x_axis"])) > MAX_TILT_RADIANS)
    is_too_fast = speeds > MAX_SPEED_PALMS_PER_SECOND
    return np.asarray(has_hand(frames) & ~(is_out_of_range | is_two_handed | is_tilted | is_too_fast))


def _find_letter_runs(
    letter_indices: NDArray[np.int64], weights: NDArray[np.float64], min_run_weight: float
) -> list[list[int]]:
    """Return the frame indices of each run of one letter, without the runs whose total weight is too low.

    Runs are removed one at a time, weakest first, so that a hold that a misclassification has split is merged again.
    """
    frame_indices = np.flatnonzero(weights).tolist()
    while True:
        runs = [list(run) for _, run in groupby(frame_indices, letter_indices.__getitem__)]
        run_weights = [weights[run].sum() for run in runs]
        if not runs or min(run_weights) >= max(min_run_weight, MIN_FRACTION_OF_STRONGEST_RUN * max(run_weights)):
            return runs
        weakest_run = runs[np.argmin(run_weights)]
        frame_indices = [index for index in frame_indices if not weakest_run[0] <= index <= weakest_run[-1]]
