"""End-to-end tests of videos with two signers, and of files with a tier for each hand."""

import shutil
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import pympi
import pytest
from conftest import SIGNS
from eaf_tools import read_directory, read_values
from plugin_tools import run_recognizer

import elan_isl
from elan_isl import Skip
from elan_isl.corpus.hand_tiers import compute_sign_intervals
from elan_isl.eaf.elements import Annotation
from elan_isl.synthetic import SIGNERS, draw_frame

GLOSSED_EAFS = ["a.eaf", "b.eaf", "c.eaf"]
SIGN_MS = 480  # `write_frames_video` renders 12 frames for each sign, at 25 frames per second.
SIGN_TIMES_MS = [(SIGN_MS * sign_index, SIGN_MS * (sign_index + 1)) for sign_index in range(len(SIGNS))]
SIDE_SETTINGS = 'format = 1\n[[rule]]\nparticipant = "A"\nside = "left"\n[[rule]]\nparticipant = "B"\nside = "right"\n'


def write_frames_video(path, render_frame, sign_count):
    """Write a video of `sign_count` signs to `path`. `render_frame` takes a sign's index and a phase from 0 to 1."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate=25, options={"preset": "ultrafast", "crf": "18"})
        stream.codec_context.height, stream.codec_context.width = render_frame(0, 0).shape[:2]
        for sign_index in range(sign_count):
            for phase in np.linspace(0, 1, 12):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(render_frame(sign_index, phase), "rgb24")))
        file.mux(stream.encode())
    return path


def write_tiers(name, video, tiers):
    """Write the EAF `name`, linked to a copy of `video`. `tiers` maps (tier name, participant) to spans."""
    eaf = pympi.Eaf()
    eaf.add_linked_file(Path(shutil.copy(video, ".")).name, mimetype="video/mp4")
    for (tier, participant), spans in tiers.items():
        eaf.add_tier(tier, part=participant)
        for span in spans:
            eaf.add_annotation(tier, *span)
    eaf.to_file(name)


def build_spans(glosses):
    return [(*times, gloss) for times, gloss in zip(SIGN_TIMES_MS, glosses, strict=False)]


@pytest.fixture(scope="module")
def pair_video(tmp_path_factory):
    """A video of two people who sign at once. The person on the right performs `SIGNS` in reverse order."""

    def render_frame(sign_index, phase):
        return np.hstack(
            [draw_frame(SIGNERS[3], SIGNS[sign_index], phase), draw_frame(SIGNERS[1], SIGNS[-1 - sign_index], phase)]
        )

    return write_frames_video(tmp_path_factory.mktemp("pair") / "pair.mp4", render_frame, len(SIGNS))


@pytest.fixture(scope="module")
def hands_video(tmp_path_factory):
    """A video of SIGNS[0] on the right hand during SIGNS[2] on the left, followed by the two-handed SIGNS[3]."""

    def render_frame(sign_index, phase):
        if sign_index > 0:
            return draw_frame(SIGNERS[3], SIGNS[3], phase)
        right = draw_frame(SIGNERS[3], SIGNS[0], phase)
        left = draw_frame(replace(SIGNERS[3], left_handed=True), SIGNS[2], phase)
        neck_x = round(SIGNERS[3].neck_px.real)
        return np.hstack([right[:, :neck_x], left[:, neck_x:]])

    return write_frames_video(tmp_path_factory.mktemp("hands") / "hands.mp4", render_frame, 2)


def test_annotate_requires_sides_for_two_people_and_then_glosses_each(corpus, pair_video, run):
    empty_spans = build_spans([""] * 4)
    write_tiers("pair.eaf", pair_video, {("Gloss A", "A"): empty_spans, ("Gloss B", "B"): empty_spans})
    for options in ([], ["--tier", "Gloss B", "--tier", "Lexical Gloss"]):
        result = run("annotate", *GLOSSED_EAFS, "pair.eaf", "--dry-run", *options)
        assert result.exit_code == 1
        assert "pair.eaf" in result.stderr
        assert 'Set "side"' in result.stderr
    Path("elan-isl.toml").write_text(SIDE_SETTINGS)
    assert run("annotate", ".").exit_code == 0
    assert read_values("pair.eaf", "Gloss A-suggested") == SIGNS
    assert read_values("pair.eaf", "Gloss B-suggested") == SIGNS[::-1]


def test_annotate_treats_simultaneous_signs_of_two_people_as_separate_examples(corpus, pair_video):
    write_tiers("pair.eaf", pair_video, {("Gloss A", "A"): build_spans("WXYZ"), ("Gloss B", "B"): build_spans("WPQR")})
    Path("elan-isl.toml").write_text(SIDE_SETTINGS)
    report = elan_isl.annotate("pair.eaf", dry_run=True)
    assert report.example_count == 8
    suggestions = report.files[0].tiers[0].suggestions
    assert suggestions[0].candidates[0].gloss == "R"  # This is the other signer's gloss for the same sign.
    assert "P" in [candidate.gloss for candidate in suggestions[1].candidates]


def test_annotate_does_not_track_other_person_when_signer_side_is_empty(corpus):
    def render_frame(sign_index, phase):
        return np.hstack([np.full((360, 480, 3), 200, np.uint8), draw_frame(SIGNERS[1], SIGNS[0], phase)])

    video = write_frames_video(corpus.parent / "absent.mp4", render_frame, 1)
    write_tiers("absent.eaf", video, {("Gloss A", "A"): build_spans([""]), ("Gloss B", "B"): build_spans([""])})
    Path("elan-isl.toml").write_text(SIDE_SETTINGS)
    left, right = elan_isl.annotate([*GLOSSED_EAFS, "absent.eaf"], dry_run=True).files[-1].tiers
    assert left.suggestions[0].skipped == Skip.NOBODY_THERE
    assert right.suggestions[0].gloss == SIGNS[0]


def test_check_writes_settings_template_and_previews_mark_each_signer(corpus, pair_video, run):
    write_tiers("pair.eaf", pair_video, {("Gloss A", "A"): build_spans("W"), ("Gloss B", "B"): build_spans("X")})
    files_before = read_directory(corpus)
    result = run("check", "pair.eaf", "--write-settings")
    assert result.exit_code == 1
    assert "more than one person" in result.stderr
    settings = corpus / "elan-isl.toml"
    assert read_directory(corpus) == files_before | {settings: settings.read_bytes()}
    assert "will not be replaced" in run("check", "pair.eaf", "--write-settings").stderr

    text = settings.read_text(encoding="utf-8")
    for key in ("[[rule]]", "file =", "participant =", "side ="):
        text = text.replace(f"# {key}", key)
    settings.write_text(text.replace('side = ""', 'side = "left"', 1).replace('side = ""', 'side = "right"'))
    report = elan_isl.check("pair.eaf", preview_dir="previews")
    assert not report.failures
    assert len(report.files[0].tiers) == 2
    for side_index, tier in enumerate(report.files[0].tiers):
        blue, green, red = cv2.split(cv2.imread(str(tier.preview)).astype(int))
        yellow_x = np.nonzero((red > 220) & (green > 200) & (blue < 110))[1]
        assert set(2 * yellow_x // red.shape[1]) == {side_index}


def test_plugin_applies_side_offset_and_spellings_from_settings(corpus, pair_video, plugin):
    model = elan_isl.train(GLOSSED_EAFS, "m.model", quick=True).model.absolute()
    shifted_spans = [(start_ms + 1000, end_ms + 1000, "") for start_ms, end_ms in SIGN_TIMES_MS]
    write_tiers("pair.eaf", pair_video, {("Gloss A", "A"): shifted_spans[:1], ("Gloss B", "B"): shifted_spans})
    Path("elan-isl.toml").write_text(f'{SIDE_SETTINGS}offset_ms = -1000\n[spellings]\nWAVE = ["{SIGNS[0]}"]')
    report, tiers = run_recognizer(plugin, corpus / "pair.mp4", shifted_spans, model=model)
    assert [span[2] for span in tiers["ISL-suggested"]] == [*SIGNS[:0:-1], "WAVE"]
    assert "on the right" in report
    assert "-1000 ms" in report
    assert "not clear which" in run_recognizer(plugin, corpus / "pair.mp4", [(1001, 1400, "")], model=model)[0]


def test_annotate_glosses_each_hand_separately_and_two_handed_sign_once(corpus, hands_video):
    tiers = {("GlossR", "P"): build_spans(["FIRST", ""]), ("GlossL", "P"): [(0, 480, "SECOND"), (510, 950, "")]}
    write_tiers("hands.eaf", hands_video, tiers)
    right, left = elan_isl.annotate([*GLOSSED_EAFS, "hands.eaf"], dry_run=True).files[-1].tiers
    assert [suggestion.gloss for suggestion in right.suggestions] == [SIGNS[0], SIGNS[3]]
    assert [suggestion.gloss for suggestion in left.suggestions] == [SIGNS[2], SIGNS[3]]
    assert left.suggestions[1].candidates_text == right.suggestions[1].candidates_text
    assert left.suggestions[1].start_ms == 510
    assert right.suggestions[1].start_ms == 480


def test_train_counts_two_handed_sign_once_and_skips_unknown_dominant_hand(corpus, hands_video):
    model = elan_isl.train(GLOSSED_EAFS, "m.model", quick=True).model
    dominant_spans = build_spans([SIGNS[0], SIGNS[3]])
    non_dominant_spans = [(0, 480, SIGNS[2]), (510, 950, SIGNS[3])]
    write_tiers("hands.eaf", hands_video, {("Glosa_DH", "P"): dominant_spans, ("Glosa_NonDH", "P"): non_dominant_spans})
    report = elan_isl.train("hands.eaf", "hands.model", quick=True)
    assert report.example_count == 1
    assert report.skipped == {Skip.WHICH_HAND: 2}
    Path("elan-isl.toml").write_text('format = 1\n[[rule]]\ndominant_hand = "right"')
    result = elan_isl.evaluate("hands.eaf", model=model)
    assert result.span_count == 3
    assert result.top1 == 1
    assert elan_isl.check("hands.eaf").gloss_counts == {SIGNS[0]: 1, SIGNS[2]: 1, SIGNS[3]: 1}


@pytest.mark.parametrize(
    ("right", "left", "expected_right", "expected_left"),
    [
        ([(0, 400, "A")], [(400, 800, "A")], [(0, 400, False)], [(400, 800, False)]),
        ([(0, 400, "A")], [(380, 800, "B")], [(0, 400, False)], [(380, 800, False)]),
        ([(0, 400, "")], [(30, 430, "A")], [(0, 400, False)], [(0, 400, False)]),
        ([(0, 400, ""), (600, 800, "")], [(20, 1500, "")], [(0, 400, False), (600, 800, True)], [(0, 400, False)]),
        ([(600, 800, "")], [(0, 1500, "")], [(600, 800, True)], [(0, 1500, True)]),
    ],
    ids=["touching", "slight overlap", "one hand glossed", "held afterwards", "held throughout"],
)
def test_compute_sign_intervals_merges_or_separates_spans_of_two_hands(right, left, expected_right, expected_left):
    right, left = ([Annotation("", value, start, end) for start, end, value in tier] for tier in (right, left))
    assert compute_sign_intervals(right, left) == expected_right
    assert compute_sign_intervals(left, right) == expected_left
