"""Videos of the synthetic signs, and their EAF files."""

import io
import random
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from elan_isl.eaf.creating import create_eaf, serialize_eaf
from elan_isl.storage.atomic_writes import create_file
from elan_isl.synthetic.rendering import draw_frame
from elan_isl.synthetic.signers import HEIGHT_PX, SIGNERS, WIDTH_PX, Signer
from elan_isl.synthetic.signs import GLOSSES, Variation

FRAME_DURATION_MS = 40
SIGN_FRAME_COUNT_RANGE = (10, 15)
PAUSE_FRAME_COUNT_RANGE = (5, 7)


def write_corpus(directory: Path) -> dict[Path, list[str]]:
    """Write a video and an EAF for each signer to `directory`, and return each EAF's true glosses in time order.

    The last signer performs each sign once, in empty spans. The others perform each sign twice, in glossed spans.
    """
    directory.mkdir(parents=True, exist_ok=True)
    glosses_by_eaf = {}
    for seed, signer in enumerate(SIGNERS):
        is_glossed = signer is not SIGNERS[-1]
        glosses = list(GLOSSES) * (2 if is_glossed else 1)
        random.Random(seed).shuffle(glosses)
        video_path = directory / f"{signer.name}.mp4"
        eaf_path = directory / f"{signer.name}.eaf"
        times_ms = write_video(video_path, signer, glosses, seed=seed)
        spans = [(*times, gloss if is_glossed else "") for times, gloss in zip(times_ms, glosses, strict=True)]
        write_eaf(eaf_path, video_path, spans, participant=signer.name)
        glosses_by_eaf[eaf_path] = glosses
    return glosses_by_eaf


def write_video(
    path: Path, signer: Signer, glosses: Sequence[str], *, seed: int = 0, lead_in_ms: int = 0
) -> list[tuple[int, int]]:
    """Write an MP4 of a sequence of signs, with a pause before and after each.

    Args:
        path: The file to create, which must not exist.
        signer: The signer to draw.
        glosses: The signs to perform, from `GLOSSES`.
        seed: The seed for the durations and variations.
        lead_in_ms: The extra pause before the first sign.

    Returns:
        The start and end of each sign, in milliseconds of video time.
    """
    rng = random.Random(seed)
    rest_frame = draw_frame(signer, None)
    frames = [rest_frame] * (round(lead_in_ms / FRAME_DURATION_MS) + rng.randint(*PAUSE_FRAME_COUNT_RANGE))
    times_ms = []
    for gloss in glosses:
        start_ms = FRAME_DURATION_MS * len(frames)
        variation = _sample_variation(rng)
        phases = np.linspace(0, 1, rng.randint(*SIGN_FRAME_COUNT_RANGE))
        frames += [draw_frame(signer, gloss, phase, variation) for phase in phases]
        times_ms.append((start_ms, FRAME_DURATION_MS * len(frames)))
        frames += [rest_frame] * rng.randint(*PAUSE_FRAME_COUNT_RANGE)
    create_file(path, encode_video(frames))
    return times_ms


def write_eaf(
    path: Path,
    video_path: Path,
    spans: Sequence[tuple[int, int, str]],
    *,
    participant: str,
    tier: str = "Lexical Gloss",
    time_origin_ms: int = 0,
) -> None:
    """Write an EAF with one tier.

    Args:
        path: The file to create, which must not exist.
        video_path: The video to link to.
        spans: The start, end and value of each annotation, in milliseconds of timeline time.
        participant: The tier's participant.
        tier: The tier's name.
        time_origin_ms: The video time at which the timeline starts.
    """
    eaf = create_eaf(path, video_path, time_origin_ms)
    eaf.add_tier(tier, part=participant)
    for start_ms, end_ms, value in spans:
        eaf.add_annotation(tier, start_ms, end_ms, value)
    create_file(path, serialize_eaf(eaf))


def encode_video(frames: Sequence[NDArray[np.uint8]]) -> bytes:
    """Return the RGB `frames` as the content of an H.264 MP4 file."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        options = {"preset": "veryfast", "crf": "20"}
        stream = container.add_stream("libx264", rate=1000 // FRAME_DURATION_MS, options=options)
        stream.codec_context.width = WIDTH_PX
        stream.codec_context.height = HEIGHT_PX
        stream.codec_context.pix_fmt = "yuv420p"
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return buffer.getvalue()


def _sample_variation(rng: random.Random) -> Variation:
    return Variation(
        shift=complex(rng.uniform(-0.04, 0.04), rng.uniform(-0.04, 0.04)),
        movement_scale=rng.uniform(0.85, 1.15),
        tilt_degrees=rng.uniform(-6, 6),
    )
