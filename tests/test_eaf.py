"""Reading unusual EAF files: other encodings, invalid times, and XML over the size limits."""

import pytest
from eaf_tools import GLOSS, SUGGESTED, edit_eaf, write_minimal_eaf
from lxml import etree
from review_tools import read_annotations, read_cell_values, read_glosses, retime_span, set_values, write_suggestions

import elan_isl
from elan_isl import EafError, Skip
from elan_isl.eaf import document
from elan_isl.eaf.document import Document

TIER = "Glúais Seáin"


@pytest.mark.parametrize(
    "encode_text",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("UTF-8", "UTF-16").encode("utf-16"),
        lambda text: ("\ufeff" + text.replace("UTF-8", "UTF-16")).encode("utf-16-be"),
        lambda text: text.replace("UTF-8", "windows-1252").encode("cp1252"),
        lambda text: text.partition("\n")[2].replace("\n", "").encode(),
        lambda text: text.replace("Á", "A\u0301").replace("ú", "u\u0301").replace("á", "a\u0301").encode(),
        lambda text: text.encode("ascii", "xmlcharrefreplace"),
    ],
    ids=["bom", "crlf", "utf-16", "utf-16-be", "cp1252", "one-line", "decomposed", "references"],
)
def test_accept_and_clean_support_any_encoding_and_line_ending(tmp_path, run, encode_text):
    eaf = write_minimal_eaf(tmp_path / "Sgéal 1 é.eaf", {TIER: ["ÁR", "", "", ""]})
    write_suggestions(eaf, "SEÁN", tier=TIER)
    set_values(eaf, f"{TIER}-suggested", a2="ÁIT")
    eaf.write_bytes(encode_text(eaf.read_bytes().decode()))
    result = run("accept", eaf, "--tier", TIER, "--min-confidence", "0.5", "--reviewed-until", "3")
    assert "Filled 3 spans: 1 that you changed, 1 that you read, 1 unread" in result.stdout
    assert run("clean", eaf).exit_code == 0
    assert [(span.value, span.is_guess) for span in read_annotations(eaf, TIER)[1:]] == [
        ("ÁIT", False),
        ("SEÁN", False),
        ("SEÁN", True),
    ]


def test_read_file_rejects_bytes_invalid_in_declared_encoding(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["SEÁN"]})
    eaf.write_bytes(eaf.read_text("utf-8").encode("cp1252"))
    with pytest.raises(EafError, match="not well-formed"):
        read_annotations(eaf)


@pytest.mark.parametrize("counter", ["", "1", "9000"])
def test_write_suggestions_generates_unique_ids_and_preserves_elan_id_counter(tmp_path, counter):
    header = f'<PROPERTY NAME="lastUsedAnnotationId">{counter}</PROPERTY>' if counter else ""
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["", ""]}, header)
    eaf.write_text(eaf.read_text().replace('"a2"', '"isl_1"').replace('"ts9"', '"isl_2"'))
    write_suggestions(eaf, "A")
    ids = etree.parse(eaf).xpath("//@ANNOTATION_ID | //@TIME_SLOT_ID")
    assert len(ids) == 18
    assert len(set(ids)) == 18
    assert header.encode() in eaf.read_bytes()


def test_write_suggestions_preserves_times_of_adjacent_empty_and_reversed_spans(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""] * 4})
    retime_span(eaf, "a3", -1000)
    retime_span(eaf, "a4", -1500)
    write_suggestions(eaf, "A")
    assert read_cell_values(eaf) == dict.fromkeys(["a1", "a2", "a3", "a4"], "A")
    assert [span.times for span in read_annotations(eaf)] == [(0, 1000), (1000, 2000), (2000, 2000), (3000, 2500)]


def test_accept_fills_reference_tier_and_skips_span_with_retimed_ancestor(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {"Segments": ["", ""]})
    with edit_eaf(eaf) as root:
        tier = etree.Element("TIER", TIER_ID=GLOSS, PARENT_REF="Segments", LINGUISTIC_TYPE_REF="default-lt")
        root.find("TIER").addnext(tier)
        for number in (1, 2):
            wrapper = etree.SubElement(tier, "ANNOTATION")
            etree.SubElement(wrapper, "REF_ANNOTATION", ANNOTATION_ID=f"g{number}", ANNOTATION_REF=f"a{number}")
    write_suggestions(eaf, "A")
    retime_span(eaf, "a2", 40)
    elan_isl.accept(eaf, reviewed=True)
    assert [span.value for span in read_annotations(eaf)] == ["A", ""]
    assert read_glosses(eaf, "Segments") == ["", ""]


def test_accept_reviewed_until_skips_unaligned_span(tmp_path):
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["", ""]})
    eaf.write_text(eaf.read_text().replace(' TIME_VALUE="2000"', ""))
    write_suggestions(eaf, "A")
    elan_isl.accept(eaf, reviewed_until_ms=5000)
    assert read_glosses(eaf) == ["A", ""]
    assert read_annotations(eaf)[0].skip_reason is Skip.UNALIGNED


@pytest.mark.parametrize("command", ["accept", "clean"])
def test_accept_and_clean_do_not_modify_real_files_without_generated_tiers(shared, tmp_path, run, command):
    sources = (shared / "eaf/files").glob("*.eaf")
    originals = {tmp_path / path.name: path.read_bytes() for path in sources if path.stat().st_size < 10**5}
    for path, content in originals.items():
        path.write_bytes(content)
    result = run(command, *originals)
    assert result.stderr.count("Error: ") == 2
    assert result.stderr.count("not well-formed") == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == originals


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<a>" * 64 + b"</a>" * 64, "limit of 64 levels"),
        (b"<a>" * 100_000 + b"</a>" * 100_000, "limit of 64 levels"),
        (b"<" * 10_000_000, "limit of 10,000,000 XML tags"),
    ],
    ids=["deep", "deeper", "tags"],
)
def test_document_rejects_xml_over_depth_or_tag_limit(tmp_path, content, message):
    with pytest.raises(EafError, match=message):
        Document(tmp_path / "a.eaf", b"<ANNOTATION_DOCUMENT>" + content + b"</ANNOTATION_DOCUMENT>")


def test_read_file_rejects_oversized_file_without_reading_it(tmp_path, monkeypatch):
    with (tmp_path / "large.eaf").open("wb") as file:
        file.truncate(400_000_001)
    monkeypatch.setattr(type(tmp_path), "read_bytes", lambda _: pytest.fail("read_bytes was called"))
    with pytest.raises(EafError, match="limit of 400 MB"):
        Document.read_file(tmp_path / "large.eaf")


def test_save_rejects_result_over_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MAX_EAF_MB", 1)
    eaf = write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: [""]})
    with pytest.raises(EafError, match="the result is over the limit"):
        write_suggestions(eaf, "A" * 500_000)
    assert SUGGESTED not in eaf.read_text()
