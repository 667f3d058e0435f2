"""Measure accuracy and precision on real signing, through the command line.

It takes about 8 minutes with a cold cache.
"""

import json
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lxml import etree

from benchmarks.measuring import (
    ELAN_ISL_COMMAND,
    create_parser,
    find_corpus_files,
    measure_command,
    open_work_directory,
    print_table_header,
    print_table_row,
    split_aec_files,
)
from elan_isl.corpus.recordings import read_recordings
from elan_isl.tasks.gloss_recognition.cross_validation import assign_folds
from elan_isl.tracking.sample_format import EMBEDDING_STREAMS

Metrics = dict[str, Any]
Split = tuple[list[Path], list[Path]]
"""The EAF paths for training, and those for testing."""
GlossMask = Callable[[list[str], random.Random], list[str]]
"""A function that returns the glosses of the training spans, with some replaced by empty strings."""


def keep_one_example_per_gloss(glosses: list[str], rng: random.Random) -> list[str]:
    """Return `glosses` with all but one occurrence of each gloss, chosen by `rng`, made empty."""
    retained_indices = {gloss: index for index, gloss in rng.sample(list(enumerate(glosses)), len(glosses))}
    return [gloss if retained_indices[gloss] == index else "" for index, gloss in enumerate(glosses)]


def withhold_quarter_of_glosses(glosses: list[str], rng: random.Random) -> list[str]:
    """Return `glosses` with a quarter of the distinct glosses, chosen by `rng`, made empty."""
    distinct_glosses = sorted(set(glosses))
    withheld_glosses = set(rng.sample(distinct_glosses, len(distinct_glosses) // 4))
    return ["" if gloss in withheld_glosses else gloss for gloss in glosses]


def split_by_participant(eaf_paths: list[Path]) -> list[Split]:
    """Split `eaf_paths` into the cross-validation folds that `evaluate` uses."""
    recordings, _ = read_recordings(eaf_paths, [])
    span_recordings = [recording for recording in recordings for _ in recording.annotations]
    span_folds = assign_folds([recording.participant.casefold() for recording in span_recordings])
    folds = {recording.path: fold for recording, fold in zip(span_recordings, span_folds, strict=True)}
    return [
        ([path for path in eaf_paths if folds[path] != fold], [path for path in eaf_paths if folds[path] == fold])
        for fold in sorted(set(folds.values()))
    ]


def write_masked_copies(eaf_paths: list[Path], mask_glosses: GlossMask, seed: int, directory: Path) -> list[Path]:
    """Copy EAFs with some glosses removed, link their videos, and return the paths of the copies.

    Args:
        eaf_paths: The files to copy.
        mask_glosses: Selects the glosses to remove, across all files.
        seed: The random seed for `mask_glosses`.
        directory: The output directory.
    """
    trees = [etree.parse(path) for path in eaf_paths]
    elements = [element for tree in trees for element in tree.iter("ANNOTATION_VALUE")]
    glosses = mask_glosses([element.text or "" for element in elements], random.Random(seed))
    for element, gloss in zip(elements, glosses, strict=True):
        element.text = gloss
    for path, tree in zip(eaf_paths, trees, strict=True):
        tree.write(directory / path.name, encoding="UTF-8")
        (directory / path.name).with_suffix(".mp4").symlink_to(path.with_suffix(".mp4"))
    return [directory / path.name for path in eaf_paths]


def run_evaluate(*arguments: str | Path) -> Metrics:
    """Run `elan-isl evaluate` with `arguments`, and return its metrics in a flat dictionary."""
    metrics: Metrics = json.loads(measure_command(*ELAN_ISL_COMMAND, "evaluate", "--json", *arguments).output)
    return {**metrics, **metrics["stream_top1"], "correct_coverage": metrics["coverage"] * (metrics["precision"] or 0)}


def evaluate_splits(
    splits: Sequence[Split], mask_glosses: GlossMask | None = None, fine_tune: bool = False
) -> list[Metrics]:
    """Train and evaluate a model on each of `splits`, after `mask_glosses`, and with fine-tuning if `fine_tune`."""
    options = ["--segmenter-minutes", "0"]
    if not fine_tune:
        options.append("--quick")
    split_metrics = []
    for seed, (train_paths, test_paths) in enumerate(splits):
        with open_work_directory() as directory:
            model_path = directory / "model"
            if mask_glosses:
                train_paths = write_masked_copies(train_paths, mask_glosses, seed, directory)
            measure_command(*ELAN_ISL_COMMAND, "train", *train_paths, "-o", model_path, *options)
            split_metrics.append(run_evaluate(*test_paths, "--model", model_path))
    return split_metrics


def print_metrics(title: str, split_metrics: Sequence[Metrics]) -> None:
    """Print a row named `title` with the means of `split_metrics`, weighted by span count."""
    span_count = sum(metrics["span_count"] for metrics in split_metrics)

    def compute_mean(key: str) -> float:
        return float(sum(metrics[key] * metrics["span_count"] for metrics in split_metrics) / span_count)

    def format_means(*keys: str) -> list[str]:
        return [f"{100 * compute_mean(key):.1f}" for key in keys]

    coverage = compute_mean("coverage")
    precision = f"{100 * compute_mean('correct_coverage') / coverage:.1f}" if coverage else "-"
    print_table_row(title, *format_means("top1", "top5", "coverage"), precision, *format_means(*EMBEDDING_STREAMS))


def main() -> None:
    """Print the accuracy table."""
    parser = create_parser(__doc__)
    parser.add_argument("--fine-tune", action="store_true", help="also evaluate fine-tuned models")
    arguments = parser.parse_args()
    wlasl_paths = find_corpus_files("wlasl100")
    aec_splits = [split_aec_files()]
    wlasl_splits = split_by_participant(wlasl_paths)
    stream_titles = [f"{stream.title()} alone" for stream in EMBEDDING_STREAMS]
    print_table_header("", "Top-1", "Top-5", "Coverage", "Precision", *stream_titles)
    print_metrics("WLASL, 5 folds by participant", [run_evaluate(*wlasl_paths)])
    print_metrics("WLASL, one example of each gloss", evaluate_splits(wlasl_splits, keep_one_example_per_gloss))
    print_metrics(
        "WLASL, a quarter of the glosses withheld", evaluate_splits(wlasl_splits, withhold_quarter_of_glosses)
    )
    print_metrics("AEC, parts 1 and 2 to part 3", evaluate_splits(aec_splits))
    print_metrics("AEC, one example of each gloss", evaluate_splits(aec_splits, keep_one_example_per_gloss))
    print_metrics("AEC, a quarter of the glosses withheld", evaluate_splits(aec_splits, withhold_quarter_of_glosses))
    if arguments.fine_tune:
        print_metrics("WLASL, fine-tuned", evaluate_splits(wlasl_splits, fine_tune=True))
        print_metrics("AEC, fine-tuned", evaluate_splits(aec_splits, fine_tune=True))


if __name__ == "__main__":
    main()
