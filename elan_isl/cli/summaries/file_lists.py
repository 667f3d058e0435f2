"""Condensing the per-file lines and errors of a large corpus, unless `--verbose` is set."""

from collections.abc import Iterable, Iterator, Sequence

import click

from elan_isl.results import Failure, condense_failures

MAX_DETAILED_FILES = 20
MAX_FILES_WITH_WARNINGS = 5
VERBOSE_KEY = "elan_isl.verbose"
VERBOSE_HINT = "Pass --verbose to list every file."
END_OF_FILES = "\0"
"""A marker between the per-file lines of a summary and its totals. It is not printed."""


class RoutineLine(str):
    """A per-file line that totals can replace. Any other line is a warning, so a new line is never hidden."""


def is_verbose() -> bool:
    """Return whether the running command was given `--verbose`."""
    return bool(click.get_current_context().meta.get(VERBOSE_KEY))


def select_failures(failures: Sequence[Failure]) -> Sequence[Failure]:
    """Return the entries to print for `failures`: one for each cause, or all of them with `--verbose`."""
    return failures if is_verbose() else condense_failures(failures)


def format_file_sections(sections: Iterable[Iterable[str]], total_lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines of each file, and then `END_OF_FILES`.

    Args:
        sections: The lines of each file, starting with its name.
        total_lines: What replaces the routine lines, if there are more than `MAX_DETAILED_FILES` sections.
    """
    line_lists = [list(section) for section in sections]
    if len(line_lists) <= MAX_DETAILED_FILES or is_verbose():
        for lines in line_lists:
            yield from lines
        yield END_OF_FILES
        return
    with_warnings = [lines for lines in line_lists if not all(isinstance(line, RoutineLine) for line in lines[1:])]
    for lines in with_warnings[:MAX_FILES_WITH_WARNINGS]:
        yield from lines
    if len(with_warnings) > MAX_FILES_WITH_WARNINGS:
        yield f"{len(with_warnings)} files have warnings, of which {MAX_FILES_WITH_WARNINGS} are shown."
    yield END_OF_FILES
    yield from total_lines
    yield f"  {VERBOSE_HINT}"
