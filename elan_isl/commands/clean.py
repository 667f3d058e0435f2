"""The command that removes the generated tiers."""

from collections.abc import Iterable
from pathlib import Path

from elan_isl.commands.file_batch import revise_files
from elan_isl.corpus.paths import expand_paths
from elan_isl.eaf.pfsx import remove_view_settings
from elan_isl.eaf.revision import Revision
from elan_isl.options import Progress, StrPath, ignore_progress
from elan_isl.results import CleanedFile, ReviewReport
from elan_isl.tiers.cleanup import remove_generated_tiers


def clean(
    files: Iterable[StrPath] | StrPath, *, dry_run: bool = False, progress: Progress = ignore_progress
) -> ReviewReport[CleanedFile]:
    """Remove the tiers that annotate, cluster, spell and the plugin added. Accepted glosses stay.

    A file that would lose text that the user wrote is left unchanged, and is listed in the report's `failures`.

    Args:
        files: EAF files, directories or glob patterns.
        dry_run: Whether to compute the report without saving any EAF.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    view_settings_by_path: dict[Path, bytes] = {}

    def clean_file(revision: Revision) -> CleanedFile:
        cleaned_file, view_settings = remove_generated_tiers(revision)
        if view_settings is not None:
            view_settings_by_path[cleaned_file.path] = view_settings
        return cleaned_file

    report = revise_files(expand_paths(files, keep_copies=True), clean_file, dry_run, progress)
    for file in report.files:
        if file.backup and file.path in view_settings_by_path:
            remove_view_settings(file.path, view_settings_by_path[file.path])
    return report
