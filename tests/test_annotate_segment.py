"""Tests of `annotate` with `segment`, which goes from video with no spans to candidates."""

from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, read_directory, read_spans, read_values

import elan_isl
from elan_isl.options import Stage
from elan_isl.synthetic import write_eaf
from elan_isl.tasks.segmentation import adaptation, excerpts

SENTENCE = (0, 4000, "It was a long day")


def read_top_candidates(path, tier="Signs"):
    return [text.split()[0] for text in read_values(path, f"{tier}-candidates")]


def rewrite_new_eaf(spans, tier):
    Path("new.eaf").unlink()
    write_eaf(Path("new.eaf"), Path("new.mp4"), spans, tier=tier, participant="P")


def test_bare_video_gets_spans_and_candidates_and_glossed_file_gets_no_span(corpus, run):
    Path("new.eaf").unlink()
    original_spans = read_spans("a.eaf")
    result = run("annotate", "a.eaf", "new.mp4", "--segment")
    assert "4 spans, typically" in result.stdout
    assert read_top_candidates("new.eaf") == SIGNS
    assert read_spans("a.eaf") == original_spans
    files_before = read_directory(corpus)
    assert "none was segmented" in run("annotate", "a.eaf", "new.mp4", "--segment").stderr
    assert read_directory(corpus) == files_before


def test_file_with_only_translations_is_saved_once(corpus):
    rewrite_new_eaf([SENTENCE], "Translation")
    original_content = Path("new.eaf").read_bytes()
    report = elan_isl.annotate(["a.eaf", "new.eaf"], segment=True)
    assert read_top_candidates("new.eaf") == SIGNS
    assert read_values("new.eaf", "Translation") == [SENTENCE[2]]
    assert report.files[1].backup.read_bytes() == original_content


@pytest.mark.parametrize(("span_count", "tiers"), [(0, []), (2, [GLOSS])])
def test_existing_gloss_tier_takes_the_spans(corpus, span_count, tiers):
    model = elan_isl.train("a.eaf", "a.model", quick=True, segmenter_minutes=0).model
    rewrite_new_eaf(read_spans("new.eaf")[:span_count], GLOSS)
    elan_isl.annotate("new.eaf", model=model, tiers=tiers, segment=True)
    assert read_top_candidates("new.eaf", GLOSS) == SIGNS


def test_glossed_file_adapts_the_segmenter_and_the_summary_says_so(corpus, run, monkeypatch):
    monkeypatch.setattr(adaptation, "MIN_SPAN_COUNT", 6)
    monkeypatch.setattr(excerpts, "MAX_EXCERPT_MS", 3500)
    Path("new.eaf").unlink()
    assert "Tried the segmenter on 8 spans of yours" in run("annotate", "a.eaf", "new.mp4", "--segment").stdout


def test_dry_run_and_output_directory_leave_the_corpus_unchanged(corpus, tmp_path):
    Path("new.eaf").unlink()
    files_before = read_directory(corpus)
    report = elan_isl.annotate(["a.eaf", "new.mp4"], segment=True, dry_run=True)
    assert len(report.files[1].tiers[0].suggestions) == len(SIGNS)
    assert not elan_isl.annotate(["a.eaf", "new.mp4"], segment=True, output_dir=tmp_path / "out").failures
    assert read_directory(corpus) == files_before
    assert read_top_candidates(tmp_path / "out" / "new.eaf") == SIGNS
    assert (tmp_path / "out" / "new.eaf").stat().st_mode == (tmp_path / "out" / "a.eaf").stat().st_mode
    assert not elan_isl.annotate([tmp_path / "out"], dry_run=True).failures


def test_run_with_no_examples_fails_before_tracking(corpus, cold_cache):
    Path("new.eaf").unlink()
    stages = []
    with pytest.raises(elan_isl.ModelError, match="no gloss to learn from"):
        elan_isl.annotate("new.mp4", segment=True, progress=lambda stage, *_: stages.append(stage))
    assert Stage.TRACKING_FRAMES not in stages


def test_unrelated_eaf_beside_video_is_not_replaced(corpus):
    Path("new.eaf").write_bytes(Path("b.eaf").read_bytes())
    [failure] = elan_isl.annotate(["a.eaf", "new.mp4"], segment=True).failures
    assert "does not link this video" in failure.message
    assert Path("new.eaf").read_bytes() == Path("b.eaf").read_bytes()


def test_file_that_is_edited_during_the_run_is_not_replaced(corpus):
    def edit_file(stage, done, total):
        if stage == Stage.READING_CACHE:
            Path("new.eaf").write_bytes(edited_content)

    rewrite_new_eaf([SENTENCE], "Translation")
    edited_content = Path("new.eaf").read_bytes().replace(b"long day", b"short day")
    report = elan_isl.annotate(["a.eaf", "new.eaf"], segment=True, progress=edit_file)
    assert "changed by another program" in report.failures[0].message
    assert Path("new.eaf").read_bytes() == edited_content
