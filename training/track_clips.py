"""Track every annotated clip of a corpus with the package's tracker, and write one .npz file for each EAF."""

import argparse
from pathlib import Path

import numpy as np

from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.corpus.recordings import read_recordings
from elan_isl.errors import Skip
from elan_isl.keypoints.batched_tracking import run_trackers
from elan_isl.keypoints.networks import get_networks
from elan_isl.keypoints.optimized_graphs import load_optimized_graphs
from elan_isl.keypoints.tracker import track_signer
from elan_isl.options import Device
from elan_isl.tracking.sampling import normalize_track
from elan_isl.video import open_video

FRAME_INTERVAL_MS = 80
FIRST_FRAME_OFFSET_MS = 20
"""The middle of the first frame, at 25 frames per second."""
MIN_FRAME_COUNT = 2


def track_file(eaf_path: Path, output_path: Path) -> None:
    """Write the clips of `eaf_path`, which must have one gloss tier, to `output_path`. Each must show a hand."""
    [recording], _ = read_recordings([eaf_path], ())
    networks = get_networks(load_optimized_graphs, Device.CPU)
    clips = []
    with open_video(recording.video.path) as video:
        for annotation in recording.annotations:
            times_ms = range(annotation.start_ms + FIRST_FRAME_OFFSET_MS, annotation.end_ms, FRAME_INTERVAL_MS)
            frames = [frame for frame in video.read_frames([times_ms])[0] if frame]
            if len(frames) < MIN_FRAME_COUNT:
                continue
            [track] = run_trackers([track_signer(frames)], networks)
            if not isinstance(track, Skip) and any(map(any, track.hands)):
                clips.append((*normalize_track(frames, track), get_training_gloss(annotation)))
    points, images, noses, glosses = zip(*clips, strict=True)
    np.savez(
        output_path,
        points=np.concatenate(points),
        pictures=np.concatenate(images),
        frame_count=[len(clip) for clip in points],
        nose=noses,
        gloss=glosses,
        signer=[recording.participant] * len(clips),
    )


def main() -> None:
    """Track each EAF that has no output yet, so that an interrupted run resumes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path, help="the wlasl-pretraining directory")
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for eaf_path in sorted(arguments.corpus_directory.glob("*.eaf")):
        output_path = arguments.output_directory / f"{eaf_path.stem}.npz"
        if not output_path.exists():
            track_file(eaf_path, output_path)
            print(output_path.name, flush=True)


if __name__ == "__main__":
    main()
