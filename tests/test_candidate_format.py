"""Parsing the candidate lists that `Suggestion.candidates_text` formats."""

import pytest

from elan_isl.results import Candidate, Suggestion
from elan_isl.tiers.candidate_format import (
    has_multiple_candidates,
    is_candidate_list,
    parse_top_candidate,
    split_merged_lists,
)


def format_candidates(*candidates):
    return Suggestion("a1", 0, 1000, candidates=candidates).candidates_text


@pytest.mark.parametrize("gloss", ["HOUSE", "SEÁN", "GIVE UP", "A|B", "VERSION 0.5"])
@pytest.mark.parametrize(("probability", "expected_percent"), [(0.0, 0), (0.059, 5), (0.81, 81), (1.0, 99)])
def test_parsers_round_trip_candidates_text(gloss, probability, expected_percent):
    text = format_candidates(Candidate(gloss, probability), Candidate("OTHER", 0.0))
    assert parse_top_candidate(text) == (gloss, expected_percent)
    assert is_candidate_list(text)
    assert has_multiple_candidates(text)
    assert split_merged_lists(text) == [text]
    assert split_merged_lists(f"{text} {text}") == [text, text]


def test_has_multiple_candidates_rejects_single_candidate():
    text = format_candidates(Candidate("HOUSE", 0.81))
    assert is_candidate_list(text)
    assert not has_multiple_candidates(text)


@pytest.mark.parametrize("text", ["", "HOUSE", "HOUSE | HOME", "HOUSE 0.81 is wrong"])
def test_parsers_reject_other_text(text):
    assert parse_top_candidate(text) is None
    assert not is_candidate_list(text)
    assert not has_multiple_candidates(text)
