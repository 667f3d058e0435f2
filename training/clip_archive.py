"""Store tracked clips compactly: points as quantized differences, and hand crops as WebP mosaics."""

import argparse
import lzma
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from elan_isl.tracking.sample_format import HAND_IMAGE_PX

Arrays = dict[str, NDArray[Any]]

CLIP_FIELDS = ("frame_count", "nose", "gloss", "signer")
POINT_SCALE = 256  # quantization levels per shoulder width
MOSAIC_SIDE = 64  # crops
WEBP_QUALITY = 75


def read_tracks(paths: Sequence[Path]) -> Arrays:
    """Concatenate the clips at `paths`: `wlasl-keypoints.npz`, or outputs of `training.track_clips`."""
    files = [dict(np.load(path)) for path in paths]
    for file in files:
        if "hands" in file:
            file.update(points=file["hands"], frame_count=np.diff(file["offsets"]))
    names = [name for name in ("points", "pictures", *CLIP_FIELDS) if name in files[0]]
    return {name: np.concatenate([file[name] for file in files]) for name in names}


def write_archive(path: Path, clips: Arrays) -> None:
    """Write `clips`, a result of `read_tracks`, to `path` with lossy compression."""
    points = clips["points"].swapaxes(0, 1)
    is_present = ~np.isnan(points[..., 0, 0])
    quantized = np.round(points[is_present].astype(np.float32) * POINT_SCALE).astype(np.int16)
    differences = np.diff(np.diff(quantized, axis=0, prepend=0), axis=1, prepend=0).astype(np.int16)
    arrays = {name: clips[name] for name in CLIP_FIELDS}
    arrays.update(is_present=is_present, points=np.frombuffer(lzma.compress(differences.tobytes(), preset=2), np.uint8))
    if "pictures" in clips:
        crops = clips["pictures"].swapaxes(0, 1)[is_present]
        crops = np.pad(crops, [(0, -len(crops) % MOSAIC_SIDE**2), (0, 0), (0, 0)])
        for index, tiles in enumerate(crops.reshape(-1, MOSAIC_SIDE, MOSAIC_SIDE, HAND_IMAGE_PX, HAND_IMAGE_PX)):
            mosaic = tiles.swapaxes(1, 2).reshape(MOSAIC_SIDE * HAND_IMAGE_PX, -1)
            arrays[f"mosaic_{index}"] = cv2.imencode(".webp", mosaic, [cv2.IMWRITE_WEBP_QUALITY, WEBP_QUALITY])[1]
    np.savez_compressed(path, allow_pickle=False, **arrays)


def read_archive(path: Path) -> Arrays:
    """Return `points` (frames, 2, 21, 3), `pictures` (frames, 2, px, px), zero if not stored, and CLIP_FIELDS."""
    arrays = dict(np.load(path))
    is_present = arrays["is_present"]
    differences = np.frombuffer(lzma.decompress(arrays["points"].tobytes()), np.int16).reshape(-1, 21, 3)
    points = np.full((*is_present.shape, 21, 3), np.nan, np.float32)
    points[is_present] = differences.cumsum(1, np.int32).cumsum(0, np.int32) / POINT_SCALE
    pictures = np.zeros((*is_present.shape, HAND_IMAGE_PX, HAND_IMAGE_PX), np.uint8)
    if mosaics := [value for name, value in arrays.items() if name.startswith("mosaic_")]:
        decoded = np.stack([np.asarray(cv2.imdecode(mosaic, cv2.IMREAD_GRAYSCALE)) for mosaic in mosaics])
        tiles = decoded.reshape(-1, HAND_IMAGE_PX, MOSAIC_SIDE, HAND_IMAGE_PX).swapaxes(1, 2)
        pictures[is_present] = tiles.reshape(-1, HAND_IMAGE_PX, HAND_IMAGE_PX)[: is_present.sum()]
    frames = {"points": points.swapaxes(0, 1), "pictures": pictures.swapaxes(0, 1)}
    return frames | {name: arrays[name] for name in CLIP_FIELDS}


def main() -> None:
    """Write one archive."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_path", type=Path, help="the .npz file to write")
    parser.add_argument("input_paths", type=Path, nargs="+", help="wlasl-keypoints.npz, or outputs of track_clips")
    arguments = parser.parse_args()
    write_archive(arguments.output_path, read_tracks(arguments.input_paths))


if __name__ == "__main__":
    main()
