"""Benchmark corpora, generated from real signing in typical video formats, durations and span densities."""

import csv
import random
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from benchmarks.measuring import DATA_DIRECTORY, find_corpus_files
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.recordings import read_recordings
from elan_isl.keypoints.detectors import Pixels
from elan_isl.synthetic import write_eaf
from elan_isl.video import open_video

Span = tuple[int, int, str]
"""The start in milliseconds, the end in milliseconds and the gloss."""
CorpusWriter = Callable[[Path], None]
"""A function that writes EAFs and videos into the given directory."""

SPAN_MS = 200
SPANS_PER_MINUTE = 77
SPAN_GRID_MS = 10
EMPTY_GLOSS_PERIOD = 4
FRAME_COUNT = 3000
SOURCE_FRAME_RATE = 25
SINGLE_SIGN_FILE_COUNT = 500
SINGLE_SIGN_MARGIN_MS = 200
NOISE_STD = 3  # Without noise, upscaled video is smooth and decodes faster than video from a camera.
NOISE_IMAGE_COUNT = 7
EMPTY_MP4_BOX = b"\0\0\0\x08free"


class VideoFormat(NamedTuple):
    """The container and encoder settings of a generated video."""

    suffix: str
    codec: str
    size: tuple[int, int]
    frame_rate: int
    keyframe_interval: int
    bit_rate: int


HD_50 = VideoFormat(".mp4", "libx264", (1920, 1080), frame_rate=50, keyframe_interval=50, bit_rate=12_000_000)
LONG_GOP = VideoFormat(".mp4", "libx264", (1920, 1080), frame_rate=25, keyframe_interval=250, bit_rate=6_000_000)
MPEG_1 = VideoFormat(".mpg", "mpeg1video", (352, 288), frame_rate=25, keyframe_interval=12, bit_rate=1_150_000)
VGA = VideoFormat(".mp4", "libx264", (640, 480), frame_rate=25, keyframe_interval=50, bit_rate=1_000_000)


def create_working_copy(write_corpus: CorpusWriter, work_directory: Path, input_name: str) -> Path:
    """Return a directory with modifiable copies of a corpus's EAFs and links to its videos.

    `write_corpus` is called only if `work_directory` does not yet hold a corpus named `input_name`.
    """
    original_directory = work_directory / "inputs" / input_name
    if not original_directory.exists():
        temporary_directory = original_directory.with_suffix(".tmp")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(parents=True)
        write_corpus(temporary_directory)
        temporary_directory.rename(original_directory)
    copy_directory = work_directory / "copy"
    shutil.rmtree(copy_directory, ignore_errors=True)
    copy_directory.mkdir()
    for path in original_directory.iterdir():
        if path.suffix == ".eaf":
            shutil.copyfile(path, copy_directory / path.name)
        else:
            (copy_directory / path.name).symlink_to(path)
    return copy_directory


@cache
def load_recordings(corpus_name: str) -> list[Recording]:
    """Return the recordings of the corpus `corpus_name`, in descending order of span count."""
    recordings, _ = read_recordings(find_corpus_files(corpus_name), [])
    return sorted(recordings, key=lambda recording: -len(recording.annotations))


def read_duration_ms(recording: Recording) -> float:
    """Return the duration of the video of `recording`."""
    with open_video(recording.video.path) as video:
        return video.find_end_time_ms()


def write_original_corpus(directory: Path, corpus_name: str) -> None:
    """Write the corpus `corpus_name` into `directory`, with its original spans."""
    for recording in load_recordings(corpus_name):
        _copy_recording(recording, directory, _get_spans(recording))


def write_distinct_copy(video_path: Path, output_path: Path, copy_number: int) -> None:
    """Copy the MP4 `video_path` to `output_path`, with the same frames and a distinct fingerprint per `copy_number`."""
    output_path.write_bytes(video_path.read_bytes() + copy_number * EMPTY_MP4_BOX)


def write_repeated_corpus(directory: Path, corpus_name: str, step: int, copy_count: int) -> None:
    """Write `copy_count` copies of every `step`-th MP4 recording of the corpus `corpus_name` into `directory`.

    The copies have the same frames, but distinct fingerprints, so each is tracked.
    """
    for recording in load_recordings(corpus_name)[step // 2 - 1 :: step]:
        for index in range(copy_count):
            video_path = directory / f"{index}-{recording.video.path.name}"
            write_distinct_copy(recording.video.path, video_path, index + 1)
            write_eaf(
                video_path.with_suffix(".eaf"), video_path, _get_spans(recording), participant=recording.participant
            )


def write_dense_corpus(directory: Path, corpus_name: str) -> None:
    """Write the corpus `corpus_name` into `directory`, with SPANS_PER_MINUTE spans of SPAN_MS in each minute."""
    for recording in load_recordings(corpus_name):
        _copy_recording(recording, directory, _resample_spans(_get_spans(recording), read_duration_ms(recording)))


def write_single_video_corpus(
    directory: Path, video_format: VideoFormat, loop_count: int = 1, span_count: int | None = None
) -> None:
    """Write one video and its EAF. Every frame rate uses the same FRAME_COUNT frames, so that none is duplicated.

    Args:
        directory: The output directory.
        video_format: The format of the video.
        loop_count: The number of times that the video plays those frames.
        span_count: The number of spans. By default, there are SPANS_PER_MINUTE in each minute.
    """
    source = load_recordings("wlasl100")[1]
    frame_rate = video_format.frame_rate
    loop_ms = 1000 * FRAME_COUNT // frame_rate
    video_path = directory / f"one{video_format.suffix}"
    _encode_video(islice(_decode_frames(source.video.path), FRAME_COUNT), video_format, video_path)
    if loop_count > 1:
        single_loop_path = video_path.rename(video_path.with_stem("once"))
        _loop_video(single_loop_path, video_path, loop_count)
        single_loop_path.unlink()
    rescaled_spans = [
        (start_ms * SOURCE_FRAME_RATE // frame_rate, end_ms * SOURCE_FRAME_RATE // frame_rate, gloss)
        for start_ms, end_ms, gloss in _get_spans(source)
    ]
    looped_spans = [
        (start_ms + loop_index * loop_ms, end_ms + loop_index * loop_ms, gloss)
        for loop_index in range(loop_count)
        for start_ms, end_ms, gloss in rescaled_spans
        if end_ms < loop_ms
    ]
    spans = _resample_spans(looped_spans, loop_count * loop_ms)
    if span_count:
        spans = spans[:: len(spans) // span_count][:span_count]
    write_eaf(video_path.with_suffix(".eaf"), video_path, spans, participant=source.participant)


def write_single_sign_files(directory: Path) -> None:
    """Write SINGLE_SIGN_FILE_COUNT videos of one sign each, and their EAFs, into `directory`."""
    signs = ((recording, span) for recording in load_recordings("wlasl100") for span in _get_spans(recording))
    for index, (recording, (start_ms, end_ms, gloss)) in enumerate(islice(signs, SINGLE_SIGN_FILE_COUNT)):
        video_path = directory / f"{index}.mp4"
        clip_start_ms = start_ms - SINGLE_SIGN_MARGIN_MS
        times_ms = range(clip_start_ms, end_ms + SINGLE_SIGN_MARGIN_MS, 1000 // SOURCE_FRAME_RATE)
        with open_video(recording.video.path) as video:
            [frames] = video.read_frames([times_ms])
        _encode_video((frame.pixels for frame in frames if frame), VGA, video_path)
        span = (SINGLE_SIGN_MARGIN_MS, end_ms - clip_start_ms, gloss if index % EMPTY_GLOSS_PERIOD else "")
        write_eaf(video_path.with_suffix(".eaf"), video_path, [span], participant=recording.participant)


def write_long_tail_corpus(directory: Path, fraction: float = 1) -> None:
    """Write a corpus into `directory` with adjacent spans over the first `fraction` of each video.

    The glosses are drawn at random from the 11,146 tokens of 4,032 glosses in the Signs of Ireland corpus.
    """
    with (DATA_DIRECTORY / "signs-of-ireland-glosses.csv").open(encoding="utf-8") as file:
        tokens = [row["gloss"] for row in csv.DictReader(file) for _ in range(int(row["tokens"]))]
    glosses = iter(random.Random(0).sample(tokens, len(tokens)))
    for recording in load_recordings("aec") + load_recordings("wlasl100"):
        start_times_ms = range(0, int(fraction * read_duration_ms(recording)) - SPAN_MS, SPAN_MS)
        if start_times_ms:
            spans = [(start_ms, start_ms + SPAN_MS, next(glosses, "")) for start_ms in start_times_ms]
            _copy_recording(recording, directory, spans)


def _get_spans(recording: Recording) -> list[Span]:
    return [(span.start_ms, span.end_ms, span.value) for span in recording.annotations]


def _resample_spans(spans: Sequence[Span], duration_ms: float) -> list[Span]:
    """Return spans of SPAN_MS, evenly spaced over the time that `spans` cover, with some glosses left empty."""
    grid = [(time_ms, gloss) for start_ms, end_ms, gloss in spans for time_ms in range(start_ms, end_ms, SPAN_GRID_MS)]
    span_count = max(1, round(SPANS_PER_MINUTE * duration_ms / 60_000))
    centers = (grid[(2 * index + 1) * len(grid) // (2 * span_count)] for index in range(span_count))
    return [
        (max(0, center_ms - SPAN_MS // 2), center_ms + SPAN_MS // 2, gloss if number % EMPTY_GLOSS_PERIOD else "")
        for number, (center_ms, gloss) in enumerate(centers, 1)
    ]


def _copy_recording(recording: Recording, directory: Path, spans: Sequence[Span]) -> None:
    video_path = Path(shutil.copyfile(recording.video.path, directory / recording.video.path.name))
    write_eaf(video_path.with_suffix(".eaf"), video_path, spans, participant=recording.participant)


def _decode_frames(video_path: Path) -> Iterator[Pixels]:
    with av.open(video_path) as container:
        for frame in container.decode(video=0):
            yield np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)


def _encode_video(frames: Iterable[Pixels], video_format: VideoFormat, output_path: Path) -> None:
    width, height = video_format.size
    content_width = min(width, 4 * height // 3)
    margin = (width - content_width) // 2
    rng = np.random.default_rng(0)
    noise_images = [
        rng.normal(0, NOISE_STD, (height, width, 1)).astype(np.int16).repeat(3, 2) for _ in range(NOISE_IMAGE_COUNT)
    ]
    options = {
        "g": str(video_format.keyframe_interval),
        "b": str(video_format.bit_rate),
        "bf": "2",
        "sc_threshold": "0",
    }
    options |= {"preset": "veryfast"} if video_format.codec == "libx264" else {"sc_threshold": str(10**9)}
    with av.open(output_path, "w") as container:
        stream = container.add_stream(video_format.codec, video_format.frame_rate, options)
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.width, stream.codec_context.height = video_format.size
        for index, pixels in enumerate(frames):
            resized_image = cv2.resize(pixels, (content_width, height))
            padded_image = cv2.copyMakeBorder(resized_image, 0, 0, margin, margin, cv2.BORDER_REPLICATE)
            noisy_image = cv2.add(padded_image, noise_images[index % NOISE_IMAGE_COUNT], dtype=cv2.CV_8U)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(noisy_image, np.uint8), "rgb24")))
        container.mux(stream.encode())


def _loop_video(source_path: Path, output_path: Path, loop_count: int) -> None:
    """Copy the packets `loop_count` times, since re-encoding would take longer than the benchmark."""
    with av.open(output_path, "w") as output:
        for loop_index in range(loop_count):
            with av.open(source_path) as source:
                source_stream = source.streams.video[0]
                stream = output.streams.video[0] if loop_index else output.add_stream_from_template(source_stream)
                pts_offset = loop_index * (source_stream.duration or 0)
                for packet in source.demux(source_stream):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts += pts_offset
                        packet.dts += pts_offset
                        packet.stream = stream
                        output.mux(packet)
