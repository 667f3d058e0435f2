"""Tests of which tiers are read as context, and of their words in `check`, `annotate`, `train` and the plugin."""

import json
import zipfile
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import CANDIDATES, edit_eaf, read_spans, read_values, write_minimal_eaf
from lxml import etree
from plugin_tools import run_recognizer

import elan_isl
from elan_isl.corpus.context_words import MAX_WORD_COUNT, ContextIndex
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Annotation, get_tier_name
from elan_isl.tasks.gloss_recognition.model_file import load_model
from elan_isl.tiers.context_tiers import find_context_tiers

GLOSSES = ["BOY", "SEE", "FROG", "BOY", "JUMP", "SEE"]
SPANISH_WORDS = ["niño", "ver", "rana", "niño", "saltar", "ver"]
SENTENCES = [(0, 3000, "The boy sees a frog."), (3000, 6000, "Then the boy jumps up to see it.")]


def add_tier(path, name, spans, **attributes):
    """Add the time-aligned tier `name`, with `spans` and the XML `attributes`, to the EAF at `path`."""
    with edit_eaf(path) as root:
        last_tier = root.findall("TIER")[-1]
        tier = etree.Element("TIER", {**last_tier.attrib, "TIER_ID": name, "PARTICIPANT": "", **attributes})
        if "PARENT_REF" not in attributes:
            tier.attrib.pop("PARENT_REF", None)
        last_tier.addnext(tier)
        time_order = root.find("TIME_ORDER")
        for *times_ms, value in spans:
            number = 1000 + len(time_order)
            wrapper = etree.SubElement(tier, "ANNOTATION")
            cell = etree.SubElement(wrapper, "ALIGNABLE_ANNOTATION", ANNOTATION_ID=f"a{number}")
            etree.SubElement(cell, "ANNOTATION_VALUE").text = value
            for index, time_ms in enumerate(times_ms, 1):
                slot_id = f"ts{number + index}"
                etree.SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot_id, TIME_VALUE=str(time_ms))
                cell.set(f"TIME_SLOT_REF{index}", slot_id)


def build_spans(values, start_ms=0):
    """Return consecutive spans of one second with `values`."""
    return [(start_ms + 1000 * index, start_ms + 1000 * (index + 1), value) for index, value in enumerate(values)]


def find_context_names(path, gloss_tier="Gloss", requested=None):
    """Return the names of the context tiers of `gloss_tier`, which are among `requested` if that is given."""
    document = Document.read_file(path)
    tiers = find_context_tiers(document, document.find_tier(gloss_tier), requested and requested.__contains__)
    return list(map(get_tier_name, tiers))


def get_candidates(**options):
    """Return the candidates of each span of new.eaf."""
    report = elan_isl.annotate(["a.eaf", "new.eaf"], dry_run=True, **options)
    return [suggestion.candidates for suggestion in report.files[-1].tiers[0].suggestions]


@pytest.fixture
def eaf(tmp_path):
    """An EAF whose only tier is "Gloss", with `GLOSSES`."""
    return write_minimal_eaf(tmp_path / "story.eaf", {"Gloss": GLOSSES})


@pytest.fixture
def translated_corpus(corpus):
    """The corpus, with the tiers "Translation" and "Summary" in a.eaf and new.eaf."""
    for name in ("a.eaf", "new.eaf"):
        spans = read_spans(name)
        add_tier(name, "Translation", [(0, spans[0][1], f"Siobhán said {SIGNS[1].lower()} to them yesterday")])
        add_tier(name, "Summary", [(0, spans[-1][1], f"a story about the {SIGNS[2].lower()}")])
    return corpus


@pytest.mark.parametrize(
    "name",
    [
        *("Translation", "FreeTransl", "Free translation", "English", "Deutsche_Übersetzung_A", "Uebersetzung"),
        *("Översättning S1", "Oversættelse", "Tłumaczenie", "Traducción", "Перевод", "Mouthing", "Mouth S1"),
    ],
)
def test_translation_or_mouthing_is_detected_by_name(eaf, name):
    add_tier(eaf, name, SENTENCES)
    assert find_context_names(eaf) == [name]


@pytest.mark.parametrize(
    "name",
    ["LitTransl", "Literal translation", "English gloss", "Transliteration", "Translation notes", "Mouth gesture"],
)
def test_other_tier_is_context_only_if_requested(eaf, name):
    add_tier(eaf, name, SENTENCES)
    assert find_context_names(eaf) == []
    assert find_context_names(eaf, requested=[name]) == [name]


def test_tier_without_words_is_not_context(eaf):
    add_tier(eaf, "Translation", [(0, 3000, ""), (3000, 6000, "...")])
    assert find_context_names(eaf) == []


@pytest.mark.parametrize("requested", [None, ["Translation", "Translation-cp", "Subtitles"]])
def test_context_belongs_to_same_participant(eaf, requested):
    add_tier(eaf, "Gloss RH", build_spans(GLOSSES), PARTICIPANT="Mary")
    add_tier(eaf, "Gloss LH", build_spans(["HOLD"]))
    add_tier(eaf, "Signs", build_spans(GLOSSES), PARTICIPANT="John")
    add_tier(eaf, "Translation", SENTENCES, PARTICIPANT="mary")
    add_tier(eaf, "Translation-cp", SENTENCES, PARTICIPANT="John")
    add_tier(eaf, "Subtitles", SENTENCES)
    assert find_context_names(eaf, "Gloss RH", requested) == ["Translation", "Subtitles"]
    assert find_context_names(eaf, "Gloss LH", requested) == ["Translation", "Subtitles"]
    assert find_context_names(eaf, "Signs", requested) == ["Translation-cp", "Subtitles"]


@pytest.mark.parametrize("signers", [("S1", "S2"), ("A", "B"), ("1", "2"), ("Signer1", "Signer2"), ("Mary", "John")])
def test_signer_in_tier_name_selects_context(eaf, signers):
    for signer, participant in zip(signers, ["Mary", "John"], strict=True):
        add_tier(eaf, f"Gloss {signer}", build_spans(GLOSSES), PARTICIPANT=participant)
        add_tier(eaf, f"Translation {signer}", SENTENCES)
    assert find_context_names(eaf, f"Gloss {signers[1]}") == [f"Translation {signers[1]}"]


def test_translation_inherits_participant_of_parent(eaf):
    add_tier(eaf, "Signs", build_spans(GLOSSES), PARTICIPANT="Mary")
    add_tier(eaf, "Utterance", SENTENCES, PARTICIPANT="John")
    add_tier(eaf, "Translation", SENTENCES, PARENT_REF="Utterance")
    assert find_context_names(eaf, "Signs") == []


def test_requested_tier_may_have_translator_as_participant(eaf):
    add_tier(eaf, "Signs", build_spans(GLOSSES), PARTICIPANT="Mary")
    add_tier(eaf, "Voice", SENTENCES, PARTICIPANT="Interpreter")
    assert find_context_names(eaf, "Signs", ["Voice"]) == ["Voice"]


@pytest.mark.parametrize(
    "spans",
    [
        pytest.param(build_spans(GLOSSES), id="copy"),
        pytest.param(build_spans(GLOSSES[:3]), id="partial copy"),
        pytest.param([(0, 3000, "Boy see frog."), (3000, 6000, "Boy jump see.")], id="joined"),
        pytest.param(build_spans(SPANISH_WORDS), id="renamed"),
        pytest.param(build_spans(SPANISH_WORDS, start_ms=20), id="renamed and shifted"),
    ],
)
def test_derived_tier_is_never_context(eaf, spans, caplog):
    add_tier(eaf, "Translation", spans)
    assert find_context_names(eaf) == []
    assert caplog.text == ""
    assert find_context_names(eaf, requested=["Translation"]) == []
    assert 'tier "Translation" is not used as context' in caplog.text


def test_joined_glosses_without_variant_suffixes_are_derived(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "story.eaf", {"Gloss": ["BOY1", "SEE-B", "FROG(2)"]})
    add_tier(eaf, "Translation", [(0, 3000, "boy see frog")])
    assert find_context_names(eaf) == []


@pytest.mark.parametrize("gloss_tier", ["GlossR", "GlossL"])
def test_tier_derived_from_both_hands_is_never_context(tmp_path, gloss_tier):
    eaf = write_minimal_eaf(tmp_path / "story.eaf", {"GlossR": GLOSSES[:3], "GlossL": ["JAR", "SEE", "TREE"]})
    add_tier(eaf, "Translation", [(0, 3000, "boy jar see frog tree")])
    assert find_context_names(eaf, gloss_tier, ["Translation", "GlossR", "GlossL"]) == []


def test_descendant_of_gloss_tier_is_detected_only_as_mouthing(eaf):
    add_tier(eaf, "Lemma", build_spans(GLOSSES), PARENT_REF="Gloss")
    add_tier(eaf, "Translation", build_spans(SPANISH_WORDS[:2]), PARENT_REF="Lemma")
    add_tier(eaf, "Mouthing", build_spans(SPANISH_WORDS[:2]), PARENT_REF="Gloss")
    assert find_context_names(eaf) == ["Mouthing"]


def test_mouthing_that_covers_empty_spans_is_not_derived(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "story.eaf", {"Gloss": [*GLOSSES[:3], "", "", ""], "Mouthing": GLOSSES})
    assert find_context_names(eaf) == ["Mouthing"]


def test_mouthing_that_matches_smaller_hand_tier_is_not_derived(tmp_path):
    tiers = {"GlossR": [*GLOSSES[:3], "", "", ""], "GlossL": GLOSSES[:3], "Mouthing": GLOSSES}
    assert find_context_names(write_minimal_eaf(tmp_path / "story.eaf", tiers), "GlossR") == ["Mouthing"]


def test_real_corpus_has_context_for_each_signer(shared):
    path = shared / "eaf/files/sslc__SSLC01_003_UD.eaf"
    assert find_context_names(path, "Glosa_NonDH S1") == ["Översättning S1", "Munrörelse S1"]
    assert find_context_names(path, "Glosa_DH S2") == ["Översättning S2"]


def test_find_words_returns_nearest_occurrences_within_range():
    index = ContextIndex(
        [Annotation("a1", "Él vio, él", start_ms=0, end_ms=3000), Annotation("a2", "far", start_ms=9000, end_ms=9900)]
    )
    assert index.find_words(Annotation("a3", "", start_ms=0, end_ms=1000)) == (("el", 0), ("vio", 1000))


def test_find_words_limits_word_count():
    index = ContextIndex([Annotation("a1", " ".join(map(str, range(100))), start_ms=0, end_ms=1000)])
    assert len(index.find_words(Annotation("a2", "", start_ms=0, end_ms=1000))) == MAX_WORD_COUNT


@pytest.mark.parametrize(
    ("setting", "requested", "expected"),
    [
        (None, None, ("Translation",)),
        (None, "Summary", ("Summary",)),
        (None, [], ()),
        (["Sum*"], None, ("Summary",)),
        ([], None, ()),
        (["Summary"], ["Translation"], ("Translation",)),
    ],
)
def test_parameter_overrides_setting_and_detection(translated_corpus, setting, requested, expected):
    if setting is not None:
        Path("elan-isl.toml").write_text(f"format = 1\ncontext_tiers = {json.dumps(setting)}\n")
    assert elan_isl.check("new.eaf", context_tiers=requested).files[0].tiers[0].context_tiers == expected


def test_check_prints_context_and_writes_it_to_template(translated_corpus, run):
    assert "Context from" not in run("check", "new.eaf", "--context-tier", "none").stdout
    assert 'Context from "Translation"' in run("check", "new.eaf", "--write-settings").stdout
    assert '# context_tiers = ["Translation"]' in Path("elan-isl.toml").read_text()


@pytest.mark.parametrize("command", [["check"], ["annotate"], ["evaluate"], ["train", "--quick", "-o", "m"]])
def test_unknown_context_tier_stops_command(translated_corpus, run, command):
    result = run(*command, "a.eaf", "--context-tier", "Translaton")
    assert result.exit_code == 1
    assert 'no file has a tier named "Translaton"' in result.stderr
    assert "--context-tier" in result.stderr


@pytest.mark.parametrize("value", ['["Translaton"]', "3"])
def test_invalid_context_setting_stops_run(translated_corpus, value):
    Path("elan-isl.toml").write_text(f"format = 1\ncontext_tiers = {value}\n")
    with pytest.raises(elan_isl.ElanIslError, match='"context_tiers"'):
        elan_isl.annotate("a.eaf")


def test_annotate_raises_probability_of_gloss_in_translation(translated_corpus):
    with_context = {item.gloss: item.probability for item in get_candidates()[0]}
    without_context = {item.gloss: item.probability for item in get_candidates(context_tiers=[])[0]}
    assert with_context[SIGNS[1]] > without_context[SIGNS[1]]


def test_plugin_reads_context_from_saved_eaf(translated_corpus, plugin):
    model_path = elan_isl.train("b.eaf", "b.model", quick=True).model.absolute()
    _, tiers = run_recognizer(plugin, translated_corpus / "new.mp4", read_spans("new.eaf"), model=model_path)
    plugin_values = [value for *_, value in tiers["ISL-candidates"]]
    elan_isl.annotate("new.eaf", model=model_path, context_tiers=[], output_dir="plain")
    elan_isl.annotate("new.eaf", model=model_path)
    assert plugin_values == read_values("new.eaf", CANDIDATES)
    assert plugin_values != read_values("plain/new.eaf", CANDIDATES)


def test_context_tier_none_removes_words_of_earlier_model(translated_corpus, run):
    run("train", "a.eaf", "-o", "a.model", "--quick")
    assert "siobhan" in dict(load_model(Path("a.model")).examples.signs[0].context)
    run("train", "b.eaf", "--from", "a.model", "-o", "ab.model", "--quick", "--context-tier", "none")
    with zipfile.ZipFile("ab.model") as archive:
        assert b"siobhan" not in archive.read("model.json")
