"""Measure the review page in a real browser: its keystrokes on AEC, and its latency and memory with 11,000 examples.

It needs Linux and chromium. It takes several minutes, even with AEC's tracking cached.
"""

import os
import re
import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lxml import etree
from playwright.sync_api import Browser, Page

from benchmarks.measuring import (
    add_selection_argument,
    create_parser,
    open_work_directory,
    print_table_header,
    print_table_row,
    split_aec_files,
)
from elan_isl.commands.run_context import RunContext
from elan_isl.corpus.recordings import read_recordings
from elan_isl.spans import Clip
from elan_isl.tasks.similarity.occurrences import iter_embedded_spans
from elan_isl.tracking.extraction import get_cache_version
from elan_isl.tracking.sampling import SAMPLE_EXTRACTOR
from elan_isl.tracking.span_clips import get_video_id
from tests.browser_tools import launch_browser, open_page, read_options, start_server

GLOSS_VALUES_PATH = "TIER[@TIER_ID='Lexical Gloss']//ANNOTATION_VALUE"
EXAMPLE_COPY_COUNT = 10
EMPTY_COPY_COUNT = 4
MAX_RARE_GLOSS_COUNT = 3
DECISION_COUNT = 2000
"""This is an hour at 1.8 seconds for each sign."""
MEMORY_SAMPLE_INTERVAL = 200
KEY_INTERVAL_MS = 60
# The time runs from a key until the animation frame that has drawn the next sign's video.
LATENCY_SCRIPT = """() => {
  document.addEventListener("keydown", (event) => {
    window.latency = new Promise((resolve) => {
      const check = () => document.getElementById("sign-clip").dataset.state === "loading"
        ? requestAnimationFrame(check) : resolve(performance.now() - event.timeStamp);
      requestAnimationFrame(check);
    });
  }, true);
}"""


def copy_files(eaf_paths: Sequence[Path], directory: Path, is_emptied: bool = False) -> list[Path]:
    """Copy `eaf_paths` and their videos to `directory`, without their glosses if `is_emptied`. Return the new EAFs."""
    for path in eaf_paths:
        shutil.copyfile(path.with_suffix(".mp4"), directory / f"{path.stem}.mp4")
        tree = etree.parse(path)
        for value in tree.iterfind(GLOSS_VALUES_PATH) if is_emptied else ():
            value.text = ""
        tree.write(directory / path.name, encoding="UTF-8")
    return [directory / path.name for path in eaf_paths]


def read_glosses(eaf_paths: Sequence[Path]) -> list[str]:
    """Return the value of each span of `eaf_paths`, in the order of the review."""
    return [span.value for recording in read_recordings(eaf_paths, ())[0] for span in recording.annotations]


def enter_gloss(page: Page, gloss: str) -> int:
    """Type `gloss` on `page` until an option shows it, take it with the option's key, and return the number of keys."""
    for typed_count in range(len(gloss)):
        if gloss in read_options(page):
            page.keyboard.press(page.get_by_role("option", name=gloss, exact=True).get_attribute("data-key") or "")
            return typed_count + 1
        page.keyboard.type(gloss[typed_count])
    page.keyboard.press("Enter")
    return len(gloss) + 1


def print_keystrokes(browser: Browser, directory: Path) -> None:
    """Print the keys that part 3 takes in `browser`, on a copy in `directory`."""
    example_paths, test_paths = split_aec_files()
    glosses = read_glosses(test_paths)
    paths = copy_files(example_paths, directory) + copy_files(test_paths, directory, is_emptied=True)
    skipped_count = read_glosses(example_paths).count("")
    key_counts = []
    with start_server(*paths) as server, open_page(browser, server.address) as page:
        for gloss in [""] * skipped_count + glosses:
            if gloss:
                key_counts.append(enter_gloss(page, gloss))
            else:
                page.keyboard.press("ArrowRight")
        server.interrupt_process()
    if read_glosses(paths[len(example_paths) :]) != glosses:
        sys.exit("The saved glosses differ from those that were entered.")
    typed_count = sum(len(gloss) + 1 for gloss in glosses if gloss)
    one_key_share = key_counts.count(1) / len(key_counts)
    ratio = typed_count / sum(key_counts)
    print_table_row(len(key_counts), typed_count, sum(key_counts), f"{ratio:.2f}", f"{one_key_share:.0%}")


def write_large_corpus(directory: Path) -> None:
    """Write copies of AEC to `directory`, each with its own signers and rare glosses, and cache their embeddings.

    Padding gives each video another fingerprint. Its frames are unchanged, so tracking would give the same embeddings.
    """
    example_paths, test_paths = split_aec_files()
    gloss_counts = Counter(read_glosses(example_paths))
    with RunContext() as context:
        model = context.load_model(None)
        embedded = context.embed_spans(context.load_recordings([*example_paths, *test_paths], (), ()), model)
        cache = context.resources.cache
        namespace = cache.open_namespace("embeddings", get_cache_version(SAMPLE_EXTRACTOR.version))
        for number in range(EXAMPLE_COPY_COUNT + EMPTY_COPY_COUNT):
            is_emptied = number < EMPTY_COPY_COUNT
            copy_directory = directory / f"{number:02}"
            copy_directory.mkdir()
            for path in copy_files(test_paths if is_emptied else example_paths, copy_directory, is_emptied):
                tree = etree.parse(path)
                for tier in tree.iterfind("TIER"):
                    tier.set("PARTICIPANT", f"{tier.get('PARTICIPANT')}{number}")
                for value in tree.iterfind(GLOSS_VALUES_PATH):
                    if value.text and gloss_counts[value.text] <= MAX_RARE_GLOSS_COUNT:
                        value.text += f"-{chr(ord('A') + number)}"
                tree.write(path, encoding="UTF-8")
                with path.with_suffix(".mp4").open("ab") as video:
                    video.write((8 + number).to_bytes(4) + b"free" + bytes(number))
                video_id = get_video_id(path.with_suffix(".mp4"), cache)
                for span, row in iter_embedded_spans(embedded):
                    if span.recording.path.name == path.name:
                        key = (*Clip(video_id, span.sign.start_ms, span.sign.end_ms).cache_key, model.embedder.id)
                        namespace.set_value(key, embedded.examples.embeddings[row].astype("<f2").tobytes())
        context.embed_spans(context.load_recordings(sorted(directory.glob("*/*.eaf")), (), ()), model)


def read_resident_mb(process_id: int) -> float:
    """Return the resident memory of the process `process_id`."""
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())[0]) / 1000


def read_cpu_seconds(process_id: int) -> float:
    """Return the user and system time that the process `process_id` has used."""
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def print_speed(browser: Browser, directory: Path, decision_count: int) -> None:
    """Print the start-up, latency and memory of `decision_count` keys in `browser`, on a corpus in `directory`."""
    write_large_corpus(directory)
    with start_server(directory):  # This caches the remaining surveys of the videos.
        pass
    processes = browser.new_browser_cdp_session()
    start_seconds = time.perf_counter()
    with start_server(directory) as server:
        server_id = server.process.pid
        start_cpu_seconds = read_cpu_seconds(server_id)
        with open_page(browser, server.address) as page:
            page.wait_for_selector("#sign-clip[data-state=playing]")
            elapsed_seconds = time.perf_counter() - start_seconds
            print(
                f"\nFrom the command to a playing sign: {elapsed_seconds:.1f} s (server CPU {start_cpu_seconds:.1f} s)"
            )
            page.evaluate(LATENCY_SCRIPT)
            print_table_header("Decisions", "Median ms", "95th percentile ms", "Server CPU ms", "Server MB", "Tab MB")
            for done in range(MEMORY_SAMPLE_INTERVAL, decision_count + 1, MEMORY_SAMPLE_INTERVAL):
                start_cpu_seconds = read_cpu_seconds(server_id)
                latencies_ms = []
                for _ in range(MEMORY_SAMPLE_INTERVAL):
                    page.wait_for_timeout(KEY_INTERVAL_MS)
                    page.keyboard.press("F1")
                    latencies_ms.append(page.evaluate("window.latency"))
                cpu_ms = 1000 * (read_cpu_seconds(server_id) - start_cpu_seconds) / MEMORY_SAMPLE_INTERVAL
                process_list = processes.send("SystemInfo.getProcessInfo")["processInfo"]
                tab_mb = max(read_resident_mb(item["id"]) for item in process_list if item["type"] == "renderer")
                values = (*np.percentile(latencies_ms, [50, 95]), cpu_ms, read_resident_mb(server_id), tab_mb)
                print_table_row(done, *map(round, values))


def main() -> None:
    """Run the selected measurements."""
    parser = create_parser(__doc__)
    add_selection_argument(parser, "measurements", ["keys", "speed"])
    parser.add_argument("--decisions", type=int, default=DECISION_COUNT, help="the length of the review for speed")
    arguments = parser.parse_args()
    measurements = arguments.measurements or ["keys", "speed"]
    with launch_browser() as browser:
        if "keys" in measurements:
            print_table_header("Signs", "Keys to type", "Keys on the page", "Ratio", "With one key")
            with open_work_directory() as directory:
                print_keystrokes(browser, directory)
        if "speed" in measurements:
            with open_work_directory() as directory:
                print_speed(browser, directory, arguments.decisions)


if __name__ == "__main__":
    main()
