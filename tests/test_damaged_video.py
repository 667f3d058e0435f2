"""Every command skips the stretches where a video is damaged or cut short, and says so."""

from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
from eaf_tools import read_spans
from video_tools import truncate_to_half, zero_middle

import elan_isl
from elan_isl import Skip
from elan_isl.synthetic import write_eaf

zero_middle_fifth = partial(zero_middle, fraction=1 / 5)


def write_damaged_recording(name, codec, damage):
    """Convert the corpus's `new.mp4` to `name`, apply `damage` to it, and link it from `damaged.eaf`."""
    with av.open("new.mp4") as source, av.open(name, "w") as container:
        template = source.streams.video[0]
        stream = container.add_stream(codec, rate=template.average_rate, options={"g": "5", "qmax": "12"})
        stream.codec_context.width = template.codec_context.width
        stream.codec_context.height = template.codec_context.height
        for frame in source.decode(video=0):
            frame.pict_type = 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    damage(Path(name))
    write_eaf(Path("damaged.eaf"), Path(name), [(*span[:2], "") for span in read_spans("new.eaf")], participant="P")


@pytest.mark.parametrize(("name", "codec"), [("v.mpg", "mpeg1video"), ("v.avi", "mpeg4"), ("v.mp4", "mpeg4")])
def test_check_lists_spans_in_zeroed_stretch(corpus, name, codec):
    write_damaged_recording(name, codec, zero_middle_fifth)
    [tier] = elan_isl.check("damaged.eaf").files[0].tiers
    assert [span.skipped for span in tier.spans] == [None, Skip.DAMAGED_VIDEO, Skip.DAMAGED_VIDEO, None]


def test_annotate_skips_spans_in_zeroed_stretch(corpus, run):
    write_damaged_recording("v.mpg", "mpeg1video", zero_middle_fifth)
    result = run("annotate", "damaged.eaf", "a.eaf", "--jobs", 1)
    assert "Skipped 2: each lies where the video is damaged or cut short" in result.stdout


def test_segment_reports_truncation_and_proposes_earlier_spans(corpus, run):
    write_damaged_recording("v.mkv", "mpeg4", truncate_to_half)
    [tier] = elan_isl.segment("damaged.eaf", dry_run=True, jobs=1).files[0].tiers
    [(damage_start_ms, damage_end_ms)] = tier.damaged
    assert damage_end_ms >= read_spans("new.eaf")[-1][1]
    assert 0 < max(end_ms for _, end_ms in tier.spans) <= damage_start_ms
    assert "where the video is damaged or cut short" in run("segment", "damaged.eaf", "--jobs", 1).stdout


def test_keypoints_reports_zeroed_stretch_and_exports_the_rest(corpus, run):
    write_damaged_recording("v.avi", "mpeg4", zero_middle_fifth)
    [export] = elan_isl.export_keypoints("damaged.eaf", "out", jobs=1).exports
    [(damage_start_ms, damage_end_ms)] = export.damaged
    with np.load(export.keypoints) as arrays:
        assert set(np.searchsorted([damage_start_ms, damage_end_ms], arrays["time_ms"], side="right")) == {0, 2}
    assert "where the video is damaged or cut short" in run("keypoints", "damaged.eaf", "-o", "cli", "--jobs", 1).stdout


def test_search_reports_zeroed_stretch_and_has_no_hit_there(corpus):
    write_damaged_recording("v.avi", "mpeg4", zero_middle_fifth)
    [tier] = elan_isl.segment("damaged.eaf", dry_run=True, jobs=1).files[0].tiers
    [(damage_start_ms, damage_end_ms)] = tier.damaged
    report = elan_isl.search("v.avi", like="a.eaf", at_ms=1000, jobs=1)
    assert report.unreadable_ms == damage_end_ms - damage_start_ms
    assert {hit.span.end_ms <= damage_start_ms or hit.span.start_ms >= damage_end_ms for hit in report.hits} == {True}
