"""End-to-end tests of `annotate`, which run the real pipeline on synthetic video."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import (
    CANDIDATES,
    CHOICE,
    GLOSS,
    SUGGESTED,
    add_cell,
    build_outline,
    edit_eaf,
    find_cells,
    find_tier,
    read_directory,
    read_spans,
    read_values,
    strip_generated_elements,
)
from lxml import etree

import elan_isl
from elan_isl import ElanIslError, Skip
from elan_isl.compute.onnx_runtime import find_cuda_error
from elan_isl.synthetic import SIGNERS, write_eaf, write_video

GLOSSED_FILES = ["a.eaf", "b.eaf", "c.eaf"]
ALL_FILES = [*GLOSSED_FILES, "new.eaf"]
OVERLONG_NAME = "x" * 300


def replace_eaf(name, spans, video_name=None, **options):
    """Create or replace the EAF `name`, with `spans` and a link to `video_name` or the video with the same stem."""
    path = Path(name)
    path.unlink(missing_ok=True)
    write_eaf(path, Path(video_name or path.with_suffix(".mp4")), spans, participant="P", **options)


def test_annotate_suggests_correct_glosses_for_new_signer_and_only_adds_elements(corpus, run):
    original_content = (corpus / "new.eaf").read_bytes()
    result = run("annotate", *ALL_FILES)
    assert result.exit_code == 0
    assert f'Tier "{GLOSS}"' in result.stdout
    assert "4 spans: 4 suggested" in result.stdout
    assert "open it again" in result.stdout
    assert read_values("new.eaf") == SIGNS
    for gloss, candidates_text in zip(SIGNS, read_values("new.eaf", CANDIDATES), strict=True):
        assert re.fullmatch(rf"{gloss} 0\.\d\d( \| [A-Z-]+ 0\.\d\d){{3}}", candidates_text)
    content = (corpus / "new.eaf").read_bytes()
    assert strip_generated_elements(content, original_content) == build_outline(etree.fromstring(original_content))
    annotator = find_tier(etree.fromstring(content), SUGGESTED).get("ANNOTATOR")
    assert re.fullmatch(rf"elan-isl {elan_isl.__version__}, model bundled \w{{8}}", annotator)
    view_entries = [entry.text for entry in etree.parse("new.pfsx").iter("String")]
    assert view_entries == [
        "default-lt",
        "isl-suggested",
        "isl-candidates",
        "isl-choice",
        GLOSS,
        SUGGESTED,
        CANDIDATES,
        CHOICE,
    ]


def test_annotate_is_idempotent_and_does_not_learn_from_suggestions(corpus, run):
    (corpus / "a.pfsx").write_text("user settings")
    run("annotate", *ALL_FILES)
    files_before = read_directory(corpus)
    result = run("annotate", *ALL_FILES)
    assert result.stdout.count("Already up to date") == 4
    assert "24 examples" in result.stdout
    assert read_directory(corpus) == files_before
    assert files_before[corpus / "a.pfsx"] == b"user settings"


def test_annotate_dry_run_writes_nothing(corpus, run):
    Path("~new.eaf.lock").touch()
    files_before = read_directory(corpus)
    assert "4 suggested" in run("annotate", *ALL_FILES, "--dry-run", "--output-dir", "out").stdout
    assert "A real run would not save new.eaf" in run("annotate", *ALL_FILES, "--dry-run").stdout
    assert read_directory(corpus) == files_before
    assert not (corpus / "out").exists()


def test_annotate_only_empty_omits_glossed_spans(corpus, run):
    with edit_eaf("a.eaf") as root:
        find_cells(root, GLOSS)[2][0].text = " "
    run("annotate", *GLOSSED_FILES, "--only-empty")
    assert read_values("a.eaf") == [SIGNS[2]]
    # b.eaf has no empty span, so its suggestion tier is empty until the user types in it.
    with edit_eaf("b.eaf") as root:
        add_cell(find_tier(root, SUGGESTED), "a90", find_cells(root, GLOSS)[0].get("ANNOTATION_ID"), "USER-GLOSS")
    run("annotate", *GLOSSED_FILES)
    assert read_values("b.eaf") == ["USER-GLOSS", *(2 * SIGNS)[1:]]


def test_annotate_processes_and_reports_overlapping_spans(corpus, run):
    start_ms, end_ms, _ = read_spans("new.eaf")[0]
    replace_eaf("new.eaf", [(200, end_ms - 80, ""), (start_ms + 80, end_ms, "")])
    assert "overlap an earlier one (00:00:00." in run("annotate", *ALL_FILES).stdout
    assert len(read_values("new.eaf", CANDIDATES)) == 2


def test_annotate_accepts_nonstandard_xml_namespace(corpus, run):
    Path("b.eaf").write_bytes(Path("b.eaf").read_bytes().replace(b"http://www.w3.org/2001/", b""))
    assert run("annotate", "b.eaf").exit_code == 0


@pytest.mark.parametrize(
    "arguments",
    [["annotate"], ["annotate", "a.eaf", "--output-dir"], ["train", "a.eaf", "--quick", "-o"]],
    ids=" ".join,
)
def test_commands_reject_overlong_path_without_traceback(corpus, run, arguments):
    assert run(*arguments, OVERLONG_NAME).exit_code == 1


def test_annotate_excludes_examples_that_overlap_query_span(corpus):
    start_ms, end_ms, _ = read_spans("new.eaf")[0]
    shutil.copy("new.mp4", "renamed.mp4")
    replace_eaf("new.eaf", [(start_ms, end_ms, "ONLY-HERE")])
    replace_eaf("overlapping.eaf", [(start_ms + 80, end_ms, "")], video_name="renamed.mp4")
    report = elan_isl.annotate(["a.eaf", "new.eaf", "overlapping.eaf"])
    candidate_glosses = [
        {candidate.gloss for suggestion in file.tiers[0].suggestions for candidate in suggestion.candidates}
        for file in report.files
    ]
    assert candidate_glosses == [{*SIGNS, "ONLY-HERE"}, set(SIGNS), set(SIGNS)]


def test_annotate_gives_only_candidates_for_sign_without_examples(corpus):
    for name in GLOSSED_FILES:
        replace_eaf(name, [span for span in read_spans(name) if span[2] != SIGNS[3]])
    elan_isl.annotate(ALL_FILES)
    assert read_values("new.eaf") == [*SIGNS[:3], ""]
    assert read_values("new.eaf", CANDIDATES)[3]


def test_annotate_applies_time_origin_and_recognizes_left_handed_signer(corpus):
    origin_ms = 5000
    signer = replace(SIGNERS[3], left_handed=True)
    video_times_ms = write_video(corpus / "offset.mp4", signer, SIGNS[::-1], lead_in_ms=origin_ms)
    timeline_spans = [(start_ms - origin_ms, end_ms - origin_ms, "") for start_ms, end_ms in video_times_ms]
    replace_eaf("offset.eaf", timeline_spans, time_origin_ms=origin_ms)
    elan_isl.annotate([*GLOSSED_FILES, "offset.eaf"])
    assert read_values("offset.eaf") == SIGNS[::-1]
    assert read_spans("offset.eaf") == timeline_spans


def test_annotate_reports_skipped_spans_and_processes_very_short_span(corpus, run):
    first_span, second_span = read_spans("new.eaf")[:2]
    middle_ms = (first_span[0] + first_span[1]) // 2
    short_span = (middle_ms + 1, middle_ms + 11, "")
    no_hands_span = (first_span[1] + 40, second_span[0] - 40, "")
    outside_span = (60_000, 60_500, "")
    long_span = (70_000, 99_000, "")
    replace_eaf("new.eaf", [short_span, no_hands_span, second_span, outside_span, long_span])
    with edit_eaf("new.eaf") as root:
        slots = find_cells(root, GLOSS)[2].attrib
        slots["TIME_SLOT_REF1"], slots["TIME_SLOT_REF2"] = slots["TIME_SLOT_REF2"], slots["TIME_SLOT_REF1"]
    short_suggestion, *other_suggestions = elan_isl.annotate(ALL_FILES).files[-1].tiers[0].suggestions
    assert short_suggestion.candidates[0].gloss == SIGNS[0]
    skip_reasons = [suggestion.skipped for suggestion in other_suggestions]
    assert skip_reasons == [Skip.NO_HANDS, Skip.REVERSED, Skip.OUTSIDE_VIDEO, Skip.TOO_LONG]
    result = run("annotate", *ALL_FILES)
    assert result.exit_code == 0
    assert "4 skipped" in result.stdout
    assert "lies outside the video (00:01:00.000-00:01:00.500)" in result.stdout


@pytest.mark.parametrize(
    ("inject_error", "expected_message"),
    [
        (lambda: os.truncate("b.eaf", 700), "not well-formed XML"),
        (lambda: os.truncate("b.eaf", 0), "not well-formed XML"),
        (lambda: Path("b.eaf").write_text("<html/>"), "not an ELAN file"),
        (lambda: Path("b.eaf").unlink(), "cannot be read"),
        (lambda: Path("b.mp4").unlink(), 'cannot find the video "b.mp4"'),
        (lambda: os.truncate("b.mp4", 3000), "cannot decode the video"),
        (lambda: Path("~b.eaf.lock").touch(), "open in ELAN"),
        (lambda: replace_eaf("b.eaf", [(0, 400, "A")], tier="Other"), f'has no tier "{GLOSS}"'),
    ],
)
def test_annotate_reports_failed_file_leaves_it_unchanged_and_continues(corpus, run, inject_error, expected_message):
    inject_error()
    content_before = read_directory(corpus).get(corpus / "b.eaf")
    result = run("annotate", *ALL_FILES, "--tier", GLOSS)
    assert result.exit_code == 1
    assert result.stderr.count("Error: ") == 1
    assert "Error: b.eaf: " in result.stderr
    assert expected_message in result.stderr
    assert read_directory(corpus).get(corpus / "b.eaf") == content_before
    assert not (corpus / "b.pfsx").exists()
    assert read_values("new.eaf") == SIGNS


def test_annotate_does_not_overwrite_concurrently_modified_file(corpus):
    edited_content = Path("new.eaf").read_bytes() + b"\n"

    def save_edited_file(stage, done, total):
        Path("new.eaf").write_bytes(edited_content)

    [failure] = elan_isl.annotate(ALL_FILES, progress=save_edited_file).failures
    assert failure.path.name == "new.eaf"
    assert "changed by another program" in failure.message
    assert Path("new.eaf").read_bytes() == edited_content


def test_annotate_without_model_or_glosses_gives_error_hint(corpus, run):
    result = run("annotate", "new.eaf")
    assert result.exit_code == 1
    assert "Gloss a few signs" in result.stderr
    assert "--model" in result.stderr


def test_annotate_video_option_overrides_linked_video(corpus, run):
    Path("a.mp4").rename("moved.mp4")
    assert run("annotate", "a.eaf", "--video", "moved.mp4").exit_code == 0
    assert read_values("a.eaf") == 2 * SIGNS
    assert "one at a time" in run("annotate", "a.eaf", "b.eaf", "--video", "moved.mp4").stderr


def test_annotate_output_dir_leaves_originals_unchanged_and_links_their_videos(corpus, run, tmp_path):
    files_before = read_directory(corpus)
    output_directory = tmp_path / "nested" / "out"
    output_directory.mkdir(parents=True)
    # ELAN would open this unrelated video for the copy of new.eaf, unless the copy links to the original video.
    shutil.copy("b.mp4", output_directory / "new.mp4")
    assert run("annotate", *ALL_FILES, "--output-dir", output_directory).exit_code == 0
    assert read_directory(corpus) == files_before
    assert read_values(output_directory / "new.eaf") == SIGNS
    report = elan_isl.annotate([output_directory / name for name in ALL_FILES], dry_run=True)
    expected_videos = [(corpus / name).with_suffix(".mp4") for name in ALL_FILES]
    assert [file.tiers[0].video.resolve() for file in report.files] == expected_videos


def test_annotate_output_dir_rejects_name_collision(corpus, run):
    (corpus / "subdirectory").mkdir()
    shutil.copy("b.eaf", "subdirectory/A.eaf")
    result = run("annotate", "a.eaf", "subdirectory/A.eaf", "--output-dir", "out")
    assert result.exit_code == 1
    assert "same name" in result.stderr
    assert not (corpus / "out").exists()


def test_annotate_rejects_cuda_device_without_gpu(corpus, run):
    if not find_cuda_error():
        pytest.skip("a GPU is available")
    result = run("annotate", *ALL_FILES, "--device", "cuda")
    assert result.exit_code == 1
    assert "cannot use the GPU" in result.stderr


def test_annotate_rejects_unknown_device(corpus):
    with pytest.raises(ElanIslError, match=r'(?s)no device "tpu".*cpu'):
        elan_isl.annotate("a.eaf", device="tpu")


def test_annotate_with_cold_cache_opens_no_socket_and_leaks_no_thread(corpus, cold_cache, monkeypatch):
    elan_isl.annotate("a.eaf", dry_run=True)  # This downloads the weights if they are not installed yet.
    shutil.rmtree(cold_cache)
    threads_before = set(threading.enumerate())
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert not elan_isl.annotate("a.eaf").failures
    assert set(threading.enumerate()) <= threads_before
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_help_imports_no_large_library_and_annotate_does_not_import_torch(corpus):
    script = """if True:
        import sys
        from elan_isl.cli import main
        main(["--help"], standalone_mode=False)
        assert not {"numpy", "cv2", "av", "lxml", "onnxruntime"} & set(sys.modules)
        main(["annotate", "a.eaf", "new.eaf"], standalone_mode=False)
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert read_values("new.eaf") == SIGNS


def test_demo_prints_suggestions_with_ground_truth_and_rejects_nonempty_directory(tmp_path, run):
    result = run("demo", tmp_path / "demo")
    assert "invented" in result.stdout
    assert "8 of 8 right" in result.stdout
    assert len(re.findall(r"\d\.\d{3} +([A-Z-]+) +\1 +\1 0\.\d\d", result.stdout)) == 8
    assert "is not empty" in run("demo", tmp_path / "demo").stderr


def test_annotate_higher_precision_gives_fewer_suggestions_and_warning(corpus, run):
    replace_eaf("a.eaf", read_spans("a.eaf")[:4])
    low_precision_report = elan_isl.annotate(["a.eaf", "new.eaf"], only_empty=True, precision=0.5)
    assert read_values("new.eaf") == SIGNS
    assert low_precision_report.caution is None
    result = run("annotate", "a.eaf", "new.eaf", "--only-empty", "--precision", "0.99")
    assert not any(read_values("new.eaf"))
    assert [bool(text) for text in read_values("new.eaf", CANDIDATES)] == [True] * len(SIGNS)
    assert "too few examples to check" in result.stdout


@pytest.mark.parametrize("command", ["annotate", "evaluate"])
@pytest.mark.parametrize("precision", ["80", "0.2", "1", "nan"])
def test_commands_reject_precision_out_of_range(corpus, run, command, precision):
    result = run(command, *ALL_FILES, "--precision", precision)
    assert result.exit_code == 1
    assert "from 0.5 to 0.99" in result.stderr


def test_annotate_search_and_review_import_no_slow_modules():
    script = """if True:
        import sys
        from elan_isl import annotate, review, search
        assert not {"scipy", "sklearn", "torch"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
