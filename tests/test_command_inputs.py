"""Ordinary inputs of search, audit, segment and spell that must be used in full, or clearly refused."""

import csv
from pathlib import Path

import numpy as np
import pytest

import elan_isl
from elan_isl import Suspect
from elan_isl.synthetic import GLOSSES
from elan_isl.tasks.fingerspelling.alphabet import LETTERS
from elan_isl.tasks.fingerspelling.word_list import read_word_list
from elan_isl.tasks.similarity.audit import sort_suspects

WORDS = ["Łukasz", "Søren", "O\u02bcBrien", "Mary\u2013Kate", "#BUS", "Þóra", "Đorđe"]


def test_search_of_video_creates_no_eaf(corpus):
    [expected] = elan_isl.search("new.eaf", like="a.eaf", at_ms=1000, limit=1).hits
    Path("new.eaf").unlink()
    [hit] = elan_isl.search("new.mp4", like="a.eaf", at_ms=1000, limit=1).hits
    assert hit.span.path == Path("new.mp4")
    assert hit.span.start_ms < (expected.span.start_ms + expected.span.end_ms) / 2 < hit.span.end_ms
    assert not Path("new.eaf").exists()


def test_search_uses_every_gloss(corpus, run):
    expected_hits = [elan_isl.search(".", gloss=gloss, limit=1).hits[0] for gloss in GLOSSES[:2]]
    hits = elan_isl.search(".", gloss=GLOSSES[:2], limit=2).hits
    assert {hit.span for hit in hits} == {hit.span for hit in expected_hits}
    assert "the 12 with those glosses" in run("search", ".", "--gloss", GLOSSES[0], "--gloss", GLOSSES[1]).stdout


def test_audit_orders_ties_by_probability_of_other_gloss():
    suspects = [Suspect(None, fit, "B", other_fit, 1) for fit, other_fit in [(0, 0.2), (0.1, 0.9), (1e-5, 0.8)]]
    assert [suspect.likelier_fit for suspect in sort_suspects(suspects)] == [0.8, 0.2, 0.9]


def test_audit_table_has_gloss_pairs(corpus):
    Path("c.eaf").write_text(Path("c.eaf").read_text(encoding="utf-8").replace(GLOSSES[0], "ALIAS"), encoding="utf-8")
    elan_isl.audit(".", csv="audit.csv")
    rows = csv.DictReader(Path("audit.csv").read_text(encoding="utf-8-sig").splitlines())
    assert {"ALIAS", GLOSSES[0]} in [{row["gloss"], row["looks_like"]} for row in rows if row["list"] == "twins"]


def test_segment_refuses_two_tiers_of_one_signer(corpus):
    original_content = Path("new.eaf").read_bytes()
    [failure] = elan_isl.segment("new.eaf", tiers=["Signs A", "Signs B"]).failures
    assert "would get the same spans" in failure.message
    assert Path("new.eaf").read_bytes() == original_content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_word_list_has_names_in_any_unicode_encoding(tmp_path, encoding):
    (tmp_path / "words.txt").write_bytes("\r\n".join(["# Names", *WORDS]).encode(encoding))
    assert read_word_list(tmp_path / "words.txt").words == WORDS


@pytest.mark.parametrize(("letters", "expected"), [("soren", "Søren"), ("bus", "#BUS"), ("thora", "Þóra")])
def test_word_list_matches_base_letters(tmp_path, letters, expected):
    (tmp_path / "words.txt").write_text("\n".join([*WORDS, "siren", "hora"]), encoding="utf-8")
    log_probabilities = np.array([[0 if letter == other else -9 for other in LETTERS] for letter in letters], float)
    assert read_word_list(tmp_path / "words.txt").rank_words(log_probabilities)[0].gloss == expected


def test_spell_names_skipped_lines_of_word_list(corpus, run):
    Path("words.txt").write_text("dog\nR2D2\ncat\n")
    result = run("spell", "new.eaf", "--words", "words.txt", "--dry-run")
    assert result.exit_code == 0
    assert 'line 2: "R2D2"' in result.stderr
