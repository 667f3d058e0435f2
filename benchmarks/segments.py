"""Measure `segment` on real video, and the accuracy of a model trained on dictionary clips.

With a cold cache, each benchmark takes a few core-minutes, nearly all of it for tracking.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, pairwise, takewhile
from pathlib import Path
from statistics import median

import av
import numpy as np

import elan_isl
from benchmarks.hand_labels import ONE_HANDED_GLOSSES, TWO_HANDED_GLOSSES
from benchmarks.measuring import (
    add_selection_argument,
    create_parser,
    find_corpus_files,
    open_work_directory,
    print_table_header,
    print_table_row,
    split_aec_files,
)
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.recordings import read_recordings
from elan_isl.options import Convention
from elan_isl.results import SegmentedTier
from elan_isl.spans import TimeInterval, compute_iou
from elan_isl.synthetic import write_eaf
from elan_isl.tasks.segmentation.metrics import MIN_IOU, MatchCounts, count_matches
from elan_isl.tasks.segmentation.network import load_bundled_segmenter
from training.sequence_augmentation import simulate_frame_rate
from training.sign_sequences import SignSequence, hide_cuts, propose_sequence_spans, read_sequence, resample_sequence

Spans = list[TimeInterval]
"""The spans of one video."""

MAX_VIDEO_MS = 10**7
UNIFORM_DURATIONS_MS = range(100, 1000, 10)
SPEEDS = (0.75, 1.5)
LOW_FRAME_RATE = 12.5
USER_SPAN_MS = 60_000
"""How much of the start of each video the user has marked."""
HAND_TIERS = ("Signs DH", "Signs NonDH")
WLASL_NAMES = """aslbrick_S116 asldeafined_S017 asldeafined_S034 aslsearch_S012 aslsignbank_S090 elementalasl_S019
signingsavvy_S010 signschool_S006 signschool_S031 signschool_S032 signschool_S039 signschool_S045""".split()  # noqa: SIM905
"""A third of the signs, from every site."""
SCORE_HEADINGS = ("F1", "Equal parts", "Spans, proposed / true", "Median ms, proposed / true")


def get_true_spans(recording: Recording) -> Spans:
    """Return the annotated spans of `recording`."""
    return [TimeInterval(*span.times) for span in recording.annotations]


def run_segment(
    directory: Path,
    recordings: Sequence[Recording],
    user_spans: Sequence[Spans] = (),
    tiers: Sequence[str] = (),
    convention: Convention = Convention.AUTO,
) -> list[tuple[SegmentedTier, ...]]:
    """Segment the videos of `recordings` through new EAFs, since `segment` would learn from the true spans.

    Args:
        directory: A new directory for the EAFs.
        recordings: The videos.
        user_spans: The spans to put in each EAF. By default, it has none.
        tiers: As for `segment`.
        convention: As for `segment`.
    """
    directory.mkdir()
    paths = [directory / recording.path.name for recording in recordings]
    for path, recording, spans in zip(paths, recordings, user_spans or [[]] * len(paths), strict=True):
        write_eaf(path, recording.video.path, [(*span, "") for span in spans], participant=recording.participant)
    report = elan_isl.segment(paths, tiers=tiers, convention=convention, dry_run=True)
    assert not report.failures, report.failures
    return [file.tiers for file in report.files]


def get_proposed_spans(tier: SegmentedTier) -> Spans:
    """Return the spans of `tier`."""
    return list(map(TimeInterval._make, tier.spans))


def segment_uniformly(spans: Spans, duration_ms: float) -> Spans:
    """Divide the time from the first to the last of `spans` into spans of `duration_ms`, as a baseline."""
    boundaries = np.arange(spans[0].start_ms, spans[-1].end_ms + duration_ms / 2, duration_ms)
    boundaries_ms = boundaries.round().astype(int).tolist()
    return list(map(TimeInterval, boundaries_ms, boundaries_ms[1:]))


def count_total_matches(predictions: Sequence[Spans], ground_truth: Sequence[Spans]) -> MatchCounts:
    """Count the matches between `predictions` and `ground_truth` over all videos."""
    return MatchCounts.sum_counts(map(count_matches, predictions, ground_truth))


def print_scores(title: str, predictions: Sequence[Spans], ground_truth: Sequence[Spans]) -> None:
    """Print a row named `title` that compares `predictions` with `ground_truth`, and the best uniform baseline."""
    counts = count_total_matches(predictions, ground_truth)
    baseline_f1 = max(
        count_total_matches([segment_uniformly(spans, duration_ms) for spans in ground_truth], ground_truth).f1
        for duration_ms in UNIFORM_DURATIONS_MS
    )
    proposed_median_ms = median(span.duration_ms for spans in predictions for span in spans)
    true_median_ms = median(span.duration_ms for spans in ground_truth for span in spans)
    print_table_row(
        title,
        f"{counts.f1:.3f}",
        f"{baseline_f1:.3f}",
        f"{counts.proposed_count} / {counts.true_count}",
        f"{proposed_median_ms:.0f} / {true_median_ms:.0f}",
    )


def print_sequence_scores(title: str, sequences: Sequence[SignSequence]) -> None:
    """Print a row named `title` with the scores of the bundled segmenter on `sequences`."""
    predictions = [propose_sequence_spans(load_bundled_segmenter(), sequence) for sequence in sequences]
    print_scores(title, predictions, [sequence.intervals for sequence in sequences])


def trim_spans(spans: Spans) -> Spans:
    """Remove the first three tenths and the last tenth of each of `spans`, as a stand-in for marked strokes."""
    return [
        TimeInterval(span.start_ms + 3 * span.duration_ms // 10, span.end_ms - span.duration_ms // 10) for span in spans
    ]


def write_excerpt(video_path: Path, output_path: Path, interval: TimeInterval) -> None:
    """Re-encode part of a video.

    Args:
        video_path: The source video.
        output_path: The video to write.
        interval: The part to copy.
    """
    with av.open(video_path) as source, av.open(output_path, "w") as output:
        source_stream = source.streams.video[0]
        options = {"preset": "veryfast", "crf": "18"}
        stream = output.add_stream("libx264", rate=source_stream.average_rate, options=options)
        stream.codec_context.width = source_stream.codec_context.width
        stream.codec_context.height = source_stream.codec_context.height
        source.seek(1000 * interval.start_ms)
        frames = dropwhile(lambda frame: 1000 * (frame.time or 0) < interval.start_ms - 1, source.decode(source_stream))
        excerpt_frames = takewhile(lambda frame: 1000 * (frame.time or 0) < interval.end_ms - 1, frames)
        for frame in excerpt_frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"), "rgb24")))
        output.mux(stream.encode())


def evaluate_running_signing(work_directory: Path) -> None:
    """Print the scores on part 3 of AEC with its cuts hidden, and with spans of the user's in `work_directory`."""
    _, paths = split_aec_files()
    sequences = [hide_cuts(read_sequence(path)) for path in paths]
    print_table_header("AEC part 3", *SCORE_HEADINGS)
    print_sequence_scores("Cuts hidden", sequences)
    for speed in SPEEDS:
        retimed = [resample_sequence(sequence, np.arange(0, len(sequence.hands) - 1, speed)) for sequence in sequences]
        print_sequence_scores(f"Cuts hidden, at {speed} times the speed", retimed)
    sparse = [replace(sequence, hands=simulate_frame_rate(sequence.hands, LOW_FRAME_RATE)) for sequence in sequences]
    print_sequence_scores(f"Cuts hidden, at {LOW_FRAME_RATE} frames a second", sparse)

    recordings, _ = read_recordings(paths, ())
    touching_spans = list(map(get_true_spans, recordings))
    trimmed_spans = list(map(trim_spans, touching_spans))
    trials = {
        "As edited": (touching_spans, Convention.AUTO, False),
        "As edited, adapted": (touching_spans, Convention.AUTO, True),
        "Trimmed spans, touching": (trimmed_spans, Convention.AUTO, False),
        "Trimmed spans, stroke": (trimmed_spans, Convention.STROKE, False),
        "Trimmed spans, adapted": (trimmed_spans, Convention.AUTO, True),
    }
    for title, (true_spans, convention, has_user_spans) in trials.items():
        user_spans = [[span for span in spans if has_user_spans and span.end_ms < USER_SPAN_MS] for spans in true_spans]
        files = run_segment(work_directory / title, recordings, user_spans, convention=convention)
        predictions = [get_proposed_spans(tier) for [tier] in files]
        print_scores(f"{title}, after the first minute", _drop_start(predictions), _drop_start(true_spans))


def _drop_start(video_spans: Sequence[Spans]) -> list[Spans]:
    return [[span for span in spans if span.start_ms >= USER_SPAN_MS] for spans in video_spans]


def evaluate_unedited_signing(work_directory: Path) -> None:
    """Print the rate of signs in How2Sign, which has no true spans. The EAFs go in `work_directory`."""
    recordings, _ = read_recordings(find_corpus_files("how2sign"), ["Translation"])
    print_table_header("How2Sign", "Spans", "Median ms", "Signs a second of signing", "Read as isolated")
    signing_seconds = 0.0
    for convention in (Convention.TOUCHING, Convention.STROKE):
        tiers = [tier for [tier] in run_segment(work_directory / convention, recordings, convention=convention)]
        durations_ms = [span.duration_ms for tier in tiers for span in get_proposed_spans(tier)]
        signing_seconds = signing_seconds or sum(durations_ms) / 1000  # Only the touching spans cover the signing.
        isolated_count = sum(tier.signing is elan_isl.Signing.ISOLATED for tier in tiers)
        print_table_row(
            convention,
            str(len(durations_ms)),
            f"{median(durations_ms):.0f}",
            f"{len(durations_ms) / signing_seconds:.2f}",
            f"{isolated_count} of {len(tiers)}",
        )


def evaluate_isolated_signs(work_directory: Path) -> None:
    """Print the scores on WLASL, and how often the non-dominant tier gets a span. The EAFs go in `work_directory`."""
    recordings, _ = read_recordings([path for path in find_corpus_files("wlasl100") if path.stem in WLASL_NAMES], ())
    print_table_header("WLASL", *SCORE_HEADINGS)
    true_spans = list(map(get_true_spans, recordings))
    files = run_segment(work_directory / "one tier", recordings)
    print_scores("One tier", [get_proposed_spans(tier) for [tier] in files], true_spans)
    files = run_segment(work_directory / "two tiers", recordings, tiers=HAND_TIERS)
    print_scores("The dominant hand's tier", [get_proposed_spans(tier) for tier, _ in files], true_spans)
    for title, glosses in {"One-handed": ONE_HANDED_GLOSSES, "Two-handed": TWO_HANDED_GLOSSES}.items():
        has_spans = [
            any(compute_iou(annotation, span) >= MIN_IOU for span in get_proposed_spans(tier))
            for recording, (_, tier) in zip(recordings, files, strict=True)
            for annotation in recording.annotations
            if annotation.value in glosses
        ]
        print(f"{title} signs with a span on the non-dominant tier: {sum(has_spans)} of {len(has_spans)}")


def evaluate_dictionary_clips(work_directory: Path) -> None:
    """Cut one WLASL signer's video into clips in `work_directory`, train on them, and evaluate on the other signers.

    Each clip includes the rest pose before and after its sign, as a dictionary clip does.
    """
    recordings, _ = read_recordings(find_corpus_files("wlasl100"), ())
    rest_pose_recordings = (recording for recording in recordings if recording.path.name.startswith("asldeafined"))
    train_recording = max(rest_pose_recordings, key=lambda recording: len(recording.annotations))
    test_paths = [recording.path for recording in recordings if recording is not train_recording]
    spans = train_recording.annotations
    gap_midpoints_ms = [(previous.end_ms + following.start_ms) // 2 for previous, following in pairwise(spans)]
    boundaries_ms = [0, *gap_midpoints_ms, MAX_VIDEO_MS]
    clip_directory = work_directory / "clips"
    clip_directory.mkdir()
    for number, (span, times_ms) in enumerate(zip(spans, pairwise(boundaries_ms), strict=True), 1000):
        clip_path = clip_directory / f"{span.value}-{number}.mp4"
        write_excerpt(train_recording.video.path, clip_path, TimeInterval(*times_ms))
    for title, source in {"clips that train trims": clip_directory, "the corpus's spans": train_recording.path}.items():
        model_path = elan_isl.train(source, work_directory / "dictionary.model", quick=True, segmenter_minutes=0).model
        result = elan_isl.evaluate(test_paths, model=model_path)
        print(f"Top-1 on known glosses, from {len(spans)} signs as {title}: {result.top1 / result.known:.1%}")


BENCHMARKS = {
    "running": evaluate_running_signing,
    "unedited": evaluate_unedited_signing,
    "isolated": evaluate_isolated_signs,
    "clips": evaluate_dictionary_clips,
}


def main() -> None:
    """Run the selected benchmarks."""
    parser = create_parser(__doc__)
    add_selection_argument(parser, "benchmarks", list(BENCHMARKS))
    with open_work_directory() as work_directory:
        for name in parser.parse_args().benchmarks or BENCHMARKS:
            BENCHMARKS[name](work_directory)


if __name__ == "__main__":
    main()
