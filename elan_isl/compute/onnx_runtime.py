"""The only importer of ONNX Runtime, so that telemetry is always off and the device never changes silently."""

import ctypes
import hashlib
import io
import logging
import os
import re
import sys
from contextlib import redirect_stdout
from functools import cache, cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elan_isl.compute.gpu_batching import Arrays, BatchRunner, Gpu, GraphTransform, concatenate_batches
from elan_isl.compute.remote_gpu import RemoteGpu
from elan_isl.errors import SetupError
from elan_isl.options import Device

logger = logging.getLogger(__name__)

CUDA_PROVIDER = "CUDAExecutionProvider"
CUDA_OPTIONS = {
    "use_tf32": "0",  # TF32 rounds differently from the CPU.
    "cudnn_conv_algo_search": "HEURISTIC",  # The exhaustive search takes seconds.
    "arena_extend_strategy": "kSameAsRequested",
}
FATAL_LOG_LEVEL = 4
PROBE_GRAPH = """
    <ir_version: 8, opset_import: ["": 17]> probe (float[1,1,2,2] x) => (float[1,1,2,2] z) {
        convolved = Conv(x, x)
        y = Mul(convolved, x)
        z = MatMul(y, x)
    }
"""
"""It uses cuDNN, one of ONNX Runtime's own kernels, and cuBLAS. Each of the three can fail alone."""
DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
CUDA_FAILURE_PATTERN = re.compile(r"CU\w+ (?:failure|error)\b[^;\n]*")
UNSUPPORTED_CARD_PATTERN = re.compile("no kernel image|ARCH_MISMATCH")
MAX_CAUSE_LENGTH = 160

_probe_lock = Lock()


class Network:
    """A thread-safe inference session for an ONNX `graph` whose inputs and outputs all have a batch axis.

    `gpu_transform` rewrites the graph if `device` is a GPU. It is pickled to reach the process that owns the GPU.
    """

    def __init__(self, graph: bytes, device: Device, gpu_transform: GraphTransform = bytes) -> None:
        self._graph = graph
        self._run_rows: BatchRunner
        if device is Device.CUDA:
            graph_id = hashlib.sha256(graph).digest()
            if not _gpu.has_graph(graph_id):
                _gpu.add_graph(graph_id, graph, gpu_transform)
            self._run_rows = partial(_gpu.run_graph, graph_id)
        else:
            session = _Session(graph, device)
            self.input_names = session.input_names
            self._run_rows = session.run_rows_singly

    def __call__(self, *inputs: NDArray[Any]) -> list[NDArray[np.float32]]:
        """Return the graph's outputs for `inputs`, which are in the order of `input_names`."""
        return self._run_rows(list(inputs))

    @cached_property
    def input_names(self) -> list[str]:
        """The names of the graph's inputs."""
        return _Session(self._graph, Device.CPU).input_names  # The GPU's sessions may be in another process.


class _Session:
    def __init__(self, graph: bytes, device: Device) -> None:
        self._session = _create_session(graph, device)
        self.input_names = [graph_input.name for graph_input in self._session.get_inputs()]

    def run_rows_singly(self, inputs: Arrays) -> Arrays:
        """Use a batch size of 1, which is fastest on a CPU and makes each result independent of the other rows."""
        rows = range(len(inputs[0]))
        return concatenate_batches([self.run_batch([array[row : row + 1] for array in inputs]) for row in rows])

    def run_batch(self, inputs: Arrays) -> Arrays:
        return list(self._session.run(None, dict(zip(self.input_names, inputs, strict=True))))


def open_gpu_session(graph: bytes) -> BatchRunner:
    """Return a function that runs one batch through `graph` on the GPU."""
    return _Session(graph, Device.CUDA).run_batch


_gpu: Gpu | RemoteGpu = Gpu(open_gpu_session)


def get_gpu() -> Gpu | RemoteGpu:
    """Return the GPU on which this process's networks run."""
    return _gpu


def set_gpu(gpu: Gpu | RemoteGpu) -> None:
    """Make the networks that this process creates from now on run on `gpu`."""
    global _gpu
    _gpu = gpu


def check_gpu() -> None:
    """Raise SetupError if the GPU cannot be used."""
    if cuda_error := find_cuda_error():
        raise SetupError(
            f'{cuda_error}\n  It needs an NVIDIA card, its driver and the extra "gpu". Or set `device` to cpu.'
        )


def find_cuda_error() -> str | None:
    """Return a sentence that says why the GPU cannot be used, or None if it can. The first call takes seconds."""
    with _probe_lock:  # Overlapping probes would restore `sys.stdout` in the wrong order.
        cause = _probe_cuda()
    return cause and f"cannot use the GPU: {cause}."


@cache
def find_driver_cuda_version() -> int | None:
    """Return the latest major version of CUDA that the NVIDIA driver supports, or None if there is no driver."""
    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


@cache
def _probe_cuda() -> str | None:
    """Run PROBE_GRAPH, since cuDNN is loaded only on first use, and return the cause of any failure."""
    driver_cuda_version = find_driver_cuda_version()
    if driver_cuda_version is None:
        return "no NVIDIA driver is installed"
    onnxruntime = _import_onnxruntime()
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        return "this build of ONNX Runtime has no CUDA support"
    required_version = int(onnxruntime.cuda_version.partition(".")[0])
    if driver_cuda_version < required_version:
        return f"the NVIDIA driver supports CUDA {driver_cuda_version}, and must be updated for CUDA {required_version}"
    import onnx.parser

    graph = onnx.parser.parse_model(PROBE_GRAPH).SerializeToString()
    try:
        with redirect_stdout(io.StringIO()):  # ONNX Runtime prints a line for each missing library.
            onnxruntime.preload_dlls()
            session = _create_session(graph, Device.CUDA)
        if CUDA_PROVIDER not in session.get_providers():
            return "the CUDA libraries did not load"
        session.run(None, {"x": np.ones((1, 1, 2, 2), np.float32)})
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        logger.debug("The CUDA probe failed: %s", error)
        return _summarize_cuda_failure(str(error), required_version)
    return None


def _summarize_cuda_failure(message: str, cuda_version: int) -> str:
    """Return the cause in `message`, without the C++ signatures and source paths around it."""
    if UNSUPPORTED_CARD_PATTERN.search(message):
        return f"the card is not supported by this build of ONNX Runtime for CUDA {cuda_version}"
    match = CUDA_FAILURE_PATTERN.search(message)
    cause = match[0] if match else message.strip().partition("\n")[0]
    return f"CUDA failed ({cause[:MAX_CAUSE_LENGTH].strip()})"


@cache
def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this only on import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(FATAL_LOG_LEVEL)
    return onnxruntime


def _create_session(graph: bytes, device: Device) -> Any:
    onnxruntime = _import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Running one span on each core scales better than threads within an operator.
    options.log_severity_level = FATAL_LOG_LEVEL
    options.add_session_config_entry("session.load_model_format", "ONNX")  # No other format is validated.
    options.enable_mem_pattern = device is Device.CPU  # On a GPU, the patterns take 70% more memory.
    providers = [(CUDA_PROVIDER, CUDA_OPTIONS)] if device is Device.CUDA else ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(graph, options, providers=providers, enable_fallback=False)
