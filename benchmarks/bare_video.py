"""Measure what sampling spans from whole-video tracking costs in accuracy, and the search of video with no spans.

It takes about 25 core-minutes with a cold cache.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from statistics import mean, median

import elan_isl
from benchmarks.continuous import embed_aec_parts, split_by_part
from benchmarks.corpora import write_distinct_copy
from benchmarks.measuring import (
    ELAN_ISL_COMMAND,
    add_selection_argument,
    create_parser,
    find_corpus_files,
    get_child_cpu_seconds,
    measure_command,
    open_work_directory,
    print_table_header,
    print_table_row,
    split_aec_files,
)
from elan_isl import Hit
from elan_isl.commands.run_context import RunContext
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.recordings import read_recordings
from elan_isl.eaf.document import Document
from elan_isl.eaf.revision import Revision
from elan_isl.eaf.saving import save_copy
from elan_isl.spans import TimeInterval, compute_iou
from elan_isl.synthetic import write_eaf
from elan_isl.tasks.gloss_recognition.classifier import CANDIDATE_COUNT, GlossClassifier
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.similarity.window_index import WindowBlock, WindowIndex, list_blocks
from elan_isl.tracking.video_windows import build_full_video_clip

SECTIONS = ("samples", "hits", "speed")
HIT_COUNT = 5
MIN_FREQUENT_GLOSS_COUNT = 3
"""A frequent gloss has this many tokens in the searched part, and as many examples in the other parts."""
MIN_HIT_IOU = 0.5
HOUR_MS = 3_600_000
SEARCHED_HOURS = (1, 10)
SEARCH_REPEAT_COUNT = 5


def print_sample_accuracy() -> None:
    """Print the accuracy on the true spans of AEC, each part ranked by the other two, for each source of samples."""
    span_count = sum(len(tier.annotations) for tier in read_recordings(find_corpus_files("aec"), ())[0])
    direct = embed_aec_parts()
    assembled = embed_aec_parts(from_chunks=True)
    print_table_header("Examples", "Spans", "Context", "Top-1", "Top-5")
    for example_name, example_parts, span_name, span_parts in (
        ("tracked directly", direct, "tracked directly", direct),
        ("tracked directly", direct, "from chunks", assembled),
        ("from chunks", assembled, "from chunks", assembled),
    ):
        for context_name, prepare in (("none", Examples.remove_context), ("translation", replace)):
            ranks = []
            for index, spans in enumerate(span_parts):
                classifier = GlossClassifier(prepare(split_by_part(example_parts, index)[0]))
                for sign, ranking in zip(spans.signs, classifier.rank_spans(prepare(spans)), strict=True):
                    ranks += [rank for rank, item in enumerate(ranking.candidates) if item.gloss == sign.gloss]
            percents = (100 * sum(rank < limit for rank in ranks) / span_count for limit in (1, CANDIDATE_COUNT))
            print_table_row(example_name, span_name, context_name, *(f"{percent:.1f}" for percent in percents))


def write_searched_files(recordings: Sequence[Recording], directory: Path) -> None:
    """Copy the EAFs of `recordings` to `directory` with no glosses, and to its subdirectory "bare" with no spans."""
    (directory / "bare").mkdir(parents=True)
    for recording in recordings:
        sentences = [(*sentence.times, sentence.value) for sentence in recording.context_annotations]
        bare_path = directory / "bare" / recording.path.name
        write_eaf(bare_path, recording.video.path, sentences, participant=recording.participant, tier="Translation")
        document = Document.read_file(recording.path)
        revision = Revision(document)
        for span in recording.annotations:
            revision.set_gloss(span.id, "")
        save_copy(revision, directory / recording.path.name)


def count_correct_hits(hits: Sequence[Hit], gloss: str, recordings: Sequence[Recording]) -> tuple[int, int]:
    """Return how many tokens of `gloss` in `recordings` contain the middle of one of `hits`, and how many match one."""
    pairs = [
        (hit.span, span)
        for hit in hits
        for recording in recordings
        for span in recording.annotations
        if span.value == gloss and hit.span.path.name == recording.path.name
    ]
    return (
        len({span for hit, span in pairs if span.start_ms <= (hit.start_ms + hit.end_ms) / 2 < span.end_ms}),
        len({span for hit, span in pairs if compute_iou(hit, span) >= MIN_HIT_IOU}),
    )


def print_hit_precision(model_path: Path, work_directory: Path) -> None:
    """Print the precision of the first hits in AEC's part 3, for the frequent glosses of the model at `model_path`."""
    example_paths, test_paths = split_aec_files()
    recordings = read_recordings(test_paths, (), context_tiers=None)[0]
    example_counts, token_counts = (
        Counter(span.value for recording in tiers for span in recording.annotations)
        for tiers in (read_recordings(example_paths, ())[0], recordings)
    )
    directory = work_directory / "hits"
    write_searched_files(recordings, directory)
    glosses = [gloss for gloss, count in (example_counts & token_counts).items() if count >= MIN_FREQUENT_GLOSS_COUNT]
    print_table_header(
        "Searched", "Context", "Glosses", "Right, by the middle", f"Right, at an overlap of {MIN_HIT_IOU}"
    )
    for context_name, context_tiers in (("none", ()), ("translation", None)):
        for name, eaf_directory in (("true spans", directory), ("bare video", directory / "bare")):
            paths = sorted(eaf_directory.glob("*.eaf"))
            counts = []
            for gloss in glosses:
                report = elan_isl.search(
                    paths, gloss=gloss, model=model_path, limit=HIT_COUNT, context_tiers=context_tiers
                )
                counts.append(count_correct_hits(report.hits, gloss, recordings))
            percents = (f"{100 * mean(column) / HIT_COUNT:.1f}" for column in zip(*counts, strict=True))
            print_table_row(name, context_name, len(glosses), *percents)


def write_indexed_copies(recordings: Sequence[Recording], duration_ms: int, directory: Path) -> tuple[int, int]:
    """Fill `directory` with `duration_ms` of copies of `recordings`, with translations and no spans, and index them.

    Each copy of a video has its own fingerprint, and so its own blocks. They are copied too, which saves tracking.

    Returns:
        The duration of the copies in milliseconds, and the size of their index in bytes.
    """
    directory.mkdir()
    size_bytes = 0
    with RunContext() as context:
        cache = context.resources.cache
        index = WindowIndex(context.load_model(None).embedder, context.resources)
        clips = [build_full_video_clip(recording.video.path, None, cache) for recording in recordings]
        total_ms = sum(clip.end_ms for clip in clips)
        copy_count = ceil(duration_ms / total_ms)
        for recording, clip in zip(recordings, clips, strict=True):
            video_clips = dict.fromkeys(list_blocks(clip, [TimeInterval(0, clip.end_ms)]), clip)
            blocks = dict(index.iter_blocks(video_clips, {clip.video_id: recording.video.path}))
            sentences = [(*sentence.times, sentence.value) for sentence in recording.context_annotations]
            for number in range(1, copy_count + 1):
                video_path = directory / f"{recording.path.stem}-{number}.mp4"
                write_distinct_copy(recording.video.path, video_path, number)
                write_eaf(video_path.with_suffix(".eaf"), video_path, sentences, participant="P", tier="Translation")
                for block_clip, block in blocks.items():
                    assert isinstance(block, WindowBlock)
                    index.store_block(block_clip._replace(video_id=cache.fingerprint_video(video_path)), block)
                    size_bytes += block.windows.nbytes
    return copy_count * total_ms, size_bytes


def print_search_speed(model_path: Path, work_directory: Path) -> None:
    """Print the time and memory of the whole command on hours of indexed video, with the model at `model_path`."""
    recordings = read_recordings(split_aec_files()[1], (), context_tiers=None)[0]
    [(gloss, _)] = Counter(span.value for recording in recordings for span in recording.annotations).most_common(1)
    print_table_header("Hours", "Files", "Seconds", "Processor seconds", "Peak MB", "Index, MB an hour")
    for hours in SEARCHED_HOURS:
        directory = work_directory / f"{hours} hours"
        duration_ms, size_bytes = write_indexed_copies(recordings, hours * HOUR_MS, directory)
        command = (*ELAN_ISL_COMMAND, "search", directory, "--gloss", gloss, "--model", model_path)
        measure_command(*command)  # The first run reads the EAFs.
        start_seconds = get_child_cpu_seconds()
        runs = [measure_command(*command) for _ in range(SEARCH_REPEAT_COUNT)]
        print_table_row(
            f"{duration_ms / HOUR_MS:.1f}",
            len(list(directory.glob("*.eaf"))),
            f"{median(run.seconds for run in runs):.2f}",
            f"{(get_child_cpu_seconds() - start_seconds) / SEARCH_REPEAT_COUNT:.2f}",
            f"{runs[0].peak_mb:.0f}",
            f"{size_bytes / 1e6 * HOUR_MS / duration_ms:.1f}",
        )


def main() -> None:
    """Print the selected tables."""
    parser = create_parser(__doc__)
    add_selection_argument(parser, "sections", SECTIONS)
    sections = parser.parse_args().sections or SECTIONS
    if "samples" in sections:
        print_sample_accuracy()
    with open_work_directory() as work_directory:
        model_path = work_directory / "aec.model"
        if {"hits", "speed"} & set(sections):
            elan_isl.train(split_aec_files()[0], model_path, quick=True, segmenter_minutes=0)
        if "hits" in sections:
            print_hit_precision(model_path, work_directory)
        if "speed" in sections:
            print_search_speed(model_path, work_directory)


if __name__ == "__main__":
    main()
