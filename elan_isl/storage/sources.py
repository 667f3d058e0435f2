"""The files that an output is made from, which limit its access and give the paths in it their base."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath

from elan_isl.errors import ErrorMessage, get_cause_id
from elan_isl.results import Failure

QUOTED_PATH_PATTERN = re.compile(r"""(["'])((?:[A-Za-z]:|file:|\.\.)?[/\\].*?)\1""")


@dataclass(frozen=True)
class Sources:
    """The inputs of a page or a table."""

    corpus_paths: frozenset[Path] = field(default_factory=frozenset)
    """The EAF files that were passed in."""
    access_paths: frozenset[Path] = field(default_factory=frozenset)
    """The EAFs, videos and models that were read. The output is no more open than any of them."""

    @cached_property
    def corpus_directory(self) -> Path | None:
        """The result of `find_corpus_directory` for `corpus_paths`."""
        return find_corpus_directory(self.corpus_paths)

    def format_path(self, path: Path) -> str:
        """Return `path` without the directories above the corpus, which may name a user or a project."""
        if not path.anchor and os.pardir not in path.parts:
            return str(path)
        absolute_path = _make_absolute(path)
        if self.corpus_directory is None:
            return str(Path(absolute_path.parent.name, path.name))
        is_in_corpus = absolute_path.is_relative_to(self.corpus_directory)
        return str(absolute_path.relative_to(self.corpus_directory)) if is_in_corpus else path.name

    def redact_failure(self, failure: Failure) -> Failure:
        """Return `failure` with no full path. The remedy is omitted, since it may list directories."""
        cause = failure.message.partition("\n")[0]
        cause = QUOTED_PATH_PATTERN.sub(lambda match: f'"{PureWindowsPath(match[2]).name}"', cause)
        if self.corpus_directory and self.corpus_directory.name:
            cause = cause.replace(f"{self.corpus_directory}{os.sep}", "")
        return Failure(Path(self.format_path(failure.path)), ErrorMessage(cause, get_cause_id(failure.message)))


def find_corpus_directory(paths: Iterable[Path]) -> Path | None:
    """Return the deepest directory that contains all `paths`, or None if they share at most a root or /home."""
    directories = {_make_absolute(path).parent for path in paths}
    if len({directory.anchor for directory in directories}) != 1:
        return None
    common_directory = Path(os.path.commonpath(directories))
    is_too_general = common_directory in Path(os.path.expanduser("~")).parents  # noqa: PTH111  (Path.home may raise.)
    return None if is_too_general and common_directory not in directories else common_directory


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  (Path.resolve would follow links out of the corpus.)
