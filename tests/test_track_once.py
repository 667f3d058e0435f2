"""Tests that the spans of a segmented file are sampled from the segmenter's tracking, whatever the cache holds."""

from pathlib import Path

import av
import numpy as np
import pytest
from conftest import SIGNS
from eaf_tools import read_spans

import elan_isl
from elan_isl.compute.resources import open_resources
from elan_isl.errors import Skip
from elan_isl.options import Articulator
from elan_isl.spans import Clip
from elan_isl.tracking.chunk_samples import extract_samples
from elan_isl.tracking.span_clips import get_video_id


def compute_samples(start_ms, end_ms, hand=None):
    """Return the samples of an interval of new.mp4: the one that is tracked directly, and the one from chunks."""
    with open_resources() as resources:
        video_id = get_video_id(Path("new.mp4"), resources.cache)
        clips = [Clip(video_id, start_ms, end_ms, hand=hand, from_chunks=flag) for flag in (False, True)]
        samples = dict(extract_samples(clips, {video_id: Path("new.mp4")}, resources))
    return [samples[clip] for clip in clips]


def test_commands_open_no_video_after_segment(corpus, monkeypatch):
    model = elan_isl.train("a.eaf", "a.model", quick=True, segmenter_minutes=0).model
    Path("new.eaf").unlink()
    elan_isl.segment("new.mp4", tiers=["Gloss"])
    monkeypatch.delattr(av, "open")
    suggestions = elan_isl.annotate("new.eaf", model=model).files[0].tiers[0].suggestions
    assert [suggestion.candidates[0].gloss for suggestion in suggestions] == SIGNS
    assert elan_isl.cluster("new.eaf").span_count == len(SIGNS)
    assert elan_isl.search("new.eaf", gloss=SIGNS[0], model=model).hits


def test_result_does_not_depend_on_cached_chunks(corpus, tmp_path, monkeypatch):
    def list_suggestions():
        return elan_isl.annotate("new.eaf", model=model, dry_run=True).files[0].tiers[0].suggestions

    model = elan_isl.train("a.eaf", "a.model", quick=True, segmenter_minutes=0).model
    Path("new.eaf").unlink()
    elan_isl.segment("new.mp4")
    expected_suggestions = list_suggestions()
    monkeypatch.setenv("ELAN_ISL_CACHE", str(tmp_path / "empty"))
    assert list_suggestions() == expected_suggestions


def test_sample_from_chunks_resembles_tracked_sample(corpus):
    tracked, assembled = compute_samples(*read_spans("new.eaf")[0][:2])
    assert np.nanmedian(abs(tracked["points"] - assembled["points"])) < 0.05
    assert abs(tracked["nose"] - assembled["nose"]).max() < 0.1
    assert np.corrcoef(tracked["pictures"].ravel(), assembled["pictures"].ravel())[0, 1] > 0.9


def test_sample_from_chunks_keeps_only_requested_hand(corpus):
    start_ms, end_ms, _ = read_spans("new.eaf")[3]
    _, both_hands = compute_samples(start_ms, end_ms)
    _, right_hand = compute_samples(start_ms, end_ms, Articulator.RIGHT)
    assert both_hands["pictures"][:, :, 0].any()
    assert not right_hand["pictures"][:, :, 0].any()
    assert np.isnan(right_hand["points"][:, :, 0]).all()


@pytest.mark.parametrize(
    ("start_ms", "end_ms", "expected"),
    [(-500, 500, Skip.OUTSIDE_VIDEO), (60_000, 61_000, Skip.OUTSIDE_VIDEO), (0, 80, Skip.NO_HANDS)],
)
def test_sample_from_chunks_has_same_skip_reason(corpus, start_ms, end_ms, expected):
    assert compute_samples(start_ms, end_ms) == [expected, expected]
