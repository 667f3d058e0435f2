"""Which glosses become examples: placeholders, deleted annotations and multilingual vocabularies."""

import csv
import json
import zipfile
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import edit_eaf, find_cells, read_values, remove_cell
from lxml import etree
from review_tools import add_span, add_tier, replace_in_values

import elan_isl
from elan_isl.corpus.glosses import is_doubted_gloss
from elan_isl.tasks.gloss_recognition.model_file import load_model

PLACEHOLDERS = ["XXX", "xxxx", "[xx]", "-", "\u2014", "...", "INDECIPHERABLE", "(FALSE-START)", "DOG(FALSE-START)"]
PLACEHOLDERS += ["(unclear)", "$UNKLAR^", "WAVE\uff1f", "WAVE\u061f", "\u00bfWAVE", "WAVE\u055e", "\u03a9\u037e"]
GLOSSES = ["X", "x.x.", "FALSE", "START", "UNKNOWN", "PAUSE", "-LY", "*DOG", "50", "%", "QUESTION-MARK", "\U0001d800"]


def read_model_glosses(path):
    return [sign.gloss for sign in load_model(Path(path), False).examples.signs]


def read_candidates(report):
    suggestions = report.files[-1].tiers[0].suggestions
    return {candidate.gloss for suggestion in suggestions for candidate in suggestion.candidates}


def find_gloss_spans(root):
    return find_cells(root, root.find("TIER").get("TIER_ID"))


def link_vocabulary(path, language, tier_language):
    """Link the glosses at `path` to entries with an English and an Irish text, and show them in `language`."""
    texts = {"eng": SIGNS, "gle": [f"{gloss}-ga" for gloss in SIGNS]}
    with edit_eaf(path) as root:
        root.find("LINGUISTIC_TYPE").set("CONTROLLED_VOCABULARY_REF", "ISL")
        if tier_language:
            root.find("TIER").set("LANG_REF", tier_language)
        vocabulary = etree.SubElement(root, "CONTROLLED_VOCABULARY", CV_ID="ISL")
        for index in range(len(SIGNS)):
            entry = etree.SubElement(vocabulary, "CV_ENTRY_ML", CVE_ID=str(index))
            for name, glosses in texts.items():
                etree.SubElement(entry, "CVE_VALUE", LANG_REF=name).text = glosses[index]
        for span in find_gloss_spans(root):
            if span[0].text:
                index = SIGNS.index(span[0].text)
                span.set("CVE_REF", str(index))
                span[0].text = texts[language][index]


@pytest.mark.parametrize("text", [*PLACEHOLDERS, *GLOSSES])
def test_is_doubted_gloss_distinguishes_placeholders_from_glosses(text):
    assert is_doubted_gloss(text) == (text in PLACEHOLDERS)


def test_placeholders_of_signs_of_ireland_are_not_glosses_of_signs(shared):
    with (shared / "data/signs-of-ireland-glosses.csv").open(encoding="utf-8") as file:
        glosses = [row["gloss"] for row in csv.DictReader(file)]
    assert {gloss for gloss in glosses if "?" not in gloss and is_doubted_gloss(gloss)} == {"(*)", "(pause)", "..."}


def test_placeholders_in_files_are_not_learned(corpus):
    replace_in_values(Path("a.eaf"), SIGNS[0], "XXX")
    replace_in_values(Path("a.eaf"), SIGNS[1], "G:shrug")
    Path("elan-isl.toml").write_text('format = 1\nplaceholders = ["g:*"]\n', "utf-8")
    elan_isl.train("a.eaf", "a.model", quick=True)
    assert set(read_model_glosses("a.model")) == set(SIGNS[2:])


def test_placeholders_in_older_model_are_not_offered(corpus):
    elan_isl.train("a.eaf", "a.model", quick=True)
    with zipfile.ZipFile("a.model") as source, zipfile.ZipFile("old.model", "w") as destination:
        for name in source.namelist():
            content = source.read(name)
            destination.writestr(name, content.replace(json.dumps(SIGNS[0]).encode(), b'"XXX"'))
    Path("elan-isl.toml").write_text(f'format = 1\nplaceholders = ["{SIGNS[1]}"]\n', "utf-8")
    assert read_candidates(elan_isl.annotate("new.eaf", model="old.model")) == set(SIGNS[2:])


@pytest.mark.parametrize("removal", ["delete", "empty", "empty tier"])
def test_train_from_model_removes_examples_deleted_from_a_file(corpus, removal):
    replace_in_values(Path("a.eaf"), SIGNS[0], "NS:MARY")
    elan_isl.train(["a.eaf", "b.eaf"], "old.model", quick=True)
    with edit_eaf("a.eaf") as root:
        for span in find_gloss_spans(root):
            if span[0].text == "NS:MARY" and removal == "empty":
                span[0].text = ""
            elif span[0].text == "NS:MARY" or removal == "empty tier":
                remove_cell(span)
        if removal == "empty tier":
            add_tier(root, "Gloss 2")
            add_span(root, "Gloss 2", "x1", 0, 500)
    report = elan_isl.train("a.eaf", "new.model", start_from="old.model", quick=True)
    assert "NS:MARY" not in read_model_glosses("new.model")
    assert (report.example_count, report.deleted_count) == ((8, 8) if removal == "empty tier" else (14, 2))


@pytest.mark.parametrize("tier_language", ["", "gle"])
def test_entry_is_one_gloss_and_is_suggested_in_the_language_of_the_tier(corpus, tier_language):
    link_vocabulary("a.eaf", "eng", "")
    link_vocabulary("b.eaf", "gle", "")
    link_vocabulary("new.eaf", "", tier_language)
    expected_glosses = [f"{gloss}-ga" for gloss in SIGNS] if tier_language else SIGNS
    assert len(elan_isl.check(["a.eaf", "b.eaf"]).gloss_counts) == len(SIGNS)
    assert elan_isl.train(["b.eaf", "a.eaf"], "ab.model", quick=True).gloss_count == len(SIGNS)
    for files, model in ((["new.eaf"], "ab.model"), (["a.eaf", "b.eaf", "new.eaf"], None)):
        assert read_candidates(elan_isl.annotate(files, model=model)) == set(expected_glosses)
        assert read_values("new.eaf") == expected_glosses


@pytest.mark.parametrize("change", ["region", "conversion"])
def test_train_from_model_removes_deleted_examples_after_the_video_id_changes(corpus, change):
    options = {"quick": True, "segmenter_minutes": 0}
    with edit_eaf("a.eaf") as root:
        root.find(".//ANNOTATION_VALUE").text = "NS:MARY"
    example_count = elan_isl.train("a.eaf", "m", **options).example_count
    with edit_eaf("a.eaf") as root:
        root.find(".//ANNOTATION_VALUE").text = ""
    if change == "region":
        Path("elan-isl.toml").write_text("format = 1\n[[rule]]\nregion = [0, 0, 1, 1]")
    else:
        Path("a.mp4").write_bytes(Path("a.mp4").read_bytes() + b"\0\0\0\x08free")
    report = elan_isl.train("a.eaf", "m", start_from="m", **options)
    assert (report.example_count, report.deleted_count) == (example_count - 1, 1)
