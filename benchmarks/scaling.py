"""Measure how CPU time and memory grow from 20,000 to 200,000 annotations in one file.

Each step runs in a separate process. The exit status is 1 if any step grows clearly faster than the file.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.measuring import (
    ELAN_ISL_COMMAND,
    Measurement,
    create_parser,
    get_child_cpu_seconds,
    measure_command,
    open_work_directory,
)
from elan_isl.eaf.document import Document
from elan_isl.eaf.saving import save_in_place
from elan_isl.tiers.suggestion_writer import SuggestionWriter

SMALL_SPAN_COUNT = 20_000
LARGE_SPAN_COUNT = 200_000
GROWTH_TOLERANCE = 1.5  # A larger file causes more CPU cache misses.
TIER_NAME = "Lexical Gloss"
GLOSS_COUNT = 4000
CANDIDATE_COUNT = 5


def write_large_eaf(path: Path, span_count: int) -> None:
    """Write an EAF to `path` with a vocabulary and `span_count` spans, of which every second one is empty.

    All spans are on one tier, which is the worst case.
    """
    time_slots = (
        f'<TIME_SLOT TIME_SLOT_ID="ts{index}" TIME_VALUE="{200 * index}"/>' for index in range(2 * span_count)
    )
    glosses = (f"SIGN-{index % GLOSS_COUNT}" if index % 2 else "" for index in range(span_count))
    spans = (
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{index}" TIME_SLOT_REF1="ts{2 * index}" '
        f'TIME_SLOT_REF2="ts{2 * index + 1}"><ANNOTATION_VALUE>{gloss}</ANNOTATION_VALUE>'
        "</ALIGNABLE_ANNOTATION></ANNOTATION>"
        for index, gloss in enumerate(glosses)
    )
    entries = (
        f'<CV_ENTRY_ML CVE_ID="{index}"><CVE_VALUE LANG_REF="und">SIGN-{index}</CVE_VALUE></CV_ENTRY_ML>'
        for index in range(GLOSS_COUNT)
    )
    lines = [
        '<ANNOTATION_DOCUMENT VERSION="3.0"><HEADER TIME_UNITS="milliseconds"/><TIME_ORDER>',
        *time_slots,
        f'</TIME_ORDER><TIER TIER_ID="{TIER_NAME}" LINGUISTIC_TYPE_REF="gloss">',
        *spans,
        '</TIER><LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="gloss" CONTROLLED_VOCABULARY_REF="ISL"/>',
        '<LANGUAGE LANG_ID="und"/><CONTROLLED_VOCABULARY CV_ID="ISL">',
        *entries,
        "</CONTROLLED_VOCABULARY></ANNOTATION_DOCUMENT>",
    ]
    path.write_text("\n".join(lines), encoding="utf-8")


def read_annotations(path: Path) -> None:
    """Parse the EAF at `path`, and the annotations of its first tier."""
    document = Document.read_file(path)
    document.get_annotations(document.tiers[0])


def write_suggestions(path: Path) -> None:
    """Write a suggestion for each span of the EAF at `path`, as `annotate` does after inference."""
    document = Document.read_file(path)
    suggestions = {}
    for index, span in enumerate(document.get_annotations(document.tiers[0])):
        glosses = [f"SIGN-{(index + rank) % GLOSS_COUNT}" for rank in range(CANDIDATE_COUNT)]
        suggestions[span.id] = (glosses[0], " | ".join(f"{gloss} 0.19" for gloss in glosses))
    writer = SuggestionWriter(document, "elan-isl benchmark")
    writer.write_suggestions(TIER_NAME, suggestions)
    save_in_place(writer)


def shift_time_slots(path: Path) -> None:
    """Add 1 ms to the time slots of the EAF at `path`, which makes every suggestion stale."""
    path.write_bytes(path.read_bytes().replace(b'00"/>', b'01"/>'))


def add_plugin_tiers(path: Path) -> None:
    """Add the plugin's two tiers to the EAF at `path`, with the same spans as its gloss tier."""
    prefix, remainder = path.read_text(encoding="utf-8").split("<TIER ", 1)
    gloss_tier, suffix = remainder.split("</TIER>", 1)
    plugin_tiers = (
        gloss_tier.replace(TIER_NAME, name)
        .replace('_ID="a', f'_ID="{name}')
        .replace("</ANNOTATION_V", f"{text}</ANNOTATION_V")
        .replace('"gloss"', '"plain"')
        for name, text in (("ISL-suggested", "SIGN-1"), ("ISL-candidates", "SIGN-1 0.90 | SIGN-2 0.05"))
    )
    tiers_xml = "".join(f"<TIER {tier}</TIER>" for tier in (gloss_tier, *plugin_tiers))
    path.write_text(f'{prefix}{tiers_xml}<LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="plain"/>{suffix}', encoding="utf-8")


def measure_cpu_time(*command: str | Path) -> Measurement:
    """Measure `command` in CPU time, since wall-clock time depends on the other load on the machine."""
    start_seconds = get_child_cpu_seconds()
    measurement = measure_command(*command)
    return replace(measurement, seconds=get_child_cpu_seconds() - start_seconds)


def measure_steps(path: Path, span_count: int) -> dict[str, Measurement]:
    """Write an EAF of `span_count` spans to `path`, and return the measurement of each step on it, by title."""

    def run_function(function: Callable[[Path], None]) -> Measurement:
        name = function.__name__
        script = f"import pathlib, sys; from benchmarks.scaling import {name}; {name}(pathlib.Path(sys.argv[1]))"
        return measure_cpu_time(sys.executable, "-c", script, path)

    def run_command(*arguments: str, expected_text: str) -> Measurement:
        measurement = measure_cpu_time(*ELAN_ISL_COMMAND, *arguments, path)
        if expected_text not in measurement.output:
            sys.exit(f'The output of {arguments[0]} lacks "{expected_text}":\n{measurement.output[:1000]}')
        return measurement

    filled_text = f"Filled {span_count // 2} spans"
    write_large_eaf(path, span_count)
    steps = {"read": run_function(read_annotations), "write suggestions": run_function(write_suggestions)}
    shift_time_slots(path)
    steps["refresh stale ones"] = run_function(write_suggestions)
    steps["accept"] = run_command("accept", "--min-confidence", "0.1", expected_text=filled_text)
    steps["clean"] = run_command("clean", expected_text="Saved")
    steps["accept --undo"] = run_command("accept", "--undo", expected_text=f"Emptied {span_count // 2}")
    add_plugin_tiers(path)
    steps["accept the plugin's"] = run_command("accept", "--reviewed", expected_text=filled_text)
    steps["clean the plugin's"] = run_command("clean", expected_text="Saved")
    return steps


def main() -> None:
    """Print the growth of each step, and exit with status 1 if any exceeds the limit."""
    create_parser(__doc__).parse_args()
    with open_work_directory() as directory:
        small_steps = measure_steps(directory / f"{SMALL_SPAN_COUNT}.eaf", SMALL_SPAN_COUNT)
        large_steps = measure_steps(directory / f"{LARGE_SPAN_COUNT}.eaf", LARGE_SPAN_COUNT)
    print(f"{'':20}{SMALL_SPAN_COUNT:>18,}{LARGE_SPAN_COUNT:>18,}   Growth in time, memory")
    max_growth = 0.0
    for title, small in small_steps.items():
        large = large_steps[title]
        time_growth = large.seconds / small.seconds
        memory_growth = large.peak_mb / small.peak_mb
        cells = "".join(f"{step.seconds:8.1f} s{step.peak_mb:5.0f} MB" for step in (small, large))
        print(f"{title:20}{cells}   {time_growth:.1f}x, {memory_growth:.1f}x")
        max_growth = max(max_growth, time_growth, memory_growth)
    growth_limit = GROWTH_TOLERANCE * LARGE_SPAN_COUNT / SMALL_SPAN_COUNT
    if max_growth > growth_limit:
        sys.exit(f"Missed the target: a step grew {max_growth:.1f} times, and the limit is {growth_limit:.1f}.")


if __name__ == "__main__":
    main()
