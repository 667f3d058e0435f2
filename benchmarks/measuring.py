"""Shared benchmark utilities: finding data, parsing arguments, timing processes and printing tables."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
ELAN_ISL_COMMAND = (sys.executable, "-m", "elan_isl")
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
# A small intermediate process starts the command, since a child's peak memory starts at that of its parent.
TIMER_SCRIPT = """
import os, sys, time
start_seconds = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - start_seconds, usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Measurement:
    """The duration, memory use and standard output of one command."""

    seconds: float
    peak_mb: float
    """The peak resident memory of the largest single process."""
    output: str


def find_corpus_files(corpus_name: str) -> list[Path]:
    """Return the sorted EAF paths of the corpus `corpus_name`. Exit with status 1 if there are none."""
    directory = DATA_DIRECTORY / corpus_name
    eaf_paths = sorted(directory.glob("*.eaf"))
    if not eaf_paths:
        sys.exit(
            f'Cannot find the corpus "{corpus_name}": there are no .eaf files in "{directory}".\n'
            "  Put its EAF and video files in that directory. docs/benchmarks.md describes the data sets."
        )
    return eaf_paths


def split_aec_files() -> tuple[list[Path], list[Path]]:
    """Return the EAF paths of the AEC corpus for training (parts 1 and 2) and for testing (part 3)."""
    eaf_paths = find_corpus_files("aec")
    test_paths = [path for path in eaf_paths if path.stem.endswith("part3")]
    return [path for path in eaf_paths if path not in test_paths], test_paths


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return an argument parser whose help shows `description` with its line breaks."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def add_work_directory_argument(parser: argparse.ArgumentParser) -> None:
    """Add the optional positional argument `work_directory` to `parser`."""
    parser.add_argument(
        "work_directory", nargs="?", type=Path, help="keeps generated inputs for later runs (default: temporary)"
    )


def add_selection_argument(parser: argparse.ArgumentParser, name: str, choices: Sequence[str]) -> None:
    """Add to `parser` the positional argument `name`, which takes zero or more of `choices`."""
    choice_list = ", ".join(f'"{choice}"' for choice in choices)

    # Before Python 3.12, argparse's own `choices` rejects an empty selection.
    def check_choice(value: str) -> str:
        if value not in choices:
            raise argparse.ArgumentTypeError(f'"{value}" is not one of {choice_list}')
        return value

    parser.add_argument(name, nargs="*", type=check_choice, help=f"any of {choice_list} (default: all)")


def measure_command(
    *command: str | Path, cache_directory: Path | None = None, stdin: str = "", cwd: Path | None = None
) -> Measurement:
    """Run and measure a command, on Linux or macOS. If it fails, exit with its output.

    Args:
        command: The path of the executable, and its arguments.
        cache_directory: The value for ELAN_ISL_CACHE. By default, it is inherited.
        stdin: The text for the standard input.
        cwd: The working directory of the command.
    """
    environment = os.environ | ({"ELAN_ISL_CACHE": str(cache_directory)} if cache_directory else {})
    process = subprocess.run(
        [sys.executable, "-S", "-c", TIMER_SCRIPT, *command],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=environment,
        cwd=cwd,
    )
    if process.returncode:
        sys.exit(process.stdout + process.stderr)
    seconds, max_rss = map(float, process.stderr.split()[-2:])
    return Measurement(seconds, max_rss * MAXRSS_UNIT_BYTES / 1e6, process.stdout)


def get_child_cpu_seconds() -> float:
    """Return the user and system CPU time of all child processes that have ended."""
    times = os.times()
    return times.children_user + times.children_system


@contextmanager
def open_work_directory(path: Path | None = None) -> Iterator[Path]:
    """Create and yield the directory `path`, or a temporary directory if `path` is None."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(path or temporary_directory).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        yield directory


def clear_cache(work_directory: Path) -> Path:
    """Delete the cache directory in `work_directory`, and return its path."""
    cache_directory = work_directory / "cache"
    shutil.rmtree(cache_directory, ignore_errors=True)
    return cache_directory


def modify_first_glosses(directory: Path) -> None:
    """Add a prefix to the first gloss on the first tier of each EAF in `directory`."""
    for eaf_path in directory.glob("*.eaf"):
        first_tier, end_tag, remainder = eaf_path.read_bytes().partition(b"</TIER>")
        modified_tier = re.sub(rb"(?<=<ANNOTATION_VALUE>)(?=\w)", b"NEW-", first_tier, count=1)
        eaf_path.write_bytes(modified_tier + end_tag + remainder)


def print_table_row(*cells: object) -> None:
    """Print `cells` as a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_table_header(*titles: str) -> None:
    """Start a Markdown table whose columns have `titles`."""
    print()
    print_table_row(*titles)
    print("|---" * len(titles) + "|")
