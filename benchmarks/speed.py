"""Measure speed, by timing whole processes with a cold cache.

The part "peer" compares with the baseline, MediaPipe Holistic. The part "growth" compares inputs of two sizes.
Together they take about 35 minutes.
"""

import shutil
import statistics
import subprocess
import sys
import venv
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import corpora
from benchmarks.agreement import compute_agreement
from benchmarks.measuring import (
    ELAN_ISL_COMMAND,
    Measurement,
    add_selection_argument,
    add_work_directory_argument,
    clear_cache,
    create_parser,
    find_corpus_files,
    measure_command,
    modify_first_glosses,
    open_work_directory,
    print_table_header,
    print_table_row,
)
from elan_isl.compute.hardware import Hardware

PARTS = ("peer", "growth")
BASELINE_REQUIREMENT = "mediapipe==0.10.21"
HEAVY_MODULES = {"av", "cv2", "distributed", "lxml", "numpy", "onnx", "onnxruntime", "scipy", "sklearn", "torch"}
CPU_OPTIONS = ("--device", "cpu")
WARM_RUN_COUNT = 3
HELP_RUN_COUNT = 5


class TableRow(NamedTuple):
    """The cells of one table row."""

    title: str
    measured: str
    result: str


def format_speedup(title: str, seconds: float, baseline_seconds: float) -> TableRow:
    """Return the row `title`, with the ratio of `baseline_seconds` to `seconds`."""
    return TableRow(
        title=title,
        measured=f"{seconds:.1f} s against {baseline_seconds:.1f} s",
        result=f"{baseline_seconds / seconds:.1f} times",
    )


def format_fraction(title: str, fraction: float) -> TableRow:
    """Return the row `title`, with `fraction` as a percentage."""
    return TableRow(title, measured="", result=f"{fraction:.1%}")


def format_time_growth(description: str, small_run: Measurement, large_run: Measurement) -> TableRow:
    """Return a row that compares `large_run`, on ten times the input that `description` names, with `small_run`."""
    return TableRow(
        title=f"Ten times the {description}",
        measured=f"{small_run.seconds:.1f} s, then {large_run.seconds:.1f} s",
        result=f"{large_run.seconds / small_run.seconds:.1f} times",
    )


def measure_baseline(work_directory: Path, video_paths: list[Path], output_directory: Path) -> float:
    """Return the baseline's seconds to track `video_paths` into `output_directory`. Install it in `work_directory`."""
    environment_directory = work_directory / "peer"
    python_path = environment_directory / "bin/python"
    if not python_path.exists():
        venv.create(environment_directory, with_pip=True)
        install_arguments = ("-m", "pip", "install", "--quiet", BASELINE_REQUIREMENT)
        subprocess.run([python_path, *install_arguments], check=True, capture_output=True)
    output_directory.mkdir(exist_ok=True)
    script_path = Path(__file__).with_name("holistic.py")
    return measure_command(python_path, script_path, str(Hardware().core_count), output_directory, *video_paths).seconds


def measure_cold_run(work_directory: Path, *arguments: str | Path) -> Measurement:
    """Clear the cache in `work_directory`, and measure `elan-isl` with `arguments` on the CPU."""
    return measure_command(*ELAN_ISL_COMMAND, *arguments, *CPU_OPTIONS, cache_directory=clear_cache(work_directory))


def measure_annotate(work_directory: Path, corpus_directory: Path) -> tuple[Measurement, Measurement]:
    """Measure `annotate` on `corpus_directory`, with the cache in `work_directory`.

    Returns:
        The run with a cold cache, and the median run with a warm cache after glosses changed.
    """
    command = (*ELAN_ISL_COMMAND, "annotate", corpus_directory, *CPU_OPTIONS)
    cache_directory = clear_cache(work_directory)
    cold_run = measure_command(*command, cache_directory=cache_directory)
    warm_runs = []
    for _ in range(WARM_RUN_COUNT):
        modify_first_glosses(corpus_directory)
        warm_runs.append(measure_command(*command, cache_directory=cache_directory))
    return cold_run, sorted(warm_runs, key=lambda run: run.seconds)[WARM_RUN_COUNT // 2]


def compare_with_baseline(
    work_directory: Path, title: str, corpus_name: str, include_original_spans: bool = False
) -> Iterator[TableRow]:
    """Compare speed and hand landmarks with those of the baseline.

    Args:
        work_directory: The directory for inputs, outputs and the cache.
        title: The name of the corpus in the table.
        corpus_name: The name of the corpus in the data directory.
        include_original_spans: Whether to time `annotate` on the corpus's original spans too.
    """
    write_corpus = partial(corpora.write_dense_corpus, corpus_name=corpus_name)
    directory = corpora.create_working_copy(write_corpus, work_directory, f"{title} dense")
    video_paths = sorted(directory.glob("*.mp4"))
    baseline_directory = work_directory / "peer-points"
    baseline_seconds = measure_baseline(work_directory, video_paths, baseline_directory)
    export_directory = work_directory / "points"
    shutil.rmtree(export_directory, ignore_errors=True)
    keypoints_run = measure_cold_run(work_directory, "keypoints", directory, "-o", export_directory)
    agreement = compute_agreement(video_paths, baseline_directory, export_directory)
    cold_run, warm_run = measure_annotate(work_directory, directory)
    yield format_speedup(f"{title}: `annotate`, 77 spans of 200 ms a minute", cold_run.seconds, baseline_seconds)
    if include_original_spans:
        write_corpus = partial(corpora.write_original_corpus, corpus_name=corpus_name)
        directory = corpora.create_working_copy(write_corpus, work_directory, title)
        cold_run, warm_run = measure_annotate(work_directory, directory)
        yield format_speedup(f"{title}: `annotate`, its own spans", cold_run.seconds, baseline_seconds)
    yield format_speedup(f"{title}: that again after glosses changed", warm_run.seconds, cold_run.seconds)
    segment_run = measure_cold_run(work_directory, "segment", directory)
    yield format_speedup(f"{title}: `segment`", segment_run.seconds, baseline_seconds)
    yield format_speedup(f"{title}: `keypoints`", keypoints_run.seconds, baseline_seconds)
    yield format_fraction(f"{title}: the baseline's hands that it finds", agreement.recall)
    yield format_fraction(f"{title}: those within a tenth of their size", agreement.accurate_fraction)


def measure_growth(work_directory: Path) -> Iterator[TableRow]:
    """Measure how time and memory grow with ten times the input, which is generated in `work_directory`."""

    def measure_looped_video(loop_count: int) -> Measurement:
        write_corpus = partial(corpora.write_single_video_corpus, video_format=corpora.VGA, loop_count=loop_count)
        directory = corpora.create_working_copy(write_corpus, work_directory, f"{2 * loop_count} minutes")
        return measure_cold_run(work_directory, "segment", directory)

    def measure_long_tail(fraction: float) -> tuple[Measurement, Measurement]:
        write_corpus = partial(corpora.write_long_tail_corpus, fraction=fraction)
        directory = corpora.create_working_copy(write_corpus, work_directory, f"tail {fraction:.0%}")
        return measure_annotate(work_directory, directory)

    short_run = measure_looped_video(loop_count=3)
    long_run = measure_looped_video(loop_count=30)
    yield format_time_growth("video: `segment` on 6 and 60 minutes", short_run, long_run)
    memory_ratio = long_run.peak_mb / short_run.peak_mb
    yield TableRow(
        title="Its memory",
        measured=f"{short_run.peak_mb:.0f} MB, then {long_run.peak_mb:.0f} MB",
        result=f"{memory_ratio:.2f} times",
    )
    small_cold_run, small_warm_run = measure_long_tail(fraction=0.1)
    large_cold_run, large_warm_run = measure_long_tail(fraction=1)
    yield format_time_growth("spans: `annotate` on 1,100 and 11,100", small_cold_run, large_cold_run)
    yield format_time_growth("examples: those again", small_warm_run, large_warm_run)


def measure_help() -> TableRow:
    """Time `elan-isl --help`, and list the HEAVY_MODULES that it imports."""
    command = [sys.executable, "-X", "importtime", *ELAN_ISL_COMMAND[1:], "--help"]
    import_log = subprocess.run(command, capture_output=True, text=True).stderr
    heavy_imports = HEAVY_MODULES & {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    seconds = statistics.median(measure_command(*ELAN_ISL_COMMAND, "--help").seconds for _ in range(HELP_RUN_COUNT))
    return TableRow(
        title="`--help`: heavy imports",
        measured=f"{seconds:.2f} s",
        result=", ".join(sorted(heavy_imports)) or "none",
    )


def measure_parts(work_directory: Path, parts: Sequence[str]) -> Iterator[TableRow]:
    """Yield the table rows of `parts`, using `work_directory`."""
    # The first run fetches the networks, which must not be timed.
    eaf_path = find_corpus_files("wlasl100")[0]
    measure_command(*ELAN_ISL_COMMAND, "check", eaf_path, cache_directory=clear_cache(work_directory))
    if "peer" in parts:
        yield from compare_with_baseline(work_directory, "WLASL", "wlasl100", include_original_spans=True)
        yield from compare_with_baseline(work_directory, "AEC", "aec")
    yield measure_help()
    if "growth" in parts:
        yield from measure_growth(work_directory)


def main() -> None:
    """Print the table of measurements."""
    parser = create_parser(__doc__)
    add_work_directory_argument(parser)
    add_selection_argument(parser, "parts", PARTS)
    arguments = parser.parse_args()
    with open_work_directory(arguments.work_directory) as work_directory:
        print_table_header(f"On {Hardware().core_count} cores", "Measured", "Result")
        for row in measure_parts(work_directory, arguments.parts or PARTS):
            print_table_row(*row)


if __name__ == "__main__":
    main()
