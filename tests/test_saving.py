"""Saving an EAF: verification, backups, copies, and round trips of real files."""

import os
import stat
from pathlib import Path

import pytest
from eaf_tools import GLOSS, build_outline, read_directory, strip_generated_elements, write_minimal_eaf
from lxml import etree

import elan_isl
from elan_isl import EafError, Skip
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import get_tier_name
from elan_isl.eaf.saving import save_copy, save_in_place
from elan_isl.tiers.suggestion_writer import SuggestionWriter

SPECIAL_CHARACTERS = 'SEÁN & <b> "x" ]]> 手'


def build_revision(path, value=SPECIAL_CHARACTERS, select_tiers=None):
    """Return a revision of `path` that suggests `value` on the tiers from `select_tiers`, or on the first tier."""
    document = Document.read_file(path)
    revision = SuggestionWriter(document, "elan-isl test")
    for tier in select_tiers(document) if select_tiers else document.tiers[:1]:
        ids = [cell.get("ANNOTATION_ID") for cell in tier.iter("ALIGNABLE_ANNOTATION", "REF_ANNOTATION")]
        revision.write_suggestions(get_tier_name(tier), dict.fromkeys(ids, (value, value)))
    return revision


@pytest.fixture
def eaf(tmp_path):
    return write_minimal_eaf(tmp_path / "a.eaf", {GLOSS: ["A", "B"]})


def find_schema_errors(shared, content):
    root = etree.fromstring(content)
    version = root.get("VERSION") if root.get("VERSION") in ("2.8", "3.0") else "2.7"
    schema = etree.XMLSchema(file=str(shared / f"elan/schemas/EAFv{version}.xsd"))
    schema.validate(root)
    return {error.message for error in schema.error_log}


def select_largest_tiers(document):
    names = [get_tier_name(tier) for tier in document.tiers]
    uniquely_named_tiers = [tier for tier in document.tiers if names.count(get_tier_name(tier)) == 1]
    return sorted(uniquely_named_tiers, key=len)[-3:]


def select_tiers_with_suggestions(document):
    names = [get_tier_name(tier) for tier in document.tiers]
    return [tier for tier in document.tiers if f"{get_tier_name(tier)}-suggested" in names]


def test_save_and_clean_round_trip_preserves_real_files(shared, tmp_path):
    rejected_names = []
    saved_count = 0
    for source in sorted((shared / "eaf/files").glob("*.e[at]f")):
        original = source.read_bytes()
        path = tmp_path / source.name
        path.write_bytes(original)
        try:
            backup = save_in_place(build_revision(path, select_tiers=select_largest_tiers))
        except EafError:
            rejected_names.append(source.name)
            assert path.read_bytes() == original
            continue
        if backup:
            saved_count += 1
            original_outline = build_outline(etree.fromstring(original))
            assert backup.read_bytes() == original
            assert strip_generated_elements(path.read_bytes(), original) == original_outline, source.name
            assert find_schema_errors(shared, path.read_bytes()) <= find_schema_errors(shared, original), source.name
            assert save_in_place(build_revision(path, select_tiers=select_tiers_with_suggestions)) is None
            assert not elan_isl.clean(path).failures
            assert build_outline(etree.parse(path).getroot()) == original_outline, source.name
    assert rejected_names == ["lingdata__hobgoblin13-pos.eaf", "readelan__example_empty.eaf", "synth__pal_frames.eaf"]
    # Removing NUL bytes makes the search work in UTF-16 files. Two of the rejected files have tiers.
    contents = [path.read_bytes().replace(b"\0", b"") for path in tmp_path.glob("*.e[at]f")]
    assert saved_count == sum(b"TIER_ID" in content for content in contents) - 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_save_in_place_supports_any_declared_encoding(eaf, encoding):
    declared = encoding.removesuffix("-sig")
    text = f'<?xml version="1.0" encoding="{declared}"?>\r\n<!-- comment -->' + eaf.read_text().replace(">A<", ">SEÁN<")
    eaf.write_bytes(text.encode(encoding))
    save_in_place(build_revision(eaf))
    document = Document.read_file(eaf)
    assert [span.value for span in document.get_annotations(document.tiers[0])] == ["SEÁN", "B"]
    assert [span.value for span in document.get_annotations(document.tiers[1])] == [SPECIAL_CHARACTERS] * 2
    assert b"<!-- comment -->" in eaf.read_bytes()


def test_write_suggestions_does_not_reuse_type_with_other_definition(eaf):
    eaf.write_text(eaf.read_text().replace("default-lt", "isl-suggested"))
    save_in_place(build_revision(eaf))
    root = etree.parse(eaf).getroot()
    assert [tier.get("LINGUISTIC_TYPE_REF") for tier in root.iter("TIER")] == [
        "isl-suggested",
        "isl-suggested-2",
        "isl-candidates",
        "isl-choice",
    ]


def test_save_in_place_creates_one_backup_per_save(eaf):
    versions = []
    for value in "XYZ":
        versions.append(eaf.read_bytes())
        save_in_place(build_revision(eaf, value))
    assert [path.read_bytes() for path in sorted(eaf.parent.glob("elan-isl-backups/*.bak"))] == versions
    assert list(eaf.parent.rglob("*.eaf")) == [eaf]


@pytest.mark.skipif(os.name == "nt", reason="POSIX modes and links")
def test_save_in_place_preserves_mode_and_symbolic_link(eaf):
    eaf.chmod(0o640)
    link = eaf.with_name("link.eaf")
    link.symlink_to(eaf)
    backup = save_in_place(build_revision(link))
    assert link.is_symlink()
    assert b"-suggested" in eaf.read_bytes()
    assert stat.S_IMODE(eaf.stat().st_mode) == 0o640
    assert stat.S_IMODE(backup.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("make_concurrent_change", "message"),
    [
        (lambda eaf: eaf.write_bytes(eaf.read_bytes().replace(b">A<", b">C<")), "changed by another program"),
        (lambda eaf: eaf.with_name("~a.eaf.lock").touch(), "open in ELAN"),
        (lambda eaf: eaf.chmod(0o444), "read-only"),
    ],
)
def test_save_in_place_rejects_changed_locked_or_read_only_file(eaf, make_concurrent_change, message):
    revision = build_revision(eaf)
    make_concurrent_change(eaf)
    original_files = read_directory(eaf.parent)
    with pytest.raises(EafError, match=message):
        save_in_place(revision)
    assert read_directory(eaf.parent) == original_files


def test_save_in_place_preserves_original_if_rename_fails(eaf, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("disk full")

    original = eaf.read_bytes()
    monkeypatch.setattr(Path, "replace", raise_disk_full)
    with pytest.raises(OSError, match="disk full"):
        save_in_place(build_revision(eaf))
    assert set(read_directory(eaf.parent).values()) == {original, b""}  # The empty file is the lock.


@pytest.mark.parametrize(
    "make_undeclared_change",
    [
        lambda revision: setattr(revision.root.find(".//ANNOTATION_VALUE"), "text", "A "),
        lambda revision: revision.set_gloss("a1", "OVER"),
        lambda revision: revision.root.find(".//TIME_SLOT").set("TIME_VALUE", "1"),
        lambda revision: revision.root.find(".//ALIGNABLE_ANNOTATION").set("CVE_REF", "e1"),
        lambda revision: revision.root.set("AUTHOR", "other"),
        lambda revision: revision.root.remove(revision.root.find("CONSTRAINT")),
        lambda revision: revision.root.remove(revision.root.findall("LINGUISTIC_TYPE")[-1]),
        lambda revision: revision.root.findall("TIER")[1].remove(revision.root.findall("TIER")[1][0]),
        lambda revision: revision.root.find("TIER").append(revision.root.find("TIER")[0]),
    ],
)
def test_save_in_place_rejects_undeclared_change(eaf, make_undeclared_change):
    save_in_place(build_revision(eaf, "X"))
    revision = build_revision(eaf)
    make_undeclared_change(revision)
    with pytest.raises(EafError, match="without other changes"):
        save_in_place(revision)
    assert eaf.read_bytes() == revision.document.content


def test_save_copy_replaces_only_unedited_copy_of_same_source(eaf, tmp_path):
    copy_path = tmp_path / "out" / "a.eaf"
    save_copy(build_revision(eaf, "X"), copy_path)
    save_copy(build_revision(eaf, "Y"), copy_path)
    assert b">Y<" in copy_path.read_bytes()

    (tmp_path / "other").mkdir()
    with pytest.raises(EafError, match="not a copy that elan-isl made of it"):
        save_copy(build_revision(write_minimal_eaf(tmp_path / "other/a.eaf", {GLOSS: ["A"]})), copy_path)
    with pytest.raises(EafError, match="not a copy that elan-isl made of it"):
        save_copy(build_revision(eaf), eaf)
    edited_content = copy_path.read_bytes().replace(b">Y<", b">EDITED<", 1)
    copy_path.write_bytes(edited_content)
    with pytest.raises(EafError, match="was edited after"):
        save_copy(build_revision(eaf, "Z"), copy_path)
    assert copy_path.read_bytes() == edited_content


def test_get_annotations_marks_duplicate_ids(eaf):
    eaf.write_text(eaf.read_text().replace('"a2"', '"a1"'))
    document = Document.read_file(eaf)
    assert [span.skip_reason for span in document.get_annotations(document.tiers[0])] == [Skip.DUPLICATE_ID] * 2
