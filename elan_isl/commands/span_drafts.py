"""Segmenting files in memory for `annotate`, so that each is saved once, with its spans and its suggestions."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from elan_isl.commands.file_batch import SavePlan, list_source_paths, reread_document
from elan_isl.commands.run_context import RunContext
from elan_isl.commands.segment import SegmentationRequest, segment_files
from elan_isl.corpus.bare_videos import (
    create_blank_document,
    find_eafs_and_videos,
    get_eaf_path,
    get_eaf_paths,
    is_video,
)
from elan_isl.corpus.corpus_file import CorpusFile, Recording, compute_document_digest
from elan_isl.corpus.gloss_languages import unify_gloss_languages
from elan_isl.corpus.paths import InputPaths, read_document
from elan_isl.corpus.recordings import resolve_context_tiers
from elan_isl.corpus.signer_tiers import SignerCorpus, build_signer_recordings
from elan_isl.eaf.document import Document, read_media_links
from elan_isl.eaf.elements import Element
from elan_isl.eaf.media import find_time_origins
from elan_isl.eaf.revision import Revision
from elan_isl.eaf.saving import save_in_place, save_new_file
from elan_isl.errors import EafError
from elan_isl.options import Device, Stage, StrPath
from elan_isl.results import SegmentedFile
from elan_isl.spans import TimeInterval
from elan_isl.tiers.span_proposals import SpanWriter

logger = logging.getLogger(__name__)

NOTHING_TO_SEGMENT_MESSAGE = (
    "Every file has spans already, so none was segmented.\n  To fill the gaps of a tier, name it in `tiers`."
)


@dataclass
class _Draft:
    """A file that is to get spans."""

    source_path: Path
    """The EAF, or the video if it has no EAF yet."""
    original_content: bytes
    content: bytes = b""
    """The document with its new spans, once it has been segmented."""


class SpanDrafts:
    """Reads the EAFs and videos `paths` of a run, and holds the unsaved spans of those that are segmented.

    Args:
        context: The run, which receives the files that fail.
        paths: The EAFs, and the videos that none of them links.
        tiers: The tiers to segment in every file. If empty, only the files with no spans are segmented.
        context_tiers: As for `annotate`.
        media_dirs: As for `annotate`.
    """

    def __init__(
        self,
        context: RunContext,
        paths: InputPaths,
        tiers: Sequence[str],
        context_tiers: Sequence[str] | None,
        media_dirs: Sequence[StrPath],
    ) -> None:
        self.drafts: dict[Path, _Draft] = {}
        self._context = context
        self._tier_names = [tiers] if isinstance(tiers, str) else tiers
        self._corpus = SignerCorpus(paths, tiers, media_dirs)
        self._media_directories = [*self._corpus.media_directories, *paths.directories]
        self._corpus.report_unmatched_settings()
        self._context_tiers = resolve_context_tiers(get_eaf_paths(paths), context_tiers)
        self._recordings: dict[Path, list[Recording]] = {}
        context.process_files(paths, self._read_file, Stage.CHECKING_FILES)
        context.source_paths |= list_source_paths(self.recordings)
        if self._recordings and not self.drafts:
            logger.warning(NOTHING_TO_SEGMENT_MESSAGE)

    @property
    def paths(self) -> list[Path]:
        """The EAFs that could be read, including those that are yet to be created."""
        return list(self._recordings)

    @property
    def recordings(self) -> list[Recording]:
        """The gloss tiers of all files, with their new spans once `segment_files` has run."""
        return unify_gloss_languages([recording for tiers in self._recordings.values() for recording in tiers])

    def segment_files(
        self, model: StrPath | None, device: Device, jobs: int | None, scheduler: str | None
    ) -> tuple[SegmentedFile, ...]:
        """Add spans to each draft that has not failed, and return them. The arguments are as for `segment`."""
        failed_paths = self._context.failed_paths
        sources_by_tiers: dict[tuple[str, ...], list[Path]] = {}
        for path, draft in self.drafts.items():
            if path not in failed_paths:
                tier_names = tuple(recording.tier for recording in self._recordings[path])
                sources_by_tiers.setdefault(tier_names, []).append(draft.source_path)
        examples = [recording for recording in self.recordings if recording.path not in self.drafts]
        files: dict[Path, SegmentedFile] = {}
        for tier_names, source_paths in sources_by_tiers.items():
            request = SegmentationRequest(
                tier_names=tier_names,
                model=model,
                media_dirs=self._media_directories,
                dry_run=True,
                example_recordings=examples,
            )
            with RunContext(device, jobs, scheduler, self._context.progress) as context:
                report = segment_files(context, find_eafs_and_videos(source_paths), request)
            files |= {file.path: file for file in report.files}
            self._context.failures += report.failures
        added_files = self._context.process_files(list(files), lambda path: self._add_spans(files[path]))
        # A video's failure is recorded under its own path. A file with spans still contributes its examples.
        for path in self.drafts.keys() - added_files.keys():
            self._recordings[path] = [recording for recording in self._recordings[path] if recording.annotations]
        return tuple(added_files.values())

    def _read_file(self, path: Path) -> None:
        eaf_path = get_eaf_path(path)
        if eaf_path in self._recordings:
            raise EafError(f'"{eaf_path.name}" belongs to another of the files.\n  Rename this video.')
        source_path = _find_source_path(path)
        document = create_blank_document(source_path) if is_video(source_path) else read_document(source_path)
        if self._tier_names:
            recordings = self._build_recordings(*self._corpus.open_revision(SpanWriter(document, self._tier_names)))
        else:
            recordings = self._build_recordings(*self._corpus.open_signer_tiers(source_path))
        self._recordings[eaf_path] = recordings
        if self._tier_names or not any(recording.annotations for recording in recordings):
            self.drafts[eaf_path] = _Draft(source_path, document.content)

    def _add_spans(self, file: SegmentedFile) -> SegmentedFile:
        draft = self.drafts[file.path]
        writer = SpanWriter(Document(file.path, draft.original_content), [tier.name for tier in file.tiers])
        for element, tier in zip(writer.tiers, file.tiers, strict=True):
            writer.propose_spans(element, list(map(TimeInterval._make, tier.spans)))
        draft.content = writer.verify_changes()
        recordings = self._build_recordings(*self._corpus.open_revision(writer))
        if not any(recording.annotations for recording in recordings):
            raise EafError("no sign was found in its video.\n  Check that the signer's hands are in view.")
        self._recordings[file.path] = recordings
        return file

    def _build_recordings(self, file: CorpusFile, tiers: Sequence[Element]) -> list[Recording]:
        return build_signer_recordings(file, tiers, self._context_tiers)


class DraftSavePlan(SavePlan):
    """A SavePlan for the files of `drafts`, with `context`, `output_directory` and `dry_run` as for that class."""

    def __init__(
        self, context: RunContext, drafts: SpanDrafts, output_directory: StrPath | None, dry_run: bool
    ) -> None:
        super().__init__(context, drafts.paths, output_directory, dry_run)
        self._drafts = drafts.drafts

    def get_source_paths(self, path: Path) -> set[Path]:
        """Return the files that were read for `path`, which is not among them if it was made for a video."""
        draft = self._drafts.get(path)
        return super().get_source_paths(path) - {path} | {draft.source_path if draft else path}

    def _reread_document(self, path: Path, expected_digest: bytes) -> Document:
        if not (draft := self._drafts.get(path)):
            return super()._reread_document(path, expected_digest)
        if not is_video(draft.source_path):
            reread_document(path, compute_document_digest(Document(path, draft.original_content)))
        return Document(path, draft.content)

    def _save_in_place(self, revision: Revision) -> tuple[Path | None, Path | None]:
        path = revision.document.path
        if not (draft := self._drafts.get(path)):
            return super()._save_in_place(revision)
        if is_video(draft.source_path):
            save_new_file(revision, self.get_source_paths(path))
            return path, None
        backup_path = save_in_place(revision, Document(path, draft.original_content))
        return path if backup_path else None, backup_path


def _find_source_path(path: Path) -> Path:
    """Return the EAF beside the video `path` if there is one, so that the command can be repeated, or else `path`."""
    eaf_path = get_eaf_path(path)
    if not is_video(path) or not os.path.lexists(eaf_path):
        return path
    if os.path.isfile(path) and find_time_origins(path, read_media_links(eaf_path), eaf_path):
        return eaf_path
    raise EafError(f'"{eaf_path.name}" exists already, but does not link this video.\n  Rename one of them.')
