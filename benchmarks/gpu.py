"""Time `annotate` with a cold cache on the GPU, and compare its suggestions with those from the CPU.

The benchmark is skipped if there is no GPU.
"""

import sys
from functools import partial
from pathlib import Path

from benchmarks import corpora
from benchmarks.measuring import (
    ELAN_ISL_COMMAND,
    add_work_directory_argument,
    clear_cache,
    create_parser,
    measure_command,
    open_work_directory,
    print_table_header,
    print_table_row,
)
from elan_isl import Device
from elan_isl.compute.onnx_runtime import find_cuda_error
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import get_tier_name

MIN_REAL_TIME_MULTIPLE = 100
MIN_SPEEDUP = 2
MIN_AGREEMENT = 0.99


def measure_annotate(work_directory: Path, device: Device) -> tuple[float, list[str]]:
    """Annotate a copy of WLASL in `work_directory` on `device`, and return the seconds and the suggested glosses."""
    write_corpus = partial(corpora.write_original_corpus, corpus_name="wlasl100")
    directory = corpora.create_working_copy(write_corpus, work_directory, "WLASL")
    measurement = measure_command(
        *ELAN_ISL_COMMAND, "annotate", directory, "--device", device, cache_directory=clear_cache(work_directory)
    )
    glosses = [
        span.value
        for document in map(Document.read_file, sorted(directory.glob("*.eaf")))
        for tier in document.tiers
        if get_tier_name(tier).endswith("-suggested")
        for span in document.get_annotations(tier)
    ]
    return measurement.seconds, glosses


def main() -> None:
    """Print the comparison, and exit with status 1 if the GPU misses a target."""
    parser = create_parser(__doc__)
    add_work_directory_argument(parser)
    arguments = parser.parse_args()
    if find_cuda_error():
        print("Skipped: ONNX Runtime cannot use a GPU on this machine.")
        return
    video_seconds = sum(corpora.read_duration_ms(recording) / 1000 for recording in corpora.load_recordings("wlasl100"))
    with open_work_directory(arguments.work_directory) as work_directory:
        cpu_seconds, cpu_glosses = measure_annotate(work_directory, Device.CPU)
        gpu_seconds, gpu_glosses = measure_annotate(work_directory, Device.CUDA)
    match_count = sum(actual == expected for actual, expected in zip(gpu_glosses, cpu_glosses, strict=True))
    agreement = match_count / len(cpu_glosses)
    print_table_header("", "Seconds", "Times real time", "Agreement with the CPU")
    print_table_row("CPU", f"{cpu_seconds:.1f}", f"{video_seconds / cpu_seconds:.0f}", "")
    print_table_row("GPU", f"{gpu_seconds:.1f}", f"{video_seconds / gpu_seconds:.0f}", f"{agreement:.1%}")
    max_seconds = min(video_seconds / MIN_REAL_TIME_MULTIPLE, cpu_seconds / MIN_SPEEDUP)
    if gpu_seconds > max_seconds or agreement < MIN_AGREEMENT:
        sys.exit(
            f"Missed the target: at least {MIN_REAL_TIME_MULTIPLE} times real time and {MIN_SPEEDUP} times the CPU, "
            f"with at least {MIN_AGREEMENT:.0%} of suggestions equal to those from the CPU."
        )


if __name__ == "__main__":
    main()
