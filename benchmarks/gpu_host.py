"""Measure the host's share of `annotate --device cuda` with a cold cache. It needs no GPU.

A first run records the networks' outputs on the CPU, for an eighth of WLASL's videos. A second replays them for eight
copies of those, and starts worker processes as a machine with 16 cores would. The rate on that machine is estimated
from CPU time: all of the calling process's, as if none of it overlapped, plus a sixteenth of the workers'. The GPU's
own time, and the loading of CUDA, are not included.
"""

import hashlib
import json
import pickle
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import elan_isl
from benchmarks import corpora
from benchmarks.measuring import (
    add_work_directory_argument,
    clear_cache,
    create_parser,
    get_child_cpu_seconds,
    measure_command,
    open_work_directory,
    print_table_header,
    print_table_row,
)
from elan_isl import Device
from elan_isl.compute import hardware
from elan_isl.compute.gpu_batching import Arrays, BatchRunner, Gpu, GraphTransform, concatenate_batches
from elan_isl.compute.onnx_runtime import Network, set_gpu
from elan_isl.corpus.recordings import read_recordings

COPY_COUNT = 8
CORE_COUNT = 16
MIN_REAL_TIME_MULTIPLE = 100
RUN_SCRIPT = "import sys; from benchmarks.gpu_host import run_annotate; run_annotate(*sys.argv[1:])"


class ReplayGpu(Gpu):
    """Looks each row up in the recording at `recording_path`. If there is no such file, it runs the row on the CPU."""

    def __init__(self, recording_path: Path) -> None:
        super().__init__(self._open_replay_session)
        start_seconds = time.thread_time()
        self.is_recording = not recording_path.exists()
        self.outputs: dict[bytes, Arrays] = {} if self.is_recording else pickle.loads(recording_path.read_bytes())
        self.replay_seconds = [time.thread_time() - start_seconds]
        """The CPU time of each step that a real GPU would not need."""
        self._networks: dict[bytes, Network] = {}

    def add_graph(self, graph_id: bytes, graph: bytes, transform: GraphTransform) -> None:
        """Register `graph` so that its sessions are opened with `graph_id`. `transform` runs only to be timed."""

        def get_graph_id(graph: bytes) -> bytes:
            transform(graph)
            if self.is_recording:
                self._networks[graph_id] = Network(graph, Device.CPU)
            return graph_id

        super().add_graph(graph_id, graph, get_graph_id)

    def _open_replay_session(self, graph_id: bytes) -> BatchRunner:
        return partial(self._replay_batch, graph_id)

    def _replay_batch(self, graph_id: bytes, inputs: Arrays) -> Arrays:
        start_seconds = time.thread_time()
        row_outputs = []
        for row in zip(*inputs, strict=True):
            key = graph_id + b"".join(hashlib.sha256(np.ascontiguousarray(array).data).digest() for array in row)
            if self.is_recording and key not in self.outputs:
                self.outputs[key] = self._networks[graph_id](*(array[None] for array in row))
            row_outputs.append(self.outputs[key])
        self.replay_seconds.append(time.thread_time() - start_seconds)
        return concatenate_batches(row_outputs)


def run_annotate(corpus_directory: str, recording_path: str) -> None:
    """Annotate `corpus_directory` on a ReplayGpu for `recording_path`, and print the caller's and workers' CPU time."""
    gpu = ReplayGpu(Path(recording_path))
    set_gpu(gpu)
    core_count = 2 if gpu.is_recording else CORE_COUNT
    with patch.object(hardware, "check_gpu"), patch.object(hardware.Hardware, "core_count", core_count):
        report = elan_isl.annotate(corpus_directory, device=Device.CUDA)
    if report.failures:
        sys.exit(str(report.failures[0]))
    print(json.dumps([time.process_time() - sum(gpu.replay_seconds), get_child_cpu_seconds()]))
    if gpu.is_recording:
        Path(recording_path).write_bytes(pickle.dumps(gpu.outputs))


def measure_host(work_directory: Path, recording_path: Path, copy_count: int) -> tuple[float, float, float]:
    """Return the seconds of video in `copy_count` copies, and the CPU time of the caller and of the workers.

    `work_directory` holds the inputs and the cache. `recording_path` is written if it does not exist.
    """
    write_corpus = partial(
        corpora.write_repeated_corpus, corpus_name="wlasl100", step=COPY_COUNT, copy_count=copy_count
    )
    directory = corpora.create_working_copy(write_corpus, work_directory, f"WLASL sample x{copy_count}")
    recordings, _ = read_recordings(sorted(directory.glob("*.eaf")), [])
    video_seconds = sum(map(corpora.read_duration_ms, recordings)) / 1000
    measurement = measure_command(
        sys.executable, "-c", RUN_SCRIPT, directory, recording_path, cache_directory=clear_cache(work_directory)
    )
    caller_seconds, worker_seconds = json.loads(measurement.output)
    return video_seconds, caller_seconds, worker_seconds


def main() -> None:
    """Print the host's CPU time and the rate that it allows, and exit with status 1 if that misses the target."""
    parser = create_parser(__doc__)
    add_work_directory_argument(parser)
    with open_work_directory(parser.parse_args().work_directory) as work_directory:
        recording_path = work_directory / "outputs.pickle"
        if not recording_path.exists():
            measure_host(work_directory, recording_path, copy_count=1)
        video_seconds, caller_seconds, worker_seconds = measure_host(work_directory, recording_path, COPY_COUNT)
    multiple = video_seconds / (caller_seconds + worker_seconds / CORE_COUNT)
    print_table_header("Video", "Caller", "Workers", f"Times real time on {CORE_COUNT} cores")
    print_table_row(f"{video_seconds:.0f} s", f"{caller_seconds:.1f} s", f"{worker_seconds:.1f} s", f"{multiple:.0f}")
    if multiple < MIN_REAL_TIME_MULTIPLE:
        sys.exit(f"Missed the target: at least {MIN_REAL_TIME_MULTIPLE} times real time.")


if __name__ == "__main__":
    main()
