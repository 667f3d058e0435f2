"""A video is used only if it belongs to the recording that links it."""

import os
import re
import shutil
import sys
from pathlib import Path, PureWindowsPath
from unittest.mock import ANY

import pytest
from eaf_tools import GLOSS, read_spans
from lookup_tools import (
    format_link,
    read_eaf,
    read_failure,
    touch_files,
    write_blank_video,
    write_gloss_eaf,
    write_linked_eaf,
    write_settings,
)
from plugin_tools import run_recognizer

import elan_isl
from elan_isl.corpus.bare_videos import find_eafs_and_videos
from elan_isl.eaf.media import LinkedVideo
from elan_isl.eaf.urls import find_path_on_own_share
from elan_isl.notices import report_notices


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("url", "video"),
    [
        ("Dublin/1.mp4", "disk/Cork/1.mp4"),
        ("Dublin/story.mp4", "disk/Cork/story.mov"),
        ("Dublin/Video/1.mp4", "disk/Cork/Video/1.mp4"),
        ("2018/1.mp4", "disk/2019/1.mp4"),
        ("Dublin/1.mp4", "corpus/Cork/1.mp4"),
    ],
)
def test_video_in_a_conflicting_directory_is_not_used(url, video):
    touch_files("disk/notes.txt", video)
    write_gloss_eaf("corpus/a.eaf", format_link(url))
    assert "in another directory" in read_failure("corpus", media_dirs=["disk"])


@pytest.mark.parametrize(
    ("url", "video"),
    [
        ("Dublin/1.mp4", "disk/1.mp4"),
        ("Dublin/1.mp4", "disk/backup/Dublin/take/1.mp4"),
        ("Dublin/1.mp4", "corpus/Videos/1.mp4"),
        ("Dublin/1.mp4", "corpus/studio/Dublin/1.mp4"),
        ("Dublin/SSLC01_140_S015.mp4", "disk/batch/SSLC01_140_S015.mp4"),
    ],
)
def test_moved_video_is_found(url, video):
    touch_files("disk/notes.txt", video)
    write_gloss_eaf("corpus/eaf/a.eaf", format_link(url))
    assert read_eaf("corpus", media_dirs=["disk"])[0].video.path.samefile(video)


@pytest.mark.parametrize("video", ["corpus/Cork/1.mp4", "corpus/Cork/1.mov"])
def test_video_in_a_conflicting_directory_is_used_if_that_is_a_media_directory(video):
    touch_files(video)
    write_gloss_eaf("corpus/a.eaf", format_link("Dublin/1.mp4"))
    assert read_eaf("corpus", media_dirs=["corpus/Cork"])[0].video.path.samefile(video)


def test_many_substitutes_are_reported_with_a_count():
    for index in range(10):
        touch_files(f"{index}.mov")
        write_gloss_eaf(f"{index}.eaf", format_link(f"{index}.mp4"))
    notices = []
    with report_notices(notices.append):
        read_eaf(".")
    assert len(notices) == 4
    assert notices[-1].endswith("And 6 more like this.")


def test_video_that_another_eaf_links_is_not_used():
    touch_files("disk/Cork/S1/1.mp4")
    write_gloss_eaf("corpus/cork.eaf", format_link("Cork/S1/1.mp4"))
    write_gloss_eaf("corpus/dublin.eaf", format_link("Dublin/S1/1.mp4"))
    assert f"it is the video of {Path('corpus/cork.eaf')}" in read_failure("corpus", media_dirs=["disk"])


@pytest.mark.parametrize(("duration_s", "origin_ms"), [(2, 0), (3, 1000)])
def test_substitute_that_ends_before_the_spans_is_not_used(duration_s, origin_ms):
    write_blank_video("X.mov", duration_s)
    assert "and the spans continue to" in read_failure(write_gloss_eaf("a.eaf", format_link("X.mp4", origin_ms)))


@pytest.mark.parametrize("video", ["X.mov", "disk/X.avi"])
def test_substitute_that_outlasts_the_annotations_is_used_only_once_confirmed(video, caplog):
    touch_files("disk/notes.txt")
    write_blank_video(video, 20)
    eaf = write_gloss_eaf("a.eaf", format_link("X.mp4", 70))
    message = read_failure(eaf, media_dirs=["disk"])
    assert "may be another recording" in message
    write_settings("[[rule]]\n" + re.search(r'video = "\S+"', message)[0])
    assert read_eaf(eaf, media_dirs=["disk"])[0].video == LinkedVideo(ANY, 70, "X.mp4")
    touch_files("X.mp4")
    assert read_eaf(eaf, media_dirs=["disk"])[0].video.path.samefile("X.mp4")
    assert "no video matches the setting" in caplog.text


@pytest.mark.parametrize(
    ("video", "duration_s", "origin_ms"), [("X.mov", 10, 0), ("X.mov", 20, 10_000), ("X (Converted).mov", 20, 0)]
)
def test_substitute_is_used_if_any_tier_reaches_its_end_or_its_name_says_converted(video, duration_s, origin_ms):
    write_blank_video(video, duration_s)
    eaf = write_linked_eaf("a.eaf", {GLOSS: ["A"], "Notes": list("123456789")}, format_link("X.mp4", origin_ms))
    assert read_eaf(eaf)[0].video.path.samefile(video)


def test_confirmed_substitutes_are_selected_by_participant_and_must_contain_the_spans():
    write_blank_video("talk_A.mov", 20)
    write_blank_video("talk_B.mov", 20)
    links = format_link("talk_A.mp4") + format_link("talk_B.mp4")
    eaf = write_linked_eaf("a.eaf", {"Gloss A": ["A", "B", "C"], "Gloss B": ["A", "B", "C"]}, links, "AB")
    write_settings('[[rule]]\nvideo = "*.mov"')
    assert [recording.video.path.name for recording in read_eaf(eaf)] == ["talk_A.mov", "talk_B.mov"]
    write_blank_video("talk_B.mov", 1)
    assert "and the spans continue to" in read_failure(eaf)


def test_substitute_is_named_by_commands_and_plugin(corpus, run, plugin):
    Path("a.mp4").rename("a.mov")
    assert elan_isl.check("a.eaf").files[0].tiers[0].substitute_for == "a.mp4"
    assert '(a substitute for "a.mp4")' in run("annotate", "a.eaf", "--dry-run").stdout
    for _ in ("cold index", "warm index"):
        assert 'substitute for the missing "a.mp4"' in run("search", "a.eaf", "--like", "b.eaf@1.0").stderr
    write_settings('[[rule]]\nfile = "a.eaf"\nvideo = "a.mp4"')
    chosen_video = corpus / "chosen" / "a.mp4"
    chosen_video.parent.mkdir()
    shutil.copy("a.mov", chosen_video)
    report, _ = run_recognizer(plugin, chosen_video, read_spans("a.eaf")[:1], eaf=corpus / "a.eaf")
    assert 'substitute for the missing "a.mp4"' in report


def test_copied_corpus_asks_only_if_its_own_video_differs(tmp_path):
    write_blank_video("original/v.mp4", 3)
    link = f'<MEDIA_DESCRIPTOR MEDIA_URL="{tmp_path.as_uri()}/original/v.mp4" RELATIVE_MEDIA_URL="./v.mp4"/>'
    write_gloss_eaf("original/a.eaf", link)
    shutil.copytree("original", "copy")
    assert read_eaf("copy")
    write_blank_video("copy/v.mp4", 4)
    assert "not clear which video is meant" in read_failure("copy")
    assert find_eafs_and_videos("copy") == [Path("copy/a.eaf")]
    for directory in ("original", "copy"):
        assert read_eaf("copy", media_dirs=[directory])[0].video.path.samefile(f"{directory}/v.mp4")
    write_settings('[[rule]]\nvideo = "v.mp4"', "copy")
    assert read_eaf("copy")[0].video.path.samefile("copy/v.mp4")


@pytest.mark.parametrize("other_name", ["v.pose", "v.unknown", "missing.mp4", "v.mpg"])
def test_only_existing_video_among_the_links_is_used(other_name):
    touch_files("v.pose", "v.unknown")
    write_blank_video("v.mp4", 4)
    [recording] = read_eaf(write_gloss_eaf("a.eaf", format_link(other_name) + format_link("v.mp4", 70)))
    assert (recording.video.path.name, recording.video.origin_ms) == ("v.mp4", 70)


@pytest.mark.parametrize(("duration_s", "participants"), [(1, ["A"]), (4, ["A", "B"])])
def test_only_existing_video_is_not_used_if_it_may_not_fit(duration_s, participants):
    write_blank_video("cam1.mp4", duration_s)
    links = format_link("cam1.mp4") + format_link("cam2.mp4")
    eaf = write_linked_eaf("a.eaf", {GLOSS: ["A", "B", "C"], "Notes": ["x"]}, links, participants)
    assert "not clear which video" in read_failure(eaf)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("file://Server/Signs/film/v.mp4", r"\\server\signs\film\v.mp4"),
        ("file:////server/signs/film/v.mp4", r"\\server\signs\film\v.mp4"),
        (r"\\server\signs\v.mp4", r"\\server\signs\v.mp4"),
        ("file://server/signs///other/share/v.mp4", r"\\server\signs\other\share\v.mp4"),
        ("file://other/signs/v.mp4", ""),
        ("file://server/other/v.mp4", ""),
        ("https://server/signs/v.mp4", ""),
    ],
)
def test_only_a_link_to_the_share_of_the_eaf_is_followed(url, expected):
    assert find_path_on_own_share(url, PureWindowsPath(r"\\server\signs\eaf")) == expected


def test_link_to_a_mounted_share_is_followed():
    touch_files("signs/archive/v.mp4")
    eaf = write_gloss_eaf("signs/eaf/a.eaf", '<MEDIA_DESCRIPTOR MEDIA_URL="file://server/signs/archive/v.mp4"/>')
    assert read_eaf(eaf)[0].video.path.samefile("signs/archive/v.mp4")


def test_video_from_the_settings_is_not_a_bare_video():
    touch_files("better/take2.mp4", "other.mp4")
    write_gloss_eaf("a.eaf", format_link("v.mp4"))
    write_settings('[[rule]]\nfile = "a.eaf"\nvideo = "better/take2.mp4"')
    assert find_eafs_and_videos(".") == [Path("a.eaf"), Path("other.mp4")]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_latin1_file_names_are_read_and_linked(corpus, run, plugin):
    directory = Path(os.fsdecode(b"\xc9ire"))
    directory.mkdir()
    eaf = directory / os.fsdecode(b"Se\xe1n.eaf")
    eaf.write_bytes(Path("a.eaf").read_bytes().replace(b"a.mp4", "Seán.mp4".encode()))
    Path("a.mp4").rename(eaf.with_suffix(".mp4"))
    options = ["--like", "b.eaf@1.0", "--csv", "hits.csv", "--page", "hits.html"]
    assert run("search", directory, *options).exit_code == 0
    assert run("annotate", directory, "--output-dir", "out").exit_code == 0
    assert read_eaf("out")[0].video.path.samefile(eaf.with_suffix(".mp4"))
    assert run_recognizer(plugin, corpus / "b.mp4", read_spans("b.eaf"))[1]
