"""A copy made with `output_dir` is read as its source is, and is left out where its source is read."""

import shutil
from pathlib import Path

import pytest
from eaf_tools import GLOSS, edit_eaf
from lookup_tools import format_link, read_eaf, touch_files, write_linked_eaf, write_settings
from lxml import etree

import elan_isl
from elan_isl.commands.file_batch import FileBatch, SavePlan
from elan_isl.corpus.paths import expand_paths
from elan_isl.eaf.document import Document
from elan_isl.eaf.revision import Revision
from elan_isl.errors import SettingsError
from elan_isl.options import ignore_progress

SOURCE = Path("corpus/Dublin/a.eaf")
SETTINGS = """\
tiers = ["Main"]
media_dirs = ["../disk"]
[[rule]]
file = "Dublin/a.eaf"
offset_ms = 350
side = "left"
hand = "right"
[spellings]
DOG = ["dog"]
"""


def save_copy(source, output_directory):
    plan = SavePlan(FileBatch(ignore_progress), [source], output_directory)
    return plan.save_revision(Revision(Document.read_file(source)))[0]


def summarize_file(path):
    [recording] = read_eaf(path)
    video = recording.video
    return recording.tier, video.path.resolve(), video.origin_ms, recording.side, recording.hand, recording.annotations


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch_files("disk/v.mp4")
    write_linked_eaf(SOURCE, {GLOSS: ["A"], "Main": ["dog"]}, format_link("v.mp4"))
    write_settings(SETTINGS, "corpus")
    return SOURCE


@pytest.mark.parametrize("output_directory", ["out", "corpus/out", "corpus"])
def test_copy_is_read_with_every_setting_of_its_source(source, output_directory):
    copy = save_copy(source, output_directory)
    assert summarize_file(copy) == summarize_file(source)
    assert summarize_file(save_copy(copy, "second")) == summarize_file(source)
    elan_isl.clean(copy)
    assert summarize_file(copy) == summarize_file(source)


def test_copy_with_only_the_released_property_finds_its_source(source):
    with edit_eaf(copy := save_copy(source, "corpus/Dublin/out")) as root:
        root.find("HEADER").remove(root.find("HEADER/PROPERTY[@NAME='elan-isl.source']"))
    assert summarize_file(copy) == summarize_file(source)


def test_copy_that_replaces_its_source_is_read(source):
    expected = summarize_file(source)
    save_copy(source, "out").replace(source)
    assert summarize_file("corpus") == expected


def test_copy_whose_settings_are_lost_is_refused_until_it_has_its_own(source):
    copy = save_copy(source, "out")
    shutil.rmtree("corpus")
    with pytest.raises(SettingsError, match="is a copy of a file that has settings"):
        read_eaf(copy)
    write_settings("[[rule]]\noffset_ms = 5", "out")
    assert read_eaf(copy, media_dirs=["disk"])[0].video.origin_ms == 5


def test_copy_is_left_out_where_its_source_is_read(source, caplog):
    copy = save_copy(source, "corpus/out")
    assert expand_paths("corpus/out") == [copy]
    assert expand_paths("corpus") == [source]
    assert f"{copy} was left out, because it is a copy of {source}" in caplog.text
    assert len(elan_isl.clean("corpus", dry_run=True).files) == 2


def test_copy_is_left_out_where_its_renamed_source_is_read(corpus):
    copy = save_copy(Path("a.eaf"), "out")
    Path("a.eaf").rename("a-final.eaf")
    assert copy not in expand_paths(".")
    with edit_eaf("a-final.eaf") as root:
        root.set("DATE", "1999-01-01T00:00:00Z")  # It is now another annotator's file for the same video.
    assert copy in expand_paths(".")


def test_copies_do_not_add_examples(corpus, run):
    expected_count = elan_isl.annotate("a.eaf", output_dir="out").example_count
    with edit_eaf("a.eaf") as root:
        root.find(".//ANNOTATION_VALUE").text = "CORRECTED"
    result = run("annotate", "a.eaf", "out", "--dry-run")
    assert f"{expected_count} examples" in result.stdout
    assert "was left out" in result.stderr


def test_copy_finds_the_vocabulary_beside_its_source_and_a_missing_one_is_reported(source, caplog):
    with edit_eaf(source) as root:
        root.find("LINGUISTIC_TYPE").set("CONTROLLED_VOCABULARY_REF", "ISL")
        etree.SubElement(root, "CONTROLLED_VOCABULARY", CV_ID="ISL", EXT_REF="ecv")
        etree.SubElement(root, "EXTERNAL_REF", EXT_REF_ID="ecv", VALUE="https://signbank.invalid/isl.ecv")
    copy = save_copy(source, "out")
    read_eaf(copy)
    assert 'vocabulary "ISL" was not found' in caplog.text
    source.with_name("isl.ecv").write_text(
        '<CV_RESOURCE><CONTROLLED_VOCABULARY CV_ID="ISL"><CV_ENTRY_ML CVE_ID="1">'
        '<CVE_VALUE LANG_REF="eng">DOG</CVE_VALUE></CV_ENTRY_ML></CONTROLLED_VOCABULARY></CV_RESOURCE>'
    )
    assert read_eaf(copy)[0].vocabulary.glosses == {"1": "DOG"}
