"""Composite the grayscale hands of ISL-HS into color video, with random skin color, scale, side and background."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np

from elan_isl.keypoints.detectors import Pixels
from elan_isl.synthetic import write_eaf

FRAME_SIZE = (640, 480)
FRAME_CENTER = complex(*FRAME_SIZE) / 2
SKIN_COLORS = [(240, 200, 180), (225, 172, 140), (190, 135, 100), (140, 95, 68), (100, 66, 48)]
SKIN_LEVEL_PERCENTILE = 90
PHOTOGRAPH_NAMES = ("china.jpg", "flower.jpg")  # scikit-learn bundles these, and training does not use them.
PHOTOGRAPH_PROBABILITY = 2 / 3
CROP_WIDTH = 320
CROP_HEIGHT = 240
CROP_OFFSET_LIMITS = (180, 320)
FOREGROUND_THRESHOLD = 25  # Pixels above this gray level belong to the hand.


@dataclass(frozen=True, eq=False)
class Scene:
    """A background, and the appearance of the hand that is composited onto it."""

    background: Pixels
    skin_color: tuple[int, int, int]
    scale: float
    is_mirrored: bool

    @classmethod
    def create_random(cls, rng: np.random.Generator) -> Self:
        """Return a scene drawn from `rng`, whose background is a crop of a photograph or a gradient."""
        if rng.random() < PHOTOGRAPH_PROBABILITY:
            photograph = cv2.imread(str(files("sklearn.datasets.images") / rng.choice(PHOTOGRAPH_NAMES)))
            assert photograph is not None
            top, left = rng.integers(CROP_OFFSET_LIMITS)
            background = photograph[top : top + CROP_HEIGHT, left : left + CROP_WIDTH][..., rng.permutation(3)]
        else:
            background = (rng.integers(30, 230, 3) + rng.integers(-25, 25, (2, 2, 1))).astype(np.uint8)
        return cls(
            background=np.asarray(cv2.resize(background, FRAME_SIZE)),
            skin_color=SKIN_COLORS[rng.integers(len(SKIN_COLORS))],
            scale=rng.uniform(0.6, 1.2),
            is_mirrored=rng.random() < 0.5,
        )

    def composite_hand(self, pixels: Pixels, center: complex = FRAME_CENTER) -> Pixels:
        """Return the scene with the hand from `pixels`, translated so that the point `center` is at its center."""
        x_scale = -self.scale if self.is_mirrored else self.scale
        transform = np.array(
            [
                [x_scale, 0, FRAME_CENTER.real - x_scale * center.real],
                [0, self.scale, FRAME_CENTER.imag - self.scale * center.imag],
            ]
        )
        gray_image = cv2.warpAffine(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), transform, FRAME_SIZE)
        hand_mask = gray_image > FOREGROUND_THRESHOLD
        skin_level = np.percentile(gray_image[hand_mask], SKIN_LEVEL_PERCENTILE)
        color_map = np.arange(256)[:, None, None] * np.array(self.skin_color) / skin_level
        hand_image = cv2.applyColorMap(gray_image, color_map.clip(0, 255).astype(np.uint8))
        alpha = cv2.GaussianBlur(hand_mask.astype(np.float32), (3, 3), 0)
        return np.asarray(cv2.blendLinear(hand_image, self.background, alpha, 1 - alpha), np.uint8)


def write_recording(eaf_path: Path, clips: Iterable[tuple[str, Iterable[Pixels]]], frame_ms: int) -> None:
    """Write `eaf_path` and its video, with a span for each gloss and frames in `clips`, at `frame_ms` per frame."""
    video_path = eaf_path.with_suffix(".mp4")
    spans = []
    frame_count = 0
    with av.open(video_path, "w") as container:
        stream = container.add_stream("libx264", rate=1000 // frame_ms, options={"preset": "ultrafast", "crf": "23"})
        encoder = stream.codec_context
        encoder.width, encoder.height = FRAME_SIZE
        encoder.pix_fmt = "yuv420p"
        encoder.thread_count = 1
        for gloss, frames in clips:
            start_ms = frame_count * frame_ms
            for pixels in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                frame_count += 1
            spans.append((start_ms, frame_count * frame_ms, gloss))
        container.mux(stream.encode())
    write_eaf(eaf_path, video_path, spans, participant=eaf_path.stem)
