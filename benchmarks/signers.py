"""Measure accuracy on held-out signers of wlasl100: unchanged, mirrored, and side by side in pairs.

The model is trained on the other signers. All three videos have the same encoding, so only the layout differs.
"""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np

import elan_isl
from benchmarks.measuring import create_parser, find_corpus_files, open_work_directory
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import get_training_gloss
from elan_isl.corpus.recordings import read_recordings
from elan_isl.eaf.elements import Annotation
from elan_isl.keypoints.detectors import Pixels
from elan_isl.spans import Clip
from elan_isl.synthetic import write_eaf
from elan_isl.tracking.sample_format import TIMESTEP_COUNT
from elan_isl.tracking.sampling import compute_timestep_times_ms
from elan_isl.video import Video, open_video

TEST_FRACTION = 0.35
FRAME_MS = 100  # The videos hold only the frames that the tracker samples.
MAX_MIRRORED_LOSS_POINTS = 2
MAX_PAIRED_LOSS_POINTS = 3

Span = tuple[Recording, Annotation]


def split_by_signer(recordings: Sequence[Recording], target_span_count: int | None) -> tuple[list[Span], list[Span]]:
    """Split the spans of `recordings` into a training set and an even-sized test set, with no signer in both.

    If `target_span_count` is given, keep only as many of the most frequent glosses as are needed to reach it.
    """
    spans = [(recording, span) for recording in recordings for span in recording.annotations]
    if target_span_count is not None:
        gloss_counts = Counter(get_training_gloss(span) for _, span in spans)
        selected_glosses = _select_frequent_glosses(gloss_counts, target_span_count)
        spans = [(recording, span) for recording, span in spans if get_training_gloss(span) in selected_glosses]
    span_counts = Counter(recording for recording, _ in spans)
    test_recordings: set[Recording] = set()
    for recording in sorted(span_counts, key=lambda recording: (-span_counts[recording], recording.path))[1::2]:
        if sum(span_counts[selected] for selected in test_recordings) < TEST_FRACTION * len(spans):
            test_recordings.add(recording)
    train_spans = [(recording, span) for recording, span in spans if recording not in test_recordings]
    test_spans = [(recording, span) for recording, span in spans if recording in test_recordings]
    return train_spans, test_spans[: len(test_spans) // 2 * 2]


def _select_frequent_glosses(gloss_counts: Counter[str], target_span_count: int) -> set[str]:
    glosses, counts = zip(*gloss_counts.most_common(), strict=True)
    return set(glosses[: np.searchsorted(np.cumsum(counts), target_span_count) + 1])


def write_layout(video_path: Path, columns: Sequence[Sequence[Span]], mirror: bool = False) -> None:
    """Write `video_path` with the spans of `columns` side by side, flipped if `mirror`, and an EAF for each column."""
    with ExitStack() as stack, av.open(str(video_path), "w") as container:
        recordings = {recording for column in columns for recording, _ in column}
        videos = {recording: stack.enter_context(open_video(recording.video.path)) for recording in recordings}
        stream = container.add_stream("libx264", rate=1000 // FRAME_MS, options={"preset": "ultrafast", "crf": "16"})
        for row in zip(*columns, strict=True):
            clips = [_read_timestep_frames(videos[recording], span) for recording, span in row]
            for images in zip(*clips, strict=True):
                combined_image = np.hstack(images)
                pixels = np.ascontiguousarray(combined_image[:, ::-1] if mirror else combined_image)
                if not stream.codec_context.is_open:
                    stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    span_ms = FRAME_MS * TIMESTEP_COUNT
    for column_index, column in enumerate(columns):
        spans = [
            (index * span_ms, (index + 1) * span_ms, get_training_gloss(span)) for index, (_, span) in enumerate(column)
        ]
        eaf_path = video_path.with_name(f"{video_path.stem}-{column_index}.eaf")
        write_eaf(eaf_path, video_path, spans, participant=f"Column{column_index}")


def _read_timestep_frames(video: Video, span: Annotation) -> Iterator[Pixels]:
    for time_ms in compute_timestep_times_ms(Clip("", span.start_ms, span.end_ms)):
        frame = video.read_frame(time_ms)
        assert frame
        yield frame.pixels


def train_model(train_spans: Sequence[Span], work_directory: Path) -> Path:
    """Train a model on `train_spans` in `work_directory`, and return its path."""
    train_directory = work_directory / "train"
    train_directory.mkdir()
    for recording in {recording for recording, _ in train_spans}:
        spans = [(span.start_ms, span.end_ms, span.value) for source, span in train_spans if source is recording]
        write_eaf(train_directory / recording.path.name, recording.video.path, spans, participant=recording.participant)
    return elan_isl.train(train_directory, work_directory / "signers.model", quick=True, segmenter_minutes=0).model


def evaluate_layouts(work_directory: Path, target_span_count: int | None) -> dict[str, float]:
    """Return the top-1 percentage of each layout, built in `work_directory` from about `target_span_count` spans."""
    recordings, failures = read_recordings(find_corpus_files("wlasl100"), ())
    assert not failures, failures
    train_spans, test_spans = split_by_signer(recordings, target_span_count)
    model_path = train_model(train_spans, work_directory)

    pair_count = len(test_spans) // 2
    write_layout(work_directory / "alone.mp4", [test_spans])
    write_layout(work_directory / "mirrored.mp4", [test_spans], mirror=True)
    write_layout(work_directory / "paired.mp4", [test_spans[:pair_count], test_spans[pair_count:]])
    rules = [
        f'[[rule]]\nfile = "paired-{index}.eaf"\nside = "{side}"\n' for index, side in enumerate(("left", "right"))
    ]
    (work_directory / "elan-isl.toml").write_text("\n".join(["format = 1", *rules]), encoding="utf-8")

    signer_count = len({recording for recording, _ in test_spans})
    print(f"Trained on {len(train_spans)} spans. Testing on {len(test_spans)} of {signer_count} other signers.")
    top1_percentages = {}
    for layout in ("alone", "mirrored", "paired"):
        result = elan_isl.evaluate(work_directory / f"{layout}-*.eaf", model=model_path)
        assert not result.failures, result.failures
        assert result.span_count == len(test_spans)
        top1_percentages[layout] = 100 * result.top1
        print(f"{layout:<10}top-1 {result.top1:6.1%}   top-5 {result.top5:6.1%}   skipped {result.skipped.total()}")
    return top1_percentages


def main() -> None:
    """Print the accuracy of each layout, and exit with status 1 if one loses too much."""
    parser = create_parser(__doc__)
    parser.add_argument("--spans", type=int, metavar="N", help="use about this many spans for training and testing")
    arguments = parser.parse_args()
    with open_work_directory() as work_directory:
        top1_percentages = evaluate_layouts(work_directory, arguments.spans)
    mirrored_loss = top1_percentages["alone"] - top1_percentages["mirrored"]
    paired_loss = top1_percentages["alone"] - top1_percentages["paired"]
    if mirrored_loss > MAX_MIRRORED_LOSS_POINTS or paired_loss > MAX_PAIRED_LOSS_POINTS:
        sys.exit(
            f"Missed the target: top-1 accuracy may fall by at most {MAX_MIRRORED_LOSS_POINTS} percentage points "
            f"when mirrored, and {MAX_PAIRED_LOSS_POINTS} when paired."
        )


if __name__ == "__main__":
    main()
