"""The command line's own logic: option forwarding, message translation, logging and the command reference."""

import inspect
import logging
import subprocess
import sys
from collections import Counter
from dataclasses import fields
from pathlib import Path

import click
import pytest

import elan_isl
from elan_isl import CheckReport, ElanIslError, Experiment, Failure, ReviewReport
from elan_isl.cli import main
from elan_isl.cli.parameter_names import translate_parameter_names
from elan_isl.cli.reference import format_reference

FUNCTION_NAMES = {"cache": "clear_cache", "keypoints": "export_keypoints"}
"""The commands whose function has a different name."""
COMMAND_ONLY_PARAMETERS = {
    "check": {"all_variants"},
    "cluster": {"no_page"},
    "cache": {"action"},
    "evaluate": {"as_json"},
    "install-plugin": {"uninstall"},
}
EMPTY_REPORT = ReviewReport(files=(), failures=())


@pytest.fixture
def replace_function(monkeypatch):
    """Replace a public function of `elan_isl` with a stub."""
    # Setting the dictionary entry, unlike setattr, does not trigger the lazy import of the real function.
    return lambda name, stub: monkeypatch.setitem(vars(elan_isl), name, stub)


@pytest.mark.parametrize("command_name", sorted(main.commands))
def test_command_parameters_match_function_parameters(command_name):
    function = getattr(elan_isl, FUNCTION_NAMES.get(command_name, command_name.replace("-", "_")))
    expected_names = set(inspect.signature(function).parameters) - {"progress", "at_ms", "end_ms", "on_ready", "stop"}
    if "experiment" in expected_names:
        expected_names.remove("experiment")
        expected_names.update(field.name for field in fields(Experiment))
    expected_names.update(COMMAND_ONLY_PARAMETERS.get(command_name, ()))
    parameters = main.commands[command_name].params
    assert {parameter.name for parameter in parameters if parameter.expose_value} == expected_names


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass `media_dirs` or `tiers`.", "Pass --media-dir or --tier."),
        ("`preview_dir`", "--preview"),
        ("`reviewed_until_ms`", "--reviewed-until"),
        ("`start_from`", "--from"),
        ("`output_dir`", "--output-dir"),
        ("`files`", "FILES"),
        ("`experiment`", "--streams, --frames, --fusion and --preset"),
        ("`at_ms`", "the @TIME of --like"),
        ("`unknown`, `two tiers` and tiers", "`unknown`, `two tiers` and tiers"),
    ],
)
def test_translate_parameter_names_replaces_only_known_names(message, expected):
    with click.Context(main):
        assert translate_parameter_names(message) == expected


def test_raised_error_is_translated_and_escaped(run, replace_function):
    def raise_error(files, **options):
        raise ElanIslError("bad\x1b[2J name.\n  Pass `tiers`.")

    replace_function("clean", raise_error)
    result = run("clean", "a.eaf")
    assert result.exit_code == 1
    assert result.stderr == "Error: bad?[2J name.\n  Pass --tier.\n"


def test_failure_and_write_error_messages_are_translated_but_paths_are_not(run, replace_function):
    failure = Failure(Path("`model`.eaf"), "Pass `output_dir`.")
    replace_function("clean", lambda files, **options: ReviewReport((), failures=(failure,), obstacles=(failure,)))
    result = run("clean", "a.eaf")
    assert result.exit_code == 1
    assert result.stdout == "A real run would not save `model`.eaf: Pass --output-dir.\n"
    assert result.stderr == "Error: `model`.eaf: Pass --output-dir.\n"


def test_check_translates_gpu_and_tracking_errors(run, replace_function):
    report = CheckReport(
        files=(),
        gloss_counts=Counter(),
        variants=(),
        gpu_fault="failed. Set `device`.",
        tracking_fault="Reduce `jobs`.",
        written_settings=None,
    )
    replace_function("check", lambda files, **options: report)
    stdout = run("check", "a.eaf").stdout
    assert "Set --device." in stdout
    assert "Reduce --jobs." in stdout


@pytest.mark.parametrize("command_name", sorted(main.commands))
def test_command_has_verbose_option(run, command_name):
    assert "-v, --verbose" in run(command_name, "--help").stdout


def log_during_progress(files, progress, **options):
    progress("Stage", 1, 2)
    logging.getLogger("elan_isl.example").debug("Opened %s", "a\x1b[2J.eaf")
    logging.getLogger("other_library").debug("Unrelated record")
    progress("Stage", 2, 2)
    return EMPTY_REPORT


@pytest.mark.parametrize("flag", ["-v", "--verbose"])
def test_verbose_logs_only_package_records_to_stderr(run, replace_function, flag):
    replace_function("clean", log_during_progress)
    result = run("clean", "a.eaf", flag)
    [log_line] = [line for line in result.stderr.splitlines() if "DEBUG" in line]
    assert log_line.endswith("DEBUG elan_isl.example: Opened a?[2J.eaf")
    assert "Stage" not in log_line
    assert result.stderr.endswith(" left\n")
    assert result.stdout == ""


@pytest.mark.parametrize("arguments", [["clean", "-v", "a.eaf"], ["clean", "-v"]], ids=["success", "usage error"])
def test_verbose_does_not_affect_next_command(run, replace_function, arguments):
    replace_function("clean", log_during_progress)
    run(*arguments)
    assert "Opened" not in run("clean", "a.eaf").stderr


def test_help_imports_no_large_library():
    script = """if True:
        import sys
        from elan_isl.cli import main
        for name in main.commands:
            main([name, "--help"], standalone_mode=False)
        imported = {"av", "cv2", "jinja2", "lxml", "numpy", "onnxruntime", "torch"} & set(sys.modules)
        assert not imported, imported
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_command_reference_is_current():
    reference = (Path(__file__).parents[1] / "docs" / "commands.md").read_text(encoding="utf-8")
    assert reference == format_reference(), "Run: python -m elan_isl.cli.reference > docs/commands.md"
