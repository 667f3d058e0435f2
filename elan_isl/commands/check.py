"""The command that shows how a corpus is interpreted, and what is wrong with it. No EAF is changed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from elan_isl.commands.file_inspection import FileInspector
from elan_isl.compute.hardware import choose_hardware
from elan_isl.compute.onnx_runtime import find_cuda_error
from elan_isl.compute.resources import open_resources
from elan_isl.corpus.recordings import Corpus, resolve_context_tiers
from elan_isl.corpus.settings_template import choose_settings_path, write_settings_template
from elan_isl.corpus.spelling_variants import find_spelling_variants
from elan_isl.options import Device, Progress, Stage, StrPath, ignore_progress
from elan_isl.reports.preview import PreviewWriter
from elan_isl.results import CheckedFile, CheckReport
from elan_isl.tasks.segmentation.dictionary_clips import (
    find_eafs_and_clips,
    get_clip_training_glosses,
    open_dictionary_clips,
)

MAX_THREADS = 8  # Each thread holds a decoder and a few frames in memory.


def check(
    files: Iterable[StrPath] | StrPath,
    *,
    tiers: Sequence[str] = (),
    context_tiers: Sequence[str] | None = None,
    media_dirs: Sequence[StrPath] = (),
    preview_dir: StrPath | None = None,
    write_settings: bool = False,
    jobs: int | None = None,
    progress: Progress = ignore_progress,
) -> CheckReport:
    """Read the files as `annotate` would, and track a few frames of each tier.

    Args:
        files: EAF files, directories or glob patterns. A directory with videos and no EAF holds dictionary clips.
        tiers: The names of the gloss tiers. By default, they are detected.
        context_tiers: The translation and mouthing tiers, whose words are evidence. By default, they are detected.
        media_dirs: Additional directories to search for videos.
        preview_dir: A directory in which to save those frames, with the signer and hands drawn in.
        write_settings: Whether to write a template of the settings file beside the files.
        jobs: The maximum number of cores. By default, all are used.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    hardware = choose_hardware(Device.CPU, jobs)
    paths, clip_glosses = find_eafs_and_clips(files)
    corpus = Corpus(paths, tiers, media_dirs)
    context_tiers = resolve_context_tiers(paths, context_tiers)
    corpus.report_unmatched_settings()
    settings_path = choose_settings_path([*paths, *clip_glosses]) if write_settings else None
    inspector = FileInspector(
        corpus, PreviewWriter(Path(preview_dir), paths) if preview_dir else None, progress, context_tiers
    )
    # Previews with the same name are numbered in the order of the files, which needs a single thread.
    thread_count = 1 if preview_dir else min(hardware.core_count, MAX_THREADS)
    checked_files = []
    with ThreadPoolExecutor(thread_count) as pool:
        for checked_file in pool.map(inspector.inspect_file, paths):
            checked_files.append(checked_file)
            progress(Stage.CHECKING_FILES, len(checked_files), len(paths))

    glosses = [gloss for gloss, *_ in inspector.sign_identities]
    if clip_glosses:
        with open_resources(hardware, progress) as resources:
            clips, clip_failures = open_dictionary_clips(clip_glosses, resources)
        checked_files += map(CheckedFile, clips)
        checked_files += [CheckedFile(failure.path, faults=(failure.message,)) for failure in clip_failures]
        labels = get_clip_training_glosses({path: clip_glosses[path] for path in clips})
        clip_glosses = {path: label or clip_glosses[path] for path, label in labels.items()}
        glosses += filter(None, labels.values())
    if inspector.tracking_error:
        checked_files = [replace(file, faults=(*file.faults, inspector.tracking_error)) for file in checked_files]

    gloss_counts = Counter(sorted(glosses))
    report = CheckReport(
        files=tuple(checked_files),
        gloss_counts=gloss_counts,
        variants=find_spelling_variants(gloss_counts),
        gpu_fault=find_cuda_error(),
        tracking_fault=inspector.tracking_error,
        written_settings=settings_path,
        clips=clip_glosses,
    )
    if settings_path:
        write_settings_template(settings_path, report, corpus.media_directories)
    return report
