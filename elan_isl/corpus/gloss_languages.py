"""Labeling each entry of a multilingual vocabulary in one language, though the tiers of a run may show several."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from elan_isl.corpus.corpus_file import Recording
from elan_isl.corpus.glosses import apply_spellings
from elan_isl.eaf.vocabulary import Vocabulary


def select_label_vocabularies(recordings: Sequence[Recording]) -> dict[Recording, Vocabulary]:
    """Return the vocabulary of each of `recordings` that has one, in the language of most of its glosses in the run."""
    vocabularies = {recording: recording.vocabulary for recording in recordings if recording.vocabulary}
    language_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for recording, vocabulary in vocabularies.items():
        gloss_count = sum(bool(span.value) for span in recording.annotations)
        language_counts[vocabulary.name][vocabulary.language] += gloss_count
    return {
        recording: vocabulary.select_language(language_counts[vocabulary.name].most_common(1)[0][0])
        for recording, vocabulary in vocabularies.items()
    }


def unify_gloss_languages(recordings: Sequence[Recording]) -> list[Recording]:
    """Return `recordings` with their glosses in the languages that `select_label_vocabularies` selects."""
    vocabularies = select_label_vocabularies(recordings)

    def translate_recording(recording: Recording) -> Recording:
        vocabulary = vocabularies.get(recording)
        if vocabulary is None or vocabulary is recording.vocabulary:
            return recording
        annotations, other_hand_annotations = (
            apply_spellings(
                (replace(span, value=vocabulary.glosses.get(span.entry_id, span.value)) for span in spans),
                recording.spellings,
            )
            for spans in (recording.annotations, recording.other_hand_annotations)
        )
        return replace(recording, annotations=annotations, other_hand_annotations=other_hand_annotations)

    return list(map(translate_recording, recordings))
