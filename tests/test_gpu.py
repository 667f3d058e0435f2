"""Tests of the GPU code. Most simulate a GPU on the CPU, and the others are skipped if there is no GPU."""

import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from unittest.mock import Mock
from weakref import WeakSet

import numpy as np
import pytest

import elan_isl
from elan_isl import Device, SetupError
from elan_isl.compute import gpu_batching, onnx_runtime
from elan_isl.compute.gpu_batching import Gpu
from elan_isl.compute.hardware import Hardware
from elan_isl.keypoints import networks
from elan_isl.options import Stage
from elan_isl.tracking import device_selection, dispatch

ALLOCATION_ERROR = "BFCArena::AllocateRawInternal Failed to allocate memory for requested buffer of size 939524096"
requires_gpu = pytest.mark.skipif(bool(onnx_runtime.find_cuda_error()), reason="ONNX Runtime cannot use a GPU")


@pytest.fixture
def simulated_gpu(monkeypatch):
    """Make the GPU's sessions run on the CPU, and return a Mock that records the creation of each."""
    create_session = onnx_runtime._create_session
    open_session = Mock(wraps=onnx_runtime.open_gpu_session)
    monkeypatch.setattr(onnx_runtime, "_create_session", lambda graph, device: create_session(graph, Device.CPU))
    monkeypatch.setattr(onnx_runtime, "_probe_cuda", lambda: None)
    monkeypatch.setattr(onnx_runtime, "_gpu", Gpu(open_session))
    monkeypatch.setattr(device_selection, "find_driver_cuda_version", lambda: 13)
    monkeypatch.setattr(networks, "_networks", {})
    monkeypatch.setattr(gpu_batching, "BATCH_SIZES", (1, 4))  # On a CPU, padding takes as long as real rows.
    return open_session


@pytest.fixture
def two_processes(monkeypatch):
    """Make a run on the GPU use two worker processes, however small it is."""
    monkeypatch.setattr(Hardware, "core_count", 2)
    monkeypatch.setattr(dispatch, "MAX_CORES_FOR_THREADS", {Device.CPU: 2, Device.CUDA: 1})
    monkeypatch.setattr(dispatch, "MIN_CLIPS_FOR_PROCESSES", 8)  # A survey of one video stays in threads.


@pytest.fixture
def stub_cuda(monkeypatch):
    """Replace ONNX Runtime by a Mock of a build for CUDA 13, with a driver that supports it, and return the Mock."""
    onnxruntime = Mock(cuda_version="13.0")
    onnxruntime.get_available_providers.return_value = [onnx_runtime.CUDA_PROVIDER]
    onnxruntime.InferenceSession.return_value.get_providers.return_value = [onnx_runtime.CUDA_PROVIDER]
    monkeypatch.setattr(onnx_runtime, "_import_onnxruntime", lambda: onnxruntime)
    monkeypatch.setattr(onnx_runtime, "find_driver_cuda_version", lambda: 13)
    monkeypatch.setattr(onnx_runtime, "_probe_cuda", cache(onnx_runtime._probe_cuda.__wrapped__))
    return onnxruntime


def create_gpu(open_session, graph_ids=(b"graph",)):
    """Return a Gpu that has each of `graph_ids`, whose sessions come from `open_session`."""
    gpu = Gpu(open_session)
    for graph_id in graph_ids:
        gpu.add_graph(graph_id, graph_id, bytes)
    return gpu


def compute_suggestions(device, tmp_path, monkeypatch, **options):
    """Return the suggestions for the working directory, computed on `device` with a separate cache."""
    monkeypatch.setenv("ELAN_ISL_CACHE", str(tmp_path / device))
    report = elan_isl.annotate(".", device=device, dry_run=True, **options)
    assert report.device is device
    return [suggestion for file in report.files for tier in file.tiers for suggestion in tier.suggestions]


def assert_suggestions_close(actual, expected):
    """Assert that the suggestions `actual` have the glosses of `expected`, with similar probabilities."""
    assert any(suggestion.gloss for suggestion in actual)
    assert [suggestion.gloss for suggestion in actual] == [suggestion.gloss for suggestion in expected]
    np.testing.assert_allclose(
        [suggestion.candidates[0].probability for suggestion in actual],
        [suggestion.candidates[0].probability for suggestion in expected],
        atol=0.02,
    )


def test_batcher_merges_queued_requests_into_one_batch():
    batches = []
    batch_started = threading.Event()
    batch_released = threading.Event()

    def run_batch(inputs):
        batches.append(inputs[0])
        batch_started.set()
        batch_released.wait()
        return [2 * inputs[0]]

    batcher = gpu_batching.Batcher(run_batch)
    request_sizes = range(1, 7)
    with ThreadPoolExecutor(1 + len(request_sizes)) as pool:
        try:
            first_future = pool.submit(batcher, [np.array([0])])
            batch_started.wait()
            queued_futures = [pool.submit(batcher, [np.full(size, size)]) for size in request_sizes]
            while len(batcher._requests) < len(request_sizes):
                time.sleep(0.001)
        finally:
            batch_released.set()
    assert first_future.result()[0].tolist() == [0]
    assert [future.result()[0].tolist() for future in queued_futures] == [[2 * size] * size for size in request_sizes]
    assert [len(batch) for batch in batches] == [1, sum(request_sizes)]
    assert set(batches[1]) == set(request_sizes)


@pytest.mark.parametrize(
    ("row_count", "expected_sizes"),
    [(1, [4]), (5, [4, 4]), (9, [16]), (17, [16, 4]), (33, [64]), (80, [64, 16])],
)
def test_gpu_sizes_batches_by_row_count_with_one_session_for_each_size(row_count, expected_sizes):
    batch_sizes = []
    open_session = Mock(return_value=lambda inputs: batch_sizes.append(len(inputs[0])) or [inputs[0] + 1])
    [outputs] = create_gpu(open_session).run_graph(b"graph", [np.arange(row_count)])
    assert outputs.tolist() == list(range(1, row_count + 1))
    assert batch_sizes == expected_sizes
    assert open_session.call_count == len(set(expected_sizes))


def test_gpu_releases_memory_of_every_graph_after_out_of_memory_error():
    memory_limit_rows = 66
    sessions = WeakSet()

    class ArenaSession:
        """Keeps the memory of its largest batch for as long as it exists."""

        def __init__(self, graph):
            self.reserved_rows = 0
            sessions.add(self)

        def __call__(self, inputs):
            other_rows = sum(session.reserved_rows for session in sessions if session is not self)
            if other_rows + len(inputs[0]) > memory_limit_rows:
                raise RuntimeError(ALLOCATION_ERROR)
            self.reserved_rows = max(self.reserved_rows, len(inputs[0]))
            return [inputs[0] + 1]

    graph_ids = [b"first", b"second", b"third"]
    gpu = create_gpu(ArenaSession, graph_ids)
    for graph_id in 2 * graph_ids:
        assert gpu.run_graph(graph_id, [np.arange(64)])[0].tolist() == list(range(1, 65))
    assert [session.reserved_rows for session in sessions] == [16] * len(graph_ids)


@pytest.mark.parametrize(
    ("message", "expected_type", "expected_message"),
    [(ALLOCATION_ERROR, SetupError, "set `device` to cpu"), ("invalid graph", RuntimeError, "invalid graph")],
)
def test_gpu_raises_error_that_occurs_at_every_batch_size(message, expected_type, expected_message):
    def run_batch(inputs):
        raise RuntimeError(message)

    with pytest.raises(expected_type, match=expected_message):
        create_gpu(lambda graph: run_batch).run_graph(b"graph", [np.arange(3)])


def test_gradient_accumulator_gives_full_batch_gradient_after_out_of_memory_error():
    torch = pytest.importorskip("torch")
    from elan_isl.training.training_loop import GradientAccumulator

    weight = torch.ones(1, requires_grad=True)
    inputs = torch.arange(7.0)

    def compute_loss(rows):
        if len(inputs[rows]) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return ((weight * inputs[rows]) ** 2).mean()

    loss = GradientAccumulator(torch.optim.SGD([weight])).compute_gradients(compute_loss, len(inputs))
    assert loss.item() == pytest.approx(13)
    assert weight.grad.item() == pytest.approx(26)


def test_concurrent_probes_run_once_and_restore_stdout(stub_cuda):
    original_stdout = sys.stdout
    stub_cuda.preload_dlls.side_effect = lambda: time.sleep(0.05)
    with ThreadPoolExecutor(16) as pool:
        errors = list(pool.map(lambda _: onnx_runtime.find_cuda_error(), range(16)))
    assert errors == [None] * 16
    assert stub_cuda.preload_dlls.call_count == 1
    assert sys.stdout is original_stdout


def test_probe_graph_runs_convolution_and_matrix_product():
    import onnx.parser

    model = onnx.parser.parse_model(onnx_runtime.PROBE_GRAPH)
    [output] = onnx_runtime.Network(model.SerializeToString(), Device.CPU)(np.ones((1, 1, 2, 2), np.float32))
    assert output.ravel().tolist() == [8] * 4


def test_probe_reports_old_driver(stub_cuda, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "find_driver_cuda_version", lambda: 12)
    assert onnx_runtime.find_cuda_error().endswith("driver supports CUDA 12, and must be updated for CUDA 13.")


@pytest.mark.parametrize(
    ("failure", "expected_cause"),
    [
        (
            "CUDA failure 100: no CUDA-capable device is detected",
            "(CUDA failure 100: no CUDA-capable device is detected)",
        ),
        ("CUBLAS failure 1: CUBLAS_STATUS_NOT_INITIALIZED", "(CUBLAS failure 1: CUBLAS_STATUS_NOT_INITIALIZED)"),
        ("CUDA failure 209: no kernel image is available", "the card is not supported"),
        ("an unknown failure", "CUDA failed (cuda_call.cc"),
    ],
)
def test_probe_reports_cause_without_cpp_signatures(stub_cuda, failure, expected_cause):
    signature = "std::conditional_t<THRW, void, Status> onnxruntime::CudaCall(ERRTYPE, const char*) "
    message = f"cuda_call.cc:129 {8 * signature}{failure} ; GPU=0 ; hostname=node ; expr=cudaSetDevice(0);"
    stub_cuda.InferenceSession.return_value.run.side_effect = RuntimeError(message)
    error = onnx_runtime.find_cuda_error()
    assert expected_cause in error
    assert len(error) < 200


@pytest.mark.parametrize(
    ("clip_count", "cpu_ms", "gpu_ms", "expected_device"),
    [
        (10_000, 1.0, 0.1, Device.CUDA),
        (10_000, 0.2, 0.3, Device.CPU),
        (10_000, 1.0, float("inf"), Device.CPU),
        (300, 1.0, 0.5, Device.CPU),
        (float("inf"), 1.0, 1.0, Device.CPU),
    ],
)
def test_auto_chooses_gpu_only_if_it_repays_its_startup(
    simulated_gpu, monkeypatch, clip_count, cpu_ms, gpu_ms, expected_device
):
    seconds = {Device.CPU: cpu_ms / 1000, Device.CUDA: gpu_ms / 1000}
    monkeypatch.setattr(device_selection, "measure_seconds_per_crop", lambda device, thread_count: seconds[device])
    assert device_selection.choose_faster_device(clip_count, 4) is expected_device


def test_auto_does_not_start_cuda_for_small_run(corpus, cold_cache, simulated_gpu, monkeypatch):
    probe = Mock(return_value=None)
    monkeypatch.setattr(onnx_runtime, "_probe_cuda", probe)
    monkeypatch.setattr(device_selection, "measure_seconds_per_crop", lambda device, thread_count: 0.004)
    assert elan_isl.annotate("a.eaf", dry_run=True).device is Device.CPU
    assert not probe.called


def test_auto_reports_gpu_that_it_measures_as_faster(corpus, cold_cache, simulated_gpu, monkeypatch):
    measure_seconds_per_crop = device_selection.measure_seconds_per_crop.__wrapped__
    monkeypatch.setattr(
        device_selection,
        "measure_seconds_per_crop",
        cache(lambda device, thread_count: measure_seconds_per_crop(device, 1) if device is Device.CUDA else 1000),
    )
    assert elan_isl.segment("new.eaf", dry_run=True).usage.device is Device.CUDA


def test_annotate_on_simulated_gpu_matches_cpu(corpus, tmp_path, monkeypatch, simulated_gpu, two_processes):
    for name in ("b.eaf", "c.eaf"):
        (corpus / name).unlink()
    expected = compute_suggestions(Device.CPU, tmp_path, monkeypatch)
    assert not simulated_gpu.called
    child_processes = set()

    def record_child_processes(stage, done, total):
        if stage == Stage.TRACKING_HANDS:
            child_processes.update(multiprocessing.active_children())

    actual = compute_suggestions(Device.CUDA, tmp_path, monkeypatch, progress=record_child_processes)
    assert_suggestions_close(actual, expected)
    assert len(child_processes) == 2
    assert not any(process.is_alive() for process in child_processes)


class ProbeJob:
    """A job that runs one network, and then ends its process if `exits` is set."""

    video_path = Path()

    def __init__(self, exits):
        self.exits = exits

    def compute_results(self, device):
        outputs = onnx_runtime.Network(b"graph", device)(np.arange(3))
        if self.exits:
            os._exit(1)
        yield None, outputs


@pytest.mark.parametrize(
    ("error", "exits", "expected_message"),
    [(RuntimeError(ALLOCATION_ERROR), False, "too little free memory"), (None, True, "process was killed")],
)
def test_gpu_process_pool_reports_failure_and_stops(monkeypatch, error, exits, expected_message):
    run_batch = Mock(side_effect=error, return_value=[np.zeros(4)])
    monkeypatch.setattr(onnx_runtime, "_gpu", Gpu(lambda graph: run_batch))
    with pytest.raises(SetupError, match=expected_message), dispatch.open_process_pool(1, Device.CUDA) as pool:
        futures = [pool.submit_job(ProbeJob(exits)) for _ in range(3)]
        futures[0].result()
    assert all(future.done() for future in futures)


@requires_gpu
def test_annotate_on_gpu_matches_cpu(corpus, tmp_path, monkeypatch):
    expected = compute_suggestions(Device.CPU, tmp_path, monkeypatch)
    assert_suggestions_close(compute_suggestions(Device.CUDA, tmp_path, monkeypatch), expected)


@requires_gpu
def test_annotate_summary_reports_gpu(corpus, cold_cache, run):
    assert "Ran on the GPU." in run("annotate", ".", "--device", "cuda").stdout


def test_model_trained_on_gpu_runs_on_cpu(corpus):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("torch cannot use a GPU")
    elan_isl.train(["a.eaf", "b.eaf"], "m.model", experiment=elan_isl.Experiment(), segmenter_minutes=0)
    assert elan_isl.evaluate("c.eaf", model="m.model", device=Device.CPU).top1 > 0.5
