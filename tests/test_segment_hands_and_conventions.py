"""Segmentation on a tier for each hand, and in the user's convention."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from eaf_tools import read_spans
from test_signers import SIGN_MS, write_frames_video, write_tiers

import elan_isl
from elan_isl import Articulator, Convention, Signing
from elan_isl.eaf.document import Document
from elan_isl.spans import TimeInterval
from elan_isl.synthetic import SIGNERS, draw_frame
from elan_isl.synthetic.signs import NO_VARIATION, build_raised_hands
from elan_isl.tasks.segmentation.conventions import widen_spans
from elan_isl.tasks.segmentation.hand_assignment import assign_hands, extract_active_points
from elan_isl.tasks.segmentation.inference import compute_output, find_spans
from elan_isl.tasks.segmentation.metrics import count_matches
from elan_isl.tasks.segmentation.network import load_bundled_segmenter
from elan_isl.tiers.gloss_tiers import find_gloss_tiers
from elan_isl.tiers.span_proposals import align_with_other_hand
from elan_isl.tracking.trajectories import convert_to_interval, resample_hands

STROKE_TIMESTEPS = 10
TRANSITION_TIMESTEPS = 6
SIGN_TIMESTEPS = STROKE_TIMESTEPS + TRANSITION_TIMESTEPS
STORY = ["POINT-RISE", "VEE-SLIDE", "OPEN-WAVE", "FIST-KNOCK"] * 3


def build_pose(gloss, phase):
    hands = build_raised_hands(gloss, phase, False, NO_VARIATION)
    missing = np.full((21, 3), np.nan)
    return np.array(
        [np.c_[hand.points.real, hand.points.imag, 0.3 * hand.depths] if hand else missing for hand in hands]
    )


def build_running_signing(glosses):
    """Return the trajectory of `glosses`, joined by smooth transitions with no cut, and the span of each stroke."""
    poses = []
    strokes = []
    for gloss in glosses:
        stroke = [build_pose(gloss, (1 - np.cos(angle)) / 2) for angle in np.linspace(0, np.pi, STROKE_TIMESTEPS)]
        previous = poses[-1] if poses else stroke[0]
        weights = (1 - np.cos(np.linspace(0, np.pi, TRANSITION_TIMESTEPS + 2)[1:-1])) / 2
        poses += [previous + weight * (stroke[0] - previous) for weight in weights] + stroke
        strokes.append(convert_to_interval((len(poses) - STROKE_TIMESTEPS, len(poses)), 0))
    return np.float32(poses), strokes


def propose_spans(hands, convention=Convention.TOUCHING):
    segmenter = load_bundled_segmenter(convention)
    return find_spans(compute_output(hands, segmenter), segmenter)[0]


@pytest.mark.parametrize("frame_rate", [15, 25, 30])
@pytest.mark.parametrize("is_left_handed", [False, True])
def test_signs_with_no_cuts_are_found_at_any_frame_rate_and_on_either_hand(frame_rate, is_left_handed):
    hands, strokes = build_running_signing(STORY)
    if is_left_handed:
        hands = hands[:, ::-1] * np.float32([-1, 1, 1])
    times_ms = np.arange(len(hands)) * 1000 / 30
    frame_times_ms = np.arange(0, times_ms[-1], 1000 / frame_rate)
    hands = resample_hands(resample_hands(hands, times_ms, frame_times_ms), frame_times_ms, times_ms)
    assert count_matches(propose_spans(hands), widen_spans(strokes)).f1 > 0.8


def test_stroke_convention_omits_the_transitions():
    hands, strokes = build_running_signing(STORY)
    spans = propose_spans(hands, Convention.STROKE)
    assert count_matches(spans, strokes).f1 > 0.75
    assert np.median([second.start_ms - first.end_ms for first, second in pairwise(spans)]) >= 100


def test_short_sentence_is_not_one_isolated_sign():
    assert len(propose_spans(build_running_signing(STORY[:6])[0])) >= 5


def test_long_hold_between_signs_gets_no_span_of_its_own():
    hands, strokes = build_running_signing(STORY)
    hold_index = 5 * SIGN_TIMESTEPS
    hands = np.concatenate([hands[:hold_index], hands[[hold_index - 1] * 80], hands[hold_index:]])
    hold_start_ms = strokes[4].end_ms
    assert not [span for span in propose_spans(hands) if 300 < span.start_ms - hold_start_ms < 1800]


def test_joined_dictionary_clips_get_one_span_each():
    phases = np.r_[[0] * 12, np.linspace(0, 1, 24), [1] * 12]
    hands = np.float32([build_pose(gloss, phase) for gloss in STORY for phase in phases])
    expected_spans = [convert_to_interval((0, len(phases)), index * len(phases)) for index in range(len(STORY))]
    assert propose_spans(hands) == expected_spans


def test_holding_hand_gets_no_span_after_its_two_handed_sign():
    hands, _ = build_running_signing(["FLATS-PART", "ELLS-DROP", "POINT-RISE", "VEE-SLIDE", "OPEN-WAVE"])
    hands[2 * SIGN_TIMESTEPS :, 0] = hands[2 * SIGN_TIMESTEPS - 1, 0] - np.float32([0, 0.001, 0])
    hands[..., 1] -= 0.3  # Any lower, and the holding hand would count as resting.
    spans = [(start, start + SIGN_TIMESTEPS) for start in range(0, len(hands), SIGN_TIMESTEPS)]
    sign_hands, dominant_hand = assign_hands(extract_active_points(hands), spans, Signing.RUNNING)
    assert sign_hands == [{"left", "right"}] * 2 + [{"right"}] * 3
    assert dominant_hand is Articulator.RIGHT


def test_two_handed_sign_takes_the_times_of_the_users_span_on_the_other_tier():
    spans = [TimeInterval(0, 400), TimeInterval(400, 800), TimeInterval(800, 1200)]
    aligned_spans = align_with_other_hand(spans, spans[1:], [TimeInterval(350, 850)])
    assert aligned_spans == [(0, 350), (350, 850), (850, 1200)]


@pytest.fixture(scope="module")
def left_hander_video(tmp_path_factory):
    """A left-hander makes a one-handed sign, rests, and makes a two-handed sign."""
    signer = replace(SIGNERS[0], left_handed=True)
    glosses = ["POINT-RISE", None, "ELLS-DROP"]
    path = tmp_path_factory.mktemp("hands") / "hands.mp4"
    return write_frames_video(path, lambda index, phase: draw_frame(signer, glosses[index], phase), len(glosses))


@pytest.mark.parametrize("tiers", [("LH-IDgloss", "RH-IDgloss"), ("Gloss DH", "Gloss NonDH"), ("Gloss", "Gloss NonDH")])
def test_each_hands_tier_gets_its_own_signs(left_hander_video, tiers, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    write_tiers("a.eaf", left_hander_video, {})
    result = run("segment", "a.eaf", "--tier", tiers[0], "--tier", tiers[1])
    left_spans, right_spans = (read_spans("a.eaf", tier) for tier in tiers)
    assert np.allclose([span[0] for span in left_spans], [0, 2 * SIGN_MS], atol=100)
    assert right_spans == left_spans[1:]
    assert "the left hand's" in result.stdout
    assert "Already up to date" in run("segment", "a.eaf", "--tier", tiers[0], "--tier", tiers[1]).stdout


def test_tier_with_no_partner_gets_the_signs_of_both_hands(left_hander_video, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tiers("a.eaf", left_hander_video, {})
    [tier] = elan_isl.segment("a.eaf", tiers=["Signs right"]).files[0].tiers
    assert len(tier.spans) == 2


@pytest.mark.parametrize(
    ("gap_ms", "option", "expected_convention"),
    [(40, "auto", "touching"), (200, "auto", "stroke"), (200, "touching", "touching"), (0, "stroke", "stroke")],
)
def test_convention_follows_the_users_spans_unless_it_is_given(
    left_hander_video, gap_ms, option, expected_convention, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    spans = [(start_ms + gap_ms, start_ms + 400, "A") for start_ms in range(0, 2400, 400)]
    write_tiers("marked.eaf", left_hander_video, {("Lexical Gloss", "P"): spans})
    write_tiers("unmarked.eaf", left_hander_video, {})
    report = elan_isl.segment(["marked.eaf", "unmarked.eaf"], signing=Signing.RUNNING, convention=option)
    assert [file.tiers[0].convention for file in report.files] == [expected_convention] * 2


def test_convention_option_overrides_the_segmenter_of_a_released_model(left_hander_video, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    write_tiers("a.eaf", left_hander_video, {})
    model = Path(__file__).parent / "fixtures/release_0_1_0/corpus.model"
    result = run("segment", "a.eaf", "--model", model, "--convention", "stroke", "--signing", "running")
    assert "They cover the strokes only" in result.stdout
    assert "the bundled one was used" in result.stdout


@pytest.mark.parametrize(
    ("tiers", "text", "expected_tiers"),
    [
        (["RH", "LH"], "A", ["RH", "LH"]),
        (["default"], "A", ["default"]),
        (["default"], "", ["Signs"]),
        (["Mouthing"], "a", ["Signs"]),
        (["Spanish"], "es una casa", ["Signs"]),
    ],
)
def test_new_tier_does_not_hide_the_glosses_of_a_finished_file(
    left_hander_video, tiers, text, expected_tiers, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    spans = [(0, SIGN_MS, text), (2 * SIGN_MS, 3 * SIGN_MS, text)]
    write_tiers("a.eaf", left_hander_video, {(tier, "P"): spans for tier in tiers})
    elan_isl.segment("a.eaf")
    assert [tier.get("TIER_ID") for tier in find_gloss_tiers(Document.read_file(Path("a.eaf")))] == expected_tiers
