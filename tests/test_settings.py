"""The settings file, and the files, tiers and videos that it and the arguments select."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from eaf_tools import GLOSS, edit_eaf
from lookup_tools import format_link, read_eaf, read_failure, touch_files, write_linked_eaf, write_settings

from elan_isl.cli import main
from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.corpus.paths import expand_paths
from elan_isl.corpus.recordings import read_recordings
from elan_isl.errors import EafError, SettingsError

SETTINGS = """\
format = 1
tiers = ["Comhartha *"]  # Seán's tiers
media_dirs = ['..\\Físeáin']

[[rule]]
participant = "Seán"
video = "*_1b1.mp4"

[[rule]]
file = "Cill Áirne/*.eaf"
tier = "* B"
offset_ms = -350
side = "right"

[spellings]
"SEÁN" = ["Sean", "SEAN *"]
"""


def summarize_recording(recording):
    return recording.tier, recording.video.path.name, recording.video.origin_ms


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "encode_text",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("á", "a\u0301").replace("Á", "A\u0301").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace(" = ", "\u00a0=\u00a0").encode(),
        lambda text: text.replace("-350", '"-350"').replace("format = 1", 'format = "1"').encode(),
    ],
    ids=["clean", "bom-crlf", "utf-16", "decomposed", "cr", "no-break-spaces", "quoted-integers"],
)
def test_read_recordings_applies_settings_in_any_unicode_encoding(encode_text):
    touch_files("Físeáin/2019/x_1a1.mp4", "Físeáin/2019/x_1b1.mp4")
    tiers = {"Comhartha A": ["SEAN  *"], "Comhartha B": [" Sean", "sean", "Sean?"], "Gloss": ["X"]}
    eaf = write_linked_eaf(
        "corpus/Cill Áirne/a.eaf", tiers, format_link("x_1a1.mp4", 70) + format_link("x_1b1.mp4", 90), ["1a1", "SEÁN"]
    )
    Path("corpus/elan-isl.toml").write_bytes(encode_text(SETTINGS))
    first, second = read_eaf(eaf)
    assert summarize_recording(first) == ("Comhartha A", "x_1a1.mp4", 70)
    assert first.side is None
    assert list(map(get_training_gloss, first.annotations)) == ["SEÁN"]
    assert summarize_recording(second) == ("Comhartha B", "x_1b1.mp4", -350)
    assert second.side == "right"
    assert list(map(get_training_gloss, second.annotations)) == ["SEÁN", "sean", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('tiers = ["Gloss"]', "format = 1"),
        ("format = 2\nnew_thing = 1", "Upgrade"),
        ('format = 1\nmedia-dirs = ["x"]', 'Did you mean "media_dirs"'),
        ("format = 1\noffset_ms = 5", "under a line [[rule]]"),
        ("format = 1\n[[rule]]\noffset = 5", 'rule 1 has the unknown setting "offset"'),
        ('format = 1\n[[rule]]\nside = "left"\ntiers = ["A"]', "above the first [[rule]]"),
        ('format = 1\n[spellings]\ntiers = ["A"]', "would be a gloss"),
        ("format = 1\n[rule]\noffset_ms = 5", "double brackets"),
        ("format = 1\n[[rule]]\noffset_ms = 2.5", "2500 for 2.5 s"),
        ('format = 1\n[[rule]]\nside = "middle"', "left, right"),
        ('format = 1\n[[rule]]\nfile = "a.eaf"', "sets nothing"),
        ('format = 1\n[[rule]]\nfile = "b.eaf"\noffset_ms = 5', "no such EAF"),
        ('format = 1\nmedia_dirs = ["D:\\Videos"]', "with / and not"),
        ('format = 1\nmedia_dirs = ["D:\\new\\takes"]', "with / and not"),
        ('format = 1\nmedia_dirs = ["//host/share"]', "another computer"),
        ("format = 1\ntiers = [\u201cGloss\u201d]", "straight"),
        ('format = 1\n[spellings]\nA = ["B"]\nB = ["C"]', 'maps "B" to both'),
        ("format = 1\nx = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[-30:],
)
def test_check_reports_invalid_settings_with_hint(run, text, message):
    write_linked_eaf("a.eaf", {GLOSS: ["A"]}, format_link("v.mp4"))
    Path("elan-isl.toml").write_text(text, encoding="utf-8")
    result = run("check", "a.eaf")
    assert result.exit_code == 1
    assert "elan-isl.toml: " in result.stderr
    assert message in result.stderr


def test_read_recordings_rejects_txt_suffix_and_ansi_encoding_of_settings():
    write_linked_eaf("a.eaf", {GLOSS: ["A"]}, format_link("v.mp4"))
    Path("elan-isl.toml.txt").write_bytes('format = 1\ntiers = ["Seán"]'.encode("cp1252"))
    with pytest.raises(SettingsError, match="Rename it"):
        read_eaf("a.eaf")
    Path("elan-isl.toml.txt").rename("elan-isl.toml")
    with pytest.raises(SettingsError, match="UTF-8"):
        read_eaf("a.eaf")


def test_arguments_override_later_rules_which_override_earlier_rules():
    touch_files("v.mp4", "better/copy.mp4", "other.mp4")
    write_linked_eaf("a.eaf", {GLOSS: ["A"], "Main": ["B"]}, format_link("v.mp4", 70))
    write_settings(
        'tiers = "Main"\n[[rule]]\noffset_ms = 5\nvideo = "better/copy.mp4"\n[[rule]]\ntier = "Main"\noffset_ms = 0'
    )
    [from_settings] = read_eaf("a.eaf")
    assert summarize_recording(from_settings) == ("Main", "copy.mp4", 0)
    [from_arguments] = read_eaf("a.eaf", [GLOSS], video="other.mp4")
    assert summarize_recording(from_arguments) == (GLOSS, "other.mp4", 5)


def test_read_recordings_fails_file_when_setting_matches_nothing():
    touch_files("v.mp4")
    write_linked_eaf("a.eaf", {GLOSS: ["A"]}, format_link("v.mp4"))
    write_linked_eaf("b.eaf", {"Signs": ["A"]}, format_link("v.mp4"))
    for text, message in (
        ('[[rule]]\nfile = "a.eaf"\ntier = "Lexical gloss"\noffset_ms = 5', "matches none of its tiers"),
        ('[[rule]]\nvideo = "w.mp4"', "matches no linked video and no file"),
        ('tiers = ["Signs*"]', f'Its tiers: "{GLOSS}"'),
    ):
        write_settings(text)
        assert message in read_failure("a.eaf")


def test_expand_paths_finds_only_eafs_in_directories_and_patterns():
    expected = ["C [2019]/B.EAF", "C [2019]/a.eaf", "C [2019]/sub/c.eaf"]
    ignored_names = ["._a.eaf", "a.eaf.001", "a.pfsx", "~a.eaf.lock", "elan-isl-backups/a.eaf", ".Trash/old.eaf"]
    touch_files(*expected, *(f"C [2019]/{name}" for name in ignored_names))
    shell_expansion = sorted(path for path in Path("C [2019]").iterdir() if path.name != ".Trash")
    for argument in ("C [2019]", ".", "C*", "C [2019]/*", "C [2019]/**/*", shell_expansion):
        assert expand_paths(argument) == list(map(Path, expected))
    assert expand_paths("*/[ab].eaf") == [Path(expected[1])]
    assert expand_paths(".", excluded_directory="C [2019]/sub") == list(map(Path, expected[:2]))
    with pytest.raises(EafError, match="is a backup"):
        expand_paths("C [2019]/elan-isl-backups/a.eaf")


def test_read_recordings_reports_empty_directory_or_pattern_and_continues():
    touch_files("empty/notes.txt", "v.mp4")
    write_linked_eaf("a.eaf", {GLOSS: ["A"]}, format_link("v.mp4"))
    recordings, failures = read_recordings(expand_paths(["empty", "b*.eaf", "a*.eaf"]), ())
    assert [recording.path.name for recording in recordings] == ["a.eaf"]
    assert [str(failure).splitlines()[0] for failure in failures] == [
        "empty: is a directory with no .eaf file in or below it.",
        "b*.eaf: matches no .eaf file.",
    ]


@pytest.mark.parametrize(
    ("file_names", "expected_error"),
    [
        (["eaf/12 Frog (Converted).mov", "eaf/12 Frog.wav", "eaf/12 Frog 2.mov"], None),
        (["Media/12 Frog.mp4"], None),
        (["MEDIA/12 FROG.MPG"], None),
        (["disk/Dublin/12 Frog.mpg", "disk/Cork/12 Frog.mpg", "eaf/12 Frog.mp4"], None),
        (["disk/dublin/12 Frog (Converted).mov", "disk/Cork/12 Frog (Converted).mov"], None),
        (["media/12 Frog.mpg", "disk/Dublin/12 Frog.mpg"], None),
        (["eaf/12 Frog (Converted).mov", "eaf/12 Frog.mp4"], "several files could be"),
        (["disk/Galway/12 Frog.mpg", "disk/Cork/12 Frog.mpg"], "in another directory"),
        (["disk/2018/12 Frog.mpg", "disk/2019/12 Frog.mpg"], "several files could be"),
        (["eaf/a.mp4", "eaf/._12 Frog.mpg"], "Pass `media_dirs`"),
    ],
)
def test_read_recordings_finds_moved_or_converted_video_only_if_unique(file_names, expected_error):
    touch_files("disk/notes.txt", *file_names)
    eaf = write_linked_eaf("eaf/a.eaf", {GLOSS: ["A"]}, format_link("Dublin/12 Frog.mpg", 500))
    if expected_error:
        assert expected_error in read_failure(eaf, media_dirs=["disk"])
    else:
        [recording] = read_eaf(eaf, media_dirs=["disk"])
        assert recording.video.path.samefile(file_names[0])
        assert recording.video.origin_ms == 500


def test_read_recordings_searches_for_video_in_elan_order(tmp_path):
    order = ["far/v.mp4", "eaf/v.mp4", "relative/v.mp4", "Media/v.mp4", "disk/v.mp4"]
    touch_files(*order)
    header = (
        f'<MEDIA_DESCRIPTOR MEDIA_URL="{tmp_path.as_uri()}/far/v.mp4" RELATIVE_MEDIA_URL="file:/./../relative/v.mp4"/>'
    )
    for name in order:
        assert read_eaf(write_linked_eaf("eaf/a.eaf", {GLOSS: ["A"]}, header), media_dirs=["disk"])[
            0
        ].video.path.samefile(name)
        Path(name).unlink()


@pytest.mark.parametrize(
    ("names", "hands"),
    [
        (["GlossL S1", "GlossR S1", "Mouth S1"], ["left", "right"]),
        (["GlosRH i1", "GlosLH i1"], ["right", "left"]),
        (["RH-IDgloss", "LH-IDgloss"], ["right", "left"]),
        (["Lexem_Gebärde_r_A", "Lexem_Gebärde_l_A"], ["right", "left"]),
        (["Glosa_DH S1", "Glosa_NonDH S1", "Glosa_DH_extra S1"], ["dominant", "non-dominant"]),
        (["main gloss", "non-dominant hand gloss"], ["dominant", "non-dominant"]),
        (["Gloss", "Gloss NonDH"], ["dominant", "non-dominant"]),
        ([GLOSS, "Dominant Hand", "Non-Dominant"], [None]),
    ],
)
def test_read_recordings_infers_hands_from_tier_names(names, hands):
    touch_files("x_S1.mp4", "x_S2.mp4")
    recordings = read_eaf(
        write_linked_eaf(
            "a.eaf", {name: ["A"] for name in names}, format_link("x_S2.mp4") + format_link("x_S1.mp4"), ["S1"]
        )
    )
    assert [(recording.tier, recording.hand) for recording in recordings] == list(zip(names, hands, strict=False))
    for recording in recordings:
        assert recording.participant == "S1"
        assert recording.video.path.name == "x_S1.mp4"
        assert len(recording.other_hand_annotations) == len(hands) - 1


def test_read_recordings_takes_hands_from_settings():
    touch_files("v.mp4")
    write_linked_eaf("a.eaf", {"Gloss": ["A"], "Second Hand": ["B", "C"]}, format_link("v.mp4"))
    write_settings(
        'tiers = ["*"]\n[[rule]]\nhand = "dominant"\ndominant_hand = "left"\n'
        '[[rule]]\ntier = "Second Hand"\nhand = "non-dominant"'
    )
    assert [(recording.hand, len(recording.other_hand_annotations)) for recording in read_eaf("a.eaf")] == [
        ("left", 2),
        ("right", 1),
    ]


def test_read_recordings_prefers_video_named_for_one_participant():
    touch_files("S1_S2.mp4", "S1.mp4", "S2.mp4")
    links = format_link("S1_S2.mp4") + format_link("S2.mp4", 700) + format_link("S1.mp4", 5000)
    recordings = read_eaf(write_linked_eaf("a.eaf", {"GlossR S1": ["A"], "GlossL S2": ["B"]}, links, ["S1", "S2"]))
    assert list(map(summarize_recording, recordings)) == [("GlossR S1", "S1.mp4", 5000), ("GlossL S2", "S2.mp4", 700)]
    assert [recording.other_hand_annotations for recording in recordings] == [(), ()]


def test_read_recordings_detects_differently_named_tiers_in_one_run():
    touch_files("v.mp4")
    names = [GLOSS, "Lexical", "GlossR S1"]
    paths = [
        write_linked_eaf(f"{index}.eaf", {"Notes": ["x"], name: ["A"]}, format_link("v.mp4"))
        for index, name in enumerate(names)
    ]
    assert [recording.tier for recording in read_recordings(paths, ())[0]] == names


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1"])
def test_read_recordings_reads_eaf_in_any_encoding(encoding):
    touch_files("Éire/Se\u0061\u0301n.mp4")
    eaf = write_linked_eaf("Éire/scéal.eaf", {GLOSS: ["SEÁN", "SE\u00adÁN\n"]}, format_link("Seán.mp4", 40))
    text = eaf.read_text(encoding="utf-8").replace("UTF-8", encoding).replace("\n", "\r\n")
    eaf.write_bytes(text.encode(encoding.replace("UTF-8", "utf-8-sig")))
    [recording] = read_eaf(eaf)
    assert [get_training_gloss(span) for span in recording.annotations] == ["SEÁN", "SEÁN"]
    assert [span.start_ms for span in recording.annotations] == [0, 1000]
    assert recording.video.origin_ms == 40


def test_read_recordings_resolves_real_two_signer_files_without_settings(shared):
    sources = sorted((shared / "eaf/files").glob("sslc__*.eaf"))
    assert sources
    for source in sources:
        eaf = Path(source.name)
        eaf.write_bytes(source.read_bytes())
        with edit_eaf(eaf) as root:
            touch_files(*(link.get("MEDIA_URL").rpartition("/")[2] for link in root.iter("MEDIA_DESCRIPTOR")))
        recordings = read_eaf(eaf)
        assert {"Glosa_DH S1", "Glosa_DH S2"} <= {recording.tier for recording in recordings}
        for recording in recordings:
            assert recording.tier[:-3] in ("Glosa_DH", "Glosa_NonDH")
            assert f"_{recording.participant}_" in recording.video.path.name


@pytest.mark.parametrize(
    "name",
    [
        *("elan-isl.TOML", "Elan-isl.toml", "elan_isl.toml", "elanisl.toml", "ELAN ISL.toml", ".elan-isl.toml"),
        *("elan-ils.toml", "elan-isl (1).toml", "elan-isl.toml.toml", "elan-isl.txt", "elan-isl.tml", "elan-isl"),
    ],
)
def test_misnamed_settings_file_is_reported(name):
    eaf = write_linked_eaf("Dublin/a.eaf", {GLOSS: ["A"]}, format_link("v.mp4"))
    Path(name).write_text("format = 1")
    if os.path.exists("elan-isl.toml"):
        pytest.skip("the file system ignores case")
    with pytest.raises(SettingsError, match=r"Rename it to elan-isl\.toml"):
        read_eaf(eaf)


def test_disabled_settings_and_notes_are_not_reported():
    touch_files("v.mp4", "elan-isl.toml.old", "elan-isl-2019.toml", "elan-isl.txt", "pyproject.toml", "elan-isl/x")
    assert read_eaf(write_linked_eaf("a.eaf", {GLOSS: ["A"]}, format_link("v.mp4")))


@pytest.fixture
def two_regions():
    touch_files("Dublin/v.mp4", "Cork/v.mp4")
    write_linked_eaf("Dublin/a.eaf", {GLOSS: ["PT:1", "DOG*", "DOGMA", "PT", ""]}, format_link("v.mp4"), ["Seán"])
    write_linked_eaf("Cork/b.eaf", {"Signs": ["cat"]}, format_link("v.mp4"), ["Mary"])


@pytest.mark.usefixtures("two_regions")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[rule]]\nparticipant = "Sean"\noffset_ms = 5', 'rule 1 is for participant "Sean"'),
        ('[[rule]]\ntier = "Lexical gloss"\noffset_ms = 5', 'rule 1 is for tier "Lexical gloss"'),
        ('[[rule]]\ntier = "Signs"\nparticipant = "Seán"\noffset_ms = 5', "matches no tier"),
        ('[[rule]]\nfile = "Dublin/*"\nparticipant = "Mary"\noffset_ms = 5', "matches no tier"),
        ('tiers = ["Lexical*", "Sings"]', '"Sings" in "tiers" matches no tier'),
    ],
)
def test_setting_that_matches_no_tier_of_the_corpus_is_an_error(text, message):
    write_settings(text)
    with pytest.raises(SettingsError, match=message):
        read_eaf("Dublin")


@pytest.mark.usefixtures("two_regions")
def test_setting_may_match_only_files_outside_the_run(caplog):
    write_settings(
        'tiers = ["Lexical*", "Signs"]\n[[rule]]\nparticipant = "Mary"\noffset_ms = 5\n[spellings]\nCAT = ["cat"]'
    )
    assert read_eaf("Dublin")[0].video.origin_ms == 0
    assert caplog.messages == []


@pytest.mark.usefixtures("two_regions")
def test_unmatched_spelling_and_media_directory_are_reported(caplog):
    write_settings('media_dirs = ["Vidoes"]\n[spellings]\nCAT = ["cat", "kat"]\nIX = ["IX:*"]')
    read_eaf("Dublin")
    assert 'Vidoes" in "media_dirs"' in caplog.text
    assert 'matches "kat", "IX:*" in [spellings]' in caplog.text


@pytest.mark.usefixtures("two_regions")
@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ('POINT = ["PT:*"]\nDOG = ["DOG*"]', ["POINT", "DOG", "DOGMA", "PT", ""]),
        ('ANY = ["*"]\nPT = ["PT:*"]', ["PT", "ANY", "ANY", "PT", ""]),
    ],
)
def test_asterisk_in_spelling_is_a_wildcard_unless_a_gloss_has_it(entries, expected):
    write_settings(f"[spellings]\n{entries}")
    assert list(map(get_training_gloss, read_eaf("Dublin")[0].annotations)) == expected


def test_linked_directory_is_read_once_with_the_settings_above_the_link():
    touch_files("disk/D/v.mp4", "corpus/v.mp4", "outside.eaf")
    write_linked_eaf("disk/D/a.eaf", {GLOSS: ["A"]}, format_link("v.mp4"))
    write_linked_eaf("corpus/b.eaf", {GLOSS: ["A"]}, format_link("v.mp4"))
    for link, target in {"corpus/Dublin": "disk/D", "corpus/up": ".", "disk/D/back": "corpus"}.items():
        Path(link).symlink_to(Path(target).absolute(), target_is_directory=True)
    write_settings('[[rule]]\nfile = "Dublin/a.eaf"\noffset_ms = 5', "corpus")
    offsets_ms = [(recording.path.as_posix(), recording.video.origin_ms) for recording in read_eaf("corpus")]
    assert offsets_ms == [("corpus/b.eaf", 0), ("corpus/Dublin/a.eaf", 5)]


def test_brackets_in_a_file_argument_are_literal(monkeypatch, capsys):
    touch_files("Signer4.eaf")
    monkeypatch.setattr("sys.argv", ["elan-isl", "clean", "Signer[4].eaf"])
    monkeypatch.setattr("click.core.os", SimpleNamespace(**{**vars(os), "name": "nt"}))
    with pytest.raises(SystemExit):
        main()
    assert "Signer[4].eaf" in capsys.readouterr().err
