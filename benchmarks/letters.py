"""Measure letter recognition on frames of ISL-HS, through `spell` on color video, and on signs that are not spelled.

It trains up to seven models, so it needs torch. They are kept in the work directory, so an interrupted run resumes.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import elan_isl
from benchmarks.measuring import add_selection_argument, create_parser, find_corpus_files
from benchmarks.pasting import Scene, write_recording
from elan_isl.compute.resources import open_resources
from elan_isl.corpus.recordings import read_recordings
from elan_isl.keypoints.detectors import Pixels
from elan_isl.options import Device
from elan_isl.tasks.fingerspelling.alphabet import LETTERS, format_letters
from elan_isl.tasks.fingerspelling.hand_crops import has_hand
from elan_isl.tasks.fingerspelling.inference import recognize_fingerspelling
from elan_isl.tasks.fingerspelling.model_file import load_letter_model, save_letter_model
from elan_isl.tasks.fingerspelling.network import LETTER_STREAM_LAYERS, LetterNetwork, fuse_streams
from elan_isl.video import Video, open_video
from training.irish_letters import SignerFrames, load_signer_frames, train_letter_model

PARTS = ("frames", "colour", "signing")
TEST_FRACTION = 0.2
STILLS_PER_PERSON = 250
TAKE_FRAME_STEP = 3
WORD_LETTER_FRAMES = slice(4, 8)
WORDS = ("dog", "owl", "wasp", "polo", "iraq", "kuwait", "doyle", "eamon", "bunker", "fish", "valve", "mary")
SIGNING_SAMPLES = {"wlasl100": slice(0, None, 2), "aec": slice(1, None, 10)}
AEC_FINGERSPELLING_PATTERN = re.compile(r"\w(-\w)+")

Clips = Iterator[tuple[str, list[Pixels]]]
"""The gloss and the frames of each generated span."""
ClipGenerator = Callable[[SignerFrames, Video, np.random.Generator], Clips]


def sample_test_mask(person: SignerFrames) -> NDArray[np.bool_]:
    """Return the mask of the frames of `person` that the random split holds out."""
    return np.random.default_rng(len(person.labels)).random(len(person.labels)) < TEST_FRACTION


def train_held_out_model(
    held_out_person: SignerFrames | None, people: Sequence[SignerFrames], work_directory: Path
) -> Path:
    """Train a model on `people`, unless `work_directory` already has it, and return its path.

    Training excludes `held_out_person`, or the test frames of the random split if that is None.
    """
    model_path = work_directory / f"without-{held_out_person.name if held_out_person else 'random-frames'}.letters"
    if not model_path.exists():
        if held_out_person:
            train_masks = {person: person.correct_label_mask for person in people if person is not held_out_person}
        else:
            train_masks = {person: person.correct_label_mask & ~sample_test_mask(person) for person in people}
        save_letter_model(model_path, train_letter_model(train_masks))
    return model_path


def evaluate_frames(people: Sequence[SignerFrames], work_directory: Path) -> None:
    """Print the per-frame accuracy on `people`, with models in `work_directory`. An undetected hand is an error."""
    for split_name, hold_out_person in (("Unseen person", True), ("Random split", False)):
        person_masks = []
        confusions = Counter[str]()
        for person in people:
            test_mask = np.ones(len(person.labels), bool) if hold_out_person else sample_test_mask(person)
            model_path = train_held_out_model(person if hold_out_person else None, people, work_directory)
            network = LetterNetwork(load_letter_model(model_path).weights)
            hand_crops = person.hand_crops[test_mask]
            labels = person.labels[test_mask]
            valid_mask = person.correct_label_mask[test_mask]
            logits = network.compute_stream_logits(hand_crops, Device.CPU)
            predictions = np.array([fuse_streams(logits).argmax(1), *logits.argmax(2)])
            person_masks.append(np.vstack([valid_mask, (predictions == labels) & has_hand(hand_crops)]))
            confusions.update(
                f"{LETTERS[label]}>{LETTERS[prediction]}"
                for label, prediction in zip(labels[valid_mask], predictions[0, valid_mask], strict=True)
                if label != prediction
            )
            _print_frame_accuracy(f"{split_name}, {person.name}", person_masks[-1])
        _print_frame_accuracy(f"{split_name}, all", np.hstack(person_masks))
        print(f"  Most frequent confusions: {confusions.most_common(8)}")


def _print_frame_accuracy(title: str, masks: NDArray[np.bool_]) -> None:
    valid_mask, correct_mask, *stream_correct_masks = masks
    stream_accuracies = ", ".join(
        f"{name} {mask[valid_mask].mean():.2%}"
        for name, mask in zip(LETTER_STREAM_LAYERS, stream_correct_masks, strict=True)
    )
    print(
        f"{title}: {correct_mask.mean():.2%} of {len(correct_mask)} frames as labelled; "
        f"{correct_mask[valid_mask].mean():.2%} of the {valid_mask.sum()} with true labels ({stream_accuracies})",
        flush=True,
    )


def evaluate_color_video(people: Sequence[SignerFrames], work_directory: Path) -> None:
    """Print the exact-match accuracy of `spell` on color videos of `people`, generated in `work_directory`.

    Mislabeled takes are excluded.
    """

    def evaluate_clips(clip_kind: str, generate_clips: ClipGenerator, frame_ms: int, hold_out_person: bool) -> None:
        outcomes = Counter[str]()
        for person, source_path in zip(people, find_corpus_files("isl-hs"), strict=True):
            eaf_path = work_directory / f"{clip_kind}-{person.name}.eaf"
            if not eaf_path.exists():
                rng = np.random.default_rng(len(person.labels))
                with open_video(source_path.with_suffix(".mp4")) as video:
                    write_recording(eaf_path, generate_clips(person, video, rng), frame_ms)
            model_path = train_held_out_model(person if hold_out_person else None, people, work_directory)
            [file] = elan_isl.spell(eaf_path, model=model_path, dry_run=True).files
            [recording], _ = read_recordings([eaf_path], [])
            for span, suggestion in zip(recording.annotations, file.tiers[0].suggestions, strict=True):
                outcomes["correct" if suggestion.gloss == span.value else "wrong" if suggestion.gloss else "empty"] += 1
        summary = ", ".join(
            f"{outcomes[outcome] / outcomes.total():.1%} {outcome}" for outcome in ("correct", "wrong", "empty")
        )
        split_name = "unseen person" if hold_out_person else "random split"
        print(f"In colour, {outcomes.total()} {clip_kind}, {split_name}: {summary}", flush=True)

    evaluate_clips("stills", generate_stills, frame_ms=250, hold_out_person=True)
    evaluate_clips("stills", generate_stills, frame_ms=250, hold_out_person=False)
    evaluate_clips("takes", generate_takes, frame_ms=100, hold_out_person=True)
    evaluate_clips("words", generate_words, frame_ms=40, hold_out_person=True)


def generate_stills(person: SignerFrames, video: Video, rng: np.random.Generator) -> Clips:
    """Yield single frames of `person` from `video`, drawn by `rng` from the test frames of the random split."""
    test_indices = np.flatnonzero(sample_test_mask(person) & person.correct_label_mask)
    for index in sorted(rng.choice(test_indices, STILLS_PER_PERSON, replace=False)):
        image = Scene.create_random(rng).composite_hand(_read_pixels(person, video, index))
        yield format_letters(LETTERS[person.labels[index]]), [image, image]


def generate_takes(person: SignerFrames, video: Video, rng: np.random.Generator) -> Clips:
    """Yield one full take of each letter of `person` from `video`, in a scene drawn from `rng`.

    During a take, the forearm rotates from vertical to horizontal.
    """
    for letter, indices in _find_first_takes(person).items():
        scene = Scene.create_random(rng)
        images = [scene.composite_hand(_read_pixels(person, video, index)) for index in indices[::TAKE_FRAME_STEP]]
        yield format_letters(letter), images


def generate_words(person: SignerFrames, video: Video, rng: np.random.Generator) -> Clips:
    """Yield words spliced from the starts of the takes of `person` in `video`, in scenes drawn from `rng`.

    They have six letters a second. Real fingerspelling is harder to recognize, because of coarticulation.
    """
    first_takes = _find_first_takes(person)
    palm_centers = person.hand_crops["palm_center"]
    for word in WORDS:
        if set(word) <= first_takes.keys():
            scene = Scene.create_random(rng)
            indices = [index for letter in word for index in first_takes[letter][WORD_LETTER_FRAMES]]
            images = [
                scene.composite_hand(_read_pixels(person, video, index), palm_centers[index]) for index in indices
            ]
            yield format_letters(word), images


def _find_first_takes(person: SignerFrames) -> dict[str, NDArray[np.int64]]:
    """Return the frame indices of the first correctly labeled take of each letter."""
    takes = np.split(np.arange(len(person.labels)), np.flatnonzero(np.diff(person.labels)) + 1)
    first_takes = {
        LETTERS[person.labels[indices[0]]]: indices
        for indices in reversed(takes)
        if person.correct_label_mask[indices[0]]
    }
    return dict(reversed(first_takes.items()))


def _read_pixels(person: SignerFrames, video: Video, index: int) -> Pixels:
    frame = video.read_frame(person.hand_crops["time_ms"][index])
    assert frame
    return frame.pixels


def evaluate_false_positives() -> None:
    """Print how often the bundled model recognizes letters in signs that are not fingerspelled."""
    for corpus_name in SIGNING_SAMPLES:
        recordings, _ = read_recordings(find_corpus_files(corpus_name), [])
        if corpus_name == "wlasl100":  # Most thresholds were chosen on every third file.
            recordings = [recording for index, recording in enumerate(recordings) if index % 3]
        test_recordings = []
        for recording in recordings:
            spans = recording.annotations[SIGNING_SAMPLES[corpus_name]]
            annotations = tuple(span for span in spans if not AEC_FINGERSPELLING_PATTERN.fullmatch(span.value))
            test_recordings.append(replace(recording, annotations=annotations))
        with open_resources() as resources:
            spellings, failures = recognize_fingerspelling(test_recordings, load_letter_model(None), None, resources)
        assert not failures, failures
        pairs = [
            pair
            for recording, suggestions in spellings.items()
            for pair in zip(recording.annotations, suggestions, strict=True)
        ]
        false_positives = [f"{span.value} {suggestion.gloss}" for span, suggestion in pairs if suggestion.gloss]
        specificity = 1 - len(false_positives) / len(pairs)
        print(f"{corpus_name}: {specificity:.1%} of {len(pairs)} signs stay empty. False positives: {false_positives}")


def main() -> None:
    """Print the results of the selected parts."""
    parser = create_parser(__doc__)
    parser.add_argument("work_directory", type=Path, help="keeps hand crops, models and videos for later runs")
    add_selection_argument(parser, "parts", PARTS)
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    people = []
    if "frames" in parts or "colour" in parts:
        people = [load_signer_frames(eaf_path, arguments.work_directory) for eaf_path in find_corpus_files("isl-hs")]
    if "frames" in parts:
        evaluate_frames(people, arguments.work_directory)
    if "colour" in parts:
        evaluate_color_video(people, arguments.work_directory)
    if "signing" in parts:
        evaluate_false_positives()


if __name__ == "__main__":
    main()
