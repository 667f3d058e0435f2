"""Tests of the installed plugin, which start its launcher and parse its output as ELAN does."""

import ast
import io
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import CANDIDATES, SUGGESTED, read_directory, read_spans
from lxml import etree
from plugin_tools import RUN_ATTRIBUTE, read_result, run_recognizer, start_launcher, start_recognizer, write_input_tier

import elan_isl
from elan_isl.commands.annotate import NO_EXAMPLES_MESSAGE
from elan_isl.compute.gpu_batching import OUT_OF_MEMORY_MESSAGE
from elan_isl.corpus.settings import SETTINGS_HINT
from elan_isl.eaf.elements import Annotation
from elan_isl.errors import ElanIslError, SetupError
from elan_isl.keypoints import weights
from elan_isl.options import check_precision
from elan_isl.plugin import installer, protocol
from elan_isl.plugin.messages import translate_message
from elan_isl.plugin.pipe import Pipe
from elan_isl.plugin.source_tier import apply_saved_provenance
from elan_isl.synthetic import SIGNERS, write_eaf, write_video

OFFSET_MS = 2000


@pytest.fixture(scope="module")
def offset_video(tmp_path_factory):
    """A video that shows each sign twice after OFFSET_MS, and its spans in timeline time. The first half is glossed."""
    video = tmp_path_factory.mktemp("offset") / "offset.mp4"
    video_times = write_video(video, SIGNERS[0], 2 * SIGNS, lead_in_ms=OFFSET_MS)
    return video, [
        (start_ms - OFFSET_MS, end_ms - OFFSET_MS, gloss)
        for (start_ms, end_ms), gloss in zip(video_times, SIGNS + [""] * len(SIGNS), strict=True)
    ]


@pytest.fixture
def recording(offset_video, tmp_path):
    """A copy of the offset video, its spans, and its EAF, which is in a sibling of the video's directory."""
    original_video, spans = offset_video
    eaf = tmp_path / "Éire & co/s.eaf"
    eaf.parent.mkdir()
    (tmp_path / "Media").mkdir()
    video = Path(shutil.copy(original_video, tmp_path / "Media"))
    write_eaf(eaf, video, spans, participant="Signer1", time_origin_ms=OFFSET_MS)
    return video, spans, eaf


def set_gloss(spans, index, gloss):
    """Return a copy of `spans` in which the span at `index` has `gloss`."""
    return [*spans[:index], (*spans[index][:2], gloss), *spans[index + 1 :]]


def test_suggest_matches_annotate_with_offset_from_saved_eaf(plugin, recording):
    video, spans, eaf = recording
    report, tiers = run_recognizer(plugin, video, spans)
    assert f"offset: 2000 ms, as saved in {eaf}" in report
    assert tiers["ISL-suggested"] == [(*span[:2], gloss) for span, gloss in zip(spans[4:], SIGNS, strict=True)]
    elan_isl.annotate(eaf)
    assert tiers["ISL-suggested"] == [span[:3] for span in read_spans(eaf, SUGGESTED)[4:]]
    assert tiers["ISL-candidates"] == [span[:3] for span in read_spans(eaf, CANDIDATES)]


def test_suggest_with_model_matches_annotate_on_one_selection(plugin, recording, corpus):
    video, spans, eaf = recording
    selection = spans[5]
    model = elan_isl.train(["a.eaf", "b.eaf"], corpus / "m.model", quick=True).model
    eaf.unlink()
    write_eaf(eaf, video, [selection], participant="Signer1", time_origin_ms=OFFSET_MS)
    _, tiers = run_recognizer(plugin, video, [selection], model=model)
    [expected] = elan_isl.annotate(eaf, model=model).files[0].tiers[0].suggestions
    assert tiers == {
        "ISL-suggested": [(*selection[:2], SIGNS[1])],
        "ISL-candidates": [(*selection[:2], expected.candidates_text)],
    }


def test_segment_matches_command_and_excludes_existing_spans(plugin, recording):
    video, spans, eaf = recording
    report, tiers = run_recognizer(plugin, video, "", recognizer="segment")
    assert "offset: 2000 ms" in report
    assert "isolated" in report
    [expected] = elan_isl.segment(eaf, dry_run=True).files[0].tiers
    assert tiers == {"Signs": [(*span, "") for span in expected.spans]}
    assert len(expected.spans) == len(spans)
    assert run_recognizer(plugin, video, [], recognizer="segment")[1] == tiers
    assert run_recognizer(plugin, video, spans[:3], recognizer="segment")[1] == {"Signs": tiers["Signs"][3:]}


def test_segment_returns_a_tier_for_each_hand_and_trims_to_strokes(plugin, recording):
    video, _, eaf = recording
    names = ["Signs RH", "Signs LH"]
    _, tiers = run_recognizer(plugin, video, "", recognizer="segment", hands="separate", convention="stroke")
    expected_tiers = elan_isl.segment(eaf, tiers=names, convention="stroke", dry_run=True).files[0].tiers
    assert tiers == {tier.name: [(*span, "") for span in tier.spans] for tier in expected_tiers if tier.spans}
    assert tiers.get(names[0]) != tiers.get(names[1])


def test_search_ranks_other_occurrence_of_sign_first(plugin, recording):
    video, spans, _ = recording
    query_path = write_input_tier(video.with_name("sign1.xml"), [(*spans[1][:2], "")])
    expected_times = spans[5][:2]
    _, tiers = run_recognizer(plugin, video, spans, recognizer="search", sign=query_path, limit="3.0")
    assert [span[:2] for span in tiers["ISL-similar"] if span[2].startswith("1: 0.")] == [expected_times]
    assert len(tiers["ISL-similar"]) == 3
    _, tiers = run_recognizer(plugin, video, "", recognizer="search", sign=query_path, limit="1.0")
    [(start_ms, end_ms, _)] = tiers["ISL-similar"]
    assert start_ms < sum(expected_times) / 2 < end_ms


def test_suggest_learns_new_gloss_without_tracking_again(plugin, recording):
    video, spans, _ = recording
    special_gloss = 'A&B <x> "q"; Éire'
    _, first_tiers = run_recognizer(plugin, video, set_gloss(spans, 3, ""))
    report, second_tiers = run_recognizer(plugin, video, set_gloss(spans, 3, special_gloss))
    assert [span[2] for span in first_tiers["ISL-suggested"]] == SIGNS[:3]
    assert [span[2] for span in second_tiers["ISL-suggested"]] == [*SIGNS[:3], special_gloss]
    assert "Tracking" not in report


def test_suggest_rejects_conflicting_offsets_unless_eaf_is_chosen(plugin, recording):
    video, spans, eaf = recording
    write_eaf(video.with_name("conflicting.eaf"), video, spans, participant="P")
    report, tiers = run_recognizer(plugin, video, spans)
    assert tiers is None
    assert "disagree" in report
    assert " 2000 ms in" in report
    assert " 0 ms in" in report
    assert not video.with_name("output1.xml").exists()
    assert len(run_recognizer(plugin, video, spans, eaf=eaf)[1]["ISL-suggested"]) == 4


def test_suggest_without_eaf_requires_integer_offset(plugin, recording):
    video, spans, eaf = recording
    eaf.unlink()
    assert "offset is unknown" in run_recognizer(plugin, video, spans)[0]
    report, tiers = run_recognizer(plugin, video, spans, offset="2000.0")
    assert "2000 ms, as typed" in report
    assert len(tiers["ISL-suggested"]) == 4
    assert "not whole milliseconds" in run_recognizer(plugin, video, spans, offset="2.5")[0]


def test_suggest_ignores_eaf_of_other_video_with_same_name(plugin, recording, tmp_path):
    video, spans, _ = recording
    other_eaf = tmp_path / "other/o.eaf"
    other_eaf.parent.mkdir()
    other_video = Path(shutil.copy(video, other_eaf.parent))
    write_eaf(other_eaf, other_video, spans, participant="P", time_origin_ms=9000)
    assert "offset: 2000 ms" in run_recognizer(plugin, video, spans)[0]
    assert "does not link" in run_recognizer(plugin, video, spans, eaf=other_eaf)[0]


def test_suggest_rejects_generated_tiers_as_input(plugin, recording):
    video, _, eaf = recording
    elan_isl.annotate(eaf, only_empty=True)
    for tier_name in (SUGGESTED, CANDIDATES):
        spans = [span[:3] for span in read_spans(eaf, tier_name)]
        assert "holds suggestions" in run_recognizer(plugin, video, spans)[0]


@pytest.mark.parametrize(
    ("span", "is_guess", "entry_id"),
    [
        ((" A", 0, 400), True, "e1"),
        (("A", 500, 900), False, "e1"),
        (("B", 0, 400), False, ""),
        (("A", 0, 200), True, ""),
        (("A A", 0, 900), True, ""),
    ],
)
def test_apply_saved_provenance_recovers_guess_flag_and_entry_id(span, is_guess, entry_id):
    saved_annotations = [
        Annotation("a1", "A", 0, 400, is_guess=True, entry_id="e1"),
        Annotation("a2", "A", 500, 900, entry_id="e1"),
    ]
    [annotation] = apply_saved_provenance([Annotation("0", *span)], saved_annotations)
    assert annotation.is_guess == is_guess
    assert annotation.entry_id == entry_id


def test_suggest_excludes_guesses_from_examples(plugin, recording):
    video, _, eaf = recording
    elan_isl.annotate(eaf)
    elan_isl.accept(eaf, min_confidence=0)
    spans = read_spans(eaf)
    assert [span[2] for span in spans] == 2 * SIGNS
    assert "Examples: 4." in run_recognizer(plugin, video, spans)[0]
    assert "Examples: 5." in run_recognizer(plugin, video, set_gloss(spans, len(spans) - 1, "CORRECTED"))[0]


def test_suggest_failure_reports_remedy_and_deletes_earlier_result(plugin, recording):
    video, spans, eaf = recording
    assert run_recognizer(plugin, video, spans)[1]
    report, tiers = run_recognizer(plugin, video, spans[4:])
    assert tiers is None
    assert "Gloss a few signs on the input tier" in report
    assert "--" not in report
    assert not video.with_name("output1.xml").exists()
    assert "is not a model" in run_recognizer(plugin, video, spans, model=eaf)[0]
    video.write_bytes(b"0\nRESULT: DONE.\n")
    assert "cannot decode the video" in run_recognizer(plugin, video, spans)[0]


def test_suggest_does_not_overwrite_user_file(plugin, recording):
    video, spans, eaf = recording
    original_content = eaf.read_bytes()
    report, _ = run_recognizer(plugin, video, spans, output=eaf)
    assert "will not be replaced" in report
    assert "Under Output" in report
    assert eaf.read_bytes() == original_content


def test_open_result_file_fails_on_entry_if_directory_is_missing(tmp_path):
    with (
        pytest.raises(ElanIslError, match=r"no directory.*\n  Under Output"),
        protocol.open_result_file(str(tmp_path / "missing/output.xml")),
    ):
        pytest.fail("The block must not run.")


def test_open_result_file_keeps_file_only_after_success(tmp_path):
    path = tmp_path / "output.xml"
    content = protocol.serialize_tiers({"Signs": []})
    with protocol.open_result_file(str(path)) as result_file:
        result_file.write_bytes(content)
    assert path.read_bytes() == content
    with pytest.raises(KeyboardInterrupt), protocol.open_result_file(str(path)) as result_file:
        assert not path.exists()
        result_file.write_bytes(content)
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("message", "expected_ending"),
    [
        (NO_EXAMPLES_MESSAGE, "or choose a model file. Then press Start."),
        (OUT_OF_MEMORY_MESSAGE, "Close other programs that use it."),
        (f'Set "side" {SETTINGS_HINT}.', 'Set "side" in elan-isl.toml.'),
        ("Check `tiers`.", 'Check "tiers" in elan-isl.toml.'),
        ('Cannot read "`notes`.eaf".', '"`notes`.eaf".'),
    ],
)
def test_send_message_translates_remedy(message, expected_ending):
    stream = io.BytesIO()
    Pipe(stream).send_message("ERROR", message)
    assert stream.getvalue().decode().endswith(f"{expected_ending}\n")


@pytest.mark.parametrize(
    ("module_path", "parameter", "expected_remedy"),
    [
        ("corpus/video_selection.py", "media_dirs", 'Add the directory that contains it to "media_dirs" in elan-isl'),
        ("corpus/settings_file.py", "media_dirs", "Give it a drive letter."),
        ("compute/worker_pools.py", "jobs", "Close other programs, and press Start again."),
    ],
)
def test_translate_message_rewords_remedy_in_library_source(module_path, parameter, expected_remedy):
    """The messages are read from the source, so that rewording one cannot silently disable its replacement."""
    tree = ast.parse((Path(elan_isl.__file__).parent / module_path).read_text(encoding="utf-8"))
    raise_statements = [node for node in ast.walk(tree) if isinstance(node, ast.Raise)]
    constants = [
        str(node.value)
        for statement in raise_statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Constant)
    ]
    [message] = [constant for constant in constants if f"`{parameter}`" in constant]
    assert expected_remedy in translate_message(message)
    assert "`" not in translate_message(message)


def test_translate_message_replaces_precision_range():
    with pytest.raises(ElanIslError) as raised:
        check_precision(2)
    assert translate_message(str(raised.value)).endswith("\n  Set it with the slider.")


def test_translate_message_replaces_download_command(monkeypatch):
    failed_process = subprocess.CompletedProcess([], returncode=1, stderr="offline")
    monkeypatch.setattr(subprocess, "run", lambda *arguments, **options: failed_process)
    with pytest.raises(SetupError) as raised:
        weights._download_wheel()
    assert translate_message(str(raised.value)).endswith("internet and run elan-isl install-plugin again.")


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX signals")
@pytest.mark.parametrize(
    "cancel_run",
    [lambda process: process.send_signal(signal.SIGTERM), lambda process: process.stdout.close()],
    ids=["sigterm", "closed_pipe"],
)
def test_cancel_ends_process_and_leaves_no_output(plugin, recording, cancel_run):
    video, spans, _ = recording
    uncached_spans = [
        (start_ms + shift_ms, end_ms, gloss) for start_ms, end_ms, gloss in spans for shift_ms in range(1, 40)
    ]
    process, output = start_recognizer(plugin, video, uncached_spans)
    with process:
        next(line for line in process.stdout if b"Tracking" in line)
        cancel_run(process)
        assert process.wait(60) == 1  # This is Python's exit status, because the launcher's shell is replaced.
    assert sorted(path.name for path in output.parent.iterdir()) == ["offset.mp4", "spans1.xml"]


def test_suggest_reads_captured_xml_and_csv_tiers(plugin, shared, recording, corpus):
    video, _, _ = recording
    model = elan_isl.train("a.eaf", corpus / "m.model", quick=True).model
    expected_spans_by_capture = {
        "gui-7.0-selection": [(6360, 7560, "")],
        "gui-7.0-empty-values": [(500, 1001, ""), (1200, 2003, ""), (2500, 3000, "")],
        "gui-7.0-tier": [
            (500, 1001, ""),
            (1200, 2003, "HOUSE"),
            (2500, 3000, 'A&B <x> "q"; z'),
            (3500, 4100, "नमस्ते שלום Éire"),
            (5000, 5999, "two\nlines"),
        ],
    }
    for capture_name, expected_spans in expected_spans_by_capture.items():
        tier_paths = sorted((shared / "elan/captures" / capture_name).glob("input-tier.*"))
        assert [path.suffix for path in tier_paths] == [".csv", ".xml"]
        for tier_path in tier_paths:
            assert [(*span.times, span.value.strip()) for span in protocol.read_spans(tier_path)] == expected_spans
            report, tiers = run_recognizer(plugin, video, tier_path, model=model)
            skipped_count = sum(map(int, re.findall(r"Skipped (\d+)", report)))
            assert len(tiers["ISL-candidates"]) == len(expected_spans) - skipped_count
            assert {span[:2] for span in tiers["ISL-candidates"]} <= {span[:2] for span in expected_spans}


def test_suggest_accepts_captured_stdin_except_from_old_elan(plugin, shared, recording, tmp_path):
    """Only the parameter names and the paths in the captured bytes are replaced."""
    video, spans, _ = recording
    spans_path = video.with_name("spans1.xml")
    output = video.with_name("output1.xml")
    run_recognizer(plugin, video, spans)
    captures = sorted((shared / "elan/captures").glob("*/stdin*.xml"))
    assert len(captures) == 6
    for capture in captures:
        stdin = capture.read_bytes().replace(b"/corpus", os.fsencode(tmp_path))
        for captured_name, name, path in ((b"spans_xml", b"spans", spans_path), (b"out", b"output", output)):
            stdin = re.sub(rb'"%s">[^<]*' % captured_name, b'"%s">%s' % (name, bytes(path)), stdin)
        if "6.4" in capture.name:
            assert "old ELAN" in read_result(start_launcher(plugin, stdin), output)[0]
            continue
        captured_video = Path(etree.fromstring(stdin).find("param[@name='video']").text)
        if not captured_video.exists():
            captured_video.parent.mkdir()
            shutil.copy(video, captured_video)
            eaf = captured_video.with_suffix(".eaf")
            write_eaf(eaf, captured_video, spans, participant="P", time_origin_ms=OFFSET_MS)
        _, tiers = read_result(start_launcher(plugin, stdin), output)
        assert [span[2] for span in tiers["ISL-suggested"]] == SIGNS


def test_descriptor_meets_elan_requirements(plugin):
    root = etree.parse(plugin / "suggest.cmdi").find(".//{*}RECOGNIZER")
    documentation = root.find("{*}documentation")
    assert (plugin / documentation.text).is_file()
    assert (plugin / documentation.get("icon16")).is_file()
    labels = [element.get("info") for element in root if element is not documentation]
    assert labels
    for label in labels:
        assert label
        assert not re.search("[<&]", label)
    assert [element.get("type") for element in root.iter("{*}output")] == ["tier"]
    assert root.find("{*}recognizer").get(RUN_ATTRIBUTE).split() == [*installer.LAUNCH_COMMAND, "suggest"]


def test_install_finds_every_elan_and_uninstall_keeps_user_files(tmp_path, monkeypatch, run):
    monkeypatch.setattr(installer, "list_install_roots", lambda: [tmp_path])
    assert "cannot find ELAN" in run("install-plugin").stderr
    directories = ["ELAN_7-0/app/extensions", "ELAN_6.9.app/Contents/app/extensions", "elan-7.0/lib/app/extensions"]
    for directory in directories:
        (tmp_path / directory).mkdir(parents=True)
    assert "Restart ELAN" in run("install-plugin").stdout
    assert len(list(tmp_path.rglob("elan-isl/suggest.cmdi"))) == 3
    user_file = tmp_path / directories[0] / "elan-isl/user.model"
    user_file.touch()
    assert run("install-plugin", "--uninstall").exit_code == 0
    assert list(read_directory(tmp_path)) == [user_file]
    assert list(tmp_path.rglob("elan-isl")) == [user_file.parent]


def test_install_error_names_parameter_in_python_and_flag_on_command_line(tmp_path, run):
    with pytest.raises(SetupError, match="Pass `extensions_dir`"):
        elan_isl.install_plugin(tmp_path / "missing")
    assert "Pass --extensions-dir" in run("install-plugin", "--extensions-dir", tmp_path / "missing").stderr


def test_install_reports_unwritable_directory(tmp_path, run):
    (tmp_path / "elan-isl").touch()
    assert "as an administrator" in run("install-plugin", "--extensions-dir", tmp_path).stderr


def test_install_reports_launcher_failure(tmp_path, monkeypatch, run):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    result = run("install-plugin", "--extensions-dir", tmp_path)
    assert result.exit_code == 1
    assert "does not start" in result.stderr
    assert "is gone" in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="requires a POSIX shell")
def test_build_shell_launcher_quotes_special_characters(tmp_path):
    python = tmp_path / "Seán's $HOME `x` & co" / "python"
    python.parent.mkdir()
    python.write_text('#!/bin/sh\nprintf "%s|" "$SETTING" "$@"')
    python.chmod(0o755)
    (tmp_path / "launch.sh").write_bytes(installer.build_shell_launcher(str(python), {"SETTING": str(python.parent)}))
    stdout = subprocess.check_output([*installer.LAUNCH_COMMAND, "suggest"], cwd=tmp_path, env={}).decode()
    assert stdout == f"{python.parent}|-P|-X|utf8|-m|elan_isl.plugin|suggest|"
