"""Fault injection: a save loses no data on SIGKILL, a full disk, a read-only directory or a concurrent write."""

import errno
import itertools
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import GLOSS, write_minimal_eaf
from review_tools import read_glosses, write_suggestions

import elan_isl
from elan_isl.eaf import saving
from elan_isl.storage import atomic_writes, backups
from elan_isl.synthetic import SIGNERS, write_video

posix_only = pytest.mark.skipif(os.name == "nt", reason="needs fork, limits or owners")


def write_eaf_with_suggestions(directory):
    eaf = write_minimal_eaf(Path(directory, "a.eaf"), {"RH": [""] * 3, "LH": [""] * 3, GLOSS: ["USER"]})
    for tier in ("RH", "LH"):
        write_suggestions(eaf, tier, tier=tier)
    return eaf


@pytest.fixture
def eaf(tmp_path):
    return write_eaf_with_suggestions(tmp_path)


def run_python(script, *arguments):
    """Run the indented `script` with `arguments` in a new interpreter."""
    return subprocess.run([sys.executable, "-c", f"if True:{script}", *arguments], capture_output=True, text=True)


def list_temporary_files(directory):
    return [path.name for path in directory.rglob("*.tmp")]


@posix_only
def test_save_killed_at_any_line_leaves_old_or_new_content(eaf):
    script = """
        import itertools, os, shutil, signal, sys
        from elan_isl import accept
        for kill_line_index in itertools.count():
            directory = f"{sys.argv[1]}-{kill_line_index}"
            os.mkdir(directory)
            copy_path = shutil.copy(sys.argv[1], directory)
            visited_lines = set()
            def trace_line(frame, event, argument):
                if frame.f_code.co_filename.endswith(("saving.py", "atomic_writes.py", "backups.py")):
                    visited_lines.add((frame.f_code, frame.f_lineno))
                    if len(visited_lines) > kill_line_index:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return trace_line
            if not os.fork():
                sys.settrace(trace_line)
                accept(copy_path, reviewed=True)
                os._exit(0)
            if not os.WIFSIGNALED(os.wait()[1]):
                break
    """
    old_content = eaf.read_bytes()
    assert run_python(script, eaf).stderr == ""
    elan_isl.accept(eaf, reviewed=True)
    new_content = eaf.read_bytes()
    observed_states = set()
    for directory in eaf.parent.glob("a.eaf-*"):
        content = (directory / "a.eaf").read_bytes()
        backup_contents = {path.read_bytes() for path in directory.rglob("*.bak")}
        assert (content, backup_contents) in [
            (old_content, set()),
            (old_content, {old_content}),
            (new_content, {old_content}),
        ]
        observed_states.add((content == new_content, bool(backup_contents), bool(list_temporary_files(directory))))
        assert not elan_isl.accept(directory / "a.eaf", reviewed=True).failures  # The killed process released its lock.
        assert (directory / "a.eaf").read_bytes() == new_content
        assert content == new_content or not list_temporary_files(directory)
    # The states are: not started, temporary files written, backed up, replaced, and temporary files removed.
    assert len(observed_states) == 5


@posix_only
def test_save_on_full_disk_leaves_original_and_no_partial_backup(eaf):
    script = """
        import resource, sys
        from elan_isl.cli import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        sys.dont_write_bytecode = True
        main(["accept", "--reviewed", sys.argv[1]])
    """
    original_files = {path: path.read_bytes() for path in eaf.parent.rglob("*.*")}
    result = run_python(script, eaf)
    assert result.returncode == 1
    assert "free space" in result.stderr
    assert "Traceback" not in result.stderr
    assert {path: path.read_bytes() for path in eaf.parent.rglob("*.*")} == original_files


@posix_only
@pytest.mark.parametrize(("read_only_name", "message"), [(".", "is read-only"), ("elan-isl-backups", "permissions")])
def test_save_in_read_only_directory_reports_error_and_changes_nothing(read_only_name, message):
    script = """
        import os, sys
        from elan_isl import accept
        if os.getuid() == 0:
            os.setuid(65534)
        print(*accept(sys.argv[1], reviewed=True).failures)
    """
    with tempfile.TemporaryDirectory() as name:  # Other users cannot access pytest's tmp_path.
        directory = Path(name)
        eaf = write_eaf_with_suggestions(directory)
        for path in (directory, *directory.rglob("*")):
            path.chmod(0o777)
        (directory / read_only_name).chmod(0o555)
        original_files = {path: path.read_bytes() for path in directory.rglob("*.*")}
        assert message in run_python(script, eaf).stdout
        assert {path: path.read_bytes() for path in directory.rglob("*.*")} == original_files


def test_concurrent_saves_yield_one_success_and_one_failure(eaf, monkeypatch):
    def wait_then_lock(directory):
        barrier.wait()  # Both runs have now read the file and found it unchanged.
        return lock_directory(directory)

    barrier = threading.Barrier(2, timeout=60)
    lock_directory = saving._lock_directory
    monkeypatch.setattr(saving, "_lock_directory", wait_then_lock)
    with ThreadPoolExecutor() as pool:
        futures = {tier: pool.submit(elan_isl.accept, eaf, reviewed=True, tiers=tier) for tier in ("RH", "LH")}
    failures_by_tier = {tier: future.result().failures for tier, future in futures.items()}
    [failure] = [*failures_by_tier["RH"], *failures_by_tier["LH"]]
    assert "changed by another program" in failure.message
    for tier, failures in failures_by_tier.items():
        assert read_glosses(eaf, tier) == ["" if failures else tier] * 3


def test_save_holds_directory_lock_until_rename(eaf, monkeypatch):
    def accept_then_replace(temporary_path, target):
        monkeypatch.setattr(Path, "replace", original_replace)
        concurrent_failures.extend(elan_isl.accept(eaf, reviewed=True, tiers="LH").failures)
        return original_replace(temporary_path, target)

    concurrent_failures = []
    original_replace = Path.replace
    monkeypatch.setattr(backups, "LOCK_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(Path, "replace", accept_then_replace)
    assert not elan_isl.accept(eaf, reviewed=True, tiers="RH").failures
    [failure] = concurrent_failures
    assert "another elan-isl" in failure.message
    assert read_glosses(eaf, "RH") == ["RH"] * 3
    assert read_glosses(eaf, "LH") == [""] * 3


def test_save_rolls_back_if_elan_writes_just_before_rename(eaf, monkeypatch):
    def write_then_replace(temporary_path, target):
        monkeypatch.setattr(Path, "replace", original_replace)
        eaf.write_bytes(elan_content)
        return original_replace(temporary_path, target)

    elan_content = eaf.read_bytes().replace(b"USER", b"LATE")
    original_replace = Path.replace
    monkeypatch.setattr(Path, "replace", write_then_replace)
    assert "changed by another program" in elan_isl.accept(eaf, reviewed=True).failures[0].message
    assert eaf.read_bytes() == elan_content
    assert not list_temporary_files(eaf.parent)


@pytest.mark.parametrize("busy_count", [2, 100])
def test_save_retries_busy_file_and_then_names_cause(eaf, monkeypatch, busy_count):
    def replace_unless_busy(temporary_path, target):
        if next(attempts) < busy_count:
            raise PermissionError(errno.EACCES, "The process cannot access the file")
        return original_replace(temporary_path, target)

    attempts = itertools.count()
    original_replace = Path.replace
    old_backups = set(eaf.parent.rglob("*.bak"))
    monkeypatch.setattr(Path, "replace", replace_unless_busy)
    monkeypatch.setattr(atomic_writes, "RETRY_DELAYS_SECONDS", (0, 0, 0))
    failures = elan_isl.accept(eaf, reviewed=True).failures
    is_saved = busy_count == 2
    assert ["virus scanner" in failure.message for failure in failures] == ([] if is_saved else [True])
    assert len(set(eaf.parent.rglob("*.bak")) - old_backups) == is_saved
    assert not list_temporary_files(eaf.parent)


@posix_only
def test_next_write_removes_temporary_file_of_killed_run_but_not_of_live_run(tmp_path):
    script = """
        import os, pathlib, signal, sys
        from elan_isl.storage.atomic_writes import open_atomic_writer
        with open_atomic_writer(pathlib.Path(sys.argv[1])):
            os.kill(os.getpid(), signal.SIGKILL)
    """
    run_python(script, tmp_path / "a.model")
    assert list_temporary_files(tmp_path)
    with atomic_writes.open_atomic_writer(tmp_path / "a.model"):
        atomic_writes.write_atomically(tmp_path / "b.model", b"")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.model", "b.model"]


def test_train_backs_up_model_and_detects_concurrent_update(corpus):
    def train_concurrently(stage, done, total):
        if not concurrent_reports:
            concurrent_reports.append(elan_isl.train("b.eaf", "m", start_from="m", **options))

    options = {"quick": True, "segmenter_minutes": 0}
    concurrent_reports = []
    elan_isl.train("a.eaf", "m", **options)
    first_content = Path("m").read_bytes()
    with pytest.raises(elan_isl.ModelError, match="changed by another run"):
        elan_isl.train("c.eaf", "m", start_from="m", progress=train_concurrently, **options)
    assert [path.read_bytes() for path in corpus.glob("elan-isl-backups/m.*.bak")] == [first_content]
    assert not list_temporary_files(corpus)


def test_export_of_another_recording_with_same_name_is_backed_up(corpus):
    [export] = elan_isl.export_keypoints("new.mp4", "exports").exports
    first_contents = {export.keypoints.read_bytes(), export.time_series.read_bytes()}
    Path("Cork").mkdir()
    write_video(Path("Cork/new.mp4"), SIGNERS[0], SIGNS[:1], seed=0)
    assert not elan_isl.export_keypoints("Cork/new.mp4", "exports").failures
    assert {path.read_bytes() for path in corpus.glob("exports/elan-isl-backups/*.bak")} == first_contents
