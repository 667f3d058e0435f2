"""The command that saves the keypoints of every frame, for other programs and for ELAN's time series viewer."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from elan_isl.commands.file_batch import check_distinct_names
from elan_isl.commands.run_context import RunContext
from elan_isl.compute.fingerprints import prefetch_fingerprints
from elan_isl.corpus.bare_videos import SignerVideo, find_eafs_and_videos, find_signer_videos, get_eaf_paths
from elan_isl.corpus.recordings import Corpus
from elan_isl.errors import VideoError
from elan_isl.options import SIGNS_TIER, Device, Progress, Side, Stage, StrPath, ignore_progress
from elan_isl.regions import Framing, Region, SignerLocation
from elan_isl.reports.keypoint_export import write_keypoints
from elan_isl.results import Export, ExportReport
from elan_isl.spans import Clip
from elan_isl.storage.output_files import create_output_directory
from elan_isl.tracking.extraction import find_framings
from elan_isl.tracking.frame_tracking import CHUNK_MS, FrameTrackingOptions
from elan_isl.tracking.signer_selection import SignerKey
from elan_isl.tracking.video_windows import WindowTracker, build_full_video_clip

EVERY_FRAME = FrameTrackingOptions(min_interval_ms=4, with_body=True)


class _ExportPlan(NamedTuple):
    source_path: Path
    signer_video: SignerVideo
    video_clip: Clip
    output_stem: str

    @property
    def source_paths(self) -> tuple[Path, Path]:
        return self.source_path, self.signer_video.video.path


def export_keypoints(
    files: Iterable[StrPath] | StrPath,
    output_dir: StrPath,
    *,
    tiers: Sequence[str] = (),
    media_dirs: Sequence[StrPath] = (),
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> ExportReport:
    """Write NAME.keypoints.npz and NAME.wrists.xml for each signer of each file. No EAF is changed.

    Args:
        files: EAF files, videos, directories or glob patterns.
        output_dir: The directory to write to. It is created if it is missing.
        tiers: The tiers whose signers to export. By default, they are detected.
        media_dirs: Additional directories to search for videos.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    output_directory = Path(output_dir)
    paths = find_eafs_and_videos(files)
    with RunContext(device, jobs, scheduler, progress) as context:
        corpus = Corpus(get_eaf_paths(paths), tiers, media_dirs, new_tier_names=[SIGNS_TIER])
        videos_by_source = context.process_files(paths, lambda path: find_signer_videos(path, corpus))
        prefetch_fingerprints(
            (signer.video.path for signers in videos_by_source.values() for signer in signers), context.resources
        )
        plans_by_source = context.process_files(
            list(videos_by_source),
            lambda path: _plan_exports(context, path, videos_by_source[path]),
            Stage.CHECKING_VIDEOS,
        )
        plans = [plan for source_plans in plans_by_source.values() for plan in source_plans]
        check_distinct_names(
            [(plan.source_path, plan.output_stem) for plan in plans],
            output_directory,
            "Export them one at a time, to different directories.",
        )
        if plans:
            source_paths = [path for plan in plans for path in plan.source_paths]
            create_output_directory(output_directory, "output_dir", source_paths)
        videos = [(plan.video_clip, plan.signer_video.video.path) for plan in plans]
        tracker = WindowTracker(videos, EVERY_FRAME, context.resources, margin_ms=CHUNK_MS)
        video_paths = {video_clip.video_id: path for video_clip, path in videos}
        framings = find_framings([SignerKey.from_clip(clip) for clip, _ in videos], video_paths, context.resources)
        exports: list[Export] = []
        for plan in plans:
            framing = framings[SignerKey.from_clip(plan.video_clip)]
            write_export = partial(_write_export, plan, framing, output_directory, tracker)
            exports += context.process_files([plan.source_path], write_export).values()
    return ExportReport(tuple(exports), tuple(context.failures), context.hardware.usage)


def _plan_exports(context: RunContext, path: Path, signer_videos: Sequence[SignerVideo]) -> list[_ExportPlan]:
    has_several_videos = len({signer_video.video.path for signer_video in signer_videos}) > 1
    plans = []
    for signer_video in signer_videos:
        video_path = signer_video.video.path
        name_parts = [
            path.stem,
            video_path.stem if has_several_videos else None,
            _format_location(signer_video.location),
        ]
        video_clip = build_full_video_clip(video_path, signer_video.location, context.resources.cache)
        plans.append(_ExportPlan(path, signer_video, video_clip, ".".join(filter(None, name_parts))))
    return plans


def _format_location(location: SignerLocation | None) -> str | None:
    return "_".join(["region", *(f"{edge:g}" for edge in location)]) if isinstance(location, Region) else location


def _write_export(
    plan: _ExportPlan,
    framing: Framing | VideoError | None,
    output_directory: Path,
    tracker: WindowTracker,
    source_path: Path,
) -> Export:
    if isinstance(framing, VideoError):
        raise framing
    video, location = plan.signer_video
    arrays_path = output_directory / f"{plan.output_stem}.keypoints.npz"
    series_path = output_directory / f"{plan.output_stem}.wrists.xml"
    windows = tracker.iter_windows(plan.video_clip)
    frame_count, hand_frame_count = write_keypoints(
        arrays_path, series_path, windows, video.origin_ms, plan.source_paths, framing
    )
    return Export(
        source=source_path,
        video=video.path,
        time_origin_ms=video.origin_ms,
        side=location if isinstance(location, Side) else None,
        region=location if isinstance(location, Region) else None,
        frame_count=frame_count,
        frames_with_hands=hand_frame_count,
        keypoints=arrays_path,
        time_series=series_path,
        damaged=tuple(tracker.get_damaged_intervals(plan.video_clip)),
    )
