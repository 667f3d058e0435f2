"""Tests of letter decoding, word lists and the letter network."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from elan_isl import Device, ElanIslError
from elan_isl.compute.resources import open_resources
from elan_isl.corpus.recordings import read_recordings
from elan_isl.tasks.fingerspelling import network as network_module
from elan_isl.tasks.fingerspelling import word_list
from elan_isl.tasks.fingerspelling.alphabet import LETTERS
from elan_isl.tasks.fingerspelling.decoding import LETTER_FRAME_DTYPE, decode_letters
from elan_isl.tasks.fingerspelling.hand_crops import HAND_CROP_DTYPE
from elan_isl.tasks.fingerspelling.inference import recognize_fingerspelling
from elan_isl.tasks.fingerspelling.inputs import build_image_input, trim_margin
from elan_isl.tasks.fingerspelling.model_file import load_letter_model
from elan_isl.tasks.fingerspelling.network import LETTER_STREAM_LAYERS, LetterNetwork
from elan_isl.tasks.fingerspelling.word_list import WordList, read_word_list

FRAME_MS = 40
SPELLING_POSE = {
    "palm_center": 60 + 20j,
    "other_palm_center": 400j,
    "shoulder_width": 100,
    "palm_length_px": 26,
    "x_axis": 80,
}


def build_log_probabilities(frame_letters):
    """Return a row that favors each of `frame_letters`. A "-" gives a uniform row."""
    odds = np.array([[200 if letter == frame_letter else 1 for letter in LETTERS] for frame_letter in frame_letters])
    return np.log(odds / odds.sum(1, keepdims=True))


def decode_frames(frame_letters, **field_overrides):
    """Decode frames that show `frame_letters`, with `field_overrides` replacing fields of `SPELLING_POSE`."""
    frames = np.zeros(len(frame_letters), LETTER_FRAME_DTYPE)
    frames["time_ms"] = FRAME_MS * np.arange(len(frames))
    frames["log_probabilities"] = build_log_probabilities(frame_letters)
    for name, value in (SPELLING_POSE | field_overrides).items():
        frames[name] = value
    return "".join(LETTERS[index] for index in decode_letters(frames, FRAME_MS * len(frames)).argmax(1))


@pytest.mark.parametrize(
    ("frame_letters", "expected_letters"),
    [
        ("ddd-oo-gggggg", "dog"),
        ("dddeoooggg", "dog"),
        ("a" * 30 + "ssss" + "a" * 30 + "---" + "a" * 10, "a"),
        ("aaannnaaa", "ana"),
        ("-" * 20 + "aa", ""),
        ("abcdefghi", ""),
        ("mmmaaa" * 2, "mama"),
        ("sssnnn" * 3, ""),
    ],
)
def test_decode_letters_keeps_holds_and_drops_brief_runs(frame_letters, expected_letters):
    assert decode_frames(frame_letters) == expected_letters


@pytest.mark.parametrize(
    "field_overrides",
    [{"palm_center": 4 * np.arange(12)}, {"x_axis": 80j}, {"palm_center": 110j}, {"other_palm_center": -60 + 30j}],
    ids=["moving", "tilted", "low", "two-handed"],
)
def test_decode_letters_returns_nothing_outside_spelling_pose(field_overrides):
    assert decode_frames("a" * 12) == "a"
    assert decode_frames("a" * 12, **field_overrides) == ""


@pytest.mark.parametrize("palm_center", [60 - 60j, 10 - 20j], ids=["beside the head", "at the chin"])
def test_decode_letters_needs_more_evidence_near_head(palm_center):
    drifting_centers = palm_center + 0.5 * np.arange(12)
    assert decode_frames("c" * 12, palm_center=drifting_centers) == ""
    assert decode_frames("c" * 12, palm_center=drifting_centers - palm_center + SPELLING_POSE["palm_center"]) == "c"
    assert decode_frames("c" * 12, palm_center=palm_center) == "c"
    assert decode_frames("dddooogggsss", palm_center=drifting_centers) == "dogs"
    assert decode_frames("c" * 12, palm_center=drifting_centers, shoulder_width=np.nan) == "c"


@pytest.mark.parametrize(
    ("letters", "expected_word"),
    [("dog", "dog"), ("ane", "Anne"), ("sean", "Seán"), ("iohn", "John"), ("dbln", "Dublin"), ("obrisen", "O'Brien")],
)
def test_rank_words_tolerates_doubled_accented_moving_deleted_and_inserted_letters(letters, expected_word):
    words = WordList(["dig", "dog", "dogs", "Anne", "Seán", "Shane", "John", "Dublin", "O'Brien", "Orla", "jazz"])
    candidates = words.rank_words(build_log_probabilities(letters))
    assert candidates[0].gloss == expected_word
    assert len(candidates) == 5
    assert 0.5 < candidates[0].probability < sum(candidate.probability for candidate in candidates) < 1


def test_rank_words_gives_low_probabilities_for_unlisted_word():
    assert WordList(["Dublin", "Cork"]).rank_words(build_log_probabilities("galway"))[0].probability < 0.05


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffSeán\r\nDún Laoghaire\r\n",
        "# names\r\rSea\u0301n \rSEÁN\r\tDún\u00a0Laoghaire",
        '"Seán",,\n,,\nDún Laoghaire;\n',
    ],
)
def test_read_word_list_accepts_editor_and_spreadsheet_output(tmp_path, text):
    (tmp_path / "words.txt").write_bytes(text.encode())
    assert read_word_list(tmp_path / "words.txt").words == ["Seán", "Dún Laoghaire"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Seán".encode("cp1252"), "not text in UTF-8"),
        (b"dog\ncat,12\nowl,3", 'line 2: "cat,12" is not a word'),
        (b"a" * 51, "up to 50 letters"),
        (b"\n\n", "contains no words"),
        (b"a\nb\nc\nd", "over the limit"),
        (b"a\n" * 3_000_000, "over the limit"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_read_word_list_rejects_invalid_file_with_cause(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(word_list, "MAX_WORD_COUNT", 3)
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(ElanIslError, match=message):
        read_word_list(tmp_path / "words.txt")


def test_letter_network_matches_torch_after_batch_norm_folding():
    torch = pytest.importorskip("torch", reason='requires the extra "train"')
    from elan_isl.training.letter_training import LetterStream

    hand_crops = np.zeros(4, HAND_CROP_DTYPE)
    hand_crops["image"] = np.random.default_rng(0).integers(255, size=(4, 96, 1))  # The images are symmetric.
    inputs = torch.from_numpy(np.stack([build_image_input(trim_margin(image)) for image in hand_crops["image"]]))
    stream = LetterStream(LETTER_STREAM_LAYERS["image"])
    for _ in range(20):
        stream(inputs)  # Each pass updates the running statistics of batch normalization.
    network = LetterNetwork({**load_letter_model(None).weights, "image": stream.export_weights()})
    logits = network.compute_stream_logits(hand_crops, Device.CPU)
    assert logits[0] == pytest.approx(stream(inputs).numpy(force=True), abs=1e-4)


def test_unpickled_letter_networks_share_sessions_per_device(monkeypatch):
    session_devices = []

    def create_session(graph, device):
        session_devices.append(device)
        return lambda inputs: [np.zeros((len(inputs), len(LETTERS)), np.float32)]

    monkeypatch.setattr(network_module, "Network", create_session)
    weights = load_letter_model(None).weights
    # No other test uses these weights, so none can get the stub sessions from the cache.
    network = LetterNetwork({**weights, "points": [(0 * weight, bias) for weight, bias in weights["points"]]})
    for device in (Device.CPU, Device.CPU, Device.CUDA):
        pickle.loads(pickle.dumps(network)).compute_log_probabilities(np.zeros(1, HAND_CROP_DTYPE), device)
    assert session_devices == [Device.CPU] * len(LETTER_STREAM_LAYERS) + [Device.CUDA] * len(LETTER_STREAM_LAYERS)


def test_recognize_fingerspelling_reads_training_videos_with_bundled_model(shared):
    [recording], _ = read_recordings([shared / "data/isl-hs/Person1.eaf"], [])
    recording = replace(recording, annotations=recording.annotations[:2])
    with open_resources() as resources:
        spellings, _ = recognize_fingerspelling([recording], load_letter_model(None), None, resources)
    assert [spelling.gloss for spelling in spellings[recording]] == ["a.", "h."]
