"""All output to the terminal: progress bars, log records, summaries and errors."""

import logging
import re
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NoReturn

import click
from tqdm import tqdm

from elan_isl.cli.parameter_names import translate_parameter_names
from elan_isl.cli.summaries.file_lists import END_OF_FILES, VERBOSE_HINT, select_failures
from elan_isl.errors import INSUFFICIENT_MEMORY_MESSAGE, ElanIslError
from elan_isl.notices import report_notices
from elan_isl.results import Failure
from elan_isl.storage.backups import BACKUP_DIRECTORY_NAME
from elan_isl.storage.output_files import record_output_backups

BAR_FORMAT = "{desc}: {percentage:3.0f}% |{bar}| {n_fmt}/{total_fmt}, {remaining} left"
BAR_DELAY_SECONDS = 0.5
TERMINAL_REFRESH_SECONDS = 0.2
REDIRECTED_REFRESH_SECONDS = 10
BACKUPS_KEY = "elan_isl.output_backups"
MAX_LISTED_BACKUPS = 3
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
"""Matches every C0 and C1 control character except the newline."""

package_logger = logging.getLogger("elan_isl")


class ProgressBar:
    """A `Progress` callback that displays one bar on stderr for each slow stage."""

    def __init__(self) -> None:
        self._stage = ""
        self._bar: tqdm[NoReturn] | None = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        """Display that `done` of the `total` steps of `stage` are complete."""
        if self._bar is None or stage != self._stage:
            self.close()
            self._stage = stage
            # A stage that reports before its first step is slow, so its bar appears immediately. So does every bar
            # while logging is on: a log record redraws a delayed bar, whose line tqdm then fails to terminate.
            is_delayed = done > 0 and not package_logger.isEnabledFor(logging.DEBUG)
            self._bar = tqdm(
                desc=stage,
                total=total,
                bar_format=BAR_FORMAT,
                smoothing=0,  # Spans complete in bursts, so the mean rate predicts the remaining time best.
                delay=BAR_DELAY_SECONDS if is_delayed else 0,
                mininterval=TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else REDIRECTED_REFRESH_SECONDS,
            )
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        """Close the current bar, if there is one."""
        if self._bar is not None:
            self._bar.close()


class _TerminalLogHandler(logging.Handler):
    """A handler that writes each record to stderr above the progress bar, without control characters."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            tqdm.write(escape_control_characters(self.format(record)), file=sys.stderr)
        except Exception:
            self.handleError(record)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Write all records of the `elan_isl` logger to stderr within the block. Other loggers are unaffected."""
    handler = _TerminalLogHandler()
    handler.setFormatter(logging.Formatter(LOG_FORMAT, datefmt="%H:%M:%S"))
    previous_level = package_logger.level
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        package_logger.setLevel(previous_level)
        package_logger.removeHandler(handler)


@contextmanager
def show_progress_and_errors() -> Iterator[ProgressBar]:
    """Yield a progress callback, and convert an `ElanIslError` in the block to a message and exit code 1."""
    try:
        with report_notices(_print_notice), closing(ProgressBar()) as progress_bar, record_output_backups() as backups:
            click.get_current_context().meta[BACKUPS_KEY] = backups
            yield progress_bar
    except ElanIslError as error:
        raise click.ClickException(escape_control_characters(translate_parameter_names(str(error)))) from error
    except MemoryError as error:
        raise click.ClickException(INSUFFICIENT_MEMORY_MESSAGE) from error
    except KeyboardInterrupt as interrupt:
        for note in getattr(interrupt, "__notes__", ()):
            click.echo(escape_control_characters(f"\n{note}"), err=True)
        raise


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Raise KeyboardInterrupt in the block on Ctrl-C, on a request to terminate, and when the terminal is closed."""
    signals = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
    previous_handlers = {number: signal.signal(number, signal.default_int_handler) for number in signals}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def print_summary(lines: Iterable[str], failures: Sequence[Failure] = ()) -> None:
    """Print `lines` to stdout and `failures` to stderr. Exit with code 1 if there is a failure.

    The failures are printed at `END_OF_FILES`, or first if `lines` lacks it, so that the totals are always last.
    """
    lines = list(lines)
    totals_index = lines.index(END_OF_FILES) + 1 if END_OF_FILES in lines else 0
    _print_lines(lines[:totals_index])
    _print_lines(_format_failures(failures), to_stderr=True)
    _print_lines(_format_backups(click.get_current_context().meta.get(BACKUPS_KEY, {})))
    _print_lines(lines[totals_index:])
    if failures:
        sys.exit(1)


def _format_backups(backups: Mapping[Path, Path]) -> Iterator[str]:
    if len(backups) > MAX_LISTED_BACKUPS:
        yield f"Replaced {len(backups)} earlier outputs. Backups are in {BACKUP_DIRECTORY_NAME}, beside each file."
    else:
        yield from (f"Replaced {path}. Backup: {backup_path}" for path, backup_path in backups.items())


def _format_failures(failures: Sequence[Failure]) -> Iterator[str]:
    entries = select_failures(failures)
    for entry in entries:
        yield f"Error: {entry.path}: {translate_parameter_names(entry.message)}"
    if len(entries) < len(failures):
        yield f"{len({failure.path for failure in failures})} files failed. {VERBOSE_HINT}"


def _print_lines(lines: Iterable[str], to_stderr: bool = False) -> None:
    for line in lines:
        if line != END_OF_FILES:
            click.echo(escape_control_characters(line), err=to_stderr)


def _print_notice(message: str) -> None:
    """Write `message` to stderr above the progress bar, unless `log_to_stderr` already does."""
    if not any(isinstance(handler, _TerminalLogHandler) for handler in package_logger.handlers):
        tqdm.write(escape_control_characters(f"Warning: {message}"), file=sys.stderr)


def escape_control_characters(text: str) -> str:
    """Replace the control characters in `text` with "?", because names from files may contain escape sequences."""
    return CONTROL_CHARACTER.sub("?", text)
