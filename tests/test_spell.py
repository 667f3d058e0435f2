"""End-to-end tests of spell and train-letters, on a synthetic signer and with the real networks."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from eaf_tools import GLOSS, build_outline, edit_eaf, read_directory, read_spans, read_values
from lxml import etree
from plugin_tools import MINIMAL_ENVIRONMENT, RUN_ATTRIBUTE, read_result
from review_tools import read_cell_values, set_values
from test_signers import write_frames_video

import elan_isl
from elan_isl import ModelError, Skip
from elan_isl.synthetic import SIGNERS, draw_frame, signs, write_eaf, write_video
from elan_isl.synthetic.corpus import encode_video
from elan_isl.synthetic.signs import Handshape
from elan_isl.tasks.fingerspelling import crop_extraction
from elan_isl.tasks.fingerspelling.model_file import load_letter_model, save_letter_model

SPELLED_TIER = f"{GLOSS}-spelled"
WORD_LIST_TIER = f"{GLOSS}-wordlist"
HANDSHAPES = {"d": signs.POINT, "i": signs.PINKY, "v": signs.VEE, "w": signs.THREE, "h": Handshape((1, 0, 1, 1, 0))}
PERFORMED_SIGNS = ["div", "w", "FLATS-PART", "VEE-SLIDE"]
EXPECTED_SPELLINGS = ["d.i.v.", "w."]


@pytest.fixture(scope="module", autouse=True)
def synthetic_spellings():
    """Register a synthetic sign for each letter of `HANDSHAPES`, and for the word "div"."""

    def build_spelled_sign(word):
        return signs.SyntheticSign(
            lambda phase: signs.Pose(HANDSHAPES[word[min(int(phase * len(word)), len(word) - 1)]], -0.65 + 0.3j)
        )

    with pytest.MonkeyPatch.context() as patch:
        for word in ["div", *HANDSHAPES]:
            patch.setitem(signs.SIGNS, word, build_spelled_sign(word))
        yield


@pytest.fixture(scope="module")
def spelling_video(synthetic_spellings, tmp_path_factory):
    video = tmp_path_factory.mktemp("spelling") / "s.mp4"
    return video, write_video(video, SIGNERS[0], PERFORMED_SIGNS, lead_in_ms=1000)


@pytest.fixture
def eaf(spelling_video, tmp_path):
    video, times = spelling_video
    empty_spans = [(start_ms - 1000, end_ms - 1000, "") for start_ms, end_ms in times]
    write_eaf(tmp_path / "s.eaf", Path(shutil.copy(video, tmp_path)), empty_spans, participant="S", time_origin_ms=1000)
    return tmp_path / "s.eaf"


def build_expected_spans(eaf):
    return [(*span[:2], text) for span, text in zip(read_spans(eaf), EXPECTED_SPELLINGS, strict=False)]


def get_spellings(report):
    return [spelling.gloss or spelling.skipped for spelling in report.files[0].tiers[0].suggestions]


def test_spell_writes_words_and_single_letters_and_leaves_signs_empty(eaf, run):
    before = etree.parse(eaf).getroot()
    result = run("spell", eaf)
    assert result.exit_code == 0
    assert "4 spans: 2 fingerspelled, 2 with no letters to read" in result.output
    assert "J, X and Z move" in result.output
    assert [span[:3] for span in read_spans(eaf, SPELLED_TIER)] == build_expected_spans(eaf)
    assert "Already up to date" in run("spell", eaf).output
    elan_isl.clean(eaf)
    assert build_outline(etree.parse(eaf).getroot()) == build_outline(before)


def test_spell_reads_either_hand_in_color_in_grayscale_and_without_body(tmp_path):
    color_image = draw_frame(SIGNERS[1], "v")
    grayscale_image = cv2.cvtColor(cv2.cvtColor(color_image, cv2.COLOR_RGB2GRAY) // 2, cv2.COLOR_GRAY2RGB)
    bodiless_image = draw_frame(SIGNERS[1], "v", body=False)
    close_up_image = cv2.resize(bodiless_image[120:240, 55:215], color_image.shape[1::-1])
    images = [
        color_image,
        color_image[:, ::-1].copy(),
        grayscale_image,
        bodiless_image,
        close_up_image,
        draw_frame(SIGNERS[1], None),
    ]
    (tmp_path / "v.mp4").write_bytes(encode_video([image for image in images for _ in range(6)]))
    times = [(240 * index, 240 * (index + 1), "") for index in range(len(images))]
    write_eaf(tmp_path / "v.eaf", tmp_path / "v.mp4", [*times, (9000, 9100, ""), (10000, 40000, "")], participant="S")
    assert get_spellings(elan_isl.spell(tmp_path / "v.eaf")) == ["v."] * 5 + [
        Skip.NO_HANDS,
        Skip.OUTSIDE_VIDEO,
        Skip.TOO_LONG,
    ]


def test_spell_reads_the_person_in_each_region(tmp_path):
    image = np.vstack([draw_frame(SIGNERS[1], "v"), draw_frame(SIGNERS[1], "d")])
    images = [np.roll(image, shift_px, axis=1) for shift_px in range(12)]
    video = write_frames_video(tmp_path / "v.mp4", lambda _, phase: images[round(11 * phase)], 1)
    write_eaf(tmp_path / "v.eaf", video, [(0, 480, "")], participant="S")
    for region, expected_spelling in (("[0, 0, 1, 0.5]", "v."), ("[0, 0.5, 1, 1]", "d.")):
        (tmp_path / "elan-isl.toml").write_text(f"format = 1\n[[rule]]\nregion = {region}")
        assert get_spellings(elan_isl.spell(tmp_path / "v.eaf", dry_run=True)) == [expected_spelling]


def test_spell_ranks_word_list_from_cache_and_clears_it_in_next_run(eaf, run, monkeypatch):
    elan_isl.spell(eaf, dry_run=True)
    monkeypatch.setattr(crop_extraction, "track_hand_crops", None)
    word_list_path = eaf.with_name("words.txt")
    word_list_path.write_text("dog\nDív\nvivid\n", encoding="utf-8")
    assert "d.i.v.  Dív 0.9" in run("spell", eaf, "--words", word_list_path).output
    assert read_values(eaf, SPELLED_TIER) == EXPECTED_SPELLINGS
    assert read_values(eaf, WORD_LIST_TIER)[0].startswith("Dív 0.9")
    assert len(list(eaf.parent.glob("elan-isl-backups/*.bak"))) == 1
    elan_isl.spell(eaf)
    assert not any(read_values(eaf, WORD_LIST_TIER))
    elan_isl.clean(eaf)
    assert b"wordlist" not in eaf.read_bytes()


def test_spell_keeps_user_correction(eaf, run):
    elan_isl.spell(eaf)
    first_cell_id = next(iter(read_cell_values(eaf, SPELLED_TIER)))
    set_values(eaf, SPELLED_TIER, **{first_cell_id: "d.i.v.a."})
    assert "1 left as you reviewed them" in run("spell", eaf).output
    assert read_values(eaf, SPELLED_TIER) == ["d.i.v.a.", "w."]


def test_spell_leaves_inputs_unchanged_on_dry_run_copy_and_invalid_input(eaf, run, tmp_path_factory):
    before = read_directory(eaf.parent)
    output_directory = tmp_path_factory.mktemp("copies")
    assert "Dry run" in run("spell", eaf, "--dry-run").output
    assert run("spell", eaf, "--output-dir", output_directory).exit_code == 0
    assert read_values(output_directory / eaf.name, SPELLED_TIER) == EXPECTED_SPELLINGS
    for option, value, message in [
        ("--words", eaf, "line 1"),
        ("--words", "absent.txt", "cannot be read"),
        ("--model", eaf, "is not a letter model"),
        ("--tier", "Absent", "Absent"),
        ("--video", eaf, "video"),
    ]:
        result = run("spell", eaf, option, value)
        assert result.exit_code == 1
        assert message in result.output
    assert read_directory(eaf.parent) == before


def test_spell_reports_locked_file_and_processes_others(eaf):
    locked_eaf = Path(shutil.copy(eaf, eaf.with_name("locked.eaf")))
    locked_eaf.with_name("~locked.eaf.lock").touch()
    report = elan_isl.spell([locked_eaf, eaf])
    assert [failure.path for failure in report.failures] == [locked_eaf]
    assert read_values(eaf, SPELLED_TIER) == EXPECTED_SPELLINGS
    assert b"spelled" not in locked_eaf.read_bytes()


def test_spell_does_not_import_torch(eaf):
    script = "import sys, elan_isl; assert elan_isl.spell(sys.argv[1]).files; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, eaf], check=True)


def test_plugin_spell_matches_command(eaf, tmp_path):
    [plugin] = elan_isl.install_plugin(tmp_path)
    descriptor = etree.parse(plugin / "spell.cmdi")
    assert (plugin / descriptor.findtext(".//{*}documentation")).is_file()
    csv_rows = [f"{start_ms / 1000:.3f};{end_ms / 1000:.3f};\n" for start_ms, end_ms, _ in read_spans(eaf)]
    (tmp_path / "in.csv").write_text("".join(csv_rows))
    (tmp_path / "words.txt").write_text("dog\ndiv\n")
    file_names = {"video": "s.mp4", "spans": "in.csv", "words": "words.txt", "output": "out.xml"}
    parameter_names = [entry.text for entry in descriptor.iter("{*}textparam", "{*}input", "{*}output")]
    values = {name: tmp_path / file_names[name] if name in file_names else "" for name in parameter_names}
    elements = "".join(f'<param name="{name}">{value}</param>' for name, value in values.items())
    (tmp_path / "stdin").write_text(f"<PARAM>{elements}</PARAM>")
    command = descriptor.find(".//{*}recognizer").get(RUN_ATTRIBUTE).split()
    with (tmp_path / "stdin").open() as stdin:
        process = subprocess.Popen(command, cwd=plugin, env=MINIMAL_ENVIRONMENT, stdin=stdin, stdout=subprocess.PIPE)
    report, tiers = read_result(process, tmp_path / "out.xml")
    assert "J, X and Z move" in report
    assert tiers["ISL-spelled"] == build_expected_spans(eaf)
    assert tiers["ISL-wordlist"][0][2].startswith("div 0.9")


@pytest.mark.parametrize(
    ("member_name", "corrupt_content", "message"),
    [
        ("letters.json", lambda text: json.dumps(json.loads(text) | {"format": 2}), "format 2.*\n  Upgrade"),
        ("letters.json", lambda text: json.dumps(json.loads(text) | {"letters": "abc"}), "damaged"),
        ("letters.json", lambda text: "[]", "damaged"),
        ("weights.bin", lambda weight_bytes: weight_bytes[:-2], "damaged"),
        ("weights.bin", lambda weight_bytes: weight_bytes + weight_bytes, "damaged"),
        ("weights.bin", lambda weight_bytes: np.float16("nan").tobytes() + weight_bytes[2:], "damaged"),
    ],
)
def test_load_letter_model_round_trips_and_rejects_corrupt_archive(tmp_path, member_name, corrupt_content, message):
    path = tmp_path / "m.letters"
    save_letter_model(path, load_letter_model(None).weights)
    assert load_letter_model(path).digest == load_letter_model(None).digest
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, corrupt_content(content) if name == member_name else content)
    with pytest.raises(ModelError, match=message):
        load_letter_model(path)


def test_train_letters_learns_signer_specific_handshape(tmp_path, run):
    pytest.importorskip("torch", reason='retraining needs the extra "train"')
    times = write_video(tmp_path / "user.mp4", SIGNERS[0], list("hvhhw"))
    glossed_spans = [(*span, gloss) for span, gloss in zip(times, ["y.", "V", "Y", "y.", "z."], strict=True)]
    eaf = tmp_path / "user.eaf"
    model = tmp_path / "user.letters"
    write_eaf(eaf, tmp_path / "user.mp4", glossed_spans, participant="S")
    result = run("train-letters", eaf, "-o", model)
    assert "Read 4 spans of 2 letters" in result.output
    assert "Left out the spans of Z" in result.output
    assert "1 held-out span: 0.0% before, 100.0% after" in result.output
    assert get_spellings(elan_isl.spell(eaf, model=model)) == ["y.", "v.", "y.", "y.", "w."]
    assert b"letters user.letters" in eaf.read_bytes()


def test_train_letters_reports_missing_requirements_and_overwrites_no_other_file(eaf, run, monkeypatch):
    model = eaf.with_name("m.letters")
    monkeypatch.setattr("elan_isl.training.find_spec", lambda name: None)
    assert 'pip install ".[train]"' in run("train-letters", eaf, "-o", model).output
    monkeypatch.setattr("elan_isl.training.find_spec", lambda name: True)
    assert "no held letter to learn from" in run("train-letters", eaf, "-o", model).output
    assert "will not be replaced" in run("train-letters", eaf, "-o", eaf.with_suffix(".mp4")).output
    with edit_eaf(eaf) as root:
        next(root.iter("ANNOTATION_VALUE")).text = "d."
    monkeypatch.setattr("elan_isl.tasks.fingerspelling.examples.MAX_MINUTES", 0)
    assert "over the limit" in run("train-letters", eaf, "-o", model).output
    assert not model.exists()


@pytest.mark.parametrize("tier", [GLOSS, f"{GLOSS}-suggested", f"{GLOSS}-candidates"])
def test_spell_completes_fingerspelling_prefix(eaf, tier):
    span_ids = [span.get("ANNOTATION_ID") for span in etree.parse(eaf).iter("ALIGNABLE_ANNOTATION")]
    set_values(eaf, GLOSS, **{span_ids[2]: "FLATS-PART", span_ids[3]: "VEE-SLIDE"})
    elan_isl.annotate(eaf, jobs=1)
    set_values(eaf, f"{GLOSS}-suggested", **{span_ids[0]: ""})
    set_values(eaf, tier, **{span_ids[0]: "OWL 0.10 | FS:… 0.60" if tier.endswith("candidates") else "FS:…"})
    elan_isl.spell(eaf, jobs=1)
    assert [span[2] for span in read_spans(eaf, SPELLED_TIER)] == ["FS:DIV", "w."]
