"""Tests of searching video that has no spans, of translations as evidence, and of the tier of hits."""

import csv
import shutil
from pathlib import Path

import av
import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, read_directory, read_spans, read_values
from lxml import html
from plugin_tools import run_recognizer
from review_tools import read_annotations, set_values

import elan_isl
from elan_isl.eaf.document import Document
from elan_isl.spans import TimeInterval, compute_iou
from elan_isl.synthetic import write_eaf
from elan_isl.tasks.similarity import window_index
from elan_isl.tiers.span_proposals import SpanWriter

HITS_TIER = "ISL-similar"


@pytest.fixture
def true_spans(corpus):
    """Return the times of the signs in new.mp4, whose EAF is deleted."""
    spans = [TimeInterval(*span[:2]) for span in read_spans("new.eaf")]
    Path("new.eaf").unlink()
    return spans


@pytest.fixture
def model(corpus):
    """Return the path of a model with the examples of a.eaf."""
    return elan_isl.train("a.eaf", "a.model", quick=True, segmenter_minutes=0).model


def test_video_beside_eafs_is_searched_and_listed(true_spans, run):
    arguments = ["--gloss", SIGNS[2], "--limit", 1, "--csv", "hits.csv", "--page", "hits.html"]
    assert "of video" in run("search", ".", *arguments).stdout
    [row] = csv.DictReader(Path("hits.csv").read_text("utf-8-sig").splitlines())
    assert row["file"] == "new.mp4"
    assert compute_iou(TimeInterval(int(row["start_ms"]), int(row["end_ms"])), true_spans[2]) > 0.5
    assert len(html.parse("hits.html").xpath("//section[2]//img")) == 1
    assert not elan_isl.search(".", gloss=SIGNS[2], spans_only=True).stretch_ms


def test_stretch_is_searched_in_timeline_time_and_only_outside_spans(true_spans, model):
    first, *others = (span.shift_by(-100) for span in true_spans)
    write_eaf(Path("new.eaf"), Path("new.mp4"), [(*first, "OTHER")], time_origin_ms=100, participant="P")
    hits = elan_isl.search("new.eaf", gloss=SIGNS[3], model=model).hits
    assert compute_iou(hits[0].span, others[2]) > 0.5
    assert min(hit.span.start_ms for hit in hits if not hit.span.annotation_id) >= first.end_ms
    assert [
        hit.span.gloss for hit in elan_isl.search("new.eaf", gloss=SIGNS[3], model=model, spans_only=True).hits
    ] == ["OTHER"]


def test_badly_cut_sign_is_found_and_well_cut_one_is_reported_as_its_span(true_spans, model):
    write_eaf(Path("new.eaf"), Path("new.mp4"), [], participant="P")
    writer = SpanWriter(Document.read_file(Path("new.eaf")), [GLOSS])
    writer.propose_spans(writer.tiers[0], [TimeInterval(true_spans[0].start_ms, true_spans[2].end_ms), true_spans[3]])
    Path("new.eaf").write_bytes(writer.verify_changes())
    assert compute_iou(elan_isl.search("new.eaf", gloss=SIGNS[1], model=model).hits[0].span, true_spans[1]) > 0.5
    assert elan_isl.search("new.eaf", gloss=SIGNS[3], model=model).hits[0].span.annotation_id


def test_listed_interval_can_be_searched_for(true_spans, model, run):
    location = run("search", "new.mp4", "--gloss", SIGNS[1], "--model", model, "--limit", 1).stdout.split()[-1]
    assert SIGNS[1] in run("search", "a.eaf", "--like", location, "--limit", 1).stdout
    start_ms, end_ms = true_spans[1]
    hits = elan_isl.search("new.mp4", like="new.mp4", at_ms=start_ms, end_ms=end_ms).hits
    assert {compute_iou(hit.span, TimeInterval(start_ms - 100, end_ms + 100)) for hit in hits} == {0}


def test_sentence_with_word_of_gloss_ranks_higher(true_spans, model):
    def find_best_file(**options):
        return elan_isl.search(["new.eaf", "copy.eaf"], gloss=SIGNS[0], model=model, **options).hits[0].span.path.name

    Path("copy.mp4").write_bytes(Path("new.mp4").read_bytes() + b"\0\0\0\x08free")
    for name, sentence in {"new": "She sat down there", "copy": f"She said {SIGNS[0].lower()} twice"}.items():
        write_eaf(Path(f"{name}.eaf"), Path(f"{name}.mp4"), [(0, 2000, sentence)], tier="Translation", participant="P")
    assert find_best_file() == "copy.eaf"
    assert find_best_file(context_tiers=()) == "new.eaf"


def test_index_is_reused_after_an_edit_and_renewed_for_another_video(true_spans, model, monkeypatch):
    def find_best_hit():
        return elan_isl.search("new.eaf", gloss=SIGNS[0], model=model).hits[0]

    write_eaf(Path("new.eaf"), Path("new.mp4"), [(0, 900, "A long sentence")], tier="Translation", participant="P")
    expected_hit = find_best_hit()
    Path("new.eaf").write_bytes(Path("new.eaf").read_bytes().replace(b"long sentence", b"short sentence"))
    with monkeypatch.context() as patch:
        patch.delattr(av, "open")
        patch.delattr(window_index, "assemble_sample")
        assert find_best_hit() == expected_hit
    shutil.copyfile("a.mp4", "new.mp4")
    assert find_best_hit().likeness != expected_hit.likeness


def test_sign_across_block_boundary_is_found(true_spans, model, monkeypatch):
    monkeypatch.setattr(window_index, "BLOCK_MS", sum(true_spans[1]) // 2)
    report = elan_isl.search("new.mp4", gloss=SIGNS[1], model=model)
    assert compute_iou(report.hits[0].span, true_spans[1]) > 0.5


def test_unreadable_video_fails_alone(true_spans, model):
    Path("broken.mp4").write_bytes(b"not a video")
    report = elan_isl.search(["broken.mp4", "new.mp4"], gloss=SIGNS[0], model=model)
    assert [failure.path.name for failure in report.failures] == ["broken.mp4"]
    assert report.hits


def test_ambiguous_gloss_tier_is_still_an_error(true_spans, model):
    write_eaf(Path("new.eaf"), Path("new.mp4"), [(*true_spans[0], "A")], tier="One", participant="P")
    writer = SpanWriter(Document.read_file(Path("new.eaf")), ["Two"])
    writer.propose_spans(writer.tiers[0], true_spans)
    Path("new.eaf").write_bytes(writer.verify_changes())
    assert "cannot tell which tier" in elan_isl.search(["a.eaf", "new.eaf"], gloss=SIGNS[0]).failures[0].message


def test_write_tier_creates_eaf_and_never_changes_an_earlier_tier(corpus, true_spans, model, run):
    arguments = ["search", "new.mp4", "--model", model, "--limit", 2, "--write-tier", "--gloss"]
    assert f'new.eaf: the hits are on "{HITS_TIER}"' in run(*arguments, SIGNS[0]).stdout
    first_hit = read_annotations(Path("new.eaf"), HITS_TIER)[0]
    assert first_hit.value.startswith("1: 0.")
    assert compute_iou(first_hit, true_spans[0]) > 0.5
    files_before = read_directory(corpus)
    run(*arguments, SIGNS[0])
    assert read_directory(corpus) == files_before
    set_values("new.eaf", HITS_TIER, **{first_hit.id: "yes"})
    assert f'"{HITS_TIER}-1"' in run(*arguments, SIGNS[0]).stdout
    assert read_values("new.eaf", HITS_TIER)[0] == "yes"


def test_tier_of_hits_is_never_searched_and_is_cleaned(corpus):
    original_content = Path("b.eaf").read_bytes()
    report = elan_isl.search("b.eaf", like="a.eaf", at_ms=1000, limit=3, write_tier=True)
    assert report.files[0].backup.read_bytes() == original_content
    assert elan_isl.search("b.eaf", like="a.eaf", at_ms=1000, limit=3).hits == report.hits
    assert elan_isl.clean("b.eaf").files[0].removed_tiers == (HITS_TIER,)
    assert b"isl-similar" not in Path("b.eaf").read_bytes().lower()


def test_write_tier_refuses_unrelated_eaf_beside_video(true_spans, model):
    shutil.copyfile("b.eaf", "new.eaf")
    report = elan_isl.search("new.mp4", gloss=SIGNS[0], model=model, write_tier=True)
    assert "links another video" in report.failures[0].message
    assert Path("new.eaf").read_bytes() == Path("b.eaf").read_bytes()


def test_plugin_searches_bare_video_for_gloss_with_translation(corpus, plugin):
    spans = [TimeInterval(*span[:2]) for span in read_spans("a.eaf")]
    model = elan_isl.train("b.eaf", "b.model", quick=True, segmenter_minutes=0).model
    for sign_index in (0, 4):
        Path("a.eaf").unlink()
        sentence = (*spans[sign_index], f"She said {SIGNS[0].lower()}")
        write_eaf(Path("a.eaf"), Path("a.mp4"), [sentence], tier="Translation", participant="P")
        options = {"gloss": SIGNS[0], "model": corpus / model, "limit": "1"}
        _, tiers = run_recognizer(plugin, corpus / "a.mp4", "", recognizer="search", **options)
        assert compute_iou(TimeInterval(*tiers[HITS_TIER][0][:2]), spans[sign_index]) > 0.5
