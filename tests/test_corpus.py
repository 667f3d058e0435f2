"""Selecting the tiers, span times and video of an EAF."""

import pytest
from eaf_tools import GLOSS, add_cell, edit_eaf, write_minimal_eaf
from lxml import etree

from elan_isl import Skip
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.corpus.paths import expand_paths
from elan_isl.corpus.recordings import read_recordings
from elan_isl.eaf.elements import Annotation
from elan_isl.eaf.media import LinkedVideo

LINK = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/gone/v.mp4" MIME_TYPE="video/mp4"/>'


@pytest.fixture
def eaf(tmp_path):
    (tmp_path / "eaf").mkdir()
    (tmp_path / "eaf/v.mp4").touch()
    return tmp_path / "eaf/a.eaf"


def read_recording(eaf, tiers=(), video=None):
    recordings, failures = read_recordings([eaf], tiers, video)
    assert not failures
    return recordings[0]


def read_failure(eaf, tiers=(), video=None):
    _, [failure] = read_recordings([eaf], tiers, video)
    return str(failure)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Translation", "Lexical", GLOSS], GLOSS),
        (["Lexical", "Mouthing"], "Lexical"),
        (["GlossR S1", "Notes"], "GlossR S1"),
        (["Gloss", "Gloss-suggested", "ISL-candidates-1"], "Gloss"),
        (["Signs", "Translation"], "Signs"),
        (["RH"], "RH"),
    ],
)
def test_read_recordings_detects_gloss_tier(eaf, names, expected):
    assert read_recording(write_minimal_eaf(eaf, {name: ["A"] for name in names}, LINK)).tier == expected


@pytest.mark.parametrize(
    "tiers",
    [
        {GLOSS: [], "Eyebrows": ["raised"]},
        {"RH": [], "Eyebrows": ["raised"]},
        {"Gloss": ["A"], "Gloss English": ["A"]},
        {"GlossR S1": ["A"], "GlossR S2": ["A"]},
        {"RH shape": ["A"], "LH shape": ["A"]},
        {"English": ["The boy looked for his frog."]},
    ],
)
def test_read_recordings_lists_tiers_when_gloss_tier_is_ambiguous(eaf, tiers):
    message = read_failure(write_minimal_eaf(eaf, tiers, LINK))
    assert "a.eaf" in message
    assert "`tiers`" in message
    for name in tiers:
        assert f'"{name}"' in message


def test_tier_name_matching_normalizes_whitespace_and_unicode_but_not_case(eaf):
    write_minimal_eaf(eaf, {"Gluai\u0301s ": ["A"], "Point of view": ["A"], "X-suggested": ["A"]}, LINK)
    assert read_recording(eaf, ["Gluaís"]).tier == "Gluai\u0301s "
    assert 'has no tier "Point of View"' in read_failure(eaf, ["Point of View"])
    assert "holds suggestions" in read_failure(eaf, ["X-suggested"])


def test_read_recordings_requires_each_tier_name_in_at_least_one_file(eaf):
    paths = [write_minimal_eaf(eaf.with_stem(name), {name: ["A"]}, LINK) for name in ("RH", "LH")]
    assert [recording.tier for recording in read_recordings(paths, ["RH", "LH"])[0]] == ["RH", "LH"]
    assert len(read_recordings(paths, ["RH", "LH", "Rh"])[1]) == 2


def test_read_recordings_resolves_times_by_slot_id_and_aligned_ancestor(eaf):
    with edit_eaf(write_minimal_eaf(eaf, {"Root": ["A", "B", "C", "D"]}, LINK)) as root:
        slots = root.findall("TIME_ORDER/TIME_SLOT")
        slots[1].set("TIME_VALUE", "1033.33")
        slots[2].set("TIME_VALUE", "900")
        del slots[4].attrib["TIME_VALUE"]
        root.find("TIME_ORDER")[:] = slots[::-1]
        middle = etree.SubElement(root, "TIER", TIER_ID="Middle")
        leaf = etree.SubElement(root, "TIER", TIER_ID="Leaf")
        for annotation_id, parent in (("m1", "a1"), ("m2", "a3"), ("m3", "a3"), ("loop", "loop")):
            add_cell(middle, annotation_id, parent, "")
        add_cell(leaf, "leaf", "m1", "X")
    skip_reasons = {span.value: span.skip_reason for span in read_recording(eaf, ["Root"]).annotations}
    assert skip_reasons == {"A": None, "B": Skip.REVERSED, "C": None, "D": Skip.UNALIGNED}
    assert read_recording(eaf, ["Leaf"]).annotations == (Annotation("leaf", "X", 0, 1033),)
    assert [span.skip_reason for span in read_recording(eaf, ["Middle"]).annotations] == [Skip.UNALIGNED] * 3 + [None]


def test_read_recordings_rejects_frame_based_time_units(eaf):
    with edit_eaf(write_minimal_eaf(eaf, {GLOSS: ["A"]}, LINK)) as root:
        root.find("HEADER").set("TIME_UNITS", "PAL-frames")
    assert "PAL-frames" in read_failure(eaf)


def test_read_recordings_rejects_external_entities(eaf, tmp_path):
    (tmp_path / "secret").write_text("SECRET")
    write_minimal_eaf(eaf, {GLOSS: ["&x;"]}, LINK)
    eaf.write_text(f'<!DOCTYPE d [<!ENTITY x SYSTEM "{(tmp_path / "secret").as_uri()}">]>' + eaf.read_text())
    message = read_failure(eaf)
    assert "DOCTYPE" in message
    assert "SECRET" not in message


@pytest.mark.parametrize(
    ("url", "relative", "video_path"),
    [
        ("file:///D:/x/B.MOV", "file:/../B.MOV", "B.MOV"),
        ("file:///D:/x/B.MOV", "file://./sub/B.MOV", "eaf/sub/B.MOV"),
        ("file:///D:/x/B.MOV", "..\\films\\B.MOV", "films/B.MOV"),
        ("file:///D:/x/Se%C3%A1n%201.mp4", "", "eaf/Seán 1.mp4"),
        ("file:///D:/x/100%25 é.mp4", "", "eaf/100%25 é.mp4"),
        ("https://example.org/media/B.MOV", "", "Media/B.MOV"),
        ("file://server/share/B.MOV", "", "eaf/B.MOV"),
        ("{root}/far away/B.MOV", "", "far away/B.MOV"),
    ],
)
def test_read_recordings_prefers_linked_video_to_one_named_like_eaf(eaf, tmp_path, url, relative, video_path):
    (tmp_path / video_path).parent.mkdir(exist_ok=True)
    (tmp_path / video_path).touch()
    eaf.with_suffix(".mp4").touch()
    audio_link = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/x/a.wav" MIME_TYPE="unknown"/>'
    link = f'<MEDIA_DESCRIPTOR MEDIA_URL="{url.format(root=tmp_path.as_uri())}" RELATIVE_MEDIA_URL="{relative}"/>'
    assert read_recording(write_minimal_eaf(eaf, {GLOSS: ["A"]}, audio_link + link)).video.path.samefile(
        tmp_path / video_path
    )


def test_read_recordings_rejects_ambiguous_video_and_offset(eaf):
    names = {"x_S1.mp4": 500, "x_S12.mp4": 7000}
    links = "".join(f'<MEDIA_DESCRIPTOR MEDIA_URL="{name}" TIME_ORIGIN="{origin}"/>' for name, origin in names.items())
    for name in [*names, "x_S12.mov"]:
        eaf.with_name(name).touch()
    write_minimal_eaf(eaf, {GLOSS: ["A"]}, links)
    assert "not clear which video" in read_failure(eaf)
    assert read_recording(eaf, video=eaf.with_name("x_S12.mov")).video.origin_ms == 7000
    assert "different offsets" in read_failure(eaf, video=eaf.with_name("v.mp4"))
    with edit_eaf(eaf) as root:
        root.find("TIER").set("PARTICIPANT", "S1")
    video = read_recording(eaf).video
    assert video.path.name == "x_S1.mp4"
    assert video.origin_ms == 500


def test_read_recordings_rejects_video_of_another_participant(eaf):
    for participants, tiers, message in (("vB", ["Two"], "not clear which"), ("AB", ["One", "Two"], "but one video")):
        with edit_eaf(write_minimal_eaf(eaf, {"One": ["A"], "Two": ["A"]}, LINK)) as root:
            for tier, participant in zip(root.iter("TIER"), participants, strict=True):
                tier.set("PARTICIPANT", participant)
        assert message in read_failure(eaf, tiers)
        assert read_recording(eaf, ["One"]).video.path.name == "v.mp4"


def test_get_training_gloss_normalizes_text_and_drops_uncertain_glosses():
    glosses = [
        get_training_gloss(Annotation("a", value))
        for value in (" SEA\u0301N\n", "SEÁN\u00a0", "?SEÁN", "HOW?*", "seán")
    ]
    assert glosses == ["SEÁN", "SEÁN", "", "", "seán"]


def test_expand_paths_removes_duplicates(eaf):
    assert expand_paths([eaf, eaf.parent / "../eaf/a.eaf", str(eaf)]) == [eaf]
    assert expand_paths(str(eaf)) == [eaf]


def test_recording_from_video_applies_spellings(tmp_path):
    video = tmp_path / "v.mp4"
    recording = Recording.from_video(video, [Annotation("a", "Sean", 0, 500)], {"Sean": "SEÁN"})
    assert recording.annotations == (Annotation("a", "SEÁN", 0, 500),)
    assert recording.spellings == {"Sean": "SEÁN"}
    assert recording.video == LinkedVideo(video, 0)
