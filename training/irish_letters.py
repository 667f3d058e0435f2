"""Train the bundled letter model on ISL-HS."""

import argparse
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.onnx_runtime import Network
from elan_isl.compute.resources import open_resources
from elan_isl.corpus.recordings import read_recordings
from elan_isl.keypoints.hand_features import load_feature_graphs
from elan_isl.options import Device, ignore_progress
from elan_isl.tasks.fingerspelling.alphabet import LETTERS
from elan_isl.tasks.fingerspelling.examples import extract_letter_examples
from elan_isl.tasks.fingerspelling.hand_crops import HandCrops, has_hand
from elan_isl.tasks.fingerspelling.model_file import BUNDLED_LETTER_MODEL, save_letter_model
from elan_isl.tasks.fingerspelling.network import LetterWeights
from elan_isl.tracking.sample_format import BoolArray
from elan_isl.training.letter_training import LetterSchedule, fit_letters
from training.scene_augmentation import retrack_in_scenes

OUTPUT_PATH = Path(__file__).parents[1] / "elan_isl/tasks/fingerspelling" / BUNDLED_LETTER_MODEL
SCHEDULE = LetterSchedule({"image": 1600, "points": 3000, "features": 2000}, learning_rate=3e-3, bfloat16=True)
AUGMENTATION_FRAME_STRIDE = 3
# This signer's three videos of O are duplicates of the same signer's videos of N.
MISLABELED_SIGNER = "Person2"
MISLABELED_LETTER = "o"


@dataclass(frozen=True, eq=False)
class SignerFrames:
    """The tracked and labeled frames of one ISL-HS signer."""

    name: str
    hand_crops: HandCrops
    """One for every frame of every span, in time order."""
    labels: NDArray[np.int64]
    """Each frame's index into `LETTERS`."""
    augmented_crops: HandCrops
    """The results of `retrack_in_scenes`. Each has the `time_ms` of its source frame."""

    @property
    def correct_label_mask(self) -> BoolArray:
        """The mask of the frames whose published label is correct."""
        return np.asarray((self.labels != LETTERS.index(MISLABELED_LETTER)) | (self.name != MISLABELED_SIGNER))


def load_signer_frames(eaf_path: Path, work_directory: Path) -> SignerFrames:
    """Return the frames of `eaf_path`, which are tracked on the first call and cached in `work_directory`."""
    cache_path = work_directory / f"{eaf_path.stem}.crops.npz"
    if not cache_path.exists():
        recordings, read_failures = read_recordings([eaf_path], [])
        with open_resources() as resources:
            examples, skip_counts, tracking_failures = extract_letter_examples(recordings, resources)
        if read_failures or skip_counts or tracking_failures:
            sys.exit("\n".join(map(str, [*read_failures, *skip_counts, *tracking_failures])))
        hand_crops = np.concatenate([example.hand_crops for example in examples])
        labels = np.concatenate([[LETTERS.index(example.letter)] * len(example.hand_crops) for example in examples])
        work_directory.mkdir(parents=True, exist_ok=True)
        np.savez(cache_path, hand_crops=hand_crops, labels=labels, augmented_crops=_augment_crops(hand_crops))
    with np.load(cache_path) as arrays:
        return SignerFrames(eaf_path.stem, **arrays)


def _augment_crops(hand_crops: HandCrops) -> HandCrops:
    networks = {kind: Network(graph, Device.CPU) for kind, graph in load_feature_graphs(ignore_progress).items()}
    source_crops = hand_crops[has_hand(hand_crops)][::AUGMENTATION_FRAME_STRIDE]
    return retrack_in_scenes(source_crops, networks, np.random.default_rng(len(hand_crops)))


def train_letter_model(
    train_masks: Mapping[SignerFrames, BoolArray], schedule: LetterSchedule = SCHEDULE
) -> LetterWeights:
    """Train by `schedule` on the frames that `train_masks` selects for each signer, and on their augmented crops."""
    hand_crops = []
    labels = []
    for signer, train_mask in train_masks.items():
        usable_mask = train_mask & has_hand(signer.hand_crops)
        source_rows = np.searchsorted(signer.hand_crops["time_ms"], signer.augmented_crops["time_ms"])
        augmented_mask = usable_mask[source_rows]
        hand_crops += [signer.hand_crops[usable_mask], signer.augmented_crops[augmented_mask]]
        labels += [signer.labels[usable_mask], signer.labels[source_rows[augmented_mask]]]
    return fit_letters(np.concatenate(hand_crops), np.concatenate(labels), schedule, ignore_progress)


def main() -> None:
    """Replace the bundled letter model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the isl-hs directory")
    parser.add_argument("work_directory", type=Path, help="where to cache the tracked frames")
    arguments = parser.parse_args()
    eaf_paths = sorted(arguments.data_directory.glob("*.eaf"))
    signers = [load_signer_frames(eaf_path, arguments.work_directory) for eaf_path in eaf_paths]
    save_letter_model(OUTPUT_PATH, train_letter_model({signer: signer.correct_label_mask for signer in signers}))


if __name__ == "__main__":
    main()
