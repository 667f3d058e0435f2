"""Tests of the cache: hits, invalidation, eviction and recovery from errors."""

import os
import shutil
import sqlite3
import stat
import tracemalloc
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import SIGNS
from eaf_tools import read_spans

import elan_isl
from elan_isl.options import Stage
from elan_isl.storage import file_status
from elan_isl.storage.cache import Cache
from elan_isl.synthetic import write_eaf
from elan_isl.tasks.gloss_recognition import embedding
from elan_isl.tracking import chunk_samples, extraction

DATABASE_PATH = Path("spans/cache.sqlite")


@pytest.fixture
def two_span_eaf(corpus, cold_cache):
    """Return the path of an EAF with two glossed spans, neither of which is cached."""
    path = Path("two_spans.eaf")
    write_eaf(path, Path("a.mp4"), read_spans("a.eaf")[:2], participant="P")
    return path


def run_annotate(*files):
    """Annotate `files` without saving, and return the last file's suggestions and the number of tracked spans."""
    tracked_counts = [0]

    def record_progress(stage, done, total):
        if stage == Stage.TRACKING_HANDS:
            tracked_counts.append(total)

    report = elan_isl.annotate(files, dry_run=True, progress=record_progress)
    assert not report.failures
    return report.files[-1].tiers[0].suggestions, tracked_counts[-1]


def count_cache_misses(path):
    """Annotate the EAF at `path`, and return the number of spans that had to be tracked."""
    return run_annotate(path)[1]


def read_cache_versions(cache_directory):
    """Return the name and version of each sample and embedding that is stored in `cache_directory`."""
    with closing(sqlite3.connect(cache_directory / DATABASE_PATH)) as connection:
        return sorted(connection.execute("SELECT name, version FROM results WHERE name IN ('samples', 'embeddings')"))


def test_second_run_tracks_nothing_and_gives_same_suggestions(two_span_eaf):
    suggestions, tracked_count = run_annotate(two_span_eaf)
    assert tracked_count == 2
    assert run_annotate(two_span_eaf) == (suggestions, 0)


def test_cache_misses_span_with_changed_end_time(two_span_eaf):
    run_annotate(two_span_eaf)
    first_span, (start_ms, end_ms, gloss) = read_spans(two_span_eaf)
    write_eaf(Path("edited.eaf"), Path("a.mp4"), [first_span, (start_ms, end_ms - 1, gloss)], participant="P")
    assert count_cache_misses("edited.eaf") == 1


@pytest.mark.parametrize(("tracker_increment", "extractor_increment"), [(1, 0), (0, 1), (-1, 0)])
def test_cache_evicts_other_tracker_or_extractor_version(
    two_span_eaf, cold_cache, monkeypatch, tracker_increment, extractor_increment
):
    run_annotate(two_span_eaf)
    extractor = replace(embedding.SAMPLE_EXTRACTOR, version=embedding.SAMPLE_EXTRACTOR.version + extractor_increment)
    for module in (embedding, chunk_samples):
        monkeypatch.setattr(module, "SAMPLE_EXTRACTOR", extractor)
    monkeypatch.setattr(extraction, "TRACKER_VERSION", extraction.TRACKER_VERSION + tracker_increment)
    assert count_cache_misses(two_span_eaf) == 2
    version = extraction.get_cache_version(extractor.version)
    assert read_cache_versions(cold_cache) == 2 * [("embeddings", version)] + 2 * [("samples", version)]


def test_open_namespace_evicts_only_entries_with_its_name(cold_cache):
    key = ("key",)
    with closing(Cache()) as cache:
        samples = cache.open_namespace("samples", "1")
        frames = cache.open_namespace("frames", "1")
        samples.set_value(key, b"sample")
        frames.set_value(key, b"frame")
        cache.open_namespace("samples", "2")
        assert samples.get_value(key) is None
        assert frames.get_value(key) == b"frame"


def test_cache_replaces_database_with_unversioned_schema(two_span_eaf, cold_cache):
    database_path = cold_cache / DATABASE_PATH
    database_path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(database_path, isolation_level=None)) as connection:
        connection.execute("CREATE TABLE results (key BLOB PRIMARY KEY, value BLOB)")
        connection.execute("INSERT INTO results VALUES ('old key', 'old value')")
    assert count_cache_misses(two_span_eaf) == 2
    assert count_cache_misses(two_span_eaf) == 0
    with closing(sqlite3.connect(database_path)) as connection:
        assert connection.execute("SELECT * FROM results WHERE key = 'old key'").fetchall() == []


def test_cache_misses_modified_video_with_same_size_and_mtime(two_span_eaf):
    run_annotate(two_span_eaf)
    video_path = Path("a.mp4")
    status = video_path.stat()
    video_path.write_bytes(video_path.read_bytes().replace(b"Lavf", b"Lavg"))
    os.utime(video_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert count_cache_misses(two_span_eaf) == 2


def test_annotate_resumes_after_interrupt(corpus, cold_cache):
    finished_count = 3

    def raise_interrupt(stage, done, total):
        if stage == Stage.TRACKING_HANDS and done == finished_count:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        elan_isl.annotate("a.eaf", progress=raise_interrupt)
    assert count_cache_misses("a.eaf") == 2 * len(SIGNS) - finished_count


def test_span_result_is_independent_of_other_spans_in_batch(two_span_eaf, cold_cache):
    batch_suggestions, _ = run_annotate(two_span_eaf, "new.eaf")
    expected_probabilities = [candidate.probability for candidate in batch_suggestions[2].candidates]
    shutil.rmtree(cold_cache)
    write_eaf(Path("one_span.eaf"), Path("new.mp4"), read_spans("new.eaf")[2:3], participant="Signer4")
    [suggestion], _ = run_annotate(two_span_eaf, "one_span.eaf")
    probabilities = [candidate.probability for candidate in suggestion.candidates]
    assert probabilities == pytest.approx(expected_probabilities, rel=1e-4)


def test_cache_recovers_from_corrupt_database(two_span_eaf, cold_cache):
    expected_suggestions, _ = run_annotate(two_span_eaf)
    (cold_cache / DATABASE_PATH).write_bytes(b"corrupt" * 1000)
    run_annotate(two_span_eaf)  # This run deletes the database.
    run_annotate(two_span_eaf)  # This run fills a new one.
    assert run_annotate(two_span_eaf) == (expected_suggestions, 0)


def test_annotate_succeeds_if_cache_directory_cannot_be_created(two_span_eaf, cold_cache):
    cold_cache.write_text("a file at the path of the cache directory")
    assert count_cache_misses(two_span_eaf) == 2
    assert count_cache_misses(two_span_eaf) == 2


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX file modes")
def test_cache_directory_is_private_and_contains_only_database(two_span_eaf, cold_cache):
    run_annotate(two_span_eaf)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in cold_cache.rglob("*")}
    assert modes == {"spans": 0o700, "cache.sqlite": 0o600}


@pytest.mark.parametrize("has_change_time", [True, False])
def test_video_replaced_during_run_is_not_cached(two_span_eaf, monkeypatch, has_change_time):
    def replace_video(stage, done, total):
        if stage == Stage.TRACKING_HANDS and not done:
            Path("a.mp4").write_bytes(Path("b.mp4").read_bytes())

    if not has_change_time:
        monkeypatch.setattr(file_status, "get_change_time", lambda path: 0)
    original_content = Path("a.mp4").read_bytes()
    [failure] = elan_isl.annotate(two_span_eaf, dry_run=True, progress=replace_video).failures
    assert "was changed during this run" in failure.message
    Path("a.mp4").write_bytes(original_content)
    assert count_cache_misses(two_span_eaf) == 2


def test_fingerprint_changes_with_content_if_there_is_no_change_time(tmp_path, cold_cache, monkeypatch):
    monkeypatch.setattr(file_status, "get_change_time", lambda path: 0)
    video_path = tmp_path / "a.mp4"
    video_ids = set()
    with closing(Cache()) as cache:
        for content in (b"first", b"other"):
            video_path.write_bytes(content * 100_000)
            os.utime(video_path, (0, 0))
            video_ids.add(cache.fingerprint_video(video_path))
    assert len(video_ids) == 2


def test_cache_evicts_and_erases_least_recently_used_entries(cold_cache, monkeypatch):
    monkeypatch.setenv("ELAN_ISL_CACHE_LIMIT_MB", "1")
    with closing(Cache()) as cache:
        namespace = cache.open_namespace("samples", "1")
        for key in range(4):
            namespace.set_value((key,), b"entry %d..." % key * 20_000, compress=False)
        namespace.get_value((0,))
    with closing(Cache()) as cache:
        namespace = cache.open_namespace("samples", "1")
        namespace.set_value((4,), bytes(400_000), compress=False)
        assert [key for key in range(5) if namespace.get_value((key,))] == [0, 3, 4]
    assert elan_isl.get_cache_status().size_bytes <= 1_000_000
    assert b"entry 1" not in (cold_cache / DATABASE_PATH).read_bytes()


def test_cache_command_shows_and_erases_only_the_cache(cold_cache, run):
    with closing(Cache()) as cache:
        cache.open_namespace("search index", "1").set_value(("key",), b"NAME" * 500_000, compress=False)
    (cold_cache / "notes").hardlink_to(cold_cache / DATABASE_PATH)  # This shows what became of the disk blocks.
    assert f"{cold_cache}\nIt holds 2.0 MB" in run("cache").output
    assert "Deleted 2.0 MB" in run("cache", "clear").output
    assert elan_isl.get_cache_status().size_bytes == 0
    assert set((cold_cache / "notes").read_bytes()) == {0}


def test_locked_cache_is_reported_once_and_not_used(two_span_eaf, cold_cache, run, monkeypatch, caplog):
    monkeypatch.setattr("elan_isl.storage.cache.LOCK_TIMEOUT_SECONDS", 0)
    Cache().close()
    with closing(sqlite3.connect(cold_cache / DATABASE_PATH, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        result = run("annotate", "--dry-run", two_span_eaf)
        with pytest.raises(elan_isl.ElanIslError, match="holds the cache's lock"):
            elan_isl.clear_cache()
    assert result.exit_code == 0
    assert "continues with no cache" in result.stderr
    assert caplog.text.count("continues with no cache") == 1


def test_search_refuses_oversized_eaf_without_reading_it(tmp_path):
    path = tmp_path / "large.eaf"
    with path.open("wb") as file:
        file.truncate(500_000_000)
    search = elan_isl.search
    tracemalloc.start()
    try:
        with pytest.raises(elan_isl.ElanIslError, match="400 MB"):
            search(path, gloss="A")
        assert tracemalloc.get_traced_memory()[1] < 200_000_000
    finally:
        tracemalloc.stop()
