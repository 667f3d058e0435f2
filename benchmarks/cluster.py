"""Measure the calling process's share of the CPU time of `annotate` on a Dask cluster, with a cold cache.

That share cannot be distributed, so it bounds the speed-up. The cluster runs on the loopback interface.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

from distributed import Client

from benchmarks import corpora
from benchmarks.measuring import (
    ELAN_ISL_COMMAND,
    add_selection_argument,
    clear_cache,
    create_parser,
    get_child_cpu_seconds,
    measure_command,
    open_work_directory,
    print_table_header,
    print_table_row,
)

CORPUS_NAMES = ("wlasl100", "aec")
WORKER_COUNT = 2
WORKER_START_TIMEOUT_SECONDS = 120
MAX_CALLER_SHARE = 0.02


@contextmanager
def start_cluster(directory: Path) -> Iterator[Any]:
    """Start a scheduler and WORKER_COUNT workers that keep their files in `directory`, and yield a client."""
    scheduler_file = directory / "scheduler.json"
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    options += ["--scheduler-file", str(scheduler_file)]
    worker_arguments = ["distributed.cli.dask_worker", "--no-nanny", "--nthreads", "1", "--local-directory", "."]
    with ExitStack() as stack:
        for arguments in [["distributed.cli.dask_scheduler", "--port", "0"], *[worker_arguments] * WORKER_COUNT]:
            command = [sys.executable, "-m", *arguments, *options]
            process = stack.enter_context(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
        client = stack.enter_context(Client(scheduler_file=str(scheduler_file)))
        client.wait_for_workers(WORKER_COUNT, timeout=WORKER_START_TIMEOUT_SECONDS)
        yield client


def get_cpu_seconds(client: Any) -> tuple[float, float, float]:
    """Return the CPU time so far of the finished commands, and of the scheduler and the workers of `client`."""
    return get_child_cpu_seconds(), client.run_on_scheduler(process_time), sum(client.run(process_time).values())


def main() -> None:
    """Print the CPU time of each process, and exit with status 1 if the caller's share misses the target."""
    parser = create_parser(__doc__)
    add_selection_argument(parser, "corpora", CORPUS_NAMES)
    corpus_names = parser.parse_args().corpora or CORPUS_NAMES
    shares = []
    print_table_header("Corpus", "Caller", "Scheduler", "Workers", "The caller's share")
    with open_work_directory() as work_directory, start_cluster(work_directory) as client:
        for corpus_name in corpus_names:
            write_corpus = partial(corpora.write_original_corpus, corpus_name=corpus_name)
            directory = corpora.create_working_copy(write_corpus, work_directory, corpus_name)
            start_seconds = get_cpu_seconds(client)
            arguments = ("annotate", directory, "--device", "cpu", "--scheduler", client.scheduler.address)
            measure_command(*ELAN_ISL_COMMAND, *arguments, cache_directory=clear_cache(work_directory))
            seconds = [end - start for start, end in zip(start_seconds, get_cpu_seconds(client), strict=True)]
            shares.append(seconds[0] / sum(seconds))
            print_table_row(corpus_name, *(f"{value:.1f} s" for value in seconds), f"{shares[-1]:.1%}")
    if max(shares) >= MAX_CALLER_SHARE:
        sys.exit(f"Missed the target: a share under {MAX_CALLER_SHARE:.0%}.")


if __name__ == "__main__":
    main()
