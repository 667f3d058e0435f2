"""Fingerspelling recognition for recordings: classify each frame, decode the letters, and rank a word list."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from elan_isl.compute.resources import ComputeResources
from elan_isl.corpus.corpus_file import Recording
from elan_isl.errors import Skip
from elan_isl.options import Device, Stage
from elan_isl.results import Failure, Suggestion
from elan_isl.tasks.fingerspelling.alphabet import LETTERS, format_letters
from elan_isl.tasks.fingerspelling.completion import complete_prefix
from elan_isl.tasks.fingerspelling.crop_extraction import HAND_CROP_EXTRACTOR, extract_hand_crops
from elan_isl.tasks.fingerspelling.decoding import LETTER_FRAME_DTYPE, LetterFrames, decode_letters, score_hand_crops
from elan_isl.tasks.fingerspelling.hand_crops import HandCrops
from elan_isl.tasks.fingerspelling.model_file import LetterModel
from elan_isl.tasks.fingerspelling.network import LetterNetwork
from elan_isl.tasks.fingerspelling.word_list import WordList
from elan_isl.tracking.span_clips import SpanClip


def recognize_fingerspelling(
    recordings: Sequence[Recording], model: LetterModel, word_list: WordList | None, resources: ComputeResources
) -> tuple[dict[Recording, list[Suggestion]], list[Failure]]:
    """Return a Suggestion for each span of each recording, and the files that failed.

    Args:
        recordings: The tiers to process.
        model: The letter model.
        word_list: The words to rank as each span's candidates.
        resources: The hardware, cache and progress callback.
    """
    extractor = replace(
        HAND_CROP_EXTRACTOR,
        name="letter frames",
        dtype=LETTER_FRAME_DTYPE,
        transform_result=partial(_score_window, LetterNetwork(model.weights)),
        cache_key=(model.digest,),
    )
    extracted = extract_hand_crops(recordings, extractor, resources)
    suggestions: dict[Recording, list[Suggestion]] = {recording: [] for recording in extracted.recordings}
    for done, (span, result) in enumerate(extracted.results.items(), 1):
        suggestion = _decode_span(span, result, word_list)
        suggestions[span.recording].append(complete_prefix(suggestion, span.annotation.value))
        resources.progress(Stage.DECODING_LETTERS, done, len(extracted.results))
    return suggestions, extracted.failures


def _score_window(network: LetterNetwork, hand_crops: HandCrops, device: Device) -> LetterFrames:
    return score_hand_crops(hand_crops, network, device)


def _decode_span(span: SpanClip, letter_frames: LetterFrames | Skip, word_list: WordList | None) -> Suggestion:
    annotation = span.annotation
    if isinstance(letter_frames, Skip):
        return Suggestion(annotation.id, *annotation.times, skipped=letter_frames)
    log_probabilities = decode_letters(letter_frames, span.clip.end_ms - span.clip.start_ms)
    letters = "".join(LETTERS[index] for index in log_probabilities.argmax(1))
    candidates = word_list.rank_words(log_probabilities) if word_list and letters else ()
    return Suggestion(annotation.id, *annotation.times, gloss=format_letters(letters) or None, candidates=candidates)
