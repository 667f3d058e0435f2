"""Time every command, the plugin and a Python call on several kinds of input.

It takes about 30 minutes.
"""

import shutil
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import elan_isl
from benchmarks import corpora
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
from elan_isl.corpus.recordings import read_recordings
from elan_isl.eaf.elements import Annotation
from elan_isl.plugin.installer import LAUNCH_COMMAND

INPUT_WRITERS: dict[str, corpora.CorpusWriter] = {
    "1080p50": partial(corpora.write_single_video_corpus, video_format=corpora.HD_50),
    "Long GOP": partial(corpora.write_single_video_corpus, video_format=corpora.LONG_GOP),
    "MPEG-1": partial(corpora.write_single_video_corpus, video_format=corpora.MPEG_1),
    "An hour": partial(corpora.write_single_video_corpus, video_format=corpora.LONG_GOP, loop_count=30, span_count=40),
    "500 files": corpora.write_single_sign_files,
    "4,000 glosses": corpora.write_long_tail_corpus,
}
# Commands that track whole videos skip these inputs. benchmarks.speed measures how their time grows with duration.
LONG_INPUTS = ("An hour", "4,000 glosses")
ANNOTATE_SCRIPT = "import sys, elan_isl; sys.exit(len(elan_isl.annotate(sys.argv[1]).failures))"


def measure_recognizer(
    work_directory: Path, recognizer: str, video_path: Path, **tiers: Sequence[Annotation]
) -> Measurement:
    """Run a recognizer as ELAN does, and measure it. If it fails, exit with its output.

    Args:
        work_directory: The directory for the installed plugin and the cache.
        recognizer: The name of the recognizer.
        video_path: The video to process.
        tiers: The annotations for each of the recognizer's tier parameters.
    """
    parameters: dict[str, object] = {"video": video_path, "output": "output.xml", "scope": "spans"}
    [plugin_directory] = elan_isl.install_plugin(work_directory)
    for name, spans in tiers.items():
        spans_xml = "".join(
            f'<span start="{span.start_ms / 1000}" end="{span.end_ms / 1000}"><v>{span.value}</v></span>'
            for span in spans
        )
        (plugin_directory / f"{name}.xml").write_text(f"<TIER>{spans_xml}</TIER>", encoding="utf-8")
        parameters[name] = f"{name}.xml"
    parameters_xml = "".join(f'<param name="{name}">{value}</param>' for name, value in parameters.items())
    measurement = measure_command(
        *LAUNCH_COMMAND,
        recognizer,
        stdin=f"<PARAM>{parameters_xml}</PARAM>",
        cwd=plugin_directory,
        cache_directory=work_directory / "cache",
    )
    if "RESULT: DONE" not in measurement.output:
        sys.exit(measurement.output)
    return measurement


def measure_input(input_name: str, work_directory: Path) -> Iterator[tuple[str, Measurement]]:
    """Yield the title and measurement of each job on the input `input_name`, generated in `work_directory`."""
    corpus_directory = corpora.create_working_copy(INPUT_WRITERS[input_name], work_directory, input_name)
    recordings, _ = read_recordings(sorted(corpus_directory.glob("*.eaf")), [])
    largest_recording = max(recordings, key=lambda recording: len(recording.annotations))
    spans = largest_recording.annotations
    cache_directory = work_directory / "cache"
    run_recognizer = partial(measure_recognizer, work_directory, video_path=largest_recording.video.path)

    def run_command(name: str, *options: str | Path) -> Measurement:
        return measure_command(*ELAN_ISL_COMMAND, name, corpus_directory, *options, cache_directory=cache_directory)

    if len(spans) > 1:
        clear_cache(work_directory)
        yield "Plugin: suggest, cold", run_recognizer("suggest", spans=spans)
        yield "Plugin: suggest", run_recognizer("suggest", spans=spans)
        yield "Plugin: search, spans only", run_recognizer("search", spans=spans, sign=spans[:1])
        yield "Plugin: spell, 10 spans, cold", run_recognizer("spell", spans=spans[:10])
    if input_name not in LONG_INPUTS:
        yield "Plugin: find signs, cold", run_recognizer("segment")
    clear_cache(work_directory)
    yield "`check`, cold", run_command("check")
    yield "`annotate`, cold", run_command("annotate")
    modify_first_glosses(corpus_directory)
    yield "`annotate`", run_command("annotate")
    modify_first_glosses(corpus_directory)
    python_command = (sys.executable, "-c", ANNOTATE_SCRIPT, corpus_directory)
    yield "Python: `annotate`", measure_command(*python_command, cache_directory=cache_directory)
    yield "`evaluate`", run_command("evaluate")
    train_options = ("--quick", "--segmenter-minutes", "0", "-o", work_directory / "model")
    yield "`train --quick`, no segmenter", run_command("train", *train_options)
    yield "`audit`", run_command("audit")
    midpoint_seconds = (spans[0].start_ms + spans[0].end_ms) / 2000
    yield (
        "`search --spans-only`",
        run_command("search", "--spans-only", "--like", f"{largest_recording.path}@{midpoint_seconds:.3f}"),
    )
    page_path = work_directory / "groups.html"
    page_path.unlink(missing_ok=True)
    yield "`cluster`, with its page", run_command("cluster", "--page", page_path)
    yield "`accept`", run_command("accept", "--reviewed")
    yield "`clean`", run_command("clean")
    if input_name != "4,000 glosses":
        yield "`spell`, cold", run_command("spell", "--tier", largest_recording.tier)
    if input_name not in LONG_INPUTS:
        yield "`segment`, cold", run_command("segment")
        export_directory = work_directory / "points"
        shutil.rmtree(export_directory, ignore_errors=True)
        yield "`keypoints`, cold", run_command("keypoints", "-o", export_directory)


def measure_remaining_commands(work_directory: Path) -> Iterator[tuple[str, Measurement]]:
    """Yield the title and measurement of each command that `measure_input` omits, run in `work_directory`."""
    run_command = partial(measure_command, *ELAN_ISL_COMMAND, cache_directory=clear_cache(work_directory))
    corpus_directory = corpora.create_working_copy(INPUT_WRITERS["MPEG-1"], work_directory, "MPEG-1")
    shutil.rmtree(work_directory / "demo", ignore_errors=True)
    yield "`demo`", run_command("demo", work_directory / "demo")
    yield "`install-plugin`", measure_command(*ELAN_ISL_COMMAND, "install-plugin", "--extensions-dir", work_directory)
    yield "`train`, on MPEG-1", run_command("train", corpus_directory, "-o", work_directory / "model")
    letter_arguments = (find_corpus_files("isl-hs")[0], "-o", work_directory / "letters")
    yield "`train-letters`, on one person of ISL-HS", run_command("train-letters", *letter_arguments)


def print_input_table(input_names: Sequence[str], work_directory: Path) -> None:
    """Print a table with a row for each job and a column for each of `input_names`, generated in `work_directory`."""
    columns: dict[str, dict[str, Measurement]] = {name: {} for name in input_names}
    for input_name, column in columns.items():
        for title, measurement in measure_input(input_name, work_directory):
            print(f"{input_name}, {title}: {measurement.seconds:.1f} s, {measurement.peak_mb:.0f} MB", file=sys.stderr)
            column[title] = measurement
    print_table_header("Seconds", *columns)
    for title in dict.fromkeys(title for column in columns.values() for title in column):
        cells = [f"{column[title].seconds:.1f}" if title in column else "" for column in columns.values()]
        print_table_row(title, *cells)
    peaks_mb = [max(measurement.peak_mb for measurement in column.values()) for column in columns.values()]
    print_table_row("Peak memory, in MB", *(f"{peak_mb:.0f}" for peak_mb in peaks_mb))


def main() -> None:
    """Print the timing tables."""
    parser = create_parser(__doc__)
    add_work_directory_argument(parser)
    add_selection_argument(parser, "inputs", list(INPUT_WRITERS))
    arguments = parser.parse_args()
    with open_work_directory(arguments.work_directory) as work_directory:
        print_input_table(arguments.inputs or list(INPUT_WRITERS), work_directory)
        if not arguments.inputs:
            print_table_header("Cold", "Seconds", "MB")
            for title, measurement in measure_remaining_commands(work_directory):
                print_table_row(title, f"{measurement.seconds:.1f}", f"{measurement.peak_mb:.0f}")


if __name__ == "__main__":
    main()
