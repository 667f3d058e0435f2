"""Run the speed baseline: MediaPipe Holistic on every frame, with one process for each core.

benchmarks.speed runs this script in a separate virtual environment, which has mediapipe but not elan_isl.
"""

import argparse
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import mediapipe
import numpy as np

HAND_LANDMARK_COUNT = 21


def track_hands(output_directory: Path, video_path: Path) -> None:
    """Save the hand landmarks of `video_path` in `output_directory`.

    The array has shape (frames, 2, 21, 2) and holds pixel coordinates, with NaN for an undetected hand.
    """
    cv2.setNumThreads(1)
    capture = cv2.VideoCapture(str(video_path))
    frame_landmarks = []
    with mediapipe.solutions.holistic.Holistic() as holistic:
        while True:
            has_frame, image = capture.read()
            if not has_frame:
                break
            result = holistic.process(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))
            landmarks = np.full((2, HAND_LANDMARK_COUNT, 2), np.nan)
            for hand_index, hand in enumerate((result.left_hand_landmarks, result.right_hand_landmarks)):
                if hand:
                    landmarks[hand_index] = [(point.x, point.y) for point in hand.landmark]
            height, width = image.shape[:2]
            frame_landmarks.append(landmarks * (width, height))
    np.save(output_directory / f"{video_path.stem}.npy", frame_landmarks)


def main() -> None:
    """Track the videos that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("core_count", type=int, help="the number of processes")
    parser.add_argument("output_directory", type=Path, help="receives one .npy file for each video")
    parser.add_argument("video_paths", nargs="*", type=Path, help="the videos to track")
    arguments = parser.parse_args()
    # The largest videos start first, so that no core is idle for long at the end.
    video_paths = sorted(arguments.video_paths, key=lambda path: -path.stat().st_size)
    with get_context("spawn").Pool(arguments.core_count) as pool:
        pool.map(partial(track_hands, arguments.output_directory), video_paths, chunksize=1)


if __name__ == "__main__":
    main()
