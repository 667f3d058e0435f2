"""Tests of the checks on output paths: models, pages and exports."""

import os
import shutil
from pathlib import Path

import pytest
from eaf_tools import read_directory

import elan_isl
from elan_isl import ElanIslError


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("train", {"output": "read_only/a.model", "quick": True}),
        ("evaluate", {"report": "read_only/report.html"}),
        ("cluster", {"page": "read_only/clusters.html"}),
    ],
)
def test_commands_reject_unwritable_output_directory_before_tracking(corpus, cold_cache, monkeypatch, command, options):
    original_access = os.access

    def check_access(path, mode, **access_options):
        is_denied = Path(path).name == "read_only" and mode & os.W_OK
        return not is_denied and original_access(path, mode, **access_options)

    Path("read_only").mkdir()
    monkeypatch.setattr(os, "access", check_access)  # File modes do not restrict root.
    files_before = read_directory(corpus)
    stages = []
    with pytest.raises(ElanIslError, match='the output directory "read_only" is not writable'):
        getattr(elan_isl, command)(["a.eaf", "new.eaf"], progress=lambda stage, *_: stages.append(stage), **options)
    assert stages == []
    assert read_directory(corpus) == files_before


def test_export_keypoints_replaces_unchanged_export_after_cache_deletion(corpus, cold_cache):
    [export] = elan_isl.export_keypoints("new.eaf", "exports").exports
    os.utime(export.keypoints, (0, 0))
    os.utime(export.time_series, (0, 0))
    shutil.rmtree(cold_cache)
    assert not elan_isl.export_keypoints("new.eaf", "exports").failures
    assert export.keypoints.stat().st_mtime > 0
    assert export.time_series.stat().st_mtime > 0


def test_export_keypoints_does_not_replace_edited_export(corpus):
    [export] = elan_isl.export_keypoints("new.eaf", "exports").exports
    export.time_series.write_bytes(export.time_series.read_bytes() + b"<!-- edited by the user -->")
    files_before = read_directory("exports")
    [failure] = elan_isl.export_keypoints("new.eaf", "exports").failures
    assert "will not be replaced" in failure.message
    assert read_directory("exports") == files_before
