"""The click options that several commands share, and the conversion of option text to Python values.

Each option's Python name is the name of the library parameter that it is forwarded to.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Any

import click

from elan_isl.cli.summaries.file_lists import VERBOSE_KEY
from elan_isl.cli.terminal import log_to_stderr
from elan_isl.options import DEFAULT_HIT_COUNT, DEFAULT_PRECISION, Device, Experiment, Fusion, Preset, ThesisStream
from elan_isl.spans import parse_time

CommandFunction = Callable[..., None]
Decorator = Callable[[CommandFunction], CommandFunction]

NO_CONTEXT = "none"
# The library checks each path itself, so that one unreadable file does not stop a batch.
PATH = click.Path(path_type=Path, readable=False)
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def create_enum_option(flag: str, default: StrEnum, help_text: str) -> Decorator:
    """Return an option named `flag` whose value is a member of the enum that `default` belongs to."""
    enum_type = type(default)
    return click.option(
        flag,
        type=click.Choice([member.value for member in enum_type]),
        default=default.value,
        callback=lambda context, option, value: enum_type(value),
        help=help_text,
    )


def create_model_option(help_text: str) -> Decorator:
    """Return the `--model` option with `help_text`, since each command uses a model differently."""
    return click.option("--model", type=PATH, metavar="FILE", help=help_text)


def create_tier_option(help_text: str) -> Decorator:
    """Return the repeatable `--tier` option with `help_text`."""
    return click.option("--tier", "tiers", multiple=True, metavar="NAME", help=help_text)


def parse_time_option(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    """Convert the `text` of a time option to milliseconds. This is a click callback."""
    if text is None:
        return None
    time_ms = parse_time(text)
    if time_ms is None:
        raise click.BadParameter("give the time as ELAN shows it, such as 00:12:30.500, or as 12:30.")
    return time_ms


def parse_like_option(text: str | None) -> tuple[str | None, int | None, int | None]:
    """Split the `text` of `--like` into a path, a time and an end time, in milliseconds.

    The times are None if `text` has no "@TIME" or "@START-END" suffix, or names an existing file.
    """
    if not text or os.path.isfile(text) or "@" not in Path(text).name:
        return text, None, None
    path, _, time_text = text.rpartition("@")
    start_text, separator, end_text = time_text.partition("-")
    time_ms = parse_time(start_text)
    end_ms = parse_time(end_text)
    if time_ms is None or (separator and end_ms is None):
        message = "give the time as ELAN shows it, such as 00:01:05.200, or 1:05.2, or an interval: 1:05.2-1:05.8."
        raise click.BadParameter(message, param_hint="--like")
    return path, time_ms, end_ms


def pop_experiment(options: dict[str, Any]) -> Experiment | None:
    """Remove the values of `experiment_options` from `options`, and return them as an `Experiment` if any is set."""
    values = {field.name: options.pop(field.name) for field in fields(Experiment)}
    given_values = {name: value for name, value in values.items() if value is not None}
    return Experiment(**given_values) if given_values else None


def _limit_library_threads(context: click.Context, option: click.Parameter, jobs: int | None) -> int | None:
    """Limit the thread pools of NumPy and torch, which read their environment variables when first imported."""
    if jobs and jobs > 0:
        thread_count = min(jobs, os.cpu_count() or 1)
        os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count)))
    return jobs


def _enable_logging(context: click.Context, option: click.Parameter, is_verbose: bool) -> None:
    context.meta[VERBOSE_KEY] = is_verbose
    if is_verbose:
        # Unlike the subcommand's context, the root context is closed even if a later option is invalid.
        context.find_root().with_resource(log_to_stderr())


def _combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds all the options, listed in the given order."""

    def add_options(function: CommandFunction) -> CommandFunction:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return add_options


def _parse_context_tiers(context: click.Context, option: click.Parameter, names: Sequence[str]) -> Sequence[str] | None:
    """Convert `--context-tier` to `context_tiers`: None selects the default, and `NO_CONTEXT` selects no tier."""
    return [name for name in names if name != NO_CONTEXT] if names else None


context_tier_option = click.option(
    "--context-tier",
    "context_tiers",
    multiple=True,
    metavar="NAME",
    callback=_parse_context_tiers,
    help=f"A tier of translations or mouthings; may be repeated. Pass {NO_CONTEXT} to use no tier. [default: found]",
)
files_argument = click.argument("files", nargs=-1, required=True, type=PATH)
tier_option = create_tier_option("A tier with signs; may be repeated. [default: found]")
media_dir_option = click.option(
    "--media-dir",
    "media_dirs",
    multiple=True,
    type=PATH,
    metavar="DIR",
    help="Also look for videos in and below this directory; may be repeated.",
)
video_option = click.option("--video", type=PATH, metavar="FILE", help="Use this video, not the linked one.")
precision_option = click.option(
    "--precision",
    type=float,
    default=DEFAULT_PRECISION,
    show_default=True,
    metavar="P",
    help="How often a suggestion should be right, from 0.5 to 0.99. Higher gives fewer.",
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Report what would be done, and write nothing.")
saving_options = _combine_options(
    click.option("--dry-run", is_flag=True, help="Report what would be written, and write nothing."),
    click.option("--output-dir", type=PATH, metavar="DIR", help="Write copies there, and leave the files as they are."),
)
result_list_options = _combine_options(
    click.option("--limit", default=DEFAULT_HIT_COUNT, show_default=True, metavar="N", help="How many to list."),
    click.option("--csv", type=PATH, metavar="FILE.csv", help="Also write the list as a table."),
    click.option("--page", type=PATH, metavar="FILE.html", help="Also write a page of animated images."),
)
jobs_option = click.option(
    "--jobs", type=int, callback=_limit_library_threads, metavar="N", help="How many cores to use. [default: all]"
)
hardware_options = _combine_options(
    create_enum_option("--device", Device.AUTO, "Where the networks run. [default: an NVIDIA GPU if it is faster]"),
    jobs_option,
    click.option(
        "--scheduler", metavar="ADDRESS", help="Track on this Dask cluster, which must be on a trusted network."
    ),
)
experiment_options = _combine_options(
    click.option(
        "--streams", metavar="A,B", help=f"Train a thesis network from scratch, on: {', '.join(ThesisStream)}."
    ),
    click.option(
        "--frames", type=int, metavar="N", help=f"That network's frames, 4 to 8. [default: {Experiment.frames}]"
    ),
    click.option("--fusion", metavar="|".join(Fusion), help=f"How its streams meet. [default: {Experiment.fusion}]"),
    click.option("--preset", metavar="|".join(Preset), help=f"How it is trained. [default: {Experiment.preset}]"),
)
verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_enable_logging,
    help="List every file, and log to stderr.",
)
