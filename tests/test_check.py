"""Tests of `check`, and of the spelling variants and media directories that it reports."""

import csv
import subprocess
import tomllib
from collections import Counter
from pathlib import Path

from conftest import SIGNS
from eaf_tools import GLOSS, edit_eaf, find_cells, read_directory, read_spans, read_values

import elan_isl
from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.corpus.spelling_variants import find_spelling_variants
from elan_isl.eaf.elements import Annotation
from elan_isl.synthetic import write_eaf


def test_check_reports_tiers_and_errors_and_modifies_nothing(corpus, run):
    first_span, second_span = read_spans("a.eaf")[:2]
    origin_ms = 200
    spans = [
        (first_span[0] - origin_ms, first_span[1] - origin_ms, "?A"),
        (second_span[0] - origin_ms, second_span[1] - origin_ms, ""),
        (60_000, 60_400, "OUTSIDE"),
    ]
    write_eaf(Path("mixed.eaf"), Path("a.mp4"), spans, participant="Seán", time_origin_ms=origin_ms)
    write_eaf(Path("wrong_offset.eaf"), Path("a.mp4"), [first_span], participant="P", time_origin_ms=90_000)
    Path("b.mp4").unlink()
    Path("c.mp4").write_text("not a video")
    files_before = read_directory(corpus)
    result = run("check", ".")
    assert read_directory(corpus) == files_before
    assert result.exit_code == 1
    assert (
        f'mixed.eaf\n  Tier "{GLOSS}", signer "Seán"\n    Video "{corpus / "a.mp4"}", offset 200 ms\n'
        "    3 spans: 1 glossed, 1 doubtful\n    Will skip 1: it lies outside the video (00:01:00.000-00:01:00.400)\n"
    ) in result.stdout
    assert "24 examples of 4 glosses" in result.stdout
    assert "5 or more examples: 4 glosses, 100%" in result.stdout
    assert "Runs on the " in result.stdout
    assert "Ready: 3 of 6 files" in result.stdout
    errors = result.stderr.split("Error: ")[1:]
    expected_prefixes = ["b.eaf: cannot find", "c.eaf: cannot decode", "wrong_offset.eaf: every"]
    for error, expected_prefix in zip(errors, expected_prefixes, strict=True):
        assert error.startswith(expected_prefix)


def test_spelling_variants_are_listed_and_merged_only_by_settings(corpus, run):
    gloss_needing_escapes = 'Say "Hi" \\ Éire'
    variant = gloss_needing_escapes.upper() + "++"
    with edit_eaf("a.eaf") as root:
        for index, gloss in ((0, gloss_needing_escapes), (4, variant), (1, SIGNS[1].lower())):
            find_cells(root, GLOSS)[index][0].text = gloss
    assert elan_isl.train("a.eaf", "old.model", quick=True).gloss_count == 6
    assert f"{SIGNS[1]} (3) | {SIGNS[1].lower()} (1)" in run("check", "[ab].eaf", "--write-settings").stdout
    assert elan_isl.train("a.eaf", "same.model", quick=True).gloss_count == 6

    settings_path = Path("elan-isl.toml")
    uncommented_settings = settings_path.read_text("utf-8").replace('\n# "', '\n"')
    settings_path.write_text(uncommented_settings, "utf-8")
    assert tomllib.loads(uncommented_settings)["spellings"][variant] == [gloss_needing_escapes]
    assert elan_isl.check("a.eaf").variants == ()
    assert elan_isl.train("a.eaf", "new.model", quick=True).gloss_count == 4
    assert elan_isl.annotate("new.eaf", model="old.model").gloss_count == 4
    assert read_values("a.eaf", GLOSS)[0] == gloss_needing_escapes


def test_commands_find_videos_in_media_dir_and_exclude_output_dir(corpus, run, tmp_path):
    (tmp_path / "disk/2019").mkdir(parents=True)
    for name in ("a", "b", "c", "new"):
        Path(f"{name}.mp4").rename(tmp_path / f"disk/2019/{name} (Converted).mov")
    annotate_copies = ["annotate", "--output-dir", "out"]
    for command in (["check"], ["evaluate"], ["train", "--quick", "-o", "m.model"], annotate_copies, annotate_copies):
        assert run(*command, ".", "--media-dir", "../disk").exit_code == 0
    assert read_values("out/new.eaf") == SIGNS
    assert "is not a directory" in run("check", ".", "--media-dir", "../missing").stderr


def test_check_reports_spans_if_weights_download_fails(corpus, run, tmp_path, monkeypatch):
    def fail_download(command, **options):
        return subprocess.CompletedProcess(command, returncode=1, stdout="", stderr="ERROR: no route")

    monkeypatch.setattr("elan_isl.keypoints.networks._graphs", {})
    monkeypatch.setenv("ELAN_ISL_WEIGHTS", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", fail_download)
    result = run("check", "a.eaf")
    assert "8 spans: 8 glossed" in result.stdout
    assert "Could not look for the signers" in result.stdout


def test_find_spelling_variants_keeps_fingerspelling_and_numbers_distinct():
    glosses = ["DOG", "DOG", "dog++", "*DOG", "#DOG", "d.o.g.", "1-2", "12", "SEÁN", "SEAN", "*", "+"]
    assert find_spelling_variants(Counter(glosses)) == (("DOG", "dog++"), ("SEAN", "SEÁN"))


def test_find_spelling_variants_groups_signs_of_ireland_glosses(shared):
    gloss_counts = Counter()
    with (shared / "data/signs-of-ireland-glosses.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            gloss_counts[get_training_gloss(Annotation("", row["gloss"]))] += int(row["tokens"])
    del gloss_counts[""]
    first_group = find_spelling_variants(gloss_counts)[0]
    assert first_group[:3] == ("INDEX+me", "INDEX-Me", "INDEX+ME*")
    assert len(first_group) == 17


def test_check_gives_error_hint_for_every_real_file(shared):
    report = elan_isl.check(shared / "eaf/files")
    errors = {failure.path.name: failure.message for failure in report.failures}
    # Every file fails, since the videos are not included.
    assert errors.keys() == {path.name for path in (shared / "eaf/files").glob("*.eaf")}
    assert all("\n  " in message for message in errors.values())
    assert "not well-formed" in errors["lingdata__hobgoblin13-pos.eaf"]
    assert "has no spans" in errors["lsfb__template.eaf"]
    assert "not clear which video" in errors["signbleu__ncslgr_sample.eaf"]
