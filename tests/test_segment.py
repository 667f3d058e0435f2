"""End-to-end tests of segmentation, dictionary clips and keypoint export."""

import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pympi
import pytest
from conftest import SIGNS
from eaf_tools import read_directory, read_spans, read_values
from lxml import etree
from test_signers import SIGN_MS, write_frames_video

import elan_isl
from elan_isl import Signing
from elan_isl.corpus.recordings import read_recordings
from elan_isl.keypoints.landmarks import BODY_SHOULDERS
from elan_isl.spans import TimeInterval
from elan_isl.storage.cache import Cache
from elan_isl.synthetic import SIGNERS, compute_hand_points, draw_frame, write_eaf, write_video
from elan_isl.tasks.gloss_recognition.model_file import load_model
from elan_isl.tasks.segmentation import decoding
from elan_isl.tasks.segmentation.activity_detection import detect_signing, find_active_intervals
from elan_isl.tasks.segmentation.dictionary_clips import find_eafs_and_clips, parse_clip_glosses
from elan_isl.tasks.segmentation.excerpts import select_excerpts
from elan_isl.tasks.segmentation.metrics import count_matches
from elan_isl.tracking import video_windows


def read_intervals(path, tier="Lexical Gloss"):
    return [TimeInterval(*span[:2]) for span in read_spans(path, tier)]


def compute_f1(proposed_spans, true_spans):
    return count_matches(list(map(TimeInterval._make, proposed_spans)), true_spans).f1


@pytest.fixture
def true_spans(corpus):
    """Delete new.eaf, so that new.mp4 has no EAF, and return the spans that it had."""
    spans = read_intervals("new.eaf")
    Path("new.eaf").unlink()
    return spans


def test_segment_creates_eaf_that_annotate_fills(true_spans, run):
    result = run("segment", "new.mp4")
    assert "4 spans" in result.stdout
    assert "Saved as new.eaf" in result.stdout
    assert compute_f1(read_intervals("new.eaf", "Signs"), true_spans) == 1
    pympi.Eaf("new.eaf").to_file("resaved.xml")
    assert read_spans("resaved.xml", "Signs") == read_spans("new.eaf", "Signs")
    assert "Already up to date" in run("segment", "new.mp4").stdout
    assert "as running signing" in run("segment", "new.mp4", "--signing", "running", "--dry-run").stdout
    assert run("annotate", "a.eaf", "b.eaf", "new.eaf").exit_code == 0
    assert read_values("new.eaf", "Signs-suggested") == SIGNS


def test_segment_changes_no_file_given_existing_eaf_or_invalid_input(true_spans, corpus, run):
    Path("new.eaf").write_text("user content")
    Path("invalid.mp4").write_text("not a video")
    files_before = read_directory(corpus)
    result = run("segment", "new.mp4", "invalid.mp4", "absent.mp4")
    assert result.exit_code == 1
    assert read_directory(corpus) == files_before
    assert "never replaced" in result.stderr
    assert "cannot decode" in result.stderr
    assert "absent.mp4: is not a file" in result.stderr


def test_segment_directory_processes_each_video_once_and_dry_run_writes_nothing(true_spans, corpus):
    for name in ("a.eaf", "a.mp4", "b.eaf", "b.mp4", "c.eaf", "c.mp4"):
        Path(name).unlink()
    files_before = read_directory(corpus)
    assert [file.path.name for file in elan_isl.segment(corpus, dry_run=True).files] == ["new.eaf"]
    assert read_directory(corpus) == files_before
    write_eaf(corpus / "story.eaf", corpus / "new.mp4", [], participant="P")
    assert [file.path.name for file in elan_isl.segment(corpus).files] == ["story.eaf"]


def test_segment_applies_time_origin_and_ignores_window_length(true_spans, corpus, monkeypatch):
    single_window_spans = elan_isl.segment("new.mp4", dry_run=True).files[0].tiers[0].spans
    write_eaf(corpus / "late.eaf", corpus / "new.mp4", [], participant="P", time_origin_ms=true_spans[0].end_ms)
    monkeypatch.setattr(video_windows, "WINDOW_MS", 1000)
    elan_isl.segment("late.eaf")
    assert read_intervals("late.eaf", "Signs") == [
        TimeInterval(*span).shift_by(-true_spans[0].end_ms) for span in single_window_spans[1:]
    ]
    assert read_recordings([corpus / "late.eaf"], ["Signs"])[0][0].participant == "P"


def test_segment_requires_sides_for_two_people_and_writes_tier_for_each(tmp_path, monkeypatch):
    def render_frame(sign_index, phase):
        glosses = [SIGNS[0], None] if sign_index == 0 else [None, SIGNS[1]]
        return np.hstack([draw_frame(SIGNERS[0], glosses[0], phase), draw_frame(SIGNERS[1], glosses[1], phase)])

    monkeypatch.chdir(tmp_path)
    write_frames_video(tmp_path / "pair.mp4", render_frame, 2)
    [failure] = elan_isl.segment("pair.mp4").failures
    assert 'Set "side"' in failure.message
    assert not Path("pair.eaf").exists()
    rules = (f'[[rule]]\ntier = "Signs {side}"\nside = "{side}"\n' for side in ("left", "right"))
    Path("elan-isl.toml").write_text("format = 1\n" + "".join(rules))
    [file] = elan_isl.segment("pair.mp4", tiers=["Signs left", "Signs right"]).files
    left_tier, right_tier = file.tiers
    assert compute_f1(left_tier.spans, [TimeInterval(0, SIGN_MS)]) == 1
    assert compute_f1(right_tier.spans, [TimeInterval(SIGN_MS, 2 * SIGN_MS)]) == 1


def test_segment_splits_running_signing_and_train_adapts_without_torch(tmp_path, run):
    sign_order = np.random.default_rng(0).integers(1, 4, 16).cumsum() % 4
    video = write_frames_video(
        tmp_path / "story.mp4",
        lambda index, phase: draw_frame(SIGNERS[0], SIGNS[sign_order[index]], phase),
        len(sign_order),
    )
    [tier] = elan_isl.segment(video, dry_run=True).files[0].tiers
    assert tier.signing is Signing.RUNNING
    assert 5 <= len(tier.spans) <= 24
    assert all(end_ms == next_start_ms for (_, end_ms), (next_start_ms, _) in pairwise(tier.spans))

    # These spans cover only the later part of each sign, which the bundled segmenter does not predict.
    true_spans = [TimeInterval(SIGN_MS * index + 280, SIGN_MS * (index + 1)) for index in range(len(sign_order))]
    annotations = [(*span, "A" if index < 2 else "") for index, span in enumerate(true_spans)]
    write_eaf(tmp_path / "t.eaf", video, annotations, participant="P")
    script = """if True:
        import sys, elan_isl
        from elan_isl.tasks.segmentation import adaptation, excerpts
        adaptation.MIN_SPAN_COUNT = 10
        excerpts.MAX_EXCERPT_MS = 2000
        assert elan_isl.train("t.eaf", "t.model", quick=True).adaptation.kept
        [tier] = elan_isl.segment("t.eaf", dry_run=True).files[0].tiers
        assert tier.convention == "stroke"
        assert tier.adaptation.kept
        assert elan_isl.segment("t.eaf", model="t.model").adapted
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    adapted_f1 = compute_f1(read_intervals(tmp_path / "t.eaf", "Signs"), true_spans)
    assert adapted_f1 > compute_f1(tier.spans, true_spans) + 0.3

    report = elan_isl.train(tmp_path / "t.eaf", tmp_path / "u.model", start_from=tmp_path / "t.model", quick=True)
    assert report.adaptation is None
    assert load_model(report.model).segmenter
    with (
        zipfile.ZipFile(tmp_path / "t.model") as valid_archive,
        zipfile.ZipFile(tmp_path / "bad.model", "w") as damaged_archive,
    ):
        for name in valid_archive.namelist():
            damaged_archive.writestr(name, valid_archive.read(name)[: -2 if name == "segmenter.bin" else None])
    assert "is damaged" in run("segment", video, "--model", tmp_path / "bad.model").stderr


def test_select_excerpts_uses_only_user_spans_within_budget(true_spans, corpus):
    elan_isl.segment("new.mp4")
    generated_recording, *user_recordings = read_recordings(
        [corpus / f"{name}.eaf" for name in ("new", "a", "b", "c")], ()
    )[0]
    with closing(Cache()) as cache:
        assert not select_excerpts([generated_recording], 10**6, cache)
        assert [len(select_excerpts(user_recordings, budget_ms, cache)) for budget_ms in (0, 9000, 10**6)] == [0, 1, 3]


def test_select_excerpts_counts_proposed_spans_only_on_a_tier_with_corrections(corpus):
    [recording], _ = read_recordings([corpus / "a.eaf"], ())
    recording = replace(recording, proposed_ids=frozenset({recording.annotations[1].id}))
    with closing(Cache()) as cache:
        [filled], [corrected] = (
            select_excerpts([replace(recording, proposal_count=count)], 10**6, cache) for count in (1, 2)
        )
    assert len(filled.spans) == len(recording.annotations) - 1
    assert len(corrected.spans) == len(recording.annotations)


def test_detect_signing_excludes_folded_hands_and_long_hold_but_not_short_hold():
    hand_y = np.r_[[0.8] * 10, np.linspace(0.8, 0, 8), [0] * 20, np.linspace(0, 0.8, 8), [0.8] * 60]
    hand_y = np.r_[hand_y, np.linspace(0.8, -0.4, 10), [-0.4] * 150]
    hands = np.full((len(hand_y), 2, 21, 3), np.nan, np.float32)
    hands[:, 1] = hand_y[:, None, None]
    assert np.allclose(find_active_intervals(detect_signing(hands)), [(10, 46), (106, 116)], atol=3)


def test_decode_spans_finds_same_boundaries_in_chunks(monkeypatch):
    outputs = np.tile(np.float32([-4, -4, 3, np.log(10)]), (600, 1))
    outputs[::10, :2] = 4
    monkeypatch.setattr(decoding, "MAX_CHUNK_TIMESTEPS", 200)
    assert list(decoding.decode_spans(outputs, 1)) == [(start, start + 10) for start in range(0, 600, 10)]


def test_train_learns_glosses_from_trimmed_dictionary_clips(corpus, run):
    directory = corpus / "Signbank" / "OP"
    directory.mkdir(parents=True)
    times = [
        write_video(directory / f"{gloss}-{clip_id}.mp4", SIGNERS[1], [gloss], lead_in_ms=400)
        for clip_id, gloss in enumerate(SIGNS, 71)
    ]
    write_video(directory / "NOTHING-9.mp4", SIGNERS[1], [])
    result = run("train", "Signbank", "-o", "d.model", "--quick")
    assert "Read 4 dictionary clips" in result.stdout
    assert "NOTHING-9.mp4: shows no sign" in result.stderr
    signs = load_model(Path("d.model")).examples.signs
    times_by_gloss = {sign.gloss: (sign.start_ms, sign.end_ms) for sign in signs}
    assert np.allclose([[times_by_gloss[gloss]] for gloss in SIGNS], times, atol=120)
    assert elan_isl.evaluate("a.eaf", model="d.model").top1 == 1
    [hit] = elan_isl.search(["a.eaf"], like=directory / f"{SIGNS[2]}-73.mp4", limit=1).hits
    assert hit.span.gloss == SIGNS[2]
    assert not find_eafs_and_clips(corpus)[1]
    assert len(find_eafs_and_clips([corpus, "a.mp4", "Signbank"])[1]) == 5


@pytest.mark.parametrize(
    ("names", "expected_glosses"),
    [
        (["HOUSE-A-12.mp4", "HOUSE-A-12_small.mp4", "SE%C3%81N-7.mov"], ["HOUSE-A", "SEÁN"]),
        (["HOUSE-1.mp4", "HOUSE-2.mp4", "DOG-1.mp4"], ["HOUSE-1", "HOUSE-2", "DOG-1"]),
        (["COVID-19.mp4", "DOG.mp4"], ["COVID-19", "DOG"]),
    ],
)
def test_parse_clip_glosses_removes_only_signbank_ids(names, expected_glosses):
    assert list(parse_clip_glosses(list(map(Path, names))).values()) == expected_glosses


def test_export_keypoints_has_no_body_after_signer_leaves(tmp_path):
    write_frames_video(
        tmp_path / "v.mp4", lambda index, phase: draw_frame(SIGNERS[0], "POINT-RISE", phase) * np.uint8(phase < 0.5), 1
    )
    [export] = elan_isl.export_keypoints(tmp_path / "v.mp4", tmp_path).exports
    with np.load(export.keypoints) as arrays:
        assert arrays["body_confidence"][:4, 0].all()
        assert not arrays["body_confidence"][6:].any()
        assert np.isnan(arrays["body"][6:]).all()


def test_export_keypoints_has_each_frame_once_when_video_starts_after_audio(tmp_path):
    with av.open(str(tmp_path / "v.mkv"), "w") as file:
        video_stream = file.add_stream("mjpeg", 25, width=64, height=64)
        audio_stream = file.add_stream("pcm_s16le", 8000)
        video_stream.codec_context.pix_fmt = "yuvj420p"
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
        silence.sample_rate = 8000
        silence.pts = 0
        file.mux(audio_stream.encode(silence))
        for pts in range(13, 20):
            frame = av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8))
            frame.pts = pts
            file.mux(video_stream.encode(frame))
    [export] = elan_isl.export_keypoints(tmp_path / "v.mkv", tmp_path).exports
    with np.load(export.keypoints) as arrays:
        assert arrays["time_ms"].tolist() == list(range(520, 800, 40))


def test_keypoints_command_exports_every_frame_and_overwrites_no_user_file(tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(video_windows, "WINDOW_MS", 500)
    write_frames_video(
        tmp_path / "v.mp4", lambda index, phase: draw_frame(SIGNERS[0], ["POINT-RISE", None][index], phase), 2
    )
    write_eaf(tmp_path / "s.eaf", tmp_path / "v.mp4", [], participant="P", time_origin_ms=80)
    assert "24 frames, 12 with a raised hand" in run("keypoints", "s.eaf", "-o", "out").stdout
    with np.load("out/s.keypoints.npz") as arrays:
        assert arrays["time_ms"].tolist() == list(range(0, 960, 40))
        assert arrays["time_origin_ms"] == 80
        expected_points = compute_hand_points(SIGNERS[0], "POINT-RISE", 0)[1]
        assert np.abs(arrays["hands"][0, 1, :, :2] @ [1, 1j] - expected_points).mean() < 8
        assert np.isnan(arrays["hands"][:, 0]).all()
        assert arrays["body"].shape == (24, 33, 2)
        assert np.allclose(arrays["body"][:, BODY_SHOULDERS].mean(1), arrays["neck"], atol=9)
        assert 0.2 < arrays["body_read"].mean() < 0.5
        assert not np.isnan(arrays["body"]).any()
    series = etree.parse("out/s.wrists.xml").getroot()
    table = np.array([[float(cell.text) for cell in row] for row in series])
    columns = dict(zip(series.get("columns").split(), table.T, strict=True))
    assert [int(row.get("t")) for row in series] == list(range(0, 880, 40))
    assert columns["right_wrist_height"][9] - columns["right_wrist_height"][0] == pytest.approx(0.41, abs=0.1)
    assert np.median(columns["right_wrist_speed"][:8]) == pytest.approx(0.5 / 0.44, rel=0.3)

    assert run("keypoints", "s.eaf", "-o", "out").exit_code == 0
    assert run("keypoints", "v.mp4", "-o", "out").exit_code == 0
    Path("out/s.wrists.xml").write_text("user content")
    files_before = read_directory("out")
    assert "will not be replaced" in run("keypoints", "s.eaf", "-o", "out").stderr
    assert read_directory("out") == files_before
    shutil.copy("v.mp4", "out/v.mp4")
    assert "same name" in run("keypoints", "v.mp4", "out/v.mp4", "-o", "out").stderr
