"""Tests of job planning and worker pools. Threads, processes and a loopback Dask cluster must give equal output."""

import gc
import multiprocessing
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import Mock

import numpy as np
import pytest
from conftest import SIGNS
from eaf_tools import GLOSS

import elan_isl
from elan_isl import Device, SetupError
from elan_isl.compute import dask_backend
from elan_isl.compute.hardware import Hardware
from elan_isl.compute.resources import open_resources
from elan_isl.keypoints.optimized_graphs import load_float_hand_graphs, load_optimized_graphs
from elan_isl.options import Stage
from elan_isl.spans import Clip
from elan_isl.storage import cache
from elan_isl.tasks.gloss_recognition.embedder import Embedder
from elan_isl.tracking import dispatch, excerpt_tracking, extraction, jobs, sampling
from elan_isl.tracking.excerpt_tracking import ExcerptTracker
from elan_isl.tracking.frame_tracking import FrameTrackingOptions
from elan_isl.tracking.span_clips import get_video_id

WORKER_START_TIMEOUT_SECONDS = 60


class DaskCluster(NamedTuple):
    """A running cluster. `start_worker` adds a worker and returns its process."""

    address: str
    client: Any
    start_worker: Any


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Return a Dask cluster on the loopback interface, with one worker."""
    distributed = pytest.importorskip("distributed")
    directory = tmp_path_factory.mktemp("dask")
    scheduler_file = directory / "scheduler.json"
    with ExitStack() as stack:

        def start_process(role, *arguments):
            options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            options += ["--scheduler-file", scheduler_file, *arguments]
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *options]
            process = subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        def start_worker():
            return start_process("worker", "--no-nanny", "--nthreads", "1", "--local-directory", directory)

        start_process("scheduler", "--port", "0")
        first_worker = start_worker()
        with distributed.Client(scheduler_file=str(scheduler_file), set_as_default=False) as client:
            client.wait_for_workers(1, timeout=WORKER_START_TIMEOUT_SECONDS)
            yield DaskCluster(client.scheduler.address, client, start_worker)
            assert first_worker.poll() is None


@pytest.fixture
def single_thread_output(corpus, cold_cache):
    """Return the EAFs that `annotate` writes with one thread, and leave the cache empty."""
    elan_isl.annotate(".", output_dir="../single_thread", jobs=1)
    shutil.rmtree(cold_cache)
    eafs = read_eafs("../single_thread")
    assert len(eafs) == 4
    return eafs


def read_eafs(directory):
    """Return the content of each EAF in `directory`, by name."""
    return {path.name: path.read_bytes() for path in Path(directory).glob("*.eaf")}


def install_spy(monkeypatch, module, name):
    """Wrap the function `name` of `module` in a Mock that records its calls, and return the Mock."""
    spy = Mock(wraps=getattr(module, name))
    monkeypatch.setattr(module, name, spy)
    return spy


def test_cluster_output_is_unchanged_if_worker_is_killed(single_thread_output, cluster):
    original_addresses = set(cluster.client.nthreads())
    extra_worker = cluster.start_worker()
    cluster.client.wait_for_workers(2, timeout=WORKER_START_TIMEOUT_SECONDS)
    [extra_address] = set(cluster.client.nthreads()) - original_addresses
    interrupted_tasks = []

    def kill_busy_worker(stage, done, total):
        if stage == Stage.TRACKING_HANDS and done and not interrupted_tasks:
            interrupted_tasks.extend(cluster.client.processing()[extra_address])
            if interrupted_tasks:
                extra_worker.kill()

    report = elan_isl.annotate(".", output_dir="../cluster", scheduler=cluster.address, progress=kill_busy_worker)
    assert interrupted_tasks
    assert extra_worker.wait() != 0
    assert not report.failures
    assert report.usage.workers[Device.CPU] >= 1
    assert read_eafs("../cluster") == single_thread_output


def test_keypoints_and_spell_give_same_output_on_cluster(corpus, cold_cache, cluster, run):
    def run_commands(*options):
        for directory in (cold_cache, "keypoints", "spelled"):
            shutil.rmtree(directory, ignore_errors=True)
        stdout = run("keypoints", "new.eaf", "-o", "keypoints", *options).stdout
        stdout += run("spell", "new.eaf", "--tier", GLOSS, "--output-dir", "spelled", *options).stdout
        return stdout, Path("keypoints/new.keypoints.npz").read_bytes(), read_eafs("spelled")

    local_stdout, local_keypoints, local_eafs = run_commands()
    cluster_stdout, cluster_keypoints, cluster_eafs = run_commands("--scheduler", cluster.address)
    assert local_eafs
    assert cluster_eafs == local_eafs
    assert cluster_keypoints == local_keypoints
    assert local_stdout.count("Ran on the CPU.") == 2
    assert cluster_stdout.count("Tracked on 1 CPU worker of the cluster") == 2


def test_cluster_hashes_and_embeds_for_annotate_segment_and_search(corpus, cold_cache, cluster, monkeypatch):
    def run_commands(**options):
        shutil.rmtree(cold_cache, ignore_errors=True)
        spans = elan_isl.segment("new.eaf", dry_run=True, **options).files
        annotated_files = elan_isl.annotate("a.eaf", dry_run=True, **options).files
        hits = elan_isl.search(["a.eaf", "../bare/new.mp4"], gloss=SIGNS[0], **options).hits
        return spans, annotated_files, hits

    Path("../bare").mkdir()
    shutil.copy("new.mp4", "../bare")
    expected = run_commands()
    hash_spy = install_spy(monkeypatch, cache, "compute_file_digest")
    embedded_counts = []
    embed_samples = Embedder.embed_samples

    def record_embedded_count(embedder, samples, hardware):
        embedded_counts.append(len(samples))
        return embed_samples(embedder, samples, hardware)

    monkeypatch.setattr(Embedder, "embed_samples", record_embedded_count)
    assert run_commands(scheduler=cluster.address) == expected
    assert any(not hit.span.annotation_id for hit in expected[2])
    assert not hash_spy.called
    assert not any(embedded_counts)


def test_corrupt_video_on_cluster_fails_only_its_file(corpus, cold_cache, cluster):
    Path("b.mp4").write_bytes(b"not a video" * 100)
    report = elan_isl.annotate(["a.eaf", "b.eaf"], scheduler=cluster.address)
    assert [file.path.name for file in report.files] == ["a.eaf"]
    assert "b.mp4" in str(report.failures[0])


@pytest.mark.parametrize(
    ("function_name", "stub", "expected_message"),
    [
        ("compute_code_version", lambda: "older", "another version"),
        ("compute_partial_hash", lambda video_path: b"", "cannot read the video"),
    ],
)
def test_annotate_rejects_worker_with_different_code_or_video(
    corpus, cold_cache, cluster, monkeypatch, function_name, stub, expected_message
):
    eafs_before = read_eafs(".")
    monkeypatch.setattr(dask_backend, function_name, stub)
    with pytest.raises(SetupError, match=expected_message):
        elan_isl.annotate("a.eaf", scheduler=cluster.address)
    assert read_eafs(".") == eafs_before


@pytest.mark.parametrize("address", ["", "invalid://127.0.0.1", "tcp://127.0.0.1:port"])
def test_annotate_reports_malformed_scheduler_address(corpus, run, address):
    pytest.importorskip("distributed")
    result = run("annotate", "a.eaf", "--scheduler", address)
    assert result.exit_code == 1
    assert f'cannot reach a Dask scheduler at "{address}"' in result.stderr


def test_scheduler_option_without_dask_names_cluster_extra(corpus, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'extra "cluster"' in run("annotate", "a.eaf", "--scheduler", "unused").stderr


@pytest.mark.parametrize("command", [elan_isl.annotate, elan_isl.segment])
def test_commands_report_waiting_for_workers_and_fail_if_scheduler_stops(corpus, cold_cache, command):
    distributed = pytest.importorskip("distributed")
    gc.collect()  # The finalizer of an earlier test's client takes a lock that Dask holds while it starts a cluster.

    def stop_scheduler(stage, done, total):
        if stage == Stage.WAITING_FOR_WORKERS:
            empty_cluster.close()

    with (
        distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address=None, protocol="tcp"
        ) as empty_cluster,
        pytest.raises(SetupError, match="connection to its scheduler was lost"),
    ):
        command("a.eaf", scheduler=empty_cluster.scheduler_address, progress=stop_scheduler)


def test_process_pool_gives_same_output_and_exits_after_run(single_thread_output, monkeypatch):
    monkeypatch.setattr(Hardware, "core_count", 2)
    monkeypatch.setattr(dispatch, "MAX_CORES_FOR_THREADS", {Device.CPU: 1})
    monkeypatch.setattr(dispatch, "MIN_CLIPS_FOR_PROCESSES", 1)
    child_processes = set()
    original_environment = dict(os.environ)

    def record_child_processes(stage, done, total):
        if stage == Stage.TRACKING_HANDS:  # The survey has a pool of its own.
            child_processes.update(multiprocessing.active_children())
            assert os.environ == original_environment

    elan_isl.annotate(".", output_dir="../processes", progress=record_child_processes)
    assert read_eafs("../processes") == single_thread_output
    assert len(child_processes) == 2
    assert not any(process.is_alive() for process in child_processes)


def test_process_pool_needs_no_main_guard_ignores_local_modules_and_exits_with_parent(corpus, cold_cache):
    Path("random.py").write_text("raise SystemExit")
    Path("../script.py").write_text(
        "import multiprocessing, os, elan_isl\n"
        "from elan_isl.options import Stage\n"
        "from elan_isl.tracking import dispatch\n"
        "dispatch.Hardware.core_count = 2\n"
        "dispatch.MIN_CLIPS_FOR_PROCESSES = 1\n"
        "dispatch.MAX_CORES_FOR_THREADS['cpu'] = 1\n"
        "def exit_during_tracking(stage, done, total):\n"
        "    if stage == Stage.TRACKING_HANDS and done:\n"
        "        print(len(multiprocessing.active_children()), flush=True)\n"
        "        os._exit(0)\n"
        "elan_isl.annotate('a.eaf', device='cpu', progress=exit_during_tracking)\n"
    )
    # The child processes inherit the stdout pipe, so this call times out if any of them outlives the script.
    process = subprocess.run([sys.executable, "../script.py"], capture_output=True, timeout=120)
    assert process.stdout.split() == [b"2"]


def test_jobs_option_limits_thread_count_and_must_be_positive(corpus, cold_cache, run, monkeypatch):
    spy = install_spy(monkeypatch, dispatch, "open_thread_pool")
    elan_isl.annotate("a.eaf", jobs=1, dry_run=True)
    assert {call.args[0] for call in spy.call_args_list} == {1}
    assert "--jobs is 0" in run("annotate", "a.eaf", "--jobs", 0).stderr


@pytest.mark.parametrize(
    ("threshold_px", "expected_loader"), [(360, load_optimized_graphs), (361, load_float_hand_graphs)]
)
def test_annotate_uses_float_hand_network_for_small_video(
    corpus, cold_cache, monkeypatch, threshold_px, expected_loader
):
    monkeypatch.setattr(sampling, "SMALL_VIDEO_BELOW_PX", threshold_px)
    spy = install_spy(monkeypatch, jobs, "get_networks")
    assert not elan_isl.annotate("a.eaf", dry_run=True).failures
    assert spy.call_args.args[0] is expected_loader


def test_export_keypoints_tracks_short_videos_in_one_batch(corpus, cold_cache, monkeypatch):
    spy = install_spy(monkeypatch, extraction, "track_clips")
    shutil.copy("new.eaf", "same_video.eaf")
    exports = elan_isl.export_keypoints(["new.eaf", "a.eaf", "same_video.eaf"], "keypoints").exports
    [tracked_clips] = [call.args[1] for call in spy.call_args_list if call.args[0].name == "frames"]
    assert len({clip.video_id for clip in tracked_clips}) == 2
    assert exports[0].frame_count == exports[2].frame_count
    assert exports[0].frame_count < exports[1].frame_count


@pytest.mark.parametrize("chunks_per_worker", [1, 3, 300])
@pytest.mark.parametrize("requested_indices", [[0, 1, 2, 3, 4, 5], [1, 4], [2, 3, 5], [0, 5], [4, 5]], ids=str)
def test_excerpt_tracker_returns_correct_frames_for_repeated_or_omitted_excerpts(
    pristine_corpus, monkeypatch, chunks_per_worker, requested_indices
):
    monkeypatch.setattr(excerpt_tracking, "CHUNKS_PER_WORKER", chunks_per_worker)
    options = FrameTrackingOptions(min_interval_ms=200)
    with open_resources(Hardware(jobs=1)) as resources:
        video_paths = {
            get_video_id(path, resources.cache): path for path in (pristine_corpus / "a.mp4", pristine_corpus / "b.mp4")
        }
        first_video_id, second_video_id = video_paths
        repeated_excerpt = Clip(first_video_id, 0, 1000)
        overlapping_excerpt = Clip(first_video_id, 500, 1500)
        excerpts = [
            repeated_excerpt,
            overlapping_excerpt,
            repeated_excerpt,
            repeated_excerpt,
            Clip(second_video_id, 0, 1000),
            overlapping_excerpt,
        ]
        tracker = ExcerptTracker(excerpts, video_paths, options, resources)
        for index in requested_indices:
            excerpt = excerpts[index]
            frames = tracker.get_frames(excerpt)
            expected_frames = ExcerptTracker([excerpt], video_paths, options, resources).get_frames(excerpt)
            assert frames.tobytes() == expected_frames.tobytes()
            assert excerpt.start_ms <= frames["time_ms"][0] < excerpt.start_ms + 250
            assert excerpt.end_ms - 250 < frames["time_ms"][-1] < excerpt.end_ms


@pytest.mark.parametrize("seed", range(5))
def test_plan_jobs_includes_each_clip_once_in_time_order(seed):
    rng = np.random.default_rng(seed)
    starts_ms = rng.choice(100_000, rng.integers(1, 500), replace=False).tolist()
    clips = [Clip("abc"[start_ms % 3], start_ms, start_ms + 300) for start_ms in starts_ms]
    planned_jobs = list(jobs.plan_jobs(clips, worker_count=int(rng.integers(1, 9))))
    grouped_clips = [clip for job_clips in planned_jobs for group in jobs.group_clips(job_clips, 1) for clip in group]
    assert sorted(grouped_clips) == sorted(clips)
    for job_clips in planned_jobs:
        assert len({clip.video_id for clip in job_clips}) == 1
        assert all(earlier.start_ms < later.start_ms for earlier, later in pairwise(job_clips))
