"""The thesis's Table 4.2: the accuracy of its static model on full frames of ISL-HS, and on hand crops."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from elan_isl.options import Device, ignore_progress
from elan_isl.tasks.fingerspelling.hand_crops import HAND_CROP_PX, HandCrops, has_hand
from elan_isl.tasks.fingerspelling.inputs import MARGIN_PX
from elan_isl.tasks.fingerspelling.model_file import load_letter_model
from elan_isl.tasks.fingerspelling.network import LETTER_STREAM_LAYERS, LetterNetwork
from elan_isl.training.letter_training import fit_letters
from elan_isl.video import open_video
from training.irish_letters import SCHEDULE, load_signer_frames

FRAME_STRIDE = 5  # Consecutive frames are nearly identical.
TEST_FRACTION = 0.2
IMAGE_STREAM = "image"


def print_cropping_table(data_directory: Path, work_directory: Path) -> None:
    """Train and test on the ISL-HS files in `data_directory`, caching their hand crops in `work_directory`."""
    cropped_inputs = []
    full_frame_inputs = []
    signer_labels = []
    for eaf_path in sorted(data_directory.glob("*.eaf")):
        signer = load_signer_frames(eaf_path, work_directory)
        rows = np.flatnonzero(signer.correct_label_mask & has_hand(signer.hand_crops))[::FRAME_STRIDE]
        cropped_inputs.append(signer.hand_crops[rows])
        full_frame_inputs.append(_substitute_full_frames(cropped_inputs[-1], eaf_path.with_suffix(".mp4")))
        signer_labels.append(signer.labels[rows])
    labels = np.concatenate(signer_labels)
    test_mask = np.random.default_rng(0).random(len(labels)) < TEST_FRACTION
    schedule = replace(SCHEDULE, steps={IMAGE_STREAM: SCHEDULE.steps[IMAGE_STREAM]})
    print("\n| The static model on | Accuracy |\n|---|---|")
    for row_name, signer_inputs in (("Whole frames", full_frame_inputs), ("The cropped hand", cropped_inputs)):
        inputs = np.concatenate(signer_inputs)
        image_weights = fit_letters(inputs[~test_mask], labels[~test_mask], schedule, ignore_progress)
        # LetterNetwork requires weights for every stream, but only the image stream's logits are used.
        network = LetterNetwork({**load_letter_model(None).weights, **image_weights})
        stream_logits = network.compute_stream_logits(inputs[test_mask], Device.CPU)
        logits = stream_logits[list(LETTER_STREAM_LAYERS).index(IMAGE_STREAM)]
        print(f"| {row_name} | {np.mean(logits.argmax(1) == labels[test_mask]):.1%} |", flush=True)


def _substitute_full_frames(hand_crops: HandCrops, video_path: Path) -> HandCrops:
    """Return a copy of `hand_crops` in which each image is the full frame of `video_path`, downscaled."""
    records = hand_crops.copy()
    side_px = HAND_CROP_PX - 2 * MARGIN_PX
    with open_video(video_path) as video:
        for record in records:
            frame = video.read_frame(record["time_ms"])
            assert frame
            image = cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2GRAY)
            record["image"] = np.pad(cv2.resize(image, (side_px, side_px), interpolation=cv2.INTER_AREA), MARGIN_PX)
    return records
