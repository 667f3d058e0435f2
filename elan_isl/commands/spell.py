"""The command that recognizes fingerspelling in the spans of EAF files, and saves it as new tiers."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

from elan_isl.commands.annotate import build_annotated_tier
from elan_isl.commands.file_batch import SavePlan, list_source_paths
from elan_isl.commands.run_context import RunContext
from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.paths import expand_paths
from elan_isl.eaf.document import Document
from elan_isl.eaf.elements import Element, get_tier_name
from elan_isl.eaf.header_records import LabelTierKind, format_annotator
from elan_isl.options import Device, Progress, StrPath, ignore_progress
from elan_isl.results import AnnotatedFile, SpellingReport, Suggestion
from elan_isl.tasks.fingerspelling.completion import complete_prefix
from elan_isl.tasks.fingerspelling.inference import recognize_fingerspelling
from elan_isl.tasks.fingerspelling.model_file import load_letter_model
from elan_isl.tasks.fingerspelling.word_list import read_word_list
from elan_isl.tiers.candidate_format import find_partial_candidate
from elan_isl.tiers.label_tiers import LabelWriter, find_label_tiers
from elan_isl.tiers.suggestion_tiers import SuggestionTiers


def spell(
    files: Iterable[StrPath] | StrPath,
    *,
    model: StrPath | None = None,
    words: StrPath | None = None,
    tiers: Sequence[str] = (),
    media_dirs: Sequence[StrPath] = (),
    video: StrPath | None = None,
    dry_run: bool = False,
    output_dir: StrPath | None = None,
    device: Device = Device.AUTO,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> SpellingReport:
    """Add a tier with the letters that each span spells.

    A file that fails is left unchanged, and is listed in the report's `failures`.

    Args:
        files: EAF files, directories or glob patterns.
        model: A letter model made by `train_letters`. By default, the bundled one is used.
        words: A text file with one word on each line. A second tier then ranks these words for each span.
        tiers: The names of the gloss tiers. By default, they are detected.
        media_dirs: Additional directories to search for videos.
        video: A video to use instead of the linked one, if there is only one file.
        dry_run: Whether to compute the report without saving any EAF.
        output_dir: A directory in which to save copies, leaving the files unchanged.
        device: Where the networks run.
        jobs: The maximum number of cores. By default, all are used.
        scheduler: The address of a Dask scheduler to track on.
        progress: Called with a stage's name, its finished steps and its total steps.
    """
    paths = expand_paths(files, output_dir)
    with RunContext(device, jobs, scheduler, progress) as context:
        recordings = context.load_recordings(paths, tiers, media_dirs, video)
        save_plan = SavePlan(context, paths, output_dir, dry_run)
        suggestions, model_name = spell_recordings(context, save_plan.select_writable(recordings), model, words)
        spelled_files = save_plan.save_files(suggestions, partial(_write_file, save_plan, model_name, bool(words)))
    return SpellingReport(
        files=spelled_files,
        failures=tuple(context.failures),
        usage=context.hardware.usage,
        obstacles=save_plan.obstacles,
    )


def spell_recordings(
    context: RunContext, recordings: Sequence[Recording], model_path: StrPath | None, words_path: StrPath | None
) -> tuple[dict[Recording, list[Suggestion]], str]:
    """Recognize fingerspelling without saving it.

    Args:
        context: The run, which receives the files that fail.
        recordings: The tiers to process.
        model_path: The letter model, or None for the bundled one.
        words_path: The word list, or None.

    Returns:
        A Suggestion for each span of each recording, and the name of the letter model.
    """
    word_list = read_word_list(Path(words_path)) if words_path else None
    letter_model = load_letter_model(Path(model_path) if model_path else None)
    context.source_paths |= list_source_paths(recordings)
    suggestions, failures = recognize_fingerspelling(recordings, letter_model, word_list, context.resources)
    context.failures += failures
    return suggestions, letter_model.name


def _write_file(
    save_plan: SavePlan,
    model_name: str,
    has_word_list: bool,
    document: Document,
    suggestions: Mapping[Recording, list[Suggestion]],
) -> AnnotatedFile:
    writer = LabelWriter(document, LabelTierKind.SPELLED, format_annotator(f", letters {model_name}"))
    suggestions = {
        recording: _complete_suggested_prefixes(document, writer.get_source_tier(recording.tier), tier_suggestions)
        for recording, tier_suggestions in suggestions.items()
    }
    annotated_tiers = []
    for recording, tier_suggestions in suggestions.items():
        letters = {suggestion.annotation_id: suggestion.gloss or "" for suggestion in tier_suggestions}
        reviewed_ids = writer.write_labels(recording.tier, letters)
        annotated_tiers.append(build_annotated_tier(recording, tier_suggestions, reviewed_ids))

    # An earlier run's words were ranked for that run's letters, so they are cleared if there is no word list now.
    previously_ranked_tiers = {
        get_tier_name(tier.source) for tier in find_label_tiers(document) if tier.kind is LabelTierKind.WORDLIST
    }
    for recording, tier_suggestions in suggestions.items():
        if has_word_list or recording.tier in previously_ranked_tiers:
            words = {suggestion.annotation_id: suggestion.candidates_text for suggestion in tier_suggestions}
            writer.write_labels(recording.tier, words, kind=LabelTierKind.WORDLIST)
    return AnnotatedFile(document.path, tuple(annotated_tiers), *save_plan.save_revision(writer))


def _complete_suggested_prefixes(document: Document, source: Element, spellings: list[Suggestion]) -> list[Suggestion]:
    """Complete the prefix that each empty span of `source` has as its suggestion, or else as its partial candidate."""
    tier_pair = SuggestionTiers(document, source)
    prefixes = {
        span.id: tier_pair.suggested.get_cell_text(span.id)
        or find_partial_candidate(tier_pair.candidates.get_cell_text(span.id))
        for span in document.get_annotations(source)
        if not span.value.strip()
    }
    return [complete_prefix(spelling, prefixes.get(spelling.annotation_id) or "") for spelling in spellings]
