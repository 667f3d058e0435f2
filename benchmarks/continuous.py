"""Measure what context and replay add on continuous signing, and whether suggestions keep the default precision.

It takes about 6 minutes with a cold cache.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.measuring import create_parser, find_corpus_files, print_table_header, print_table_row
from elan_isl.commands.run_context import RunContext
from elan_isl.options import DEFAULT_PRECISION, ignore_progress
from elan_isl.tasks.gloss_recognition.classifier import CANDIDATE_COUNT, GlossClassifier, Ranking
from elan_isl.tasks.gloss_recognition.cross_validation import assign_folds
from elan_isl.tasks.gloss_recognition.examples import Examples
from elan_isl.tasks.gloss_recognition.replay import count_keystrokes, replay_spans
from elan_isl.tasks.gloss_recognition.selection import select_suggestions

BEGUN_GLOSS_COUNTS = (25, 40, 60)
BEGUN_FILE_COUNT = 5
LATENCY_EXAMPLE_COUNT = 11_000
LATENCY_STEP_COUNT = 100

Split = tuple[Examples, Examples]
"""The examples, and the spans to score."""


def embed_files(eaf_paths: Sequence[Path], from_chunks: bool = False) -> Examples:
    """Return the glossed spans of `eaf_paths`, with the words of their context tiers.

    The spans are sampled from whole-video tracking if `from_chunks`, and are otherwise tracked directly.
    """
    with RunContext() as context:
        recordings = context.load_recordings(eaf_paths, (), (), context_tiers=None)
        recordings = [replace(recording, is_segmented=from_chunks) for recording in recordings]
        return context.embed_spans(recordings, context.load_model(None)).examples.select_glossed()


def embed_aec_parts(from_chunks: bool = False) -> list[Examples]:
    """Return the result of `embed_files`, with `from_chunks`, for each of the three parts of AEC."""
    eaf_paths = find_corpus_files("aec")
    return [embed_files([path for path in eaf_paths if path.stem.endswith(part)], from_chunks) for part in "123"]


def split_by_part(parts: Sequence[Examples], test_index: int) -> Split:
    """Return the split that scores `parts[test_index]` with the other two parts as examples."""
    first, second = (part for index, part in enumerate(parts) if index != test_index)
    return first.merge_updates(second), parts[test_index]


def split_by_participant(examples: Examples) -> Iterator[Split]:
    """Yield the cross-validation folds of `examples`, in which no participant is on both sides."""
    folds = assign_folds([sign.participant for sign in examples.signs])
    for fold in np.unique(folds):
        yield examples.select_rows(folds != fold), examples.select_rows(folds == fold)


def split_partly_glossed(examples: Examples, gloss_count: int) -> Split:
    """Return a split whose examples are those of `gloss_count` random glosses in the five largest files."""
    videos = np.array([sign.video for sign in examples.signs])
    glosses = np.array([sign.gloss for sign in examples.signs])
    distinct_videos, span_counts = np.unique(videos, return_counts=True)
    video_mask = np.isin(videos, distinct_videos[np.argsort(-span_counts, kind="stable")[:BEGUN_FILE_COUNT]])
    begun_glosses = np.random.default_rng(gloss_count).permutation(np.unique(glosses[video_mask]))[:gloss_count]
    example_mask = video_mask & np.isin(glosses, begun_glosses)
    return examples.select_rows(example_mask), examples.select_rows(~example_mask)


def print_splits(title: str, splits: Sequence[Split], replay: bool = False) -> None:
    """Print a row named `title` with the pooled results of `splits`, which are replayed if `replay`."""
    rankings: list[Ranking] = []
    glosses: list[str] = []
    suggestions: list[str | None] = []
    for examples, spans in splits:
        classifier = GlossClassifier(examples)
        split_rankings = replay_spans(classifier, spans, ignore_progress)[0] if replay else classifier.rank_spans(spans)
        rankings += split_rankings
        glosses += [sign.gloss for sign in spans.signs]
        selections = select_suggestions(split_rankings, spans.signs, DEFAULT_PRECISION)
        suggestions += [selection.gloss for selection in selections]
    ranked_glosses = [[candidate.gloss for candidate in ranking.candidates] for ranking in rankings]
    pairs = list(zip(glosses, ranked_glosses, strict=True))
    correct_mask = np.array([gloss in ranked[:1] for gloss, ranked in pairs])
    suggested_mask = np.array(list(map(bool, suggestions)))
    order = np.argsort([-ranking.candidates[0].probability for ranking in rankings])
    precisions = correct_mask[order].cumsum() / np.arange(1, len(order) + 1)
    keystroke_ratio = sum(count_keystrokes(*pair) for pair in pairs) / sum(len(gloss) + 1 for gloss in glosses)
    print_table_row(
        title,
        len(glosses),
        f"{100 * correct_mask.mean():.1f}",
        f"{100 * np.mean([gloss in ranked[:CANDIDATE_COUNT] for gloss, ranked in pairs]):.1f}",
        f"{correct_mask[suggested_mask].sum()} of {suggested_mask.sum()}",
        np.flatnonzero(precisions >= DEFAULT_PRECISION).max(initial=-1) + 1,
        f"{100 * (1 - keystroke_ratio):.0f}" if replay else "",
    )


def print_accuracy(aec_parts: Sequence[Examples], wlasl: Examples) -> None:
    """Print the table for the three `aec_parts` and the isolated signs `wlasl`."""
    print_table_header("", "Spans", "Top-1", "Top-5", "Right suggestions", "Possible in hindsight", "Keys saved")
    parts_without_context = [part.remove_context() for part in aec_parts]
    for name, parts in (("video alone", parts_without_context), ("with translation", aec_parts)):
        for index in range(len(parts)):
            print_splits(f"AEC part {index + 1}, {name}", [split_by_part(parts, index)])
        print_splits(f"AEC part 3, {name}, replayed", [split_by_part(parts, 2)], replay=True)
    print_splits("WLASL, 5 folds by participant", list(split_by_participant(wlasl)))
    for gloss_count in BEGUN_GLOSS_COUNTS:
        print_splits(f"WLASL, {gloss_count} glosses begun", [split_partly_glossed(wlasl, gloss_count)])


def print_latency(examples: Examples) -> None:
    """Print the time to add one example and rank the next span, with copies of `examples` in other videos."""
    rows = np.arange(LATENCY_EXAMPLE_COUNT) % len(examples)
    signs = [
        replace(sign, video=f"{sign.video} {index // len(examples)}")
        for index, sign in enumerate(examples.select_rows(rows).signs)
    ]
    classifier = GlossClassifier(Examples(signs, examples.embeddings[rows]))
    classifier.get_calibrations()
    start = time.perf_counter()
    replay_spans(classifier, examples.select_rows(np.arange(LATENCY_STEP_COUNT)), ignore_progress)
    step_ms = 1000 * (time.perf_counter() - start) / LATENCY_STEP_COUNT
    print(f"\nOne step with {LATENCY_EXAMPLE_COUNT:,} examples: {step_ms:.0f} ms")


def main() -> None:
    """Print the accuracy table and the latency."""
    create_parser(__doc__).parse_args()
    aec_parts = embed_aec_parts()
    print_accuracy(aec_parts, embed_files(find_corpus_files("wlasl100")))
    print_latency(aec_parts[0].merge_updates(aec_parts[1]))


if __name__ == "__main__":
    main()
