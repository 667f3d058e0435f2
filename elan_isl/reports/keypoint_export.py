"""The exported keypoints of one video: a NumPy archive of every frame, and a time series of the wrists."""

import sys
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from shutil import copyfileobj
from typing import IO

import numpy as np

from elan_isl.regions import Framing
from elan_isl.reports.time_series import SERIES_FOOTER, SERIES_HEADER, compute_wrist_series, format_series_rows
from elan_isl.spans import TimeInterval
from elan_isl.storage.output_files import OutputFile
from elan_isl.tracking.frame_tracking import FRAME_DTYPE, TrackedFrames
from elan_isl.tracking.framing import restore_coordinates

KEYPOINTS_FORMAT = 1


def write_keypoints(
    arrays_path: Path,
    series_path: Path,
    windows: Iterable[tuple[TimeInterval, TrackedFrames]],
    origin_ms: int,
    source_paths: Collection[Path] = (),
    framing: Framing | None = None,
) -> tuple[int, int]:
    """Write both files, with memory that does not grow with the duration of the video.

    Args:
        arrays_path: The .npz file.
        series_path: The XML time series.
        windows: Consecutive windows, each with its frames and those of a margin around it.
        origin_ms: The video time at which ELAN's timeline starts.
        source_paths: The video and its EAF. Neither file is more open than they are.
        framing: How the frames were transformed for tracking. The arrays are in the pixels of the displayed picture.

    Returns:
        The number of frames, and the number of frames with a raised hand.
    """
    output_files = [OutputFile(path, "export", sources=source_paths) for path in (arrays_path, series_path)]
    for output_file in output_files:
        output_file.check_destination()
    # On Windows a temporary file inherits its directory's access, so it goes to the user's own temporary directory.
    scratch_directory = None if sys.platform == "win32" else arrays_path.parent
    frame_count = 0
    hand_frame_count = 0
    with ExitStack() as stack:
        arrays_file, series_file = (stack.enter_context(output_file.open_writer()) for output_file in output_files)
        column_files = {
            name: stack.enter_context(tempfile.TemporaryFile(dir=scratch_directory)) for name in FRAME_DTYPE.names or ()
        }
        series_file.write(SERIES_HEADER.encode())
        for window, frames in windows:
            in_window_mask = (window.start_ms <= frames["time_ms"]) & (frames["time_ms"] < window.end_ms)
            window_frames = restore_coordinates(frames[in_window_mask], framing)
            series = compute_wrist_series(frames)[in_window_mask]
            series_file.write("".join(format_series_rows(window_frames["time_ms"] - origin_ms, series)).encode())
            for name, column_file in column_files.items():
                column_file.write(window_frames[name].tobytes())
            frame_count += len(window_frames)
            hand_frame_count += int(window_frames["hand_confidence"].any(axis=1).sum())
        series_file.write(SERIES_FOOTER.encode())
        _write_npz(arrays_file, column_files, frame_count, origin_ms)
    return frame_count, hand_frame_count


def _write_npz(file: IO[bytes], column_files: Mapping[str, IO[bytes]], frame_count: int, origin_ms: int) -> None:
    """Write what numpy.savez would, which needs all arrays in memory."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, value in {"format": KEYPOINTS_FORMAT, "time_origin_ms": origin_ms}.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, np.int64(value))
        for name, column_file in column_files.items():
            dtype = FRAME_DTYPE[name]
            header = {"descr": dtype.base.str, "fortran_order": False, "shape": (frame_count, *dtype.shape)}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                column_file.seek(0)
                copyfileobj(column_file, member)
