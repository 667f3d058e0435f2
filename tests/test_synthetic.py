"""The synthetic signer, which the real keypoint networks must track for the demo and the other tests to be valid."""

from dataclasses import replace
from functools import cache

import numpy as np
import pympi
import pytest

from elan_isl.compute.onnx_runtime import Network
from elan_isl.errors import Skip
from elan_isl.keypoints.batched_tracking import run_trackers
from elan_isl.keypoints.optimized_graphs import load_optimized_graphs
from elan_isl.keypoints.tracker import track_signer
from elan_isl.options import Device
from elan_isl.spans import Clip
from elan_isl.synthetic import GLOSSES, SIGNERS, compute_hand_points, draw_frame, write_corpus, write_eaf, write_video
from elan_isl.tracking.sampling import compute_timestep_times_ms, track_sample
from elan_isl.video import Frame, open_video

PHASES = np.linspace(0, 1, 10)  # This is the frame count of the shortest sign that `write_video` draws.


@cache
def load_networks():
    return {name: Network(graph, Device.CPU) for name, graph in load_optimized_graphs().items()}


def run_tracker(tracker):
    [result] = run_trackers([tracker], load_networks())
    return result


def track_sign(signer, gloss, body=True):
    frames = [Frame(40 * index, draw_frame(signer, gloss, phase, body=body)) for index, phase in enumerate(PHASES)]
    return run_tracker(track_signer(frames))


def assert_hands_match_drawing(track, signer, gloss):
    errors_px = []
    for phase, pair in zip(PHASES, track.hands, strict=True):
        for expected_points, hand in zip(compute_hand_points(signer, gloss, phase), pair, strict=True):
            if expected_points is None:
                assert hand is None, gloss
            else:
                errors_px.append(abs(hand.points - expected_points).mean() if hand else np.inf)
    assert np.mean(np.less(errors_px, 5)) >= 0.9, (gloss, errors_px)


@pytest.mark.parametrize("signer", SIGNERS, ids=lambda signer: signer.name)
def test_track_signer_locates_hands_in_every_sign(signer):
    for gloss in GLOSSES:
        track = track_sign(signer, gloss)
        assert track.bodies, gloss
        assert_hands_match_drawing(track, signer, gloss)


def test_left_handed_signer_uses_left_hand():
    signer = replace(SIGNERS[0], left_handed=True)
    track = track_sign(signer, "OPEN-WAVE")
    assert all(right is None for _, right in track.hands)
    assert_hands_match_drawing(track, signer, "OPEN-WAVE")


@pytest.mark.parametrize("gloss", ["OPEN-WAVE", "FLATS-PART"])
def test_track_signer_locates_hands_without_body(gloss):
    track = track_sign(SIGNERS[0], gloss, body=False)
    assert not track.bodies
    assert_hands_match_drawing(track, SIGNERS[0], gloss)


@pytest.mark.parametrize("signer", SIGNERS, ids=lambda signer: signer.name)
def test_track_sample_finds_no_hands_in_rest_pose(signer):
    assert run_tracker(track_sample(Clip("", 0, 400), [Frame(0, draw_frame(signer, None))] * 12)) is Skip.NO_HANDS


def test_write_video_returns_exact_sign_boundaries(tmp_path):
    spans = write_video(tmp_path / "a.mp4", SIGNERS[0], ["POINT-RISE", "ELLS-DROP"], lead_in_ms=1000)
    assert spans[0][0] > 1000
    with open_video(tmp_path / "a.mp4") as video:
        for (start_ms, end_ms), expected_hand_mask in zip(spans, [[False, True], [True, True]], strict=True):
            clip = Clip("", start_ms, end_ms)
            frames = [video.read_frame(time_ms) for time_ms in compute_timestep_times_ms(clip)]
            [sample] = run_tracker(track_sample(clip, frames))
            assert (np.isfinite(sample["points"][:, :, 0, 0]) == expected_hand_mask).all()
            for time_ms in (start_ms - 1, end_ms):
                assert run_tracker(track_sample(clip, [video.read_frame(time_ms)] * 12)) is Skip.NO_HANDS


def test_write_corpus_leaves_last_signer_unglossed(tmp_path):
    glosses_by_eaf = write_corpus(tmp_path / "corpus")
    values = [
        [span[2] for span in pympi.Eaf(eaf).get_annotation_data_for_tier("Lexical Gloss")] for eaf in glosses_by_eaf
    ]
    *glossed_sequences, unglossed_sequence = glosses_by_eaf.values()
    assert values == [*glossed_sequences, [""] * len(GLOSSES)]
    assert [sorted(glosses) for glosses in glossed_sequences] == [sorted(GLOSSES * 2)] * 3
    assert sorted(unglossed_sequence) == sorted(GLOSSES)
    assert all(eaf.with_suffix(".mp4").is_file() for eaf in glosses_by_eaf)


def test_write_eaf_links_video_and_uses_utf8(tmp_path):
    path = tmp_path / "a.eaf"
    write_eaf(path, tmp_path / "media" / "a b.mp4", [(0, 400, "FÁILTE")], participant="Signer1", time_origin_ms=500)
    assert "FÁILTE".encode() in path.read_bytes()
    eaf = pympi.Eaf(path)
    [link] = eaf.media_descriptors
    assert link["MEDIA_URL"].startswith("file:///")
    assert link["MEDIA_URL"].endswith("/media/a b.mp4")
    assert link["RELATIVE_MEDIA_URL"] == "./media/a b.mp4"
    assert link["TIME_ORIGIN"] == "500"
    assert eaf.get_parameters_for_tier("Lexical Gloss")["PARTICIPANT"] == "Signer1"


def test_write_eaf_and_write_video_do_not_overwrite_existing_file(tmp_path):
    path = tmp_path / "existing"
    path.write_bytes(b"user data")
    with pytest.raises(FileExistsError):
        write_eaf(path, tmp_path / "a.mp4", [], participant="Signer1")
    with pytest.raises(FileExistsError):
        write_video(path, SIGNERS[0], [])
    assert path.read_bytes() == b"user data"
