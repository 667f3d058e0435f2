"""Reproduce the thesis's tables, and its images of the first convolutional block's activations.

Each dynamic model is cross-validated by `elan_isl.evaluate`, which also writes a report with its confusion matrix.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import elan_isl
from elan_isl import Experiment
from training.cropping_ablation import print_cropping_table
from training.filter_visualization import write_activation_images

BASELINE = Experiment(["hands", "skeletons"], preset="thesis")
EXPERIMENTS = {
    "2 streams (I)": replace(BASELINE, streams=["hands"]),
    "2 streams (II)": replace(BASELINE, streams=["skeletons"]),
    "4 streams (I)": BASELINE,
    "4 streams (II)": replace(BASELINE, streams=["hands", "grey-skeletons"]),
    "4 streams (III)": replace(BASELINE, streams=["hands", "keypoints"], fusion="join"),
    "4 streams (IV)": replace(BASELINE, streams=["hands", "dense-flow"]),
    "4 streams (V)": replace(BASELINE, streams=["hands", "sparse-flow"]),
    **{f"4 streams (I), {count} frames": replace(BASELINE, frames=count) for count in (4, 8)},
    **{f"4 streams (I), fusion {fusion}": replace(BASELINE, fusion=fusion) for fusion in ("join", "average")},
    "4 streams (I), usual preset": replace(BASELINE, preset="usual"),
    "The bundled network": None,
}


def print_experiment_table(corpus_path: Path, output_directory: Path) -> None:
    """Evaluate each of `EXPERIMENTS` on `corpus_path`, and write its report to `output_directory`."""
    print("| Model | Streams | Mean class accuracy | ROC AUC |\n|---|---|---|---|")
    for name, experiment in EXPERIMENTS.items():
        result = elan_isl.evaluate(corpus_path, experiment=experiment, report=output_directory / f"{name}.html")
        if result.failures:
            sys.exit("\n".join(map(str, result.failures)))
        streams = ",".join(experiment.streams if experiment else result.stream_top1)
        print(f"| {name} | `{streams}` | {result.mean_class_accuracy:.1%} | {result.roc_auc:.3f} |", flush=True)


def main() -> None:
    """Print the tables, and write the reports and images."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus_directory", type=Path, help="the glossed corpus for the dynamic models")
    parser.add_argument("output_directory", type=Path, help="where to write the reports and images")
    parser.add_argument("letters_directory", type=Path, nargs="?", help="the isl-hs directory, for the static model")
    arguments = parser.parse_args()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    print_experiment_table(arguments.corpus_directory, arguments.output_directory)
    visualized_experiment = replace(BASELINE, streams=["hands", "skeletons", "dense-flow"])
    write_activation_images(arguments.corpus_directory, visualized_experiment, arguments.output_directory)
    if arguments.letters_directory:
        print_cropping_table(arguments.letters_directory, arguments.output_directory)


if __name__ == "__main__":
    main()
