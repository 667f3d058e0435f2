"""The command that runs the whole pipeline on a synthetic corpus of drawn signers and invented signs."""

from pathlib import Path

from elan_isl.commands.annotate import annotate
from elan_isl.errors import ElanIslError
from elan_isl.options import Progress, Stage, StrPath, ignore_progress
from elan_isl.results import Demonstration
from elan_isl.synthetic import write_corpus


def demo(folder: StrPath, *, progress: Progress = ignore_progress) -> Demonstration:
    """Generate a small corpus and annotate it.

    Args:
        folder: A new or empty directory for the corpus.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    directory = Path(folder)
    try:
        if directory.exists() and any(directory.iterdir()):
            raise ElanIslError(f"{directory}: is not empty, and the demo replaces nothing.\n  Name a new directory.")
        progress(Stage.RENDERING_SIGNERS, 0, 1)
        true_glosses = write_corpus(directory)
        progress(Stage.RENDERING_SIGNERS, 1, 1)
    except OSError as error:
        raise ElanIslError(
            f"{directory}: cannot hold the demo: {error.strerror}.\n  Name another directory."
        ) from error
    report = annotate(true_glosses.keys(), progress=progress)
    if report.failures:
        raise ElanIslError("\n".join(map(str, report.failures)))
    unglossed_file = report.files[-1]
    answers = zip(true_glosses[unglossed_file.path], unglossed_file.tiers[0].suggestions, strict=True)
    return Demonstration(report, unglossed_file.path, tuple(answers))
