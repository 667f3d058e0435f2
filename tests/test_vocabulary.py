"""Controlled vocabularies: finding ECV files, linking glosses to entries, and following renamed entries."""

import socket
import sys
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import (
    CANDIDATES,
    GLOSS,
    SUGGESTED,
    build_outline,
    edit_eaf,
    find_cells,
    find_tier,
    read_values,
    write_minimal_eaf,
)
from lxml import etree
from review_tools import (
    add_plugin_tiers,
    find_annotation,
    merge_spans,
    read_annotations,
    read_cell_values,
    read_glosses,
    read_guess_ids,
    set_values,
    write_suggestions,
)

import elan_isl
from elan_isl import EafError
from elan_isl.eaf.document import Document

ENTRIES = {"1": "HOUSE", "2": "SEÁN", "3": "DOG"}
URL = "https://signbank.invalid/ecv/isl%20signs.ecv"


@pytest.fixture(autouse=True)
def home_directory(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path / "home"


def build_vocabulary_xml(entries):
    """Return a vocabulary of `entries`, in which each has an Irish text before its English one."""
    body = "".join(
        f'<CV_ENTRY_ML CVE_ID="{entry_id}"><CVE_VALUE LANG_REF="gle">{text.lower()}-ga</CVE_VALUE>'
        f'<CVE_VALUE LANG_REF="eng">{text}</CVE_VALUE></CV_ENTRY_ML>'
        for entry_id, text in entries.items()
    )
    return f'<CONTROLLED_VOCABULARY CV_ID="ISL">{body}</CONTROLLED_VOCABULARY>'


def write_ecv(path, entries=ENTRIES, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    # Signbank's ECV files have an EXTERNAL_REF inside the vocabulary, where the schema does not allow it.
    body = build_vocabulary_xml(entries).replace("</CONTROLLED", '<EXTERNAL_REF EXT_REF_ID="x" VALUE="y"/></CONTROLLED')
    path.write_text(f"<CV_RESOURCE>\r\n{body}</CV_RESOURCE>", encoding)
    return path


def write_eaf_with_vocabulary(directory, url=None, values=("HOUSE", "", "", ""), language="eng"):
    path = write_minimal_eaf(directory / "a.eaf", {GLOSS: values})
    with edit_eaf(path) as root:
        root.find("LINGUISTIC_TYPE").set("CONTROLLED_VOCABULARY_REF", "ISL")
        find_annotation(root, "a1").set("CVE_REF", "1")
        if language:
            find_tier(root, GLOSS).set("LANG_REF", language)
        for name in ("eng", "gle"):
            etree.SubElement(root, "LANGUAGE", LANG_ID=name)
        if url is None:
            root.append(etree.fromstring(build_vocabulary_xml(ENTRIES)))
        else:
            etree.SubElement(root, "CONTROLLED_VOCABULARY", CV_ID="ISL", EXT_REF="er1")
            etree.SubElement(root, "EXTERNAL_REF", EXT_REF_ID="er1", TYPE="ecv", VALUE=url)
    return path


def read_entry_ids(path, tier):
    return [cell.get("CVE_REF") for cell in find_cells(etree.parse(path).getroot(), tier)]


def read_vocabulary_glosses(path):
    document = Document.read_file(path)
    return document.get_vocabulary(document.tiers[0]).glosses


@pytest.mark.parametrize("is_external", [False, True])
def test_suggestions_and_accepted_glosses_link_to_vocabulary(tmp_path, shared, is_external):
    eaf = write_eaf_with_vocabulary(tmp_path, write_ecv(tmp_path / "lists/isl.ecv").as_uri() if is_external else None)
    original = build_outline(etree.parse(eaf).getroot())
    write_suggestions(eaf, {"a1": "HOUSE", "a2": "SEÁN", "a3": "DOG", "a4": ""})
    root = etree.parse(eaf).getroot()
    vocabularies_by_type = {
        linguistic_type.get("LINGUISTIC_TYPE_ID"): linguistic_type.get("CONTROLLED_VOCABULARY_REF")
        for linguistic_type in root.iter("LINGUISTIC_TYPE")
    }
    assert vocabularies_by_type == {
        "default-lt": "ISL",
        "isl-suggested": "ISL",
        "isl-candidates": None,
        "isl-choice": None,
    }
    assert find_tier(root, SUGGESTED).get("LANG_REF") == "eng"
    assert read_entry_ids(eaf, SUGGESTED) == ["1", "2", "3", None]
    assert read_entry_ids(eaf, CANDIDATES) == [None] * 4
    set_values(eaf, SUGGESTED, a3="HOUSE")
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf) == ["HOUSE", "SEÁN", "HOUSE", ""]
    assert read_entry_ids(eaf, GLOSS) == ["1", "2", "1", None]
    etree.XMLSchema(file=str(shared / "elan/schemas/EAFv3.0.xsd")).assertValid(etree.parse(eaf))
    elan_isl.accept(eaf, undo=True)
    set_values(eaf, SUGGESTED, a3="")
    elan_isl.clean(eaf)
    assert build_outline(etree.parse(eaf).getroot()) == original


@pytest.mark.parametrize("opened_in_elan", [False, True])
def test_renamed_entry_is_followed_and_is_not_a_user_edit(tmp_path, opened_in_elan):
    ecv = write_ecv(tmp_path / "isl.ecv")
    eaf = write_eaf_with_vocabulary(tmp_path, ecv.as_uri())
    write_suggestions(eaf, {"a2": ("HOUSE", 0.9), "a3": ("HOUSE", 0.6)})
    elan_isl.accept(eaf, min_confidence=0.9)
    write_ecv(ecv, ENTRIES | {"1": "HOUSE-A", "4": "HOUSE"})
    if opened_in_elan:
        eaf.write_bytes(eaf.read_bytes().replace(b">HOUSE<", b">HOUSE-A<"))
    assert [(span.value, span.entry_id) for span in read_annotations(eaf)[:2]] == [("HOUSE-A", "1")] * 2
    assert read_vocabulary_glosses(eaf)["1"] == "HOUSE-A"
    assert read_guess_ids(eaf) == ["a2"]
    assert elan_isl.accept(eaf).files[0].backup is None
    elan_isl.accept(eaf, min_confidence=0.5)
    assert read_glosses(eaf)[2] == "HOUSE-A"
    assert read_entry_ids(eaf, GLOSS)[2] == "1"
    elan_isl.accept(eaf, undo=True)
    assert read_glosses(eaf)[1:] == ["", "", ""]
    assert write_suggestions(eaf, "DOG") == set()


def test_undo_preserves_merged_span_with_outdated_entry_link(tmp_path):
    eaf = write_eaf_with_vocabulary(tmp_path, values=["HOUSE", "", "DOG"])
    write_suggestions(eaf, "SEÁN")
    elan_isl.accept(eaf, min_confidence=0.5)
    merge_spans(eaf, "a2", "a3")
    elan_isl.accept(eaf, undo=True)
    assert read_glosses(eaf) == ["HOUSE", "SEÁN DOG"]
    assert read_guess_ids(eaf) == ["a2"]


@pytest.mark.parametrize(
    ("url", "ecv_path", "encoding"),
    [
        ("file:{directory}/lists/my é.ecv", "lists/my é.ecv", "utf-8-sig"),
        ("file://localhost{directory}/lists/my%20list.ecv", "lists/my list.ecv", "utf-16"),
        ("file:/./lists/a.ecv", "lists/a.ecv", "utf-8"),
        ("lists\\a.ecv", "lists/a.ecv", "utf-8"),
        ("file:///D:/moved/a.ecv", "a.ecv", "utf-8"),
        ("file://server.invalid/share/a.ecv", "a.ecv", "utf-8"),
        (URL, "isl signs.ecv", "utf-8"),
        (URL, "{elan_directory}/CVCACHE/signbank.invalid/ecv/isl%20signs.ecv", "utf-8"),
    ],
)
def test_get_vocabulary_finds_local_ecv(tmp_path, home_directory, url, ecv_path, encoding):
    elan_directory = home_directory / ("Library/Preferences/ELAN" if sys.platform == "darwin" else ".elan_data")
    write_ecv(tmp_path / ecv_path.format(elan_directory=elan_directory), encoding=encoding)
    assert (
        read_vocabulary_glosses(
            write_eaf_with_vocabulary(tmp_path, url.format(directory="/" + tmp_path.as_posix().lstrip("/")))
        )
        == ENTRIES
    )


def test_get_vocabulary_uses_existing_links_and_does_not_fetch_url(tmp_path, monkeypatch):
    for name in ("socket", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("the network was used"))
    eaf = write_eaf_with_vocabulary(tmp_path, URL)
    write_suggestions(eaf, {"a2": "HOUSE", "a3": "DOG"})
    assert read_vocabulary_glosses(eaf) == {"1": "HOUSE"}
    assert read_entry_ids(eaf, SUGGESTED) == ["1", None]
    # This simulates ELAN, which fetches the ECV and updates the text of a renamed entry.
    eaf.write_bytes(eaf.read_bytes().replace(b">HOUSE<", b">HOUSE-A<"))
    assert elan_isl.accept(eaf).files[0].backup is None
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf) == ["HOUSE-A", "HOUSE-A", "DOG", ""]
    assert read_entry_ids(eaf, GLOSS) == ["1", "1", None, None]


@pytest.mark.parametrize(
    ("language", "first_gloss", "expected"),
    [("gle", "HOUSE", "dog-ga"), ("", "HOUSE", "DOG"), ("", "house-ga", "dog-ga")],
)
def test_get_vocabulary_uses_tier_language_or_infers_it_from_glosses(tmp_path, language, first_gloss, expected):
    assert (
        read_vocabulary_glosses(write_eaf_with_vocabulary(tmp_path, values=[first_gloss], language=language))["3"]
        == expected
    )


def test_write_suggestions_does_not_link_text_shared_by_two_entries(tmp_path):
    eaf = write_eaf_with_vocabulary(tmp_path, write_ecv(tmp_path / "isl.ecv", ENTRIES | {"4": "DOG"}).as_uri())
    write_suggestions(eaf, {"a2": "DOG"})
    assert read_cell_values(eaf) == {"a2": "DOG"}
    assert read_entry_ids(eaf, SUGGESTED) == [None]


def test_eaf_2_7_shares_vocabulary_without_entry_links(tmp_path, shared):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""]})
    with edit_eaf(eaf) as root:
        root.attrib.update({"VERSION": "2.7", "FORMAT": "2.7"})
        root.find("LINGUISTIC_TYPE").set("CONTROLLED_VOCABULARY_REF", "ISL")
        etree.SubElement(etree.SubElement(root, "CONTROLLED_VOCABULARY", CV_ID="ISL"), "CV_ENTRY").text = "DOG"
    write_suggestions(eaf, "DOG")
    elan_isl.accept(eaf, reviewed=True)
    assert read_glosses(eaf) == ["DOG"]
    assert eaf.read_bytes().count(b'VOCABULARY_REF="ISL"') == 2
    etree.XMLSchema(file=str(shared / "elan/schemas/EAFv2.7.xsd")).assertValid(etree.parse(eaf))


def test_write_suggestions_links_to_vocabulary_attached_later(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["DOG"]})
    write_suggestions(eaf, "DOG")
    with edit_eaf(eaf) as root:
        root.find("LINGUISTIC_TYPE").set("CONTROLLED_VOCABULARY_REF", "ISL")
        root.append(etree.fromstring(build_vocabulary_xml(ENTRIES)))
    write_suggestions(eaf, "DOG")
    assert read_entry_ids(eaf, SUGGESTED) == ["3"]


def test_accept_links_plugin_glosses_and_lists_those_missing_from_vocabulary(tmp_path, run):
    eaf = write_eaf_with_vocabulary(tmp_path, values=["HOUSE", "", "", "", "#ANN"])
    add_plugin_tiers(eaf, [("HOUSE", 0.9), ("DOG", 0.9), ("CAT", 0.9), ("#ANN", 0.9)])
    result = run("accept", eaf, "--reviewed")
    assert read_glosses(eaf)[1:4] == ["DOG", "", "#ANN"]
    assert read_entry_ids(eaf, GLOSS)[1:4] == ["3", None, None]
    assert "vocabulary lacks" in result.stdout
    assert '"CAT"' in result.stdout


@pytest.mark.parametrize(
    ("write_invalid_content", "message"),
    [
        (lambda file: file.write(b"<CV_RESOURCE>"), "not well-formed"),
        (lambda file: file.write(b"<html/>"), "not an ECV"),
        (lambda file: file.truncate(101_000_000), "limit of 100 MB"),
    ],
)
def test_get_annotations_error_names_invalid_ecv(tmp_path, write_invalid_content, message):
    with (tmp_path / "isl.ecv").open("wb") as file:
        write_invalid_content(file)
    with pytest.raises(EafError, match=rf'its vocabulary ".*isl\.ecv" .*{message}'):
        read_annotations(write_eaf_with_vocabulary(tmp_path, "isl.ecv"))


def test_get_annotations_reads_entry_links_in_real_files(shared):
    for name in ("rsl__10307.eaf", "speach__test2.eaf", "tla__example.eaf"):
        document = Document.read_file(shared / "eaf/files" / name)
        linked_spans = document.root.iterfind(".//*[@CVE_REF]")
        expected = {span.get("ANNOTATION_ID"): (span[0].text, span.get("CVE_REF")) for span in linked_spans}
        spans = [span for tier in document.tiers for span in document.get_annotations(tier)]
        actual = {span.id: (span.value, span.entry_id) for span in spans}
        assert expected
        assert expected.items() <= actual.items()


def test_annotate_offers_gloss_missing_from_vocabulary_only_as_candidate(corpus):
    glosses = read_glosses("a.eaf")[:4]
    with edit_eaf("new.eaf") as root:
        for linguistic_type in root.iter("LINGUISTIC_TYPE"):
            linguistic_type.set("CONTROLLED_VOCABULARY_REF", "ISL")
        find_tier(root, GLOSS).set("LANG_REF", "eng")
        root.append(etree.fromstring(build_vocabulary_xml(dict(enumerate(glosses[1:])))))
    report = elan_isl.annotate(map(Path, ["a.eaf", "b.eaf", "c.eaf", "new.eaf"]))
    assert [suggestion.gloss for suggestion in report.files[-1].tiers[0].suggestions] == [None, *glosses[1:]]
    assert read_glosses("new.eaf", SUGGESTED) == ["", *glosses[1:]]
    assert read_entry_ids("new.eaf", SUGGESTED) == [None, "0", "1", "2"]
    assert read_glosses("new.eaf", CANDIDATES)[0].startswith(glosses[0])


@pytest.mark.parametrize(
    ("current_entries", "expected"),
    [
        (["NEW-NAME", *SIGNS[1:]], ["NEW-NAME", *SIGNS[1:]]),
        (SIGNS[::-1], SIGNS),  # This is another vocabulary, whose entry ids coincide.
    ],
)
def test_annotate_with_model_follows_entry_renamed_after_training(corpus, current_entries, expected):
    def attach_vocabulary(name, entries):
        with edit_eaf(name) as root:
            root.find("LINGUISTIC_TYPE").set("CONTROLLED_VOCABULARY_REF", "ISL")
            find_tier(root, GLOSS).set("LANG_REF", "eng")
            root.append(etree.fromstring(build_vocabulary_xml(dict(enumerate(entries)))))

    for name in ("a.eaf", "b.eaf", "c.eaf"):
        attach_vocabulary(name, SIGNS)
    elan_isl.train(["a.eaf", "b.eaf", "c.eaf"], "m.model", quick=True)
    attach_vocabulary("new.eaf", current_entries)
    elan_isl.annotate("new.eaf", model="m.model")
    assert read_values("new.eaf") == expected
