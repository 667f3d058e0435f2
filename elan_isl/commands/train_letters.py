"""The command that adapts the letter model to the held letters in the user's files."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from elan_isl.commands.run_context import RunContext
from elan_isl.corpus.paths import expand_paths
from elan_isl.options import Device, Progress, StrPath, ignore_progress
from elan_isl.results import LetterTrainingReport
from elan_isl.storage.model_archive import ModelOrigin, compute_base_digest
from elan_isl.tasks.fingerspelling.alphabet import LETTERS, parse_letter
from elan_isl.tasks.fingerspelling.examples import (
    compute_frame_accuracy,
    extract_letter_examples,
    sample_frames,
    split_validation_set,
)
from elan_isl.tasks.fingerspelling.model_file import LETTER_ARCHIVE, load_letter_model, save_letter_model
from elan_isl.training import require_torch

NO_EXAMPLES_MESSAGE = (
    "there is no held letter to learn from, so no model was made.\n"
    '  Make a span for each letter while it is held, and gloss it with that letter alone, as "a." or "A".'
)


def train_letters(
    files: Iterable[StrPath] | StrPath,
    output: StrPath,
    *,
    tiers: Sequence[str] = (),
    media_dirs: Sequence[StrPath] = (),
    start_from: StrPath | None = None,
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> LetterTrainingReport:
    """Fine-tune a letter model on the spans that are glossed with one letter, and save it.

    Args:
        files: EAF files, directories or glob patterns.
        output: The letter model to write.
        tiers: The names of the gloss tiers. By default, they are detected.
        media_dirs: Additional directories to search for videos.
        start_from: The letter model to start from. By default, the bundled one is used.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    output_path = Path(output)
    LETTER_ARCHIVE.check_destination(output_path)
    base_digest = compute_base_digest(output_path, start_from)
    require_torch("retraining")
    initial_weights = load_letter_model(Path(start_from) if start_from else None).weights
    with RunContext(device, jobs, scheduler, progress) as context:
        recordings = context.load_recordings(expand_paths(files), tiers, media_dirs)
        examples, skipped, failures = extract_letter_examples(recordings, context.resources)
    context.failures += failures
    if not examples:
        raise context.build_error(NO_EXAMPLES_MESSAGE, skipped)
    context.check_model_replaceable(output_path)

    from elan_isl.training.letter_training import adapt_letters

    training_set, validation_set = split_validation_set(examples)
    tuned_weights = adapt_letters(*sample_frames(training_set), initial_weights, progress)
    accuracy_before = compute_frame_accuracy(initial_weights, validation_set) if validation_set else None
    accuracy_after = compute_frame_accuracy(tuned_weights, validation_set) if validation_set else None
    is_kept = (accuracy_after or 0) >= (accuracy_before or 0)
    origin = ModelOrigin(context.source_paths | ({Path(start_from)} if start_from else set()), base_digest)
    save_letter_model(output_path, tuned_weights if is_kept else initial_weights, origin)

    letters = {parse_letter(annotation.value) for recording in recordings for annotation in recording.annotations}
    return LetterTrainingReport(
        model=output_path,
        span_counts=Counter(example.letter for example in examples),
        held_out_count=len(validation_set),
        before=accuracy_before,
        after=accuracy_after,
        kept=is_kept,
        unknown_letters="".join(sorted(letters - set(LETTERS))),
        skipped=skipped,
        failures=tuple(context.failures),
    )
