"""The recognizer's stdout. ELAN interprets some lines as commands, so no other output may reach it."""

import os
from collections.abc import Mapping
from typing import BinaryIO, Literal

from elan_isl.errors import Skip
from elan_isl.options import Stage
from elan_isl.plugin.messages import translate_message
from elan_isl.results import format_skip_counts

STAGE_PROGRESS_RANGES: dict[str, tuple[float, float]] = {
    Stage.TRACKING_HANDS: (0.05, 0.99),
    Stage.READING_CACHE: (0.02, 0.05),
    Stage.TRACKING_FRAMES: (0.02, 0.9),
    Stage.INDEXING_VIDEO: (0.05, 0.99),
}
"""The part of the progress bar that each stage fills. None reaches 1, at which ELAN stops waiting for the result."""
DEFAULT_PROGRESS_RANGE = (0, 0.02)
PROGRESS_UPDATE_COUNT = 200
"""The approximate number of updates for a long stage. Each one is also a line in ELAN's Report window."""
STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


class Pipe:
    """Writes messages, progress and the result to ELAN through the binary `stream`."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    @classmethod
    def capture_output(cls) -> "Pipe":
        """Return a pipe on the original stdout, and discard all other output, including that of native libraries."""
        pipe = cls(os.fdopen(os.dup(STDOUT_DESCRIPTOR), "wb", buffering=0))
        null_descriptor = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_descriptor, STDOUT_DESCRIPTOR)
        os.dup2(null_descriptor, STDERR_DESCRIPTOR)
        return pipe

    def send_message(self, level: Literal["INFO", "WARNING", "ERROR"], text: str) -> None:
        """Send `text`, translated for ELAN users, to the Report window at `level`."""
        # Every line is prefixed, since ELAN could otherwise parse a gloss or a file name as a result.
        for line in translate_message(text).splitlines():
            self._write_line(f"{level}: {line}")

    def send_skip_warnings(self, skip_counts: Mapping[Skip, int]) -> None:
        """Send a warning for each reason in `skip_counts`."""
        for line in format_skip_counts(skip_counts):
            self.send_message("WARNING", line)

    def send_progress(self, stage: str, done_count: int, total_count: int) -> None:
        """Report that `done_count` of the `total_count` steps of `stage` are finished.

        On Windows, Cancel kills only the launcher. This write then fails, which ends the run.
        """
        start, end = STAGE_PROGRESS_RANGES.get(stage, DEFAULT_PROGRESS_RANGE)
        if done_count == total_count or done_count % max(1, total_count // PROGRESS_UPDATE_COUNT) == 0:
            fraction = start + (end - start) * done_count / total_count
            self._write_line(f"PROGRESS: {fraction:.2f} {stage}: {done_count} of {total_count}")

    def send_result(self, result: Literal["DONE", "FAILED"]) -> None:
        """Send `result`, which ends the run for ELAN."""
        self._write_line(f"RESULT: {result}.")

    def _write_line(self, line: str) -> None:
        self._stream.write(line.encode(errors="backslashreplace") + b"\n")
