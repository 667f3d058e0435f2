"""Tiers for the two hands: detecting them, suggesting for the second hand, and accepting a sign reviewed once."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from eaf_tools import edit_eaf
from plugin_tools import run_recognizer
from review_tools import (
    add_span,
    add_tier,
    drop_header_properties,
    read_annotations,
    read_glosses,
    retime_span,
    set_values,
)

import elan_isl
from elan_isl.eaf.creating import create_eaf, serialize_eaf
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import get_tier_name
from elan_isl.errors import EafError, Skip
from elan_isl.options import HANDS_BY_SIDE, Articulator
from elan_isl.results import Outcome
from elan_isl.synthetic import SIGNERS, write_eaf, write_video
from elan_isl.tasks.gloss_recognition import hand_suggestions
from elan_isl.tasks.gloss_recognition.handedness import estimate_two_handed_probability
from elan_isl.tiers.gloss_tiers import find_gloss_tiers
from elan_isl.tracking.hand_activity import HandActivity, measure_hand_activity
from elan_isl.tracking.sample_format import SAMPLE_DTYPE, TIMESTEP_COUNT

RIGHT = "RH-IDgloss"
LEFT = "LH-IDgloss"
ONE_HANDED = ["OPEN-WAVE", "FIST-KNOCK", "POINT-RISE"]
TWO_HANDED = "THREES-TILT"
DOMINANT = RIGHT
NON_DOMINANT = LEFT


def write_tiers(path, spans_by_tier):
    eaf = create_eaf(path, path.with_suffix(".mp4"))
    for name, spans in spans_by_tier.items():
        eaf.add_tier(name)
        for span in spans:
            eaf.add_annotation(name, *span)
    path.write_bytes(serialize_eaf(eaf))


def detect_tiers(tmp_path, names, empty_names=()):
    write_tiers(tmp_path / "a.eaf", {name: [(0, 500, "DOG")] for name in names} | dict.fromkeys(empty_names, ()))
    return list(map(get_tier_name, find_gloss_tiers(Document.read_file(tmp_path / "a.eaf"))))


def write_hand_tiers(name, glosses=None, tiers=(DOMINANT, NON_DOMINANT)):
    """Rewrite the EAF `name` with its first four spans on both `tiers`, and `glosses` on the first."""
    path = Path(f"{name}.eaf")
    times = [span.times for span in read_annotations(path)][:4]
    dominant_spans = [(*interval, gloss) for interval, gloss in zip(times, glosses or [""] * 4, strict=True)]
    write_tiers(path, {tiers[0]: dominant_spans, tiers[1]: [(start + 4, end + 4, "") for start, end in times]})
    return path


def suggest_by_tier(path):
    report = elan_isl.annotate(".", precision=0.5)
    [file] = (file for file in report.files if file.path.name == path.name)
    return {tier.name: [suggestion.gloss for suggestion in tier.suggestions] for tier in file.tiers}


def edit_suggestion(path, tier, index, text, kind="suggested"):
    set_values(path, f"{tier}-{kind}", **{read_annotations(path, tier)[index].id: text})


@pytest.fixture
def annotated_path(corpus):
    path = write_hand_tiers("new")
    suggest_by_tier(path)
    return path


@pytest.mark.parametrize(
    "names",
    [
        ["Glosse rechts", "Glosse links"],
        ["Glossa mà activa", "Glossa mà passiva"],
        ["Glose main droite", "Glose main gauche"],
        ["Glosa mano dominante", "Glosa mano no dominante"],
        ["ASL right hand", "ASL left hand"],
        ["Sign Text"],
    ],
)
def test_detects_gloss_tiers_by_name(tmp_path, names):
    assert detect_tiers(tmp_path, [*names, "Notes"]) == names


def test_prefers_pair_of_hands_to_other_gloss_names(tmp_path):
    assert detect_tiers(tmp_path, ["LF-GlossedCLU", RIGHT, LEFT, "RH-GramCls", "LH-GramCls"]) == [RIGHT, LEFT]


def test_prefers_hand_whose_other_tier_is_empty(tmp_path):
    assert detect_tiers(tmp_path, ["LF-GlossedCLU", RIGHT], [LEFT]) == [RIGHT]


def test_does_not_take_hand_features_for_glosses(tmp_path):
    with pytest.raises(EafError, match="cannot tell"):
        detect_tiers(tmp_path, ["RH location", "LH location", "Words"])


def test_does_not_omit_tier_of_both_hands(tmp_path):
    with pytest.raises(EafError, match='"right", "left", "both"'):
        detect_tiers(tmp_path, ["right", "left", "both"])


def test_ambiguity_error_lists_only_plausible_tiers(tmp_path):
    with pytest.raises(EafError, match='"Gloss old", "Gloss new"') as error:
        detect_tiers(tmp_path, ["Gloss old", "Gloss new", "Eyebrows"])
    assert "Eyebrows" not in str(error.value)


@pytest.mark.parametrize("tiers", [(DOMINANT, NON_DOMINANT), ("Gloss DH", "Gloss NonDH")])
def test_second_hand_is_suggested_only_for_two_handed_sign(corpus, tiers):
    assert suggest_by_tier(write_hand_tiers("new", tiers=tiers)) == {
        tiers[0]: [*ONE_HANDED, TWO_HANDED],
        tiers[1]: [None, None, None, TWO_HANDED],
    }


def test_summary_does_not_call_an_idle_hand_unsure(corpus, run):
    write_hand_tiers("new")
    assert "4 spans: 1 suggested, 3 beside a one-handed sign\n" in run("annotate", ".", "--precision", 0.5).stdout


def test_left_hander_gets_suggestions_on_left_tier(corpus):
    video_path = corpus / "left.mp4"
    times_ms = write_video(video_path, replace(SIGNERS[-1], left_handed=True), [*ONE_HANDED, TWO_HANDED])
    write_eaf(corpus / "left.eaf", video_path, [(*times, "") for times in times_ms], participant="")
    assert suggest_by_tier(write_hand_tiers("left")) == {
        LEFT: [*ONE_HANDED, TWO_HANDED],
        RIGHT: [None, None, None, TWO_HANDED],
    }


def test_plugin_suggests_only_two_handed_sign_for_second_hand(corpus, plugin):
    path = write_hand_tiers("new", [*ONE_HANDED, TWO_HANDED])
    model = elan_isl.train(["a.eaf"], corpus / "m.model", quick=True).model
    spans = [(*span.times, "") for span in read_annotations(path, NON_DOMINANT)]
    _, tiers = run_recognizer(plugin, corpus / "new.mp4", spans, model=model)
    assert tiers["ISL-suggested"] == [(*spans[3][:2], TWO_HANDED)]


def test_plugin_reads_whole_sign_if_both_tiers_match(corpus, plugin):
    spans = [(*span.times, "") for span in read_annotations(Path("new.eaf"))][:1]
    write_tiers(Path("new.eaf"), {NON_DOMINANT: spans, DOMINANT: spans})
    model = elan_isl.train(["a.eaf"], corpus / "m.model", quick=True).model
    _, tiers = run_recognizer(plugin, corpus / "new.mp4", spans, model=model)
    assert len(tiers["ISL-candidates"]) == 1


def test_empty_span_beside_gloss_gets_that_gloss_only_if_its_hand_signs(corpus):
    path = write_hand_tiers("new", [*ONE_HANDED, "UNSEEN"])
    assert suggest_by_tier(path)[NON_DOMINANT] == [None, None, None, "UNSEEN"]


def test_hand_that_is_raised_in_a_one_handed_sign_is_ranked_alone(corpus, monkeypatch):
    monkeypatch.setattr(hand_suggestions, "MIN_TWO_HANDED_PROBABILITY", 1)
    write_hand_tiers("new")
    dominant, non_dominant = elan_isl.annotate(".", only_empty=True, dry_run=True).files[-1].tiers
    assert non_dominant.suggestions[3].candidates not in ((), dominant.suggestions[3].candidates)


@pytest.mark.parametrize(("contact_timesteps", "expected"), [(slice(0, 2), False), (slice(4, 8), True)])
def test_contact_counts_only_in_the_middle_of_a_span(contact_timesteps, expected):
    heights = np.full((TIMESTEP_COUNT, 2), (0.7, -0.3))
    heights[contact_timesteps, 1] = 0.7
    sample = np.zeros(1, SAMPLE_DTYPE)
    sample["points"][0, ..., 1] = heights[..., None] + np.linspace(0, 0.1, 21)
    assert (estimate_two_handed_probability(measure_hand_activity(sample)) > 0.5) is expected


def test_examples_of_a_one_handed_gloss_outweigh_two_raised_hands():
    activity = HandActivity(frozenset(HANDS_BY_SIDE), frozenset(), None, joint_score=0.8)
    assert estimate_two_handed_probability(activity, [0] * 5) < 0.5 < estimate_two_handed_probability(activity)


@pytest.mark.parametrize("name", ["a", "new"])
def test_dominant_hand_is_inferred_for_simultaneous_signs(corpus, name):
    path = Path(f"{name}.eaf")
    spans = [(*span.times, f"SIGN-{index}") for index, span in enumerate(read_annotations(path)[:4])]
    write_tiers(path, {"Gloss DH": spans, "Gloss NonDH": [(*spans[0][:2], "BUOY")]})
    [file] = elan_isl.annotate(path, dry_run=True).files
    assert [tier.suggestions[0].skipped for tier in file.tiers] == [None, Skip.NO_HANDS]


def write_simultaneous_signs():
    path = Path("new.eaf")
    spans = [(*span.times, f"SIGN-{index}") for index, span in enumerate(read_annotations(path))]
    write_tiers(path, {"Gloss DH": spans, "Gloss NonDH": [(*spans[0][:2], "BUOY")]})
    return path


def test_check_infers_the_dominant_hand(corpus):
    [file] = elan_isl.check(write_simultaneous_signs()).files
    assert [tier.inferred_hand for tier in file.tiers] == [Articulator.RIGHT, Articulator.LEFT]
    assert [tier.skipped[Skip.WHICH_HAND] for tier in file.tiers] == [0, 0]


def test_spell_infers_the_dominant_hand(corpus):
    [file] = elan_isl.spell(write_simultaneous_signs(), dry_run=True).files
    assert [tier.suggestions[0].skipped for tier in file.tiers] == [None, Skip.NO_HANDS]


def test_one_handed_examples_in_a_model_keep_the_second_hand_empty(corpus):
    model = elan_isl.train(["a.eaf", "b.eaf", "c.eaf"], corpus / "m.model", quick=True).model
    path = write_hand_tiers("new", [*ONE_HANDED, ONE_HANDED[0]])
    [file] = elan_isl.annotate(path, model=model, dry_run=True).files
    assert file.tiers[1].suggestions[3].gloss != ONE_HANDED[0]


def test_tier_with_more_spans_leads_where_the_video_does_not_show_the_dominant_hand(corpus):
    path = Path("new.eaf")
    spans = [(*span.times, "") for span in read_annotations(path)]
    write_tiers(path, {LEFT: [(start, start + 50, "") for start, _, _ in spans[:3]] + spans[3:], RIGHT: spans[3:]})
    report = elan_isl.annotate(".", precision=0.5, dry_run=True)
    twin_ids = {tier.name: tier.suggestions[-1].twin_id for tier in report.files[-1].tiers}
    assert twin_ids == {LEFT: "", RIGHT: read_annotations(path, LEFT)[3].id}


@pytest.mark.parametrize("tier", [RIGHT, LEFT])
def test_correction_reaches_twin(annotated_path, tier):
    edit_suggestion(annotated_path, tier, 3, "FIXED")
    elan_isl.accept(annotated_path)
    assert [read_glosses(annotated_path, name) for name in (RIGHT, LEFT)] == [["", "", "", "FIXED"]] * 2


def test_gloss_typed_in_span_replaces_suggestion_of_twin(annotated_path):
    set_values(annotated_path, DOMINANT, **{read_annotations(annotated_path, DOMINANT)[3].id: "TYPED"})
    elan_isl.accept(annotated_path, reviewed=True)
    assert read_glosses(annotated_path, NON_DOMINANT) == ["", "", "", "TYPED"]


def test_correction_of_one_handed_sign_stays_on_its_tier(annotated_path):
    edit_suggestion(annotated_path, DOMINANT, 0, "FIXED")
    elan_isl.accept(annotated_path, reviewed=True)
    assert read_glosses(annotated_path, NON_DOMINANT) == ["", "", "", TWO_HANDED]


@pytest.mark.parametrize(
    ("cleared_tier", "other_tier", "expected"), [(DOMINANT, NON_DOMINANT, ""), (NON_DOMINANT, DOMINANT, TWO_HANDED)]
)
def test_only_dominant_hand_clears_twin(annotated_path, cleared_tier, other_tier, expected):
    edit_suggestion(annotated_path, cleared_tier, 3, "")
    elan_isl.accept(annotated_path, reviewed=True)
    assert read_glosses(annotated_path, other_tier)[3] == expected


def test_different_corrections_are_kept_and_reported(annotated_path):
    edit_suggestion(annotated_path, RIGHT, 3, "ONE")
    edit_suggestion(annotated_path, LEFT, 3, "OTHER")
    [file] = elan_isl.accept(annotated_path).files
    reported_texts = {tier.name: [item.text for item in tier.having(Outcome.HANDS_DIFFER)] for tier in file.tiers}
    assert reported_texts == {RIGHT: ["ONE"], LEFT: ["OTHER"]}
    assert [read_glosses(annotated_path, name)[3] for name in (RIGHT, LEFT)] == ["ONE", "OTHER"]


def test_undo_empties_twin(annotated_path):
    edit_suggestion(annotated_path, DOMINANT, 3, "FIXED")
    elan_isl.accept(annotated_path)
    elan_isl.accept(annotated_path, undo=True)
    assert read_glosses(annotated_path, NON_DOMINANT) == [""] * 4


def declare_hands(directory):
    rules = '[[rule]]\ntier = "H1"\nhand = "right"\n[[rule]]\ntier = "H2"\nhand = "left"\n'
    (directory / "elan-isl.toml").write_text(f"format = 1\n{rules}")


def test_correction_reaches_twin_that_only_the_settings_declare(corpus):
    path = write_hand_tiers("new", tiers=("H1", "H2"))
    declare_hands(corpus)
    elan_isl.annotate(".", tiers=["H1", "H2", "Lexical Gloss"], precision=0.5)
    edit_suggestion(path, "H1", 3, "FIXED")
    elan_isl.accept(path)
    assert read_glosses(path, "H2") == ["", "", "", "FIXED"]


@pytest.mark.parametrize("tiers", [(RIGHT, LEFT), ("H1", "H2")])
def test_correction_reaches_twin_on_plugin_tiers(tmp_path, tiers):
    path = tmp_path / "a.eaf"
    write_tiers(path, {tiers[0]: [(0, 500, ""), (1000, 1500, "")], tiers[1]: [(4, 504, ""), (1004, 1504, "")]})
    if "H1" in tiers:
        declare_hands(tmp_path)
    cells_by_tier = {
        "ISL-suggested": [(0, 500, "FIXED"), (1000, 1500, "ONE-HANDED")],
        "ISL-candidates": [(0, 500, "DOG 0.90"), (1000, 1500, "CAT 0.90")],
        "ISL-suggested-1": [(4, 504, "DOG"), (1004, 1504, "BUOY")],
        "ISL-candidates-1": [(4, 504, "DOG 0.80"), (1004, 1504, "BUOY 0.90")],
    }
    with edit_eaf(path) as root:
        for name, cells in cells_by_tier.items():
            add_tier(root, name)
            for index, cell in enumerate(cells):
                add_span(root, name, f"{name}.{index}", *cell)
    elan_isl.accept(path)
    assert read_glosses(path, tiers[1]) == ["FIXED", ""]


@pytest.mark.parametrize(("choice", "expected"), [("1", TWO_HANDED), ("OWL", "OWL"), ("0", ""), ("9", "")])
def test_choice_reaches_twin_after_a_rerun_with_other_examples(annotated_path, choice, expected):
    edit_suggestion(annotated_path, DOMINANT, 3, choice, "choice")
    Path("c.eaf").unlink()
    suggest_by_tier(annotated_path)
    elan_isl.accept(annotated_path, min_confidence=0)
    assert read_glosses(annotated_path, NON_DOMINANT) == ["", "", "", expected]


def test_stale_correction_keeps_twin_from_being_accepted_as_read(annotated_path):
    edit_suggestion(annotated_path, DOMINANT, 3, "FIXED")
    retime_span(annotated_path, read_annotations(annotated_path, DOMINANT)[3].id, -20)
    elan_isl.accept(annotated_path, reviewed=True)
    assert read_glosses(annotated_path, NON_DOMINANT)[3] == ""


def test_rejecting_a_guess_withdraws_it_on_both_hands(annotated_path):
    elan_isl.accept(annotated_path, min_confidence=0)
    edit_suggestion(annotated_path, DOMINANT, 3, "")
    elan_isl.accept(annotated_path, reviewed=True)
    assert read_glosses(annotated_path, NON_DOMINANT)[3] == ""


def test_doubted_gloss_from_before_the_run_is_not_copied_to_twin(corpus):
    path = write_hand_tiers("new", [*ONE_HANDED, "XXX"])
    suggest_by_tier(path)
    elan_isl.accept(path)
    assert read_glosses(path, NON_DOMINANT) == [""] * 4


def test_correction_is_not_copied_without_a_recorded_twin(annotated_path):
    edit_suggestion(annotated_path, DOMINANT, 3, "FIXED")
    drop_header_properties(annotated_path)
    elan_isl.accept(annotated_path)
    assert read_glosses(annotated_path, NON_DOMINANT) == [""] * 4
